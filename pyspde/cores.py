"""How many cores this process, and one large path within it, may use."""

import os
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar

from .checks import integer

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS")
# SLURM_NTASKS and SLURM_PROCID will not do: a batch script has them too.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
MOST_THREADS = 4096
_MOST_CALLS_BETWEEN_TRIALS = 32
# Threads that work for this share of the time have cores to themselves.
_UNHINDERED = 0.8


def setting(*names: str) -> int:
    """The first of these environment variables that is a whole number, or 0."""
    values = (os.environ.get(name, "").partition(",")[0] for name in names)
    return next((int(value) for value in values if value.isdecimal()), 0)


def launched_ranks() -> int:
    """How many processes a launcher started, or 0 without one."""
    return setting(*SIZE_VARIABLES)


def _granted(is_rank: bool) -> int:
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    granted = setting("SLURM_CPUS_PER_TASK") or (1 if is_rank else setting("SLURM_CPUS_ON_NODE"))
    return min(usable, granted or usable)


def thread_count(requested: int | None, *, is_rank: bool) -> int:
    """By default one for a rank and all usable cores otherwise, or what Slurm gave the task."""
    if requested is not None:
        return integer("threads", requested, most=MOST_THREADS)
    return max(1, _granted(is_rank) // (setting(*BLAS_VARIABLES) or 1))


def _default_path_threads() -> int:
    return min(setting("OMP_NUM_THREADS") or MOST_THREADS, _granted(launched_ranks() > 0))


# A study's threads set this to their share of the cores that the others leave idle.
path_threads: ContextVar[Callable[[], int]] = ContextVar("threads", default=_default_path_threads)


class Pace:
    """Threads that must wait for busy cores are slower than one, so then both are tried."""

    def __init__(self) -> None:
        self._threads = 1
        self._seconds: dict[int, float] = {}
        self._calls, self._gap, self._trial = 0, 1, 0
        self._clocks = time.perf_counter(), time.process_time()

    def choose(self, most: int) -> int:
        """The threads for the next call of a kernel, which can use so many."""
        self._threads = self._best(min(most, path_threads.get()())) if most > 1 else 1
        return self._threads

    def done(self, work: float) -> None:
        self._seconds[self._threads] = (time.perf_counter() - self._clocks[0]) / max(work, 1)

    def _best(self, most: int) -> int:
        (wall, busy), self._clocks = self._clocks, (time.perf_counter(), time.process_time())
        self._calls += 1
        is_unhindered = self._clocks[1] - busy > _UNHINDERED * most * (self._clocks[0] - wall)
        # The first call also touches new memory, so its time says little.
        if self._calls <= 2 or is_unhindered:
            self._gap, self._trial = 1, self._calls + 2
            return most
        faster, slower = sorted((most, 1), key=lambda threads: self._seconds.get(threads, 0))
        if self._calls < self._trial:
            return faster
        # One slow call may have been chance, so the first trials come soon.
        self._gap = min(2 * self._gap, _MOST_CALLS_BETWEEN_TRIALS)
        self._trial = self._calls + self._gap
        return slower
