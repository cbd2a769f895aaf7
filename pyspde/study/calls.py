"""Tables that name a function and its arguments, such as ``{ name = "cellular", r = 1 }``."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from pyspde.checks import unknown
from pyspde.errors import InputError
from pyspde.study.settings import Function


def find(name: Any, key: str, module: ModuleType, folder: Path | None) -> Function:
    """One of ``module``'s functions, a user's "module:function", or a function as it is."""
    if callable(name):
        return name  # type: ignore[no-any-return]
    if isinstance(name, str) and ":" in name:
        return imported(name, key, folder)
    if name is None:
        raise InputError(f"{key} is missing. Set it to one of: {', '.join(module.__all__)}.")
    if str(name) not in module.__all__:
        raise unknown(key, str(name), module.__all__)
    function: Function = getattr(module, name)
    return function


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
