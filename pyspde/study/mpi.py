"""The one module that imports mpi4py, and only under a launcher or when asked about MPI."""

import functools
import sys
import time
from collections import deque
from contextlib import suppress
from types import TracebackType
from typing import Any

from pyspde.cores import launched_ranks
from pyspde.study.errors import StudyError

INSTALL_ADVICE = (
    "Load your cluster's MPI module or, on a workstation, install pyspde with its `mpi` extra."
)


@functools.cache
def world() -> Any:
    """The communicator of all launched ranks, or None if this process is alone."""
    if (expected := launched_ranks()) <= 1:
        return None
    comm = _library().COMM_WORLD
    if comm.size != expected:
        raise StudyError(
            f"the launcher started {expected} tasks, but MPI sees {comm.size}: they do not match "
            f"(mpi4py uses {library_name()}). Under Slurm use `srun --mpi=pmi2` for MPICH or "
            "`srun --mpi=pmix` for Open MPI (see `srun --mpi=list`). Otherwise use the mpirun of "
            "that MPI, or point MPI4PY_LIBMPI at your launcher's libmpi."
        )
    return comm


def library_name() -> str:
    text: str = _library().Get_library_version()
    return " ".join(text.splitlines()[0].partition(",")[0].replace("\0", "").split())


def mark_shared(error: BaseException, rank: int) -> BaseException:
    """Note that every rank raises ``error``, so that none is left waiting and one reports it."""
    vars(error)["shared_by_rank"] = rank
    return error


def is_echo(error: BaseException) -> bool:
    """Whether rank zero reports this error, so that this rank need not."""
    return bool(vars(error).get("shared_by_rank", 0))


def abort_unless_shared(error: BaseException, status: int) -> None:
    """End the other ranks, which would wait for ever for one that merely exits."""
    if "shared_by_rank" not in vars(error) and launched_ranks() > 1:
        sys.stderr.flush()
        with suppress(StudyError):
            if (comm := _library().COMM_WORLD).size > 1:
                comm.Abort(status)


class Link:
    """Messages between ranks. No call waits, since a rank that waits inside MPI spins."""

    def __init__(self, comm: Any) -> None:
        self._status = _library().Status()
        self._comm, meeting = comm.Idup()  # The caller's own messages stay apart from ours.
        while not meeting.Test():
            time.sleep(0.001)
        self.rank: int = comm.rank
        self.size: int = comm.size
        self._sending: deque[Any] = deque()
        self._receiving: deque[tuple[int, Any]] = deque()

    def send(self, rank: int, message: object) -> None:
        self._sending.append(self._comm.isend(message, rank))

    def receive(self) -> list[tuple[int, Any]]:
        """The messages that have arrived, in order, each with its sender."""
        while self._sending and self._sending[0].Test():
            self._sending.popleft()
        # A probe may only take a message in, and leave it for the next probe to report.
        while message := self._probe() or self._probe():
            self._receiving.append((self._status.source, message.irecv()))
        arrived = []
        while self._receiving and (outcome := self._receiving[0][1].test())[0]:
            arrived.append((self._receiving.popleft()[0], outcome[1]))
        return arrived

    def close(self) -> None:
        for request in self._sending:
            request.Wait()
        self._comm.Free()

    def abort(self) -> None:
        self._comm.Abort(1)

    def _probe(self) -> Any:
        return self._comm.improbe(status=self._status)


def _library() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise StudyError(f"mpi4py found no MPI library. {INSTALL_ADVICE}") from error
    return MPI


@functools.cache
def abort_on_uncaught_errors() -> None:
    if launched_ranks() <= 1:
        return
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not is_echo(error):
            report(kind, error, trace)
        abort_unless_shared(error, 1)

    sys.excepthook = hook
