"""This process's share of the machine: BLAS threads, signals and memory."""

import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from threadpoolctl import threadpool_limits

from pyspde.cores import BLAS_VARIABLES, setting

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread for each of ours, unless the user has set a number."""
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, and only a loaded one is limited.)

    with threadpool_limits(setting(*BLAS_VARIABLES) or 1):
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
