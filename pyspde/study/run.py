"""One run of a study on every rank: meet, compute, stop and end together.

On each rank the main thread passes messages and other threads compute. Whatever ends the run
on one rank (an error, a signal) goes to rank zero, which saves, and has every rank raise it.
"""

import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyspde
from pyspde._kernels import LEVEL
from pyspde.checks import fits_in_memory
from pyspde.cores import launched_ranks, thread_count
from pyspde.errors import InputError, NumericalError
from pyspde.progress import note
from pyspde.study import mpi
from pyspde.study.content import CODE_SUFFIX, digest
from pyspde.study.errors import Interrupted, StudyError
from pyspde.study.messages import Checkpoint, End, Finished, Goodbye, Halt, Hello, Stop
from pyspde.study.post import Post
from pyspde.study.resources import caught_signals, one_blas_thread, peak_bytes
from pyspde.study.results import Results, build_record, memory_needed
from pyspde.study.schedule import Shard, Task
from pyspde.study.timing import Timing
from pyspde.study.worker import Worker
lazy from pyspde.study.coordinator import Coordinator
lazy from pyspde.study.folder import Folder, opened
lazy from pyspde.study.study import Study

EXPECTED = (InputError, NumericalError, StudyError, Interrupted, KeyboardInterrupt)
MOST_SHARDS = 1_000_000
# Rank zero's main thread gives the GIL up at each MPI call, and must soon get it back.
SWITCH_SECONDS = 1e-4


def run(
    build: Callable[[], Study],
    out: Path,
    *,
    threads: int | None = None,
    comm: Any = None,
    shard: tuple[int, int] | None = None,
) -> Results | None:
    """Run the study that ``build`` returns, so that an error in building it is shared too."""
    is_rank = comm is not None or launched_ranks() > 0
    comm = mpi.world() if comm is None else comm
    link = mpi.Link(comm) if comm is not None and comm.size > 1 else None
    with ExitStack() as stack:
        post = Post(link)
        rank = Leader(post, out, shard) if post.rank == 0 else Rank(post)
        try:
            try:
                study = build()
                stack.enter_context(caught_signals(post.signals))
                stack.enter_context(one_blas_thread())
                rank.join(study, thread_count(threads, is_rank=is_rank))
            except (Exception, KeyboardInterrupt) as error:
                rank.decline(error)
            reason = rank.serve()
        except BaseException:
            if link:  # The ranks can no longer agree on an end.
                traceback.print_exc()
                link.abort()
            raise
        finally:
            if rank.worker:
                rank.worker.stop()
        if link:
            link.close()
    if reason is not None:
        raise mpi.mark_shared(reason, post.rank)
    return rank.results if isinstance(rank, Leader) else None


class Rank:
    """What every rank does: compute the tasks that it is sent."""

    def __init__(self, post: Post) -> None:
        self.post = post
        self.worker: Worker | None = None

    def join(self, study: Study, threads: int) -> None:
        self.study = study
        self.worker = Worker(study.cases, threads, self.post)
        hello = Hello(threads, socket.gethostname(), LEVEL, pyspde.__version__, _identity(study))
        self.post.send(0, hello)

    def decline(self, error: BaseException) -> None:
        self.post.send(0, Halt(self.portable(error)))
        self.post.send(0, Goodbye(0, 0))

    def serve(self) -> BaseException | None:
        has_left = self.worker is None
        while True:
            sender, message = self.post.next()
            if isinstance(message, End):
                return message.reason
            if self.worker and isinstance(message, Task):
                self.worker.submit(message)
            elif self.worker and isinstance(message, Stop):
                self.worker.stop()
            elif message is not None and sender != 0 and not has_left:
                self.post.send(0, message)
                has_left = isinstance(message, Goodbye)  # Rank zero no longer listens.
                if self.worker and isinstance(message, Halt):
                    self.worker.stop()  # Rank zero may be gone, and never say so.

    def portable(self, error: BaseException) -> BaseException:
        """An error that any rank can unpickle and report."""
        if isinstance(error, EXPECTED) or self.post.size == 1:
            return error
        portable = StudyError(f"rank {self.post.rank} failed ({type(error).__name__}: {error}).")
        portable.add_note("".join(traceback.format_exception(error)))
        return portable


