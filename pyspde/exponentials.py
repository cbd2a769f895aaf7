"""Functions of a mode's growth over one step, accurate where their formulas cancel."""

import numpy as np

from .arrays import Floats


def exprel(x: Floats) -> Floats:
    """(exp(x) - 1) / x. SciPy's is not vectorised, and would add 4 MB to every rank."""
    with np.errstate(over="ignore"):
        return np.divide(np.expm1(x), x, np.ones(np.shape(x)), where=x != 0)


def tilt(rates: Floats, growth: Floats) -> Floats:
    """The derivative of log((exp(2 y) - 1) / (2 y)) at y = rates, where growth = exp(y)."""
    series = 1 + rates * (1 / 3 - rates * rates / 45)
    if (is_small := abs(rates) < 0.02).all():
        return series
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(is_small, series, 2 / (1 - 1 / (growth * growth)) - 1 / rates)
