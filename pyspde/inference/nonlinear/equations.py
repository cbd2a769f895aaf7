"""Estimating equations: the Gaussian score of the trapezoid rule's errors.

Each error is multiplied only by what is known at the start of its step, so the equations have mean
zero although the rule is implicit. As dt falls they become those of maximum likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...exponentials import exact_step
from ...pseudospectral.integrator import slope_weight
from ..fit import NO_NOISE, Estimates, inverted, standardised
from ..scoring import Local, direction, maximise
from .series import Layout, Products
from .unknowns import Unknowns

_MOST_STEPS = 30
# In standard errors: the last step of a search, and the nudge of a finite difference.
_SETTLED, _NUDGE = 3e-3, 0.1


@dataclass(frozen=True)
class Weights:
    """At one point for each row. Arrays end in (step length, [unknown], [series], mode).

    `error` and `instruments` combine the series. `precision` is that of the error at sigma = 1,
    and 0 for an equation that is not used. `slopes` are those of the log of its variance.
    """

    error: Floats
    instruments: Floats
    precision: Floats
    slopes: Floats
    variance: Floats


class Equations:
    def __init__(self, layout: Layout, unknowns: Unknowns) -> None:
        self.layout, self.unknowns = layout, unknowns
        self.used = np.ones(len(layout.modes), bool)
        # Each error's variance, over that of its mode's noise.
        self.inflation = np.ones(len(layout.modes))

    def rates(self, points: Floats, diagonals: Mapping[str, Floats]) -> Floats:
        factors = self.unknowns.factors(points)
        parts = (np.multiply.outer(factors[name], term) for name, term in diagonals.items())
        return np.asarray(sum(parts, np.zeros((len(points), 1))))

    def weights(self, points: Floats, lengths: Floats, *, implicit: bool = True) -> Weights:
        layout, unknowns, model = self.layout, self.unknowns, self.layout.model
        factors, values, dt = unknowns.factors(points), unknowns.values(points), lengths[:, None]
        rates = self.rates(points, layout.diagonals) + np.zeros(len(layout.modes))
        z = np.minimum(dt * rates[..., None, :], 200) + np.zeros((len(points), 1, 1))
        (growth, doubled, tilt), second = exact_step(z), slope_weight(z)
        first = doubled / (1 + growth / 2)
        drift, change = np.zeros((2, len(points), 1, layout.count, len(layout.modes)))
        for name, series in layout.series.items():
            factor = np.reshape(factors[name], (-1, 1, 1))
            drift[:, :, series] += factor * layout.scale(name)
            if implicit and name in layout.explicit:
                change[:, :, series + 1] = factor
        error = -(dt * first)[:, :, None] * drift - (dt * second)[:, :, None] * change
        error[:, :, 0] = 1
        instruments = np.zeros((*z.shape[:2], len(unknowns.drift), *error.shape[2:]))
        slopes = np.zeros((*z.shape[:2], len(unknowns.names), z.shape[2]))
        bending = (dt**2 * (first - second))[:, :, None] * drift
        for index, unknown in enumerate(unknowns.drift):
            for name, share in unknowns.shares(unknown).items():
                instruments[:, :, index, layout.series[name]] += (
                    share * layout.scale(name) * dt * first
                )
                if name in layout.diagonals:
                    instruments[:, :, index] += share * layout.diagonals[name] * bending
                    slopes[:, :, index] += share * layout.diagonals[name] * dt * tilt
        if "gamma" in unknowns.names:
            slopes[:, :, len(unknowns.drift)] = -2 * model.log_eigenvalues[layout.modes]
        if unknowns.has_sigma:
            slopes[:, :, -1] = 2
        spectrum = model.spectrum(values).take(layout.modes, axis=-1)[..., None, :]
        precision = self.used / (self.inflation * spectrum**2 * dt * doubled)
        return Weights(error, instruments, precision, slopes, values["sigma"] ** 2)

    def _parts(self, w: Weights, products: Products) -> tuple[Floats, Floats, Floats]:
        """At sigma = 1: the random part of the score, the mean to take from it, and the squares."""
        weighted = (products.sums * w.error[:, :, :, None]).sum(2) * w.precision[:, :, None]
        squares = (weighted * w.error).sum(2)
        random = (w.slopes * squares[:, :, None]).sum(-1).sum(1) / 2
        random[:, : w.instruments.shape[2]] += _total(w.instruments * weighted[:, :, None])
        counts = products.counts[:, None] * self.used
        return random, (w.slopes * counts[:, None]).sum(-1).sum(1) / 2, squares.sum(-1).sum(1)

    def score(self, points: Floats, products: Products, offset: Floats | float) -> Floats:
        """`offset` is the mean that the random part should not have had, at sigma = 1."""
        w = self.weights(points, products.lengths)
        random, mean, _ = self._parts(w, products)
        return np.asarray((random - offset) / w.variance[:, None] - mean)

    def _informations(self, w: Weights, products: Products) -> tuple[Floats, Floats]:
        """That of the mean, at sigma = 1, and that of the variance."""
        size, count = w.slopes.shape[2], w.instruments.shape[2]
        mean = np.zeros((len(w.error), size, size))
        for index in range(count):
            weighted = (products.sums * w.instruments[:, :, index, :, None]).sum(2)
            weighted *= w.precision[:, :, None]
            mean[:, index, :count] = _total(w.instruments * weighted[:, :, None])
        counted = w.slopes * (products.counts[:, None] * self.used)[:, None]
        return mean, (counted[:, :, :, None] * w.slopes[:, :, None]).sum(-1).sum(1) / 2

    def information(self, points: Floats, products: Products) -> Floats:
        """The covariance of the score, if the errors are as the rule supposes."""
        return self._information(self.weights(points, products.lengths), products)

    def _information(self, w: Weights, products: Products) -> Floats:
        mean, noise = self._informations(w, products)
        return np.asarray(mean / w.variance[:, None, None] + noise)

    def pilot(self, products: Products) -> Estimates:
        """From the explicit rule, which has a likelihood to climb, but a bias of first order."""
        unknowns, rows = self.unknowns, len(products.sums)
        searched = len(unknowns.names) - unknowns.has_sigma
        count = float(products.counts.sum() * self.used.sum())

        def evaluate(trial: Floats, which: Ints) -> Local:
            points, own = np.pad(trial, [(0, 0), (0, unknowns.has_sigma)]), products.of_rows(which)
            w = self.weights(points, own.lengths, implicit=False)
            random, mean, squares = self._parts(w, own)
            logs = -np.log(np.where(self.used, w.precision, 1)).sum(-1) * own.counts
            extra = [(0, 0), *[(0, not unknowns.has_sigma)] * 2]
            informations = [np.pad(part, extra) for part in self._informations(w, own)]
            slopes = -2 * random[:, :searched], 2 * mean[:, :searched]
            return Local(count, squares, logs.sum(-1), *slopes, *informations)

        # A regression on the terms, which is the first step from zero if variances are ignored.
        start, size = np.zeros((rows, len(unknowns.names))), len(unknowns.drift)
        start[:, size:searched] = 0.5
        w = self.weights(start, products.lengths, implicit=False)
        flat = replace(w, slopes=0 * w.slopes)
        gram, moment = self._informations(flat, products)[0], self._parts(flat, products)[0]
        if size:
            inverse, _ = inverted(gram[:, :size, :size], unknowns.drift)
            start[:, :size] = np.nan_to_num((inverse * moment[:, None, :size]).sum(-1))
        bounded = [*compress(unknowns.names, unknowns.bounded)]
        names, sigma = unknowns.names[:searched], unknowns.known.get("sigma")
        result = maximise(evaluate, start[:, :searched], names, bounded, sigma, remainder=1e-2)
        if unknowns.has_sigma:
            result.values[:, -1] = np.log(result.values[:, -1])
        for row in np.flatnonzero(~products.sums[:, :, 0, 0].any(axis=(1, 2))):
            result.problems[int(row)] = NO_NOISE
        return result

    def solve(
        self,
        products: Products,
        start: Floats,
        offset: Floats | float = 0.0,
        offset_slopes: Floats | None = None,
    ) -> tuple[Floats, Floats, Mask]:
        """The roots, minus the slopes of the score there, and which rows converged.

        The offset changes by `offset_slopes`, (score, unknown), with the distance from `start`.
        """
        unknowns, points = self.unknowns, start.copy()
        size = points.shape[1]
        slopes, converged = np.zeros((len(points), size, size)), np.zeros(len(points), bool)
        rows: Any = np.arange(len(points))

        def offset_at(trial: Floats) -> Floats:
            moved = 0 if offset_slopes is None else (trial - start[rows]) @ offset_slopes.T
            return np.asarray(offset + moved + 0 * trial)

        for _ in range(_MOST_STEPS):
            here, own = points[rows], products.of_rows(rows)
            w = self.weights(here, own.lengths)
            random, mean, _ = self._parts(w, own)
            if unknowns.has_sigma and offset_slopes is None:
                # A path without noise leaves squares that the sums cannot resolve.
                least = 1e-14 * abs(own.sums[:, :, 0, 0] * w.precision).sum(-1).sum(1)
                excess = np.maximum(random[:, -1] - offset_at(here)[:, -1], random[:, -1] / 100)
                here[:, -1] = np.log(np.maximum(excess, least) / mean[:, -1]) / 2
                w = replace(w, variance=np.exp(2 * here[:, -1]))
            errors = 1 / standardised(self._information(w, own))[1]
            nudges = np.maximum(_NUDGE * errors, 1e-7 * abs(here))
            score = (random - offset_at(here)) / w.variance[:, None] - mean
            for index in range(size):
                trial = here + nudges * np.eye(size)[index]
                fall = score - self.score(trial, own, offset_at(trial))
                slopes[rows, :, index] = fall / nudges[:, index, None]
            step = direction(score, slopes[rows], unknowns.bounded & (here == 0))
            # A score that does not fall along its own unknown has no root near here.
            step[~(slopes[rows].diagonal(axis1=1, axis2=2) > 0).all(1)] = np.nan
            step /= np.maximum(abs(step[:, len(unknowns.drift) :]).max(1, initial=0), 1)[:, None]
            points[rows] = np.where(unknowns.bounded, np.maximum(here + step, 0), here + step)
            is_small = abs(step) <= np.maximum(_SETTLED * errors, 1e-9 * abs(here))
            is_done = is_small[:, : size - (unknowns.has_sigma and offset_slopes is None)].all(1)
            converged[rows[is_done]] = True
            if not (rows := rows[~is_done & np.isfinite(step).all(1)]).size:
                break
        return points, slopes, converged

    def mean_squares(self, point: Floats, products: Products) -> Floats:
        """Of each used mode's errors, over their variance at sigma = 1."""
        w = self.weights(point[None], products.lengths)
        squares = ((products.sums * w.error[:, :, :, None]).sum(2) * w.error).sum(2) * w.precision
        return np.asarray(squares[0].sum(0) / products.counts.sum())

    def bias_bound(self, points: Floats, products: Products) -> Floats:
        """For additive noise and no hidden modes: what the rule leaves, in standard errors."""
        layout = self.layout
        w, sums = self.weights(points, products.lengths), products.sums
        start, change = np.zeros((2, *w.error.shape))
        for kept, lag in ((start, 0), (change, 1)):
            series = slice(layout.first_explicit + lag, None, 2)
            kept[:, :, series] = w.error[:, :, series]
        start_squares, change_squares = (
            ((sums * part[:, :, :, None]).sum(2) * part).sum(2) * w.precision
            for part in (start, change)
        )
        rates = self.rates(points, layout.diagonals)[:, None]
        decay = np.minimum(abs(products.lengths[:, None] * rates), 3)
        # The square of dt times the rate of N.
        turn = 4 * change_squares.sum(-1).sum(1) / (sums[:, :, 0, 0] * w.precision).sum(-1).sum(1)
        local = ((turn[:, None, None] + decay**2) / 12) ** 2
        drift = np.sqrt((start_squares * local).sum(-1).sum(1) / w.variance)
        count = products.counts.sum() * self.used.sum()
        crossed = (decay * abs((sums[:, :, 0] * change).sum(2)) * w.precision).sum(-1).sum(1)
        noise = (turn / 12 + crossed / (3 * count * w.variance)) * np.sqrt(count / 2)
        return np.asarray(np.maximum(drift, noise))


def _total(terms: Floats) -> Floats:
    """(row, length, unknown, series, mode) as (row, unknown), in an order that no row changes."""
    return np.asarray(terms.sum(-1).sum(-1).sum(1))


def sandwich(slopes: Floats, meat: Floats) -> Floats:
    """The covariance of the roots, from that of the score."""
    scales = standardised(meat)[1]
    outer = scales[:, :, None] * scales[:, None]
    inverse = np.linalg.pinv(np.nan_to_num(slopes / outer, posinf=0, neginf=0))
    return np.asarray(inverse @ (meat / outer) @ inverse.swapaxes(1, 2) / outer)
