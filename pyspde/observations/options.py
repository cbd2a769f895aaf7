"""What a user may say about a file, and what is said back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pyspde import checks
from pyspde.errors import InputError
from pyspde.study.settings import Table, arguments, plain


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `open_record`. Messages spell them as the command line does."""

    variable: str | None = None
    """The variable or column that holds the field."""
    x: str | int | None = None
    """A dimension, coordinate or column, or an axis number from 0. So are `y` and `time`."""
    y: str | int | None = None
    time: str | int | None = None
    select: Table = field(default_factory=dict)
    """One value of each other dimension, such as ``{"depth": 0}``."""
    box: Sequence[float] | None = None
    """X0, X1, Y0, Y1 in the file's coordinates. Longitudes run east from X0 to X1."""
    period: Sequence[str | float | None] | None = None
    """The first and last date or time to keep."""
    frames: Sequence[int | None] | None = None
    """Start and stop within the period, as in a Python slice."""
    every: int = 1
    """Keep every n-th frame."""
    mask: Any = None
    """A variable, ``FILE``, ``FILE:VARIABLE`` or an array; ``"none"`` or False applies none."""
    land: float | None = None
    """The value that marks land in the mask."""
    missing: Sequence[float] | float = ()
    """Values that stand for a gap, where the file does not declare them."""
    dx: float | None = None
    """The cell size, in place of the file's positions. So is `dy`."""
    dy: float | None = None
    space_units: str | None = None
    """A length such as ``"km"``, or ``"degrees"``, in place of the file's units."""
    dt: float | None = None
    """The time step, in place of the file's times."""
    times: Any = None
    """A number or date for each frame, in place of the file's times."""
    time_units: str | None = None
    """Such as ``"days"`` or ``"days since 2008-01-01"``, in place of the file's units."""
    calendar: str | None = None
    """A CF calendar, in place of the file's."""
    date_format: str | None = None
    """For dates written as text, such as ``"%d/%m/%Y"``."""
    decimal: str | None = None
    """The decimal mark of a table, ``"."`` or ``","``."""
    encoding: str = "utf-8-sig"
    """The text encoding of a table."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """None stands for the default."""
        for name in keywords:
            checks.choice("reading option", name, READING)
        given = {
            name: value if name in ("mask", "times") else plain(value)
            for name, value in keywords.items()
            if value is not None
        }
        return cls(**arguments(cls, given))


READING = tuple(option.name for option in fields(Options))


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Reasons to refuse the file. Reading goes on, so that one message names every option."""


@contextmanager
def remarking() -> Iterator[Remarks]:
    remarks = Remarks()
    try:
        yield remarks
    except InputError as error:
        remarks.doubts.append(str(error))
    if remarks.doubts:
        refusal = InputError("\n".join(remarks.doubts))
        refusal.add_note("In Python, an option such as --time-units is the keyword time_units.")
        raise refusal


def items(name: str, value: object, count: int) -> list[Any]:
    values = checks.listed(value)
    if len(values) != count:
        raise InputError(f"{name} has {len(values)} values. Give {count}.")
    return values
