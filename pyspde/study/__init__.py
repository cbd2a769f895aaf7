"""Monte Carlo studies: many replications of many cases, over threads and MPI ranks."""

from pyspde.study.errors import Interrupted, StudyError
from pyspde.study.folder import load, merge
from pyspde.study.results import Results
from pyspde.study.study import Study

__all__ = ["Interrupted", "Results", "Study", "StudyError", "load", "merge"]
