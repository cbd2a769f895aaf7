"""Checks of input, whose errors name the argument, its value and the remedy."""

import difflib
import inspect
import math
import os
import resource
from annotationlib import Format
from collections.abc import Callable, Collection
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Floats
from .errors import InputError


def unknown(kind: str, name: object, choices: Collection[str]) -> InputError:
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool):
        raise InputError(f"{name} = {value!r:.80} is not true or false. Give one of them.")
    return bool(value)


def file_name(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} = {value!r:.80} is not the name of a file or folder. Give one.")
    return Path(value)


def _is_finite(value: Real) -> bool:
    """An integer may be past the largest double."""
    return value.bit_length() < 1024 if isinstance(value, int) else math.isfinite(value)


def number(name: str, value: object, *, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_finite(value):
        raise InputError(f"{name} = {value!r:.80} is not a finite number. Give one.")
    if float(value) < least:
        raise InputError(f"{name} = {value} is too small. Give {least:g} or more.")
    if float(value) > most:
        raise InputError(f"{name} = {value} is too large. Give {most:g} or less.")
    return float(value)


def positive(name: str, value: object) -> float:
    result = number(name, value)
    if result <= 0:
        raise InputError(f"{name} = {value} is not positive. Give a number above zero.")
    return result


def integer(name: str, value: object, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} = {value!r} is not an integer. Give a whole number, with no '.'.")
    if int(value) < least:
        raise InputError(f"{name} = {value} is too small. Give {least} or more.")
    if int(value) > most:
        raise InputError(f"{name} = {value} is past the limit. Give {most:,.0f} or less.")
    return int(value)


def instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} = {value!r:.80} is not a pyspde.{kind.__name__}. Give one.")


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Annotations may name what is imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def listed(value: object) -> list[Any]:
    """The items of a sequence, or a lone value as one item."""
    return list(np.atleast_1d(np.array(value, dtype=object)))


def real_array(name: str, values: object) -> Floats:
    """Values as doubles, masked ones as NaN. The result may share memory with the input."""
    try:
        array: Any = np.ma.asarray(values)
        doubles = array.astype(np.float64, casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise InputError(f"{name} is not an array of real numbers. Give one.") from None
    return np.asarray(doubles.filled(np.nan))


def finite_array(name: str, values: object) -> Floats:
    array = real_array(name, values)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinite values. Give finite numbers throughout.")
    return array


def probabilities(name: str, values: object) -> Floats:
    """Distinct, and in order."""
    levels = np.unique(finite_array(name, values))
    if not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"{name} = {levels.tolist()} must lie between 0 and 1, as in 0.95.")
    return levels


@cache
def _memory() -> int:
    total, cap = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    )
    return total if cap == resource.RLIM_INFINITY else min(total, cap)


def fits_in_memory(size: float, what: str, remedy: str) -> None:
    if size > _memory():
        raise InputError(
            f"{what} needs {min(size, 1e30) / 1e9:,.1f} GB, and this job may use "
            f"{_memory() / 1e9:,.1f} GB. {remedy}"
        )
