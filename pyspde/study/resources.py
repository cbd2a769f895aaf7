"""This process's share of the machine: threads, BLAS threads and signals."""

import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from threadpoolctl import threadpool_limits

from pyspde.checks import integer

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
MOST_THREADS = 4096


def thread_count(requested: int | None, *, is_rank: bool) -> int:
    """By default one for a rank and all usable cores otherwise, or what Slurm gave the task."""
    if requested is not None:
        return integer("threads", requested, most=MOST_THREADS)
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    granted = _setting("SLURM_CPUS_PER_TASK") or (1 if is_rank else _setting("SLURM_CPUS_ON_NODE"))
    return max(1, min(usable, granted or usable) // (_setting(*BLAS_VARIABLES) or 1))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread for each of ours, unless the user has set a number."""
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, and only a loaded one is limited.)

    with threadpool_limits(_setting(*BLAS_VARIABLES) or 1):
        yield


@contextmanager
def caught_signals(caught: list[int]) -> Iterator[None]:
    """Put stop signals in ``caught``, including any that the caller was holding back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def catch(number: int, frame: FrameType | None) -> None:
        caught.append(number)

    handlers = {number: signal.signal(number, catch) for number in STOP_SIGNALS}
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _setting(*names: str) -> int:
    values = (os.environ.get(name, "").partition(",")[0] for name in names)
    return next((int(value) for value in values if value.isdecimal()), 0)
