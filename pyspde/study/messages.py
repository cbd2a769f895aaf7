"""What workers and the coordinator, on rank zero, say to each other besides a ``Task``."""

from dataclasses import dataclass

from pyspde.study.records import Record


@dataclass(frozen=True)
class Hello:
    """A rank's first message."""

    threads: int
    host: str
    simd_level: str
    package_version: str
    study: str


@dataclass(frozen=True)
class Finished:
    """A task's result. ``seconds`` is None where it says nothing of the case's cost."""

    record: Record
    seconds: float | None


@dataclass(frozen=True)
class Checkpoint:
    record: Record


@dataclass(frozen=True)
class Halt:
    """A rank has met a fatal error or a signal, and asks for all to stop."""

    reason: BaseException


@dataclass(frozen=True)
class Stop:
    """Save what is running, and say goodbye."""


@dataclass(frozen=True)
class Goodbye:
    """A rank's last message."""

    busy_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class End:
    """The coordinator's last message. Every rank raises ``reason``, if there is one."""

    reason: BaseException | None
