"""The exact law of a log-likelihood ratio between two diagonal models, given the first frame.

E exp(y ln L) is a Gaussian integral with a tridiagonal matrix, whose determinant has a closed form.
Probabilities follow by Gil-Pelaez's inversion.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.special import expm1, log1p
lazy from scipy.optimize import brentq

from .arrays import Floats
from .errors import InputError
from .exponentials import exprel
from .model import Model

type Complexes = NDArray[np.complex128]
# The inversion is periodic, and holds within so many standard deviations of the mean.
_REACH = 30
_BLOCK, _MOST_NODES, _NEGLIGIBLE = 64, 2**16, 1e-11


class Chain:
    """Each mode steps as u -> (1 + change) u + noise of `variance`."""

    def __init__(self, model: Model, values: Mapping[str, float], step: float) -> None:
        rates = step * model.diagonal(values)
        self.change = np.expm1(rates)
        self.variance = step * exprel(2 * rates) * (values["sigma"] * model.spectrum(values)) ** 2


class RatioLaw:
    """Of ln L(alternative) - ln L(null) under `truth`, for `paths` records of `count` steps.

    `starts` holds each mode's squares at time 0, added over the records.
    """

    def __init__(
        self, truth: Chain, null: Chain, alternative: Chain, count: int, paths: int, starts: Floats
    ) -> None:
        ratios = alternative.variance / null.variance
        if not 1e-8 < ratios.min() <= ratios.max() < 1e8:
            raise InputError(
                "null and alternative give variances more than 1e8 times apart. Check their units."
            )
        self.chains, self.count, self.paths = (truth, null, alternative), count, paths
        self.starts = starts / truth.variance

    def cumulant(self, y: Complexes, kind: str = "exact") -> Complexes:
        """ln E L**y. For "large_n" each mode forgets its start, and for "large_t" it has none."""
        truth, null, alternative = self.chains
        y = y[:, None]
        excess = [truth.variance / chain.variance - 1 for chain in (null, alternative)]

        def mixed(own: Floats, first: Floats, second: Floats) -> Complexes:
            return np.asarray(own + y * ((1 + excess[1]) * second - (1 + excess[0]) * first))

        changes = [chain.change for chain in self.chains]
        gap = np.sqrt(mixed(*(c**2 for c in changes))) * np.sqrt(
            mixed(*((2 + c) ** 2 for c in changes))
        )
        shift = (mixed(*(-c * (2 + c) for c in changes)) - gap) / 2
        # The larger root of the determinant's recursion, less 1.
        root = y * (excess[1] - excess[0]) - shift
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = log1p(-gap / (1 + root))
            # Only modes that never forget their start have a double root.
            settled = -expm1(self.count * np.maximum(logs.real, -700) + 1j * self.count * logs.imag)
            settled = settled if kind == "exact" else np.ones_like(settled)
            share = np.where(gap == 0, self.count * shift / (1 + root), shift / gap * settled)
        steady = log1p(root) - y * (log1p(excess[1]) - log1p(excess[0]))
        rest = self.paths * log1p(share) + self.starts * shift * ((1 - settled) / (1 + share) - 1)
        total = self.paths * self.count * steady + (kind != "large_t") * rest
        return np.asarray(-total.sum(1) / 2)

    def moments(self, kind: str = "exact") -> tuple[float, float]:
        """The mean and the standard deviation."""
        y = 1e-3
        for _ in range(3):
            value = complex(self.cumulant(np.array([1j * y]), kind)[0])
            mean, sd = value.imag / y, math.sqrt(abs(2 * value.real)) / y
            if not 0 < sd < math.inf:
                raise InputError(
                    "null and alternative give the same law at this time step, or one beyond "
                    "double precision. Check their units."
                )
            y = 1e-2 / max(sd, 1e-100)
        return mean, sd

    @cached_property
    def _series(self) -> tuple[float, float, Floats, Complexes]:
        mean, sd = self.moments()
        spacing, blocks = math.pi / (_REACH * sd), []
        for first in range(0, _MOST_NODES, _BLOCK):
            nodes = spacing * (np.arange(first, first + _BLOCK) + 0.5)
            blocks.append(np.exp(self.cumulant(1j * nodes) - 1j * mean * nodes) / nodes)
            if abs(blocks[-1][-1]) * nodes[-1] < _NEGLIGIBLE:
                break
        terms = np.asarray(np.concatenate(blocks) * (spacing / math.pi), complex)
        return mean, sd, spacing * (np.arange(len(terms)) + 0.5), terms

    def exceeds(self, value: float) -> float:
        """P(ln L >= value), to about 1e-9."""
        mean, sd, nodes, terms = self._series
        offset = min(max(value - mean, -_REACH * sd), _REACH * sd)
        return float(np.clip(0.5 + (terms * np.exp(-1j * nodes * offset)).imag.sum(), 0, 1))

    def threshold(self, level: float, kind: str = "exact", correction: float = 0.0) -> float:
        """ln c for a test of this size, where `truth` is the null.

        "large_t" takes ln L for normal, with the moments of a stationary record. "large_n" adds
        the start's part of the mean, and lowers ln c by `correction` standard deviations.
        """
        if kind == "exact":
            mean, sd = self._series[:2]
            ends = mean - _REACH * sd, mean + _REACH * sd
            return float(brentq(lambda x: self.exceeds(x) - level, *ends, xtol=1e-10 * sd))
        mean, sd = self.moments("large_t")
        if kind == "large_n":
            mean = self.moments(kind)[0] - correction * sd
        return mean - sd * NormalDist().inv_cdf(level)
