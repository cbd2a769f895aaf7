"""What makes two cases the same: their content, however it was spelt."""

import dis
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from pyspde import flows, initial, profiles
from pyspde.errors import InputError
from pyspde.fields import is_labelled
from pyspde.study.settings import Table, plain

CODE_SUFFIX = " (code)"
LONGEST_VALUE = 1000
CONSTANT_TYPES = (bool, int, float, complex, str, bytes, type(None))


def digest(value: Any) -> str:
    """128 bits, in hexadecimal, that stand for a value made of tables, lists and numbers."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def flattened(table: Table, prefix: str = "") -> Table:
    """Dotted keys and canonical values. A user's function gives its name, and its code apart."""
    content: Table = {}
    for name, value in table.items():
        key, value = f"{prefix}{name}", _opened(value)
        if isinstance(value, dict):
            content |= flattened(value, key + ".")
            continue
        content[key] = described(value, key, whole=True)
        if len(json.dumps(content[key])) > LONGEST_VALUE:
            content[key] = digest(content[key])
        if callable(value) and not _is_ours(value):
            content[key + CODE_SUFFIX] = digest(list(_behaviour(value, [])))
    return content


def described(value: Any, key: str, *, whole: bool = False) -> Any:
    """``value`` as JSON can hold it. With ``whole``, 1.0 becomes 1."""
    value = _opened(value)
    if isinstance(value, dict):
        return {name: described(item, key, whole=whole) for name, item in value.items()}
    if isinstance(value, list):
        return [described(item, key, whole=whole) for item in value]
    if isinstance(value, float) and whole and value.is_integer():
        return int(value)
    if isinstance(value, bool | int | float | str | None):
        return value
    if callable(value):
        return _name(value)
    raise InputError(
        f"{key} is a {type(value).__name__}, which a study cannot record. Use numbers, text, "
        "lists, or a table whose name is a function that builds it."
    )


def _opened(value: Any) -> Any:
    """A flow, an initial state, a profile or a DataArray as a table of its data."""
    if is_labelled(value):
        coordinates = {str(name): value[name].values for name in value.dims}
        return plain({"dims": value.dims, "values": value.values, **coordinates})
    if type(value).__module__.startswith((flows.__name__, initial.__name__, profiles.__name__)):
        return plain({"kind": type(value).__name__, **vars(value)})
    return value


def _name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _name(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    return named.__name__ if _is_ours(named) else f"{named.__module__}:{named.__qualname__}"


def _is_ours(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("pyspde.")


def _behaviour(value: Any, seen: list[Any]) -> Iterator[str]:
    """A function's instructions, the constants that it reads, and its module's helpers.

    Comments and layout are left out, and so is state that can change while it runs.
    """
    if isinstance(value, CONSTANT_TYPES):
        yield repr(value)
    elif isinstance(value, frozenset):
        yield from sorted(part for item in value for part in _behaviour(item, seen))
    elif isinstance(value, tuple):
        for item in value:
            yield from _behaviour(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        yield from _behaviour((value.co_names, value.co_consts), seen)
    elif callable(value) and not any(value is other for other in seen):
        seen.append(value)
        yield _name(value)
        yield from _behaviour(_parts(value), seen)


def _parts(function: Any) -> tuple[Any, ...]:
    if isinstance(function, functools.partial):
        return function.func, function.args, *sorted(function.keywords.items())
    if inspect.ismethod(function):
        return function.__func__, *sorted(getattr(function.__self__, "__dict__", {}).items())
    if not inspect.isfunction(function):
        return (function.__call__,) if inspect.isfunction(type(function).__call__) else ()
    assigned = {
        instruction.argval
        for instruction in dis.get_instructions(function)
        if instruction.opname in ("STORE_DEREF", "STORE_GLOBAL")
    }
    outer = inspect.getclosurevars(function)
    own_globals = {
        name: value
        for name, value in outer.globals.items()
        if getattr(value, "__module__", function.__module__) == function.__module__
    }
    read = {**own_globals, **outer.nonlocals, **(function.__kwdefaults__ or {})}
    constants = (read[name] for name in sorted(read.keys() - assigned))
    return function.__code__, function.__defaults__, *constants
