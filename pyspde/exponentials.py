"""Functions of a mode's growth over one step, accurate where their formulas cancel."""

import numpy as np

from ._kernels import kernels
from .arrays import Floats


def exprel(x: Floats) -> Floats:
    """(exp(x) - 1) / x. SciPy's is not vectorised, and would add 4 MB to every rank."""
    with np.errstate(over="ignore"):
        return np.divide(np.expm1(x), x, np.ones(np.shape(x)), where=x != 0)


def exact_step(rates: Floats) -> Floats:
    """At y = rates: exp(y) - 1, (exp(2 y) - 1) / (2 y), and the slope of the latter's logarithm."""
    results = np.empty((3, rates.size))
    kernels.exact_step(rates.ravel(), *results)
    return results.reshape(3, *rates.shape)
