"""Equations that match sums of increments to their means, and their solution.

A point is (log variance of the noise, log diffusivity, advection / diffusivity). The last
weights the field by exp(ratio x / 2), as in models.bibinger_trabs.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, cast

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...errors import InputError
from ..fit import NOT_CONVERGED
from .increments import Grid, Increment, differences, shared

_NUDGE, _MOST_STEPS = 1e-6, 40
_PAIRS = {count: np.triu_indices(count) for count in (1, 2, 3)}


@dataclass(frozen=True)
class Walls:
    """`boundary` may be "line". The field may lack its constant mode."""

    boundary: str
    length: float
    lacks_constant: bool

    def images(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Distances from x to y and to its nearest images, along a new axis, and their signs."""
        gap, length = abs(x - y), self.length
        if self.boundary == "line" or np.isnan(gap).any():
            return np.nan_to_num(gap)[..., None], np.ones(1)
        if self.boundary == "periodic":
            return np.stack([gap, length - gap, length + gap], -1), np.ones(3)
        sign = 1.0 if self.boundary == "neumann" else -1.0
        return np.stack([gap, x + y, 2 * length - x - y], -1), np.array([1, sign, sign])


class Geometry:
    """What the means of one difference in space depend on. Arrays are (place, pair of nodes)."""

    def __init__(self, nodes: Floats, walls: Walls) -> None:
        one, other = _PAIRS[nodes.shape[1]]
        factors, x, y = differences(nodes), nodes[:, one], nodes[:, other]
        self.products = factors[:, one] * factors[:, other] * np.where(one == other, 1, 2)
        self.middles, self.centres = np.nan_to_num(x + y) / 2, nodes.mean(axis=1)
        self.variances = np.vecdot(self.products, x - y) / 4
        self.clearances = np.minimum(nodes, walls.length - nodes).min(axis=1)
        self.walls, self.ends = walls, (x, y)
        self.lost = walls.lacks_constant / walls.length

    @cached_property
    def _images(self) -> tuple[Floats, Ints, Floats]:
        """The distinct distances, which of them each image has, and the images' signs."""
        distances, signs = self.walls.images(*self.ends)
        # On an even grid most distances recur, up to rounding.
        unit = 1e-12 * (distances.max() or 1)
        distinct, which = np.unique(np.rint(distances / unit), return_inverse=True)
        return distinct * unit, which.reshape(distances.shape), signs

    def shared(self, spreads: Floats) -> Floats:
        """(spread, place, pair): `increments.shared`, between the walls."""
        distances, which, signs = self._images
        table = shared(spreads[:, None], distances)
        between = table.take(which, axis=1).reshape(-1, len(signs)) @ signs
        return between.reshape(-1, *self.products.shape) - self.lost * spreads[:, None, None]


class Layout(Grid):
    """A grid between walls, which replications share."""

    def __init__(
        self, times: Floats, positions: Floats, walls: Walls, *, by_duration: bool
    ) -> None:
        super().__init__(times, positions, by_duration=by_duration)
        self.walls = walls
        self._geometries: dict[tuple[int, int], Geometry] = {}

    def geometry(self, increment: Increment) -> Geometry:
        if (key := increment.in_space) not in self._geometries:
            self._geometries[key] = Geometry(self.space.nodes(*key), self.walls)
        return self._geometries[key]

    def means(self, increment: Increment, points: Floats) -> Floats:
        """(point, place): the mean of what is summed."""
        geometry, ratios = self.geometry(increment), points[:, 2]
        scales = np.exp(points[:, :1] - points[:, 1:2])
        if not increment.lag:
            return np.asarray(
                scales * geometry.variances * np.exp(np.outer(ratios, geometry.centres))
            )
        diffusivities = np.exp(points[:, 1])
        covariances = sum(
            share / math.sqrt(length) * geometry.shared(length * diffusivities)
            for length, share in zip(*self.steps(increment.lag), strict=True)
        )
        if ratios.any():
            covariances *= np.exp(ratios[:, None, None] * geometry.middles)
        return np.asarray(scales * np.einsum("ijk,jk->ij", covariances, geometry.products))


class Record:
    """One replication. The noise is sigma times `multiplier`(u), if there is one.

    Increments in time begin at frame `start`.
    """

    def __init__(
        self,
        grid: Layout,
        values: Floats,
        multiplier: Callable[[Floats], Floats] | None,
        start: int = 0,
    ) -> None:
        self.grid, self.values, self.multiplier, self.start = grid, values, multiplier, start
        self.sums: dict[Increment, Floats] = {}
        self._kept: dict[Hashable, Any] = {}

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def add(self, increments: Iterable[Increment]) -> None:
        if new := set(increments) - self.sums.keys():
            self.sums |= self.grid.sums(self.values, new, self.multiplier)

    def means(self, increment: Increment, points: Floats) -> Floats:
        return self.kept((increment, points.tobytes()), lambda: self.grid.means(increment, points))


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

    @cached_property
    def sums(self) -> Floats:
        return np.asarray(self.record.sums[self.increment][:, self.used])

    @cached_property
    def levels(self) -> Floats:
        """At each place, sums of the noise's local variance to the powers 0, 1, 2 and 4."""
        return self.sums[[0, 0, 0, 0] if self.record.multiplier is None else [0, 3, 4, 5]]

    @cached_property
    def weights(self) -> Floats:
        """For every place, with a mean of 1, or of 1 when multiplied by x."""
        counts = self.record.sums[self.increment][0] * self.used
        if not self.slope:
            return np.asarray(counts * (len(counts) / counts.sum()))
        x = self.record.grid.geometry(self.increment).centres
        centred = counts * (x - x @ counts / counts.sum())
        return np.asarray(centred * (len(x) / (centred @ x)))

    def residuals(self, points: Floats) -> Floats:
        means, sums = self.record.means(self.increment, points)[:, self.used], self.sums
        if self.slope:
            logs = np.log(sums[1] / (means * self.levels[1]))
            return np.asarray(np.vecdot(logs, self.weights[self.used]) / len(self.used))
        scaled = sums[1] / means if self.power == 2 else sums[2] / (3 * means**2)
        return np.asarray(np.log(scaled.sum(axis=1) / self.levels[self.power // 2].sum()))

    def kurtosis(self, points: Floats) -> float:
        """Of the increments, over a normal's. It is above 1 if their variance varies."""
        means = self.record.means(self.increment, points)[0, self.used]
        counts, squares, fourths = self.sums[:3]
        return float(counts.sum() * np.sum(fourths / means**2) / np.sum(squares / means) ** 2 / 3)

    @cached_property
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
        return self.settle(point + self._nudges)

    @cached_property
    def _nudges(self) -> Floats:
        return np.vstack([np.zeros(3), np.diag(_NUDGE * self.units)[self.free]])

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
            points = self.nudged(point)
            rows = np.array([moment.residuals(points) for moment in moments])
            slopes = self.slopes(rows)
            information = slopes.T @ precision @ slopes
            if not np.linalg.det(information) > 1e-12 * information.diagonal().prod():
                break
            spread: Any = np.linalg.inv(information)
            step = -spread @ slopes.T @ precision @ rows[:, 0]
            before = point.copy()
            point[self.free] += step * self.units[self.free]
            if self.free[1]:
                point[1] = min(point[1], highest)
            point = self.settle(point[None])[0]
            # Every residual is linear in the log variance, so its step is exact.
            if (
                abs(step[int(self.free[0]) :]).max(initial=0) < enough
                or before[1] == point[1] == highest
            ):
                return point, spread
        raise InputError(NOT_CONVERGED)
