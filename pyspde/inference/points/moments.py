"""Equations that match sums of increments to their means, and their solution.

A point is (log variance of the noise, log diffusivity, advection / diffusivity). The last
weights the field by exp(ratio x / 2), as in models.bibinger_trabs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from ...arrays import Floats, Mask
from ...errors import InputError
from ..fit import NOT_CONVERGED, inverted
from .increments import Grid, Increment, differences, shared

_NUDGE, _MOST_STEPS = 1e-6, 40


@dataclass(frozen=True)
class Walls:
    """`boundary` may be "line". The field may lack its constant mode."""

    boundary: str
    length: float
    lacks_constant: bool

    def shared(self, spread: Floats, x: Floats, y: Floats) -> Floats:
        """As on the line, with the nearest images."""
        gap, length = abs(x - y), self.length
        if np.isnan(gap).any():
            gap = np.zeros_like(gap)
        elif self.boundary == "periodic":
            images = shared(spread[..., None], np.stack([gap, length - gap, length + gap], -1))
            return np.asarray(images.sum(axis=-1) - self.lacks_constant * spread / length)
        elif self.boundary != "line":
            sign = 1.0 if self.boundary == "neumann" else -1.0
            images = shared(spread[..., None], np.stack([gap, x + y, 2 * length - x - y], -1))
            return np.asarray(images @ [1, sign, sign] - self.lacks_constant * spread / length)
        return shared(spread, gap) - self.lacks_constant * spread / length


class Record:
    """One replication on a grid. The noise is sigma times `multiplier`(u), if there is one."""

    def __init__(
        self,
        grid: Grid,
        walls: Walls,
        values: Floats,
        multiplier: Callable[[Floats], Floats] | None,
        start: int = 0,
    ) -> None:
        # The first frame of increments in time.
        self.start = start
        self.grid, self.walls, self.values, self.multiplier = grid, walls, values, multiplier
        self.sums: dict[Increment, Floats] = {}
        self._means: dict[tuple[Increment, bytes], Floats] = {}

    def add(self, increments: Iterable[Increment]) -> None:
        if new := set(increments) - self.sums.keys():
            self.sums |= self.grid.sums(self.values, new, self.multiplier)

    def means(self, increment: Increment, points: Floats) -> Floats:
        """(point, place): the mean of what is summed."""
        key = increment, points.tobytes()
        if key not in self._means:
            self._means[key] = self._work_out_means(increment, points)
        return self._means[key]

    def _work_out_means(self, increment: Increment, points: Floats) -> Floats:
        nodes = self.grid.space.nodes(*increment.in_space)
        factors, (variance, diffusivity) = differences(nodes), np.exp(points[:, :2].T)
        one, other = np.triu_indices(increment.order + 1)
        x, y = nodes[:, one], nodes[:, other]
        products = factors[:, one] * factors[:, other] * np.where(one == other, 1, 2)
        ratios = points[:, 2, None, None]
        if increment.lag:
            lengths, shares = self.grid.steps(increment.lag)
            spreads = np.multiply.outer(lengths, diffusivity)[..., None, None]
            parts = (self.walls.shared(spread, x, y) for spread in spreads)
            covariances = sum(s * p for s, p in zip(shares / np.sqrt(lengths), parts, strict=True))
            weights = np.exp(ratios * np.nan_to_num(x + y) / 2)
        else:
            covariances, weights = (x - y) / 4, np.exp(ratios * nodes.mean(axis=1, keepdims=True))
        means = np.vecdot(covariances * weights, products)
        return np.asarray(means * (variance / diffusivity)[:, None])


class Expectation(Record):
    """A record whose sums are their means at `point`, for predicting standard errors."""

    point: Floats

    def add(self, increments: Iterable[Increment]) -> None:
        for increment in increments:
            means = self.means(increment, self.point[None])[0]
            sums = np.stack([1 + 0 * means, means, 3 * means**2])
            self.sums[increment] = sums * self.grid.frames(increment)


@dataclass(frozen=True, eq=False)
class Moment:
    """The log of a sum of powers over its mean, at the places `used`; or its `slope` along x."""

    record: Record
    increment: Increment
    used: Mask
    power: int = 2
    slope: bool = False

    @property
    def sums(self) -> Floats:
        return np.asarray(self.record.sums[self.increment][:, self.used])

    @property
    def levels(self) -> Floats:
        """At each place, sums of the noise's local variance to the powers 0, 1, 2 and 4."""
        return self.sums[[0, 0, 0, 0] if self.record.multiplier is None else [0, 3, 4, 5]]

    @property
    def weights(self) -> Floats:
        """For every place, with a mean of 1, or of 1 when multiplied by x."""
        counts = self.record.sums[self.increment][0] * self.used
        if not self.slope:
            return np.asarray(counts / counts.mean())
        x = self.record.grid.space.nodes(*self.increment.in_space).mean(axis=1)
        centred = counts * (x - np.average(x, weights=counts))
        return np.asarray(centred / np.mean(centred * x))

    def residuals(self, points: Floats) -> Floats:
        means, sums = self.record.means(self.increment, points)[:, self.used], self.sums
        if self.slope:
            logs = np.log(sums[1] / (means * self.levels[1]))
            return np.asarray(np.vecdot(logs, self.weights[self.used]) / len(self.used))
        scaled = sums[1] / means if self.power == 2 else sums[2] / (3 * means**2)
        return np.asarray(np.log(scaled.sum(axis=1) / self.levels[self.power // 2].sum()))

    def kurtosis(self, point: Floats) -> float:
        """Of the increments, over a normal's. It is above 1 if their variance varies."""
        means = self.record.means(self.increment, point[None])[0, self.used]
        counts, squares, fourths = self.sums[:3]
        return float(counts.sum() * np.sum(fourths / means**2) / np.sum(squares / means) ** 2 / 3)

    @property
    def inflation(self) -> float:
        """What gaps, and noise that depends on the field, multiply the variance by."""
        grid, totals = self.record.grid, self.levels.sum(axis=1)
        whole = grid.frames(self.increment) * np.count_nonzero(self.used)
        return float(whole * totals[self.power // 2 + 1] / totals[self.power // 2] ** 2)


def covariance(one: Moment, other: Moment, diffusivity: float) -> float:
    """For Gaussian increments, by Isserlis's theorem."""
    if one.record is not other.record:
        return 0.0
    one, other = sorted([one, other], key=lambda moment: moment.increment)
    squares, fourths = one.record.grid.dependence(
        one.increment, other.increment, diffusivity, (one.weights, other.weights)
    )
    total = (
        one.power * other.power / 2 * squares + (one.power == other.power == 4) * 8 / 3 * fourths
    )
    return float(total * math.sqrt(one.inflation * other.inflation))


def covariances(moments: Sequence[Moment], diffusivity: float) -> Floats:
    matrix = np.zeros((len(moments), len(moments)))
    for row, column in combinations_with_replacement(range(len(moments)), 2):
        value = covariance(moments[row], moments[column], diffusivity)
        matrix[row, column] = matrix[column, row] = value
    return matrix


@dataclass(frozen=True)
class Search:
    """`free` says which entries of a point move, and `settle` sets the others and the bounds."""

    free: Mask
    settle: Callable[[Floats], Floats]
    units: Floats

    def nudged(self, point: Floats) -> Floats:
        """The point, and its neighbour along each free entry."""
        points = point + np.vstack([np.zeros(3), np.diag(_NUDGE * self.units)[self.free]])
        return self.settle(points)

    def slopes(self, rows: Floats) -> Floats:
        """From values at `nudged` points along the last axis, in `units`."""
        return np.asarray((rows[..., 1:] - rows[..., :1]) / _NUDGE)

    def solve(
        self,
        moments: Sequence[Moment],
        start: Floats,
        errors: Floats,
        highest: float,
        enough: float,
    ) -> tuple[Floats, Floats]:
        """Weighted least squares by Gauss and Newton: the point, and its covariance in `units`.

        The log diffusivity stops at `highest`. A step shorter than `enough` is the last.
        """
        point, precision = start.copy(), np.linalg.inv(errors)
        for _ in range(_MOST_STEPS):
            rows = np.array([moment.residuals(self.nudged(point)) for moment in moments])
            slopes = self.slopes(rows)
            (spread,), problems = inverted(
                (slopes.T @ precision @ slopes)[None], "abc"[: sum(self.free)]
            )
            if problems or not np.isfinite(rows).all():
                break
            step = -spread @ slopes.T @ precision @ rows[:, 0]
            before = point.copy()
            point[self.free] += step * self.units[self.free]
            if self.free[1]:
                point[1] = min(point[1], highest)
            point = self.settle(point[None])[0]
            if abs(step).max() < enough or before[1] == point[1] == highest:
                return point, spread
        raise InputError(NOT_CONVERGED)
