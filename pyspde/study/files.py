"""Writes that a kill cannot tear, and locks that a kill cannot leave behind."""

import errno
import fcntl
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspde.errors import InputError
from pyspde.study.errors import StudyError

TEMPORARY_FILES = ".*.pyspde-tmp"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
LOCK_ADVICE = (
    "If this file system has no locks, set HDF5_USE_FILE_LOCKING=FALSE and run one job at a time "
    "on the folder."
)


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a message that names the file."""
    try:
        yield
    except StudyError:
        raise
    except (OSError, RuntimeError) as error:  # netCDF raises both.
        advice = "Check the path, its permissions and the free space, then run the command again."
        cause = getattr(error, "strerror", None) or str(error)
        if getattr(error, "errno", None) in NO_LOCKS:
            advice = LOCK_ADVICE
        elif path.suffix == ".nc":  # HDF5 hides a lock's errno behind its own.
            advice += " " + LOCK_ADVICE
        raise StudyError(f"cannot use {path}: {cause}. {advice}") from error


def new(
    file: str | os.PathLike[str], *, overwrite: bool, inputs: Iterable[Path | None] = ()
) -> Path:
    """Refuse, before the work, a file that cannot be written or that would cost the user one."""
    path = Path(file)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Give the name of a file in a folder that exists.")
    if any(source and source.resolve() == path.resolve() for source in inputs):
        raise InputError(f"{path} is an input of this command. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes ``path`` only once it is whole and on the disk."""
    temporary = path.with_name(TEMPORARY_FILES.replace("*", f"{path.name}.{uuid.uuid4().hex}"))
    with accessing(path):
        try:
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class Lock:
    """Byte-range locks on one empty file. They end with the process that holds them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with accessing(path):
            self._file = path.open("ab")

    def acquire(self, start: int, length: int, *, patience: float) -> None:
        """Lock ``length`` bytes, or all from ``start`` on if it is 0."""
        deadline = time.monotonic() + patience
        while not self._try(fcntl.LOCK_EX | fcntl.LOCK_NB, start, length):
            if time.monotonic() > deadline:
                raise StudyError(
                    f"another job is running in {self._path.parent}. Wait for it to end, or "
                    "choose another output folder. `pyspde summary` shows how far it has come."
                )
            time.sleep(0.05)

    def release(self, start: int, length: int) -> None:
        self._try(fcntl.LOCK_UN, start, length)

    def close(self) -> None:
        self._file.close()

    def _try(self, operation: int, start: int, length: int) -> bool:
        if os.environ.get("HDF5_USE_FILE_LOCKING", "").upper() in ("FALSE", "0"):
            waived: tuple[int, ...] = NO_LOCKS
        else:
            waived = ()
        with accessing(self._path):
            try:
                fcntl.lockf(self._file, operation, length, start)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return False
                if error.errno not in waived:
                    raise
        return True
