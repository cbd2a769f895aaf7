"""What fractional noise adds to a decaying mode over steps of length 1.

A step adds the integral of exp(-z (1 - s)) dB(s), where z is the rate of decay. Those innovations
are a stationary sequence, whose covariance at lag j is z**2 int rho D + exp(-z) D(1) over [0, 1],
with rho(x) = exp(-z) sinh(z (1 - x)) / z and D(x) = (|j + x|**2H + |j - x|**2H) / 2 - j**2H.
"""

from functools import cache

import numpy as np
from scipy.special import binom, expit

from .arrays import Floats
from .exponentials import exprel

# D is a series in (x / j)**2, which from j = 2 on reaches rounding in so many terms.
_TERMS = 26


@cache
def _quadrature() -> tuple[Floats, Floats, Floats]:
    """x, 1 - x and weights of the tanh-sinh rule, which resolves layers and cusps at both ends."""
    step = 1 / 64
    t = step * np.arange(-230, 231)
    x, rest = expit(np.pi * np.sinh(t)), expit(-np.pi * np.sinh(t))
    return x, rest, step * np.pi * np.cosh(t) * x * rest


def covariances(hurst: float, rates: Floats, lags: int) -> Floats:
    """(rate, lag), over the variance (1 - exp(-2 z)) / (2 z) that white noise would give."""
    x, rest, weights = _quadrature()
    # The ratio is even in z.
    z, power = abs(rates)[:, None], 2 * hurst
    measure = np.hstack(
        [z**2 * weights * np.exp(-z * x) * rest * exprel(-2 * z * rest), np.exp(-z)]
    )
    measure /= exprel(-2 * z)
    x, rest = np.append(x, 1), np.append(rest, 0)
    orders = 2 * np.arange(1, _TERMS + 1)
    series = binom(power, orders) * x[:, None] ** orders
    at_one = np.where(x < 0.5, series.sum(1), ((1 + x) ** power + rest**power) / 2 - 1)
    result = np.zeros((len(z), max(lags, 2)))
    result[:, 0], result[:, 1] = measure @ x**power, measure @ at_one
    far = np.arange(2.0, lags)
    for order, moments in zip(orders, (measure @ series).T, strict=True):
        # Later terms are below rounding at long lags.
        reach = far[: int(10 ** min(16 / max(int(order) - 2, 1), 15))]
        result[:, 2 : 2 + len(reach)] += moments[:, None] * reach ** (power - order)
    return result[:, :lags]
