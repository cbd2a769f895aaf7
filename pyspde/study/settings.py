"""The keys and types of a study. Values are checked by the functions that take them."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args

import msgspec
import numpy as np

from pyspde.checks import signature, unknown
from pyspde.errors import InputError

Table = dict[str, Any]
Function = Callable[..., Any]

MOST_FILE_BYTES = 50_000_000

# Arguments with any other annotation are left to their function.
EXPECTED: dict[object, str] = {
    bool: "true or false, without quotes",
    int: "a whole number, without quotes, decimal point or exponent",
    float: "a number, without quotes",
    str: "text in quotes",
    Table: "a table of keys and values",
    list[Table]: "a list of tables",
    type(None): "left out",
}


@dataclass(kw_only=True)
class StudyTable:
    """The top level. A sweep may supply any key of a case, so those are checked after it."""

    seed: Any = None
    replications: int
    model: Table | None = None
    parameters: Table | None = None
    simulate: Table | None = None
    estimate: Table | None = None
    sweep: Table | list[Table] | None = None


@dataclass
class CaseTable:
    seed: int
    model: Table
    parameters: Table
    simulate: Table
    estimate: Table | None = None


@dataclass
class SimulateTable:
    dt: float
    steps: int
    scheme: str = "auto"
    initial: Any = "zero"
    every: int = 1
    modes: Any = None
    tolerance: float = 1e-4
    paths: int = 1
    points: Any = None
    width: float = 0.0
    measurement_noise: float = 0.0
    replacement: bool = True


def estimate_table(method: Any = "likelihood", known: Table | None = None, **options: Any) -> None:
    """The method checks its own options."""


def read(path: Path) -> tuple[str, Table]:
    """The text of a study file, and its tables."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_FILE_BYTES + 1)
        if len(text) > MOST_FILE_BYTES:
            raise InputError(f"this file may hold {MOST_FILE_BYTES:,} characters at most.")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{error.strerror}. Give the path of a TOML file.") from None
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}. Correct that line.") from None


def plain(value: Any) -> Any:
    """A copy made of dicts, lists and Python numbers, as a study file would give them."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value


def arguments(
    function: Function, table: Table, name: str = "", *, skip: int = 0, others: tuple[str, ...] = ()
) -> Table:
    """Check the table ``name`` against a signature, and return what differs from the defaults.

    The first ``skip`` arguments come from elsewhere, and the keys ``others`` go elsewhere.
    """
    accepted, prefix = keywords(function, skip), name and f"{name}."
    takes_any = any(p.kind == p.VAR_KEYWORD for p in _signature(function).parameters.values())
    given = {key: value for key, value in table.items() if key not in others}
    for key in given:
        if key not in accepted and not takes_any:
            raise unknown(f"[{name}] key" if name else "key", key, [*others, *accepted])
    for key, argument in accepted.items():
        if key in given:
            _check_type(prefix + key, given[key], argument.annotation)
            if isinstance(given[key], int | float | str | None) and given[key] == argument.default:
                del given[key]
        elif argument.default is argument.empty:
            raise InputError(f"{prefix}{key} is missing. Add it to the study.")
    return given


def keywords(function: Function, skip: int = 0) -> dict[str, inspect.Parameter]:
    """The arguments of ``function`` that a table may set, after its first ``skip``."""
    listed = list(_signature(function).parameters.values())[skip:]
    return {a.name: a for a in listed if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)}


@functools.lru_cache(maxsize=64)
def _signature(function: Function) -> inspect.Signature:
    try:
        return signature(function)
    except ValueError:
        raise InputError(f"{function} has no signature. Wrap it in a Python function.") from None


def _check_type(key: str, value: Any, annotation: Any) -> None:
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    if all(option in EXPECTED for option in options):
        try:
            msgspec.convert(value, annotation)
        except msgspec.ValidationError:
            expected = " or ".join(EXPECTED[kind] for kind in options if kind is not type(None))
            raise InputError(f"{key} is {value!r:.80}, but it must be {expected}.") from None
