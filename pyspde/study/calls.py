"""Tables that name a function and its arguments, such as ``{ name = "cellular", r = 1 }``."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, UnionType
from typing import Any, get_args

from pydantic import BaseModel, create_model

from pyspde.checks import unknown
from pyspde.errors import InputError
from pyspde.study.settings import Table, keywords, unknown_key, validate

Function = Callable[..., Any]

SIMPLE_TYPES = (bool, int, float, str, type(None))


def find(name: Any, key: str, module: ModuleType, folder: Path | None) -> Function:
    """One of ``module``'s functions, a user's "module:function", or a function as it is."""
    if callable(name):
        return name  # type: ignore[no-any-return]
    if isinstance(name, str) and ":" in name:
        return imported(name, key, folder)
    functions: dict[str, Function] = {title: getattr(module, title) for title in module.__all__}
    if name is None:
        raise InputError(f"{key} is missing. Set it to one of: {', '.join(functions)}.")
    if str(name) not in functions:
        raise unknown(key, str(name), list(functions))
    return functions[name]


def imported(name: str, key: str, folder: Path | None) -> Function:
    """The function that "module:function" names. The module may lie in ``folder``."""
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))
    module, _, attribute = name.partition(":")
    try:
        function: Function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(
            f"{key} is {name!r}, which cannot be imported ({type(error).__name__}: {error}). "
            'Write "module:function", with the module installed or beside the study file.'
        ) from error
    if not callable(function):
        raise InputError(f"{key} is {name!r}, which is not a function. Name a function.")
    return function


def arguments(
    function: Function, table: Table, key: str, *, skip: int = 0, others: tuple[str, ...] = ()
) -> Table:
    """Check ``table`` against the signature, and return the arguments that are not defaults.

    ``others`` are the keys that the table may hold for another purpose.
    """
    accepted = keywords(function, skip=skip)
    kinds = {argument.kind for argument in inspect.signature(function).parameters.values()}
    given = {name: value for name, value in table.items() if name not in others}
    for name in given:
        if name not in accepted and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise unknown_key([key], name, [*others, *accepted])
    validate(_schema(function, skip), given, within=key)
    return {
        name: value
        for name, value in given.items()
        if name not in accepted or not is_default(value, accepted[name].default)
    }


def is_default(value: Any, default: Any) -> bool:
    return isinstance(value, (*SIMPLE_TYPES, dict)) and bool(value == default)


def call(function: Function, key: str, *positional: Any, **named: Any) -> Any:
    """Call a function that a study names. Whatever it raises is a fault in that table."""
    try:
        return function(*positional, **named)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"[{key}] cannot be built from {named!r:.200} ({type(error).__name__}: {error}). "
            "Correct these values, or the function that takes them."
        ) from error


@functools.lru_cache(maxsize=64)
def _schema(function: Function, skip: int) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for name, argument in keywords(function, skip=skip).items():
        kind = argument.annotation
        options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
        simple = all(option in SIMPLE_TYPES for option in options)
        default = ... if argument.default is argument.empty else None
        fields[name] = (kind if simple else Any, default)
    return create_model("Arguments", __config__={"strict": True}, **fields)
