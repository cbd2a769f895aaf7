"""A study's output folder: what is saved there, and the one job that may add to it."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

import pyspde
from pyspde.checks import file_name, fits_in_memory
from pyspde.errors import InputError
from pyspde.progress import note
from pyspde.study import netcdf
from pyspde.study.errors import StudyError
from pyspde.study.files import TEMPORARY_FILES, Lock, accessing, replacing
from pyspde.study.manifest import Manifest
from pyspde.study.records import Record, read_records
from pyspde.study.results import PENDING, Results, memory_needed
from pyspde.study.summary import write_csv

RESULTS = "results.nc"
SUMMARY = "summary.csv"
JOURNAL = "study.journal"
CHECKPOINT = "study.checkpoint"
LOCK = "study.lock"
SHARD_JOURNALS = "shard-*.journal"
SHARD_CHECKPOINTS = "shard-*.checkpoint"

SYNC_SECONDS = 2.0
# The ranks of a job that has just been killed can outlive their launcher by a moment.
JOB_PATIENCE = 5.0
OPENING_PATIENCE = 600.0


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a study's output folder: finished, stopped or still running."""
    path = file_name("folder", folder)
    return _gather(path, _existing_manifest(path))[0]


def merge(folder: str | os.PathLike[str], *others: str | os.PathLike[str]) -> Results:
    """Write the results of a study that ran in shards, in ``folder`` and any ``others``.

    Folders that share a replication are refused: they hold the same paths, not more of them.
    """
    path = file_name("folder", folder)
    with opened(path, _existing_manifest(path)) as target:
        results = target.results
        taken = results.status != PENDING
        sources = [load(other) for other in others]
        for other, source in zip(others, sources, strict=True):
            if conflict := results.manifest.conflict(source.manifest):
                raise InputError(f"{other} holds another study than {path}: {conflict}.")
            for key, index in source.index.items():
                rows = source.status[index] != PENDING
                held = taken[results.index[key], : len(rows)]
                if (shared := np.flatnonzero(rows & held)).size:
                    raise InputError(
                        f"{other} repeats replication {shared[0]} of case {index}, with the same "
                        "seed and so the same path. For more paths raise replications; to split "
                        "a study give each job its own --shard."
                    )
                held |= rows
        for source in sources:
            for record in source.records():
                target.save(record)
        if not results.complete:
            raise StudyError(
                f"the study in {path} is not finished ({results.finished:,} of "
                f"{results.status.size:,} replications). Run the missing shards, or `pyspde run` "
                "without --shard, which computes only what is missing."
            )
        target.publish()
    return results


@contextmanager
def opened(path: Path, manifest: Manifest, shard: int | None = None) -> Iterator[Folder]:
    """Lock the folder for the whole study or for one shard, and read what it holds."""
    with accessing(path):
        path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Byte 0 guards the manifest, and byte 1 + i belongs to shard i.
        lock = stack.enter_context(closing(Lock(path / LOCK)))
        lock.acquire(*((1, 0) if shard is None else (1 + shard, 1)), patience=JOB_PATIENCE)
        lock.acquire(0, 1, patience=OPENING_PATIENCE)
        _claim(path, manifest)
        lock.release(0, 1)
        yield stack.enter_context(closing(Folder(path, manifest, shard)))


