"""The main thread's view of a run: messages from its own threads, other ranks and signals."""

import os
import queue
import signal
import time
from collections import deque
from contextlib import suppress
from typing import Any

from pyspde.progress import note
from pyspde.study.errors import Interrupted
from pyspde.study.messages import Halt
from pyspde.study.mpi import Link

SHORTEST_NAP = 0.0002
LONGEST_NAP = 0.01
NAP_WITHOUT_MPI = 0.05
SILENCE_SECONDS = 6.0


class Post:
    """Waits by sleeping, briefly after a message and longer after a silence."""

    def __init__(self, link: Link | None) -> None:
        self.link = link
        self.rank, self.size = (link.rank, link.size) if link else (0, 1)
        self.local: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.signals: list[int] = []
        self._arrived: deque[tuple[int, Any]] = deque()
        self._last_message = time.monotonic()
        self._is_signalled = False

    def send(self, rank: int, message: object) -> None:
        if self.link is None or rank == self.rank:
            self.local.put(message)
        else:
            self.link.send(rank, message)

    def next(self) -> tuple[int, Any]:
        """The next message and its sender, or None as the message after a short wait."""
        if not self._arrived:
            self._collect()
        if not self._arrived:
            self._leave_if_deserted()
            return self.rank, None
        self._last_message = time.monotonic()
        return self._arrived.popleft()

    def _collect(self) -> None:
        if self.link:
            self._arrived.extend(self.link.receive())
        if self.signals:
            reason = KeyboardInterrupt() if self.signals.pop() == signal.SIGINT else Interrupted()
            self._arrived.append((self.rank, Halt(reason)))
            self._is_signalled = True
        with suppress(queue.Empty):
            if not self._arrived:
                self._arrived.append((self.rank, self.local.get(timeout=self._nap())))
            while True:
                self._arrived.append((self.rank, self.local.get_nowait()))

    def _leave_if_deserted(self) -> None:
        """When a rank dies, srun signals the rest, which must not wait for it even to finalise."""
        is_silent = time.monotonic() - self._last_message > SILENCE_SECONDS
        if self.link and self._is_signalled and is_silent:
            if self.rank == 0:
                note("Stopped without some ranks, which do not answer. The same command resumes.")
            os._exit(os.EX_TEMPFAIL)

    def _nap(self) -> float:
        if self.link is None:
            return NAP_WITHOUT_MPI
        return min(max(time.monotonic() - self._last_message, SHORTEST_NAP), LONGEST_NAP)
