"""Bayes estimators, after Bishwal, and Cheng, Cialenco and Gong.

Under continuous observation the likelihood of the drift is exactly normal. At any time step it is
taken as the normal with the default fit's estimate and covariance. Normal priors are conjugate.
Any other takes one quadrature, and several are joined by expectation propagation.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from .. import checks
from ..arrays import Floats
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..sums import Sums
from . import find
from .fit import Estimate, Estimates, Fit, Interval, tail
from .method import Method
from .priors import Cells, Prior

# A bound further than so many standard deviations away changes nothing.
_FAR = 6.0
_SWEEPS = 6


@dataclass(frozen=True)
class Marginal(Estimate):
    """One parameter's posterior. `stderr` is its standard deviation."""

    quantile: Callable[[float], float]

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The credible interval with equal tails."""
        outside = tail(confidence_level)
        return Interval(self.quantile(outside), self.quantile(1 - outside))

    credible_interval = confidence_interval


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Fit):
    """A `Fit` of posterior means or medians, whose intervals are credible intervals."""

    quantiles: Mapping[str, Callable[[float], float]]

    def __getitem__(self, name: str) -> Marginal:
        plain = super().__getitem__(name)
        return Marginal(plain.value, plain.stderr, self.quantiles.get(name, lambda _: plain.value))


class Bayes(Method):
    """`prior` maps names to priors; the rest are flat. `loss` is "squared" or "absolute"."""

    name = "bayes"

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        prior: Mapping[str, Any] | None = None,
        loss: str = "squared",
    ) -> None:
        super().__init__(model, known)
        # The likelihood's peak may lie past a bound, which cuts the posterior off instead.
        self.unbounded = copy.copy(model)
        self.unbounded.nonnegative = model.nonnegative - set(model.terms)
        self.unbounded._resized = {}
        self.likelihood = find(model, "likelihood")(self.unbounded, known)
        self.names = self.likelihood.names
        if not isinstance(prior := {} if prior is None else prior, Mapping):
            raise InputError(f"prior = {prior!r} is not a table. Give {{parameter: distribution}}.")
        for name in prior:
            checks.choice("estimated parameter", name, self.names)
        self.priors = [
            Prior(name, prior.get(name), 0 if name in model.nonnegative else -math.inf)
            for name in self.names
        ]
        self.is_median = checks.choice("loss", loss, ("squared", "absolute")) == "absolute"

    def __call__(self, data: Any) -> Posterior:
        fit = self.likelihood(data)
        values, covariance = fit.estimates[None].copy(), fit.covariance[None].copy()
        cells = self._update(values, covariance)
        if not np.isfinite(values).all():
            raise InputError(_EMPTY)
        quantiles: dict[str, Callable[[float], float]] = {}
        for column, name in enumerate(self.names):
            normal = NormalDist(values[0, column], math.sqrt(covariance[0, column, column]))
            quantiles[name] = (
                partial(cells[column].quantile, 0) if column in cells else normal.inv_cdf
            )
        return Posterior(
            self.model, self.name, self.names, values[0], covariance[0], self.known, math.nan,
            math.nan, fit.converged, fit.equations, quantiles,
        )  # fmt: skip

    def keeps(self, design: Design) -> Any:
        return self.likelihood.keeps(design)

    def together(self, design: Design) -> int:
        return self.likelihood.together(design)

    def batch(self, kept: Any) -> Estimates:
        if isinstance(kept, Sums):
            kept = replace(kept, model=self.unbounded)
        result = self.likelihood.batch(kept)
        was_sound = np.isfinite(result.values).all(axis=1)
        self._update(result.values, result.covariance)
        emptied = np.flatnonzero(was_sound & ~np.isfinite(result.values).all(axis=1))
        result.problems = dict.fromkeys(emptied.tolist(), _EMPTY) | result.problems
        return result

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = self.likelihood.cost(design)
        return seconds + 1e-4 * sum(prior.shape is not None for prior in self.priors), memory

    def _update(self, values: Floats, covariance: Floats) -> dict[int, Cells]:
        """Turn likelihoods into posteriors in place, giving those that took a quadrature."""
        for column, prior in enumerate(self.priors):
            if prior.normal:
                mean, variance = values[:, column], covariance[:, column, column]
                gain = variance / (variance + prior.normal[1])
                moved = mean + gain * (prior.normal[0] - mean), gain * prior.normal[1]
                _move(values, covariance, column, *moved)
        errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        is_shaped = np.array([prior.shape is not None for prior in self.priors])
        lowest = np.array([prior.bounds[0] for prior in self.priors])
        needs = (is_shaped | (values - lowest < _FAR * errors)) & (errors > 0)
        # What each prior has added so far, as a precision and a precision times a mean.
        added = np.zeros((2, *values.shape))
        cells, medians = {}, np.full_like(values, np.nan)
        for sweep in range(_SWEEPS):
            for column, prior in enumerate(self.priors):
                rows = np.flatnonzero(needs[:, column] & (needs.sum(1) > min(sweep, 1)))
                if not rows.size:
                    continue
                here, spread = values[rows], covariance[rows]
                precision = 1 / spread[:, column, column] - added[0, rows, column]
                shift = here[:, column] / spread[:, column, column] - added[1, rows, column]
                cells[column] = prior.posterior(shift / precision, 1 / precision)
                mean, variance = cells[column].moments()
                added[:, rows, column] = 1 / variance - precision, mean / variance - shift
                _move(here, spread, column, mean, variance)
                values[rows], covariance[rows] = here, spread
                if self.is_median:
                    medians[rows, column] = [
                        cells[column].quantile(i, 0.5) for i in range(len(rows))
                    ]
        np.copyto(values, medians, where=~np.isnan(medians))
        return cells


_EMPTY = "The prior is zero wherever the data put the parameter. Widen the prior."


def _move(values: Floats, covariance: Floats, column: int, mean: Floats, variance: Floats) -> None:
    """Give one parameter a new mean and variance, keeping the law of the others given it."""
    before = covariance[:, column, column].copy()
    slopes = covariance[:, column] / before[:, None]
    values += slopes * (mean - values[:, column])[:, None]
    outer = slopes[:, None] * slopes[:, :, None]
    covariance -= outer * before[:, None, None]
    covariance += outer * variance[:, None, None]