class Folder:
    """A locked output folder. ``results`` follows what is saved in it."""

    def __init__(self, path: Path, manifest: Manifest, shard: int | None) -> None:
        self.path = path
        self.results, self._is_damaged = _gather(path, manifest)
        stem = "study" if shard is None else f"shard-{shard}"
        self._journal_path = path / f"{stem}.journal"
        self._checkpoint_path = path / f"{stem}.checkpoint"
        self._synced = time.monotonic()
        self._is_synced = True
        with accessing(self._journal_path):
            if shard is None:
                for leftover in path.glob(TEMPORARY_FILES):
                    leftover.unlink()
            self._journal = self._journal_path.open("ab", buffering=0)

    def save(self, record: Record) -> None:
        data = memoryview(record.encode())
        with accessing(self._journal_path):
            while data:
                data = data[self._journal.write(data) :]
        self._is_synced = False
        self.results.add(record)

    def sync(self, *, at_once: bool = False) -> None:
        """A write survives the process. This makes it survive the node, too."""
        if not self._is_synced and (at_once or time.monotonic() - self._synced > SYNC_SECONDS):
            with accessing(self._journal_path):
                os.fsync(self._journal.fileno())
            self._synced, self._is_synced = time.monotonic(), True

    def checkpoints(self) -> Iterator[Record]:
        version = pyspde.__version__
        for path in (self.path / CHECKPOINT, *sorted(self.path.glob(SHARD_CHECKPOINTS))):
            with accessing(path):
                # What a checkpoint holds is the affair of the version that wrote it.
                yield from (r for r in read_records(path) if r.fields["version"] == version)

    def save_checkpoints(self, records: Iterable[Record]) -> None:
        with replacing(self._checkpoint_path) as temporary, temporary.open("wb") as file:
            file.writelines(record.encode() for record in records)

    def publish(self) -> None:
        """Write results.nc and summary.csv, and fold the shards' files into the journal."""
        if self._is_damaged:
            with accessing(self.path / RESULTS):
                aside = (self.path / RESULTS).replace(self.path / f"{RESULTS}.damaged")
            note(f"{RESULTS} could not be read. It is written anew, and the old one is {aside}.")
        with replacing(self.path / RESULTS) as temporary:
            netcdf.write(temporary, self.results)
        with replacing(self.path / SUMMARY) as temporary:
            write_csv(temporary, self.results.summary_rows())
        with accessing(self._journal_path):
            shards = sorted(self.path.glob(SHARD_JOURNALS))
            with self._journal_path.open("ab") as journal:
                for shard in shards:
                    with shard.open("rb") as source:
                        shutil.copyfileobj(source, journal)
                journal.flush()
                os.fsync(journal.fileno())
            for spent in (*shards, *self.path.glob(SHARD_CHECKPOINTS), self._checkpoint_path):
                spent.unlink(missing_ok=True)

    def close(self) -> None:
        self._journal.close()


def _claim(path: Path, manifest: Manifest) -> None:
    """Record that the folder holds this study, unless it holds something else."""
    journalled = _journal_manifest(path)
    for saved in (journalled, _published_manifest(path, is_needed=journalled is None)):
        if saved is not None and (conflict := manifest.conflict(saved)):
            raise InputError(
                f"{path} holds another study: {conflict}. A study can resume with more "
                "replications or more sweep values only. Undo the change, or choose another "
                "output folder."
            )
    if (path / SUMMARY).exists() and not any((path / name).exists() for name in (JOURNAL, RESULTS)):
        raise InputError(f"{path / SUMMARY} would be overwritten. Choose another output folder.")
    if journalled is None or journalled.to_json() != manifest.to_json():
        with accessing(path / JOURNAL), (path / JOURNAL).open("ab") as journal:
            journal.write(Record("manifest", {"json": manifest.to_json()}).encode())


def _existing_manifest(path: Path) -> Manifest:
    manifest = _journal_manifest(path) or _published_manifest(path, is_needed=True)
    if manifest is None:
        raise InputError(f"{path} holds no study. Give the output folder of `pyspde run`.")
    return manifest


def _journal_manifest(path: Path) -> Manifest | None:
    latest = None
    with accessing(path / JOURNAL):
        for record in read_records(path / JOURNAL):
            if record.kind == "manifest":
                latest = record.fields["json"]
    return None if latest is None else Manifest.from_json(latest)


def _published_manifest(path: Path, *, is_needed: bool) -> Manifest | None:
    if not (path / RESULTS).exists():
        return None
    try:
        with accessing(path / RESULTS):
            return netcdf.read_manifest(path / RESULTS)
    except StudyError:
        if is_needed:
            raise
        return None


def _gather(path: Path, manifest: Manifest) -> tuple[Results, bool]:
    """All that is saved of a study, and whether results.nc is there but unreadable."""
    fits_in_memory(
        memory_needed(manifest),
        f"the results of replications = {manifest.replications}",
        "Lower replications, or split the sweep over several studies.",
    )
    results = Results(manifest)
    # Shards first: a merge moves their records into the main journal.
    for journal in (*sorted(path.glob(SHARD_JOURNALS)), path / JOURNAL):
        with accessing(journal):
            for record in read_records(journal):
                results.add(record)
    if (path / RESULTS).exists():
        try:
            netcdf.read_into(path / RESULTS, results)
        except OSError, RuntimeError:
            return results, True
    return results, False
