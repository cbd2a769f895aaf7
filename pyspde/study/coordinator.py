"""Rank zero's bookkeeping: hand tasks out, save what comes back, and know when it is over."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from pyspde.progress import Progress
from pyspde.study.folder import Folder
from pyspde.study.messages import Checkpoint, Finished
from pyspde.study.schedule import Schedule, Shard, Task

CHECKPOINT_FILE_SECONDS = 1.0


class Coordinator:
    """Keeps every rank's threads busy, with one short task in hand for each where it can."""

    def __init__(
        self,
        folder: Folder,
        seconds: Sequence[float],
        threads: Sequence[int],
        send: Callable[[int, Task], None],
        shard: Shard | None = None,
        packs: Sequence[int] = (),
    ) -> None:
        self._folder = folder
        self._seconds = seconds
        self._threads = threads
        self._send = send
        self._schedule = Schedule(
            folder.results,
            seconds,
            sum(threads),
            shard=shard,
            checkpoints=folder.checkpoints(),
            packs=packs,
        )
        self._held = [0] * len(threads)
        self._running = 0
        self._is_stopping = False
        self._checkpoints = dict(self._schedule.resumed)
        self._has_new_checkpoints = False
        self._next_checkpoint_file = 0.0
        self.tasks = 0
        self.replications = 0
        self.progress = Progress(float(np.dot(self._schedule.counts, seconds)), "study")

    @property
    def is_done(self) -> bool:
        return not self._running and not self._schedule

    def start(self) -> None:
        # A round at a time, so that a small study still reaches every rank.
        for thread in range(max(self._threads)):
            for rank, threads in enumerate(self._threads):
                if thread < threads:
                    self._give(rank)

    def stop(self) -> None:
        self._is_stopping = True

    def finished(self, rank: int, message: Finished) -> None:
        record = message.record
        case = self._folder.results.index[record.fields["case"]]
        count = len(record.arrays.get("estimate", ()))
        self._held[rank] -= 1
        self._running -= 1
        if message.seconds is not None:
            self._schedule.timed(case, count, message.seconds)
        while self._held[rank] < 2 * self._threads[rank] and self._give(rank):
            pass
        self._folder.save(record)
        self._checkpoints.pop((case, record.fields.get("first", -1)), None)
        self.tasks += 1
        self.replications += count
        self.progress.advance(count * self._seconds[case])

    def checkpoint(self, message: Checkpoint) -> None:
        fields = message.record.fields
        case = self._folder.results.index[fields["case"]]
        self._checkpoints[case, fields["first"]] = message.record
        self._has_new_checkpoints = True
        self.progress.advance(0)

    def flush(self, *, at_once: bool = False) -> None:
        """Put the journal and the checkpoints on the disk, if it is time to."""
        self._folder.sync(at_once=at_once)
        start = time.monotonic()
        if self._has_new_checkpoints and (at_once or start >= self._next_checkpoint_file):
            # A checkpoint may only be dropped once the rows that replace it are safe.
            self._folder.sync(at_once=True)
            self._folder.save_checkpoints(self._checkpoints.values())
            self._has_new_checkpoints = False
            # On a slow disk, spend a tenth of the time on this at most.
            pause = max(CHECKPOINT_FILE_SECONDS, 10 * (time.monotonic() - start))
            self._next_checkpoint_file = start + pause

    def _give(self, rank: int) -> bool:
        ahead = self._held[rank] >= self._threads[rank]
        if self._is_stopping or (task := self._schedule.take(ahead=ahead)) is None:
            return False
        self._held[rank] += 1
        self._running += 1
        self._send(rank, task)
        return True