class Leader(Rank):
    """Rank zero, which also owns the output folder."""

    def __init__(self, post: Post, out: Path, shard: tuple[int, int] | None) -> None:
        super().__init__(post)
        self.results: Results | None = None
        self._out = out
        self._shard = None if shard is None else Shard(*shard)
        self._reason: BaseException | None = None
        self._hellos: dict[int, Hello] = {}
        self._goodbyes: dict[int, Goodbye] = {}
        self._coordinator: Coordinator | None = None
        self._has_stopped = False
        self._remote_tasks = 0
        self._remote_seconds = 0.0

    def serve(self) -> BaseException | None:
        self._listen(lambda: len(self._hellos) == self.post.size or self._reason is not None)
        try:
            if self._reason is None:
                self._lead()
        except Exception as error:
            self._coordinator = None
            self._reason = self.portable(error)
        self._stop_ranks()
        for rank in range(1, self.post.size):
            self.post.send(rank, End(self._reason))
        if isinstance(self._reason, Interrupted | KeyboardInterrupt):
            note("Stopped by a signal, with the work so far saved. The same command resumes.")
        return self._reason

    def _lead(self) -> None:
        start = time.perf_counter()
        hellos = [self._hellos[rank] for rank in range(self.post.size)]
        threads = [hello.threads for hello in hellos]
        self._check(hellos)
        shard = self._shard
        with opened(self._out, self.study.manifest, shard and shard.number) as folder:
            seconds = [case.seconds for case in self.study.cases]
            packs = [case.pack for case in self.study.cases]
            coordinator = Coordinator(folder, seconds, threads, self._dispatch, shard, packs)
            if not coordinator.is_done:
                _announce(folder, hellos)
            self._coordinator = coordinator
            began = time.perf_counter()
            with coordinator.progress, _switching_often(self.post.size > 1):
                coordinator.start()
                self._listen(lambda: coordinator.is_done or self._reason is not None)
                coordinator.stop()
                self._stop_ranks()
            ended = time.perf_counter()
            coordinator.flush(at_once=True)
            if not coordinator.is_done:
                return
            self._reason = None  # A signal that came with the last task has nothing to stop.
            if shard is None:
                folder.publish()
        self.results = folder.results
        elapsed = time.perf_counter() - start
        self.results.timing = Timing(
            ranks=self.post.size,
            threads=sum(threads),
            replications=coordinator.replications,
            tasks=coordinator.tasks,
            seconds=elapsed,
            busy_seconds=sum(goodbye.busy_seconds for goodbye in self._goodbyes.values()),
            seconds_per_task=self._remote_seconds / self._remote_tasks
            if self._remote_tasks
            else None,
            serial_seconds=elapsed - (ended - began),
            peak_bytes=[
                peak_bytes(),
                *(self._goodbyes[r].peak_bytes for r in range(1, self.post.size)),
            ],
        )

    def _check(self, hellos: list[Hello]) -> None:
        if self._shard and not 0 <= self._shard.number < self._shard.total <= MOST_SHARDS:
            raise InputError(
                f"shard is {self._shard.number}/{self._shard.total}. Shards are numbered from 0 "
                f"to one less than their number, which is {MOST_SHARDS:,} at most."
            )
        for rank, hello in enumerate(hellos):
            if hello.study != hellos[0].study:
                raise InputError(
                    f"rank {rank}, on {hello.host}, has another study or kernel version than rank "
                    "0. Give all ranks the same study and the same pyspde, or separate "
                    "communicators."
                )
        # Other nodes are taken to have as much memory as this one.
        hosts: Counter[str] = Counter()
        for hello in hellos:
            hosts[hello.host] += hello.threads
        threads = max(hosts.values())
        fits_in_memory(
            threads * max(case.memory for case in self.study.cases)
            + memory_needed(self.study.manifest),
            f"this study, with replications = {self.study.manifest.replications} and {threads} "
            "threads on a node,",
            "Use fewer threads or ranks a node, or lower replications, model.modes or "
            "simulate.steps.",
        )

    def _dispatch(self, rank: int, task: Task) -> None:
        if rank == 0 and self.worker:
            self.worker.submit(task)
        else:
            self.post.send(rank, task)

    def _stop_ranks(self) -> None:
        if not self._has_stopped:
            self._has_stopped = True
            if self.worker:
                self.worker.stop()
            for rank in range(1, self.post.size):
                self.post.send(rank, Stop())
        self._listen(lambda: len(self._goodbyes) == self.post.size)

    def _listen(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            start = time.thread_time()
            rank, message = self.post.next()
            self._handle(rank, message)
            if rank != 0:
                self._remote_tasks += isinstance(message, Finished)
                self._remote_seconds += time.thread_time() - start
            if self._coordinator:
                self._coordinator.flush()

    def _handle(self, rank: int, message: object) -> None:
        if isinstance(message, Finished) and self._coordinator:
            self._coordinator.finished(rank, message)
        elif isinstance(message, Checkpoint) and self._coordinator:
            self._coordinator.checkpoint(message)
        elif isinstance(message, Hello):
            self._hellos[rank] = message
        elif isinstance(message, Goodbye):
            self._goodbyes[rank] = message
        elif isinstance(message, Halt) and not isinstance(self._reason, Exception):
            self._reason = message.reason  # An error outranks a signal, which invites a requeue.


def _identity(study: Study) -> str:
    """What all ranks must agree on. A user's function may read its rank, so code is left out."""
    cases = [
        {key: value for key, value in case.content.items() if not key.endswith(CODE_SUFFIX)}
        for case in study.manifest.cases
    ]
    return digest([cases, study.manifest.replications, study.manifest.kernel_version])


def _announce(folder: Folder, hellos: list[Hello]) -> None:
    results = folder.results
    if results.finished:
        note(f"Resuming: {results.finished:,} of {results.status.size:,} replications are saved.")
    versions = {hello.package_version for hello in hellos}
    folder.save(build_record(versions, {hello.simd_level for hello in hellos}))
    if len(results.simd_levels) > 1:
        note(
            f"This study mixes the SIMD levels {', '.join(sorted(results.simd_levels))}, which "
            "agree to rounding, not to the bit. PYSPDE_SIMD chooses one."
        )
    if len(results.package_versions) > 1:
        note(f"This study mixes pyspde {', '.join(sorted(results.package_versions))}.")


@contextmanager
def _switching_often(is_wanted: bool) -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS if is_wanted else usual)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
