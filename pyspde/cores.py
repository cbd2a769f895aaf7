"""How many cores this process, and one large path within it, may use."""

import os
import sys
from collections.abc import Callable
from contextvars import ContextVar

from .checks import integer

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS")
# SLURM_NTASKS and SLURM_PROCID will not do: a batch script has them too.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
MOST_THREADS = 4096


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
