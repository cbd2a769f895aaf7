"""Progress of long work, on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from datetime import timedelta
from typing import Any, Self

lazy from tqdm import tqdm

QUIET_SECONDS = 2.0
LONGEST_GAP_SECONDS = 60.0


class Progress:
    """Counts work up to ``total``, and shows nothing if it ends within two seconds.

    Only the percentage is shown, so the unit of work is the caller's own affair.
    """

    def __init__(self, total: float, label: str) -> None:
        self._total = total
        self._label = label
        self._done = 0.0
        self._start = time.monotonic()
        self._next_line = QUIET_SECONDS
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: float = 1) -> None:
        amount = min(amount, self._total - self._done)
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
            return
        elapsed = time.monotonic() - self._start
        if elapsed < self._next_line or self._total <= 0:
            return
        if sys.stderr.isatty():
            self._bar = self._open_bar()
        else:
            note(self._line(elapsed))
            # Lines thin out, so that a day's job leaves a log one can read.
            self._next_line = elapsed + min(2 * elapsed, LONGEST_GAP_SECONDS)

    def _open_bar(self) -> Any:
        return tqdm(
            total=self._total,
            initial=self._done,
            desc=self._label,
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {remaining} left",
            dynamic_ncols=True,
            miniters=0,
            leave=False,
        )

    def _line(self, elapsed: float) -> str:
        line = f"{self._label}: {self._done / self._total:.0%} after {_clock(elapsed)}"
        if self._done > 0:
            left = elapsed * (self._total - self._done) / self._done
            line += f", about {_clock(left)} left"
        return line


def note(message: str) -> None:
    """Tell the user something, apart from the results on standard output."""
    print(message, file=sys.stderr, flush=True)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
