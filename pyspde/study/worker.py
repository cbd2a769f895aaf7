"""The threads of one rank, which compute tasks. The kernels release the GIL."""

import queue
import threading
import time
import traceback
from collections.abc import Callable, Sequence

import pyspde
from pyspde import cores
from pyspde.study.case import Case
from pyspde.study.errors import StudyError
from pyspde.study.experiment import Experiment
from pyspde.study.messages import Checkpoint, Finished, Goodbye, Halt
from pyspde.study.post import Post
from pyspde.study.records import Arrays, Record
from pyspde.study.resources import peak_bytes
from pyspde.study.results import prediction_record, rows_record
from pyspde.study.schedule import Task

CHECKPOINT_SECONDS = 2.0
# All checkpoints pass through rank zero, so large ones from many ranks come less often.
CHECKPOINT_BYTES_PER_SECOND = 20e6
LARGEST_CHECKPOINT_BYTES = 1 << 30
# A thread inside a user's function cannot be stopped, and is left behind after this long.
STOP_SECONDS = 2.0


class _Abandoned(BaseException):
    """Unwinds a task after its last checkpoint."""


class Worker:
    """Runs tasks and reports to the main thread's ``post``."""

    def __init__(self, cases: Sequence[Case], threads: int, post: Post) -> None:
        self._outbox = post.local
        self._cases = cases
        self._version = pyspde.__version__
        self._rank = post.rank
        self._bytes_per_second = CHECKPOINT_BYTES_PER_SECOND / (threads * post.size)
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._busy_seconds = [0.0] * threads
        self._busy: set[int] = set()
        self._latest: tuple[int, Experiment] | None = None
        self._building = threading.Lock()
        self._threads = [
            threading.Thread(target=self._work, args=(slot,), daemon=True)
            for slot in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def stop(self) -> None:
        """Have running tasks save their state and end. A ``Goodbye`` follows."""
        if not self._stopping.is_set():
            self._stopping.set()
            for _ in self._threads:
                self._tasks.put(None)
            threading.Thread(target=self._say_goodbye, daemon=True).start()

    def _say_goodbye(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._outbox.put(Goodbye(sum(self._busy_seconds), peak_bytes()))

    def _work(self, slot: int) -> None:
        cores.path_threads.set(lambda: len(self._threads) // len(self._busy))
        while (task := self._tasks.get()) and not self._stopping.is_set():
            start = time.perf_counter()
            self._busy.add(slot)
            try:
                record = self._compute(task)
            except _Abandoned:
                return
            except BaseException as error:
                self._outbox.put(Halt(self._explained(task, error)))
                return
            self._busy.remove(slot)
            seconds = time.perf_counter() - start
            self._busy_seconds[slot] += seconds
            self._outbox.put(Finished(record, seconds if task.count and not task.resume else None))

    def _compute(self, task: Task) -> Record:
        key = self._cases[task.case].record.key
        experiment = self._experiment(task.case)
        if task.count == 0:
            return prediction_record(key, experiment.predicted_sd())
        due = time.monotonic() + CHECKPOINT_SECONDS

        def between(snapshot: Callable[[], Arrays]) -> None:
            nonlocal due
            stopping = self._stopping.is_set()
            if stopping or time.monotonic() >= due:
                state = snapshot()
                size = sum(array.nbytes for array in state.values())
                if size <= LARGEST_CHECKPOINT_BYTES:
                    fields = {"case": key, "first": task.first, "count": task.count}
                    fields["version"] = self._version
                    self._outbox.put(Checkpoint(Record("checkpoint", fields, state)))
                due = time.monotonic() + max(CHECKPOINT_SECONDS, size / self._bytes_per_second)
            if stopping:
                raise _Abandoned

        outcome = experiment.run(task.first, task.count, resume=task.resume, between=between)
        return rows_record(key, task.first, outcome.estimate, outcome.stderr, outcome.failures)

    def _experiment(self, case: int) -> Experiment:
        """Cases come one after another, so only the latest one's set-up is worth its memory."""
        with self._building:
            if self._latest is None or self._latest[0] != case:
                self._latest = case, self._cases[case].experiment()
            return self._latest[1]

    def _explained(self, task: Task, error: BaseException) -> StudyError:
        explained = StudyError(
            f"rank {self._rank} failed in case {task.case} ({type(error).__name__}: {error}). "
            "Finished work is saved: remove the cause and run the command again."
        )
        explained.add_note("".join(traceback.format_exception(error)))
        return explained
