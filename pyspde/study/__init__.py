"""Monte Carlo studies: many replications of many cases, over threads and MPI ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyspde.study.errors import Interrupted, StudyError

if TYPE_CHECKING:
    from pyspde.study.folder import load, merge
    from pyspde.study.results import Results
    from pyspde.study.study import Study

__all__ = ["Interrupted", "Results", "Study", "StudyError", "load", "merge"]

# Loaded on first use, so that the command line can report an import that fails on one rank.
_HOMES = {"Results": "results", "Study": "study", "load": "folder", "merge": "folder"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
