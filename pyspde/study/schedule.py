"""Which task to hand out next: the costliest cases first, in ever smaller chunks."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyspde.study.records import Arrays, Record
from pyspde.study.results import PENDING, ROWS_PER_RECORD, Results, spans

# A kill loses the running tasks, so they are short; each costs rank zero a little, so with
# many threads they are not too short.
LONGEST_SECONDS = 1.0
SHORTEST_SECONDS = 0.02
SHORTEST_SECONDS_PER_THREAD = 2e-4
GROWTH = 16


class Shard(NamedTuple):
    """One of ``total`` equal parts of a study, numbered from 0."""

    number: int
    total: int

    def rows(self, case: int, replications: int) -> slice:
        # Rotating by case spreads a study that has fewer replications than shards.
        part = (self.number + case) % self.total
        return slice(replications * part // self.total, replications * (part + 1) // self.total)


@dataclass(frozen=True)
class Task:
    """Replications of a case or, with a count of 0, its predicted standard deviations."""

    case: int
    first: int = 0
    count: int = 0
    resume: Arrays | None = None


class Schedule:
    """The work that ``results`` lacks.

    A case starts with single replications, as its cost is only a guess until one has been
    timed: a user's estimator can take any time at all. A case's tasks hold whole `packs`, the
    replications that share a vector.
    """

    def __init__(
        self,
        results: Results,
        seconds: Sequence[float],
        threads: int,
        *,
        shard: Shard | None = None,
        checkpoints: Iterable[Record] = (),
        packs: Sequence[int] = (),
    ) -> None:
        shard = shard or Shard(0, 1)
        self._seconds = list(seconds)
        self._threads = threads
        self._packs = list(packs) or [1] * len(seconds)
        self._largest_timed = [0] * len(seconds)
        order = sorted(range(len(seconds)), key=lambda case: -seconds[case])

        waiting = np.zeros(results.status.shape, bool)
        for case in order:
            rows = shard.rows(case, results.manifest.replications)
            waiting[case, rows] = results.status[case, rows] == PENDING
        self.counts: NDArray[np.int64] = waiting.sum(axis=1)

        self.resumed: dict[tuple[int, int], Record] = {}
        self._singles: deque[Task] = deque()
        for record in checkpoints:
            first, count = record.fields["first"], record.fields["count"]
            index = results.index.get(record.fields["case"])
            if index is not None and waiting[index, first : first + count].sum() == count:
                waiting[index, first : first + count] = False
                self.resumed[index, first] = record
                self._singles.append(Task(index, first, count, record.arrays))
        self._singles.extend(
            Task(case)
            for case in order
            if not results.is_predicted[case] and case % shard.total == shard.number
        )

        self._spans = deque((case, span) for case in order for span in spans(waiting[case]))
        self._left: list[int] = waiting.sum(axis=1).tolist()
        self._seconds_left = float(np.dot(self._left, seconds))

    def __bool__(self) -> bool:
        return bool(self._singles or self._spans)

    def take(self, *, ahead: bool = False) -> Task | None:
        """The next task. One taken ``ahead`` waits for a busy thread, so it must be short."""
        if self._singles:
            return None if ahead else self._singles.popleft()
        if not self._spans:
            return None
        case, span = self._spans[0]
        cost, timed = self._seconds[case], self._largest_timed[case]
        share = min(self._seconds_left / (4 * self._threads), LONGEST_SECONDS)
        if ahead and not (timed and cost <= share):
            return None
        seconds = max(share, SHORTEST_SECONDS, SHORTEST_SECONDS_PER_THREAD * self._threads)
        count, pack = min(int(seconds / cost), GROWTH * timed, ROWS_PER_RECORD), self._packs[case]
        count = min(max(pack, count // pack * pack), len(span))
        if count == len(span):
            self._spans.popleft()
        else:
            self._spans[0] = case, span[count:]
        self._left[case] -= count
        self._seconds_left -= count * cost
        return Task(case, span.start, count)

    def timed(self, case: int, count: int, seconds: float) -> None:
        """Learn a case's cost from a task that ran from its start."""
        cost = max(seconds / count, 1e-9)
        self._seconds_left += self._left[case] * (cost - self._seconds[case])
        self._seconds[case] = cost
        self._largest_timed[case] = max(self._largest_timed[case], count)
