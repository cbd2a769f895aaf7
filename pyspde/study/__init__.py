"""Monte Carlo studies: many replications of many cases, over threads and MPI ranks."""

from pyspde.study.errors import Interrupted, StudyError

# Lazy, so that the command line can report an import that fails on one rank.
lazy from pyspde.study.folder import load, merge
lazy from pyspde.study.results import Results
lazy from pyspde.study.study import Study

__all__ = ["Interrupted", "Results", "Study", "StudyError", "load", "merge"]
