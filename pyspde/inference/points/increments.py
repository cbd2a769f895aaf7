"""Increments in time and space: their sums, and their moments under white noise."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import erfc

from ..._kernels import kernels
from ...arrays import Floats, Ints
from ...errors import InputError

# A step this many times the usual one is a gap in the record.
_LONGEST_STEP = 8
_BLOCK_VALUES = 2**16
# Lengths that stand for an uneven axis's steps, and increments that stand for all of them.
_CLASSES, _ANCHORS = 16, 1024
_INFINITE = "The data hold infinite or enormous values. Set them to NaN, which marks a gap."


class Increment(NamedTuple):
    """The change over `lag` frames, if any, of the difference of `order` 0, 1 or 2 in space.

    Its nodes are `span` places apart. Frames before `start` are left out.
    """

    lag: int = 0
    order: int = 0
    span: int = 1
    start: int = 0

    @property
    def in_time(self) -> tuple[int, int]:
        return min(self.lag, 1), self.lag

    @property
    def in_space(self) -> tuple[int, int]:
        return self.order, self.span


def shared(spread: Floats, distance: Floats) -> Floats:
    """The covariance on the line of two changes over one time, `spread` = diffusivity * time.

    The noise has sigma**2 = diffusivity.
    """
    root = np.sqrt(np.maximum(spread, 1e-290))
    scaled = np.minimum(distance / (2 * root), 20)
    return np.asarray(root * (np.exp(-(scaled**2)) / math.sqrt(math.pi) - scaled * erfc(scaled)))


def differences(nodes: Floats) -> Floats:
    """The factors, along the last axis, of a difference that is zero for lower polynomials."""
    if nodes.shape[-1] < 3:
        return np.asarray(np.zeros(nodes.shape) + ((1.0,), (-1.0, 1.0))[nodes.shape[-1] - 1])
    left, right = np.moveaxis(1 / np.diff(nodes), -1, 0)
    return np.stack([left, -left - right, right], axis=-1)


def classes(lengths: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A few lengths, and their shares, that stand for many."""
    order = np.argsort(lengths)
    starts = np.unique(np.arange(_CLASSES) * len(order) // _CLASSES)
    shares = np.add.reduceat(weights[order], starts)
    return np.add.reduceat((lengths * weights)[order], starts) / shares, shares / shares.sum()


@dataclass(frozen=True)
class Shape:
    """An axis in units of its usual step, as a key. An even one needs no `uneven` coordinates."""

    size: int
    uneven: bytes

    @property
    def coordinates(self) -> Floats:
        return np.frombuffer(self.uneven) if self.uneven else np.arange(self.size, dtype=float)


class Axis:
    def __init__(self, coordinates: Floats) -> None:
        self.coordinates, self.size = coordinates, len(coordinates)
        gaps = np.diff(coordinates)
        self.is_even = not gaps.size or bool(np.ptp(gaps) <= 1e-6 * gaps[0])
        self.step = float((np.mean if self.is_even else np.median)(gaps)) if gaps.size else 1.0

    @cached_property
    def shape(self) -> Shape:
        if self.is_even:
            return Shape(self.size, b"")
        return Shape(self.size, (self.coordinates / self.step).tobytes())

    def count(self, order: int, stride: int) -> int:
        return max(self.size - order * stride, 0)

    def nodes(self, order: int, stride: int, first: Ints | None = None) -> Floats:
        count = self.count(order, stride)
        first = np.arange(count) if first is None else first.clip(0, count - 1)
        return np.asarray(self.coordinates[first[..., None] + stride * np.arange(order + 1)])

    def pairs(
        self, one: tuple[int, int], other: tuple[int, int], reach: float, anchors: Floats
    ) -> _Pairs:
        """Differences at `anchors`, given as fractions of the axis, and others within `reach`."""
        count, others = self.count(*one), self.count(*other)
        lags, shares = _lags(int(min(reach / self.step + 2 * max(one[1], other[1]), self.size - 1)))
        first = (anchors * count).astype(np.int64)[:, None]
        second = first + lags
        shares = shares * ((second >= 0) & (second < others))
        if self.is_even:
            own: Floats = np.arange(one[0] + 1.0)[None, None] * (self.step * one[1])
            typical: Floats = np.arange(other[0] + 1.0)[None, None] * (self.step * other[1])
            partners = typical + self.step * lags[:, None]
        else:
            own = self.nodes(*one, first)
            partners = typical = self.nodes(*other, second)
        return _Pairs(first, second.clip(0, others - 1), shares, own, partners, typical)


@dataclass(frozen=True)
class _Pairs:
    """Arrays are (anchor, lag), with nodes last. `typical` has the variance of `partners`."""

    first: Ints
    second: Ints
    shares: Floats
    own: Floats
    partners: Floats
    typical: Floats


@lru_cache(maxsize=256)
def _lags(reach: int) -> tuple[Ints, Floats]:
    """Lags that thin out with distance, and how many each stands for."""
    count = math.ceil(math.log(max(reach, 1)) / math.log(1.35)) + 1
    half = np.unique(
        np.r_[np.arange(min(reach, 4) + 1), np.geomspace(1, max(reach, 1), count)] // 1
    )
    lags = np.r_[-half[:0:-1], half].astype(np.int64)
    lags = lags[abs(lags) <= reach]
    return lags, np.convolve(np.r_[1, np.diff(lags), 1], [0.5, 0.5], "valid")


def _covariance(spreads: tuple[Floats, Floats], places: tuple[Floats, Floats]) -> Floats:
    """(anchor, lag in time, lag in space), on the line, from the variogram."""
    sides = []
    for one, other in spreads, places:
        gaps = abs(one[..., None] - other[..., None, :])
        factors = differences(one)[..., None] * differences(other)[..., None, :]
        sides.append([part.reshape(*gaps.shape[:2], -1) for part in (gaps, factors)])
    (spread, in_time), (distance, in_space) = sides
    distance = distance[:, None, :, None]
    variogram = shared(spread[:, :, None, :, None], distance) + distance / 2
    by_time = np.vecdot(variogram, in_space[:, None, :, None])
    return np.asarray(np.vecdot(by_time, in_time[:, :, None]) / -2)


class Grid:
    """Times and places. If `by_duration`, each increment in time counts by its length."""

    def __init__(self, times: Floats, positions: Floats, *, by_duration: bool) -> None:
        self.time, self.space, self.by_duration = Axis(times), Axis(positions), by_duration
        # Replications share these. A cache on the class would keep every grid alive.
        self._in_time, self.steps = cache(self._make_in_time), cache(self._make_steps)
        self._stencil = cache(self._make_stencil)

    def frames(self, increment: Increment) -> int:
        return max(self.time.count(*increment.in_time) - increment.start, 0)

    def places(self, increment: Increment) -> int:
        return self.space.count(*increment.in_space)

    def _make_in_time(self, lag: int) -> tuple[Floats, Floats, Floats]:
        """Each increment's length, its share, and the factor of its square: NaN across a gap."""
        time = self.time
        lengths = np.broadcast_to(lag * time.step or 1.0, time.count(min(lag, 1), lag))
        if lag and not time.is_even:
            lengths = time.coordinates[lag:] - time.coordinates[:-lag]
            lengths[lengths > _LONGEST_STEP * lag * time.step] = np.nan
        shares = np.ones(len(lengths))
        if self.by_duration and not time.is_even:
            shares = lengths / np.nanmean(lengths)
        return lengths, shares, shares / np.sqrt(lengths)

    def _make_steps(self, lag: int) -> tuple[Floats, Floats]:
        """Lengths of time that stand for a lag's increments, and their shares."""
        lengths, shares, _ = self._in_time(lag)
        if self.time.is_even:
            return lengths[:1], np.ones(1)
        return classes(lengths[lengths > 0], shares[lengths > 0])

    def _make_stencil(self, order: int, span: int) -> tuple[Ints, Floats]:
        """The offsets of a difference's later nodes, and (node, place) its factors."""
        factors = np.zeros((3, self.space.count(order, span)))
        factors[: order + 1] = differences(self.space.nodes(order, span)).T
        return span * np.minimum([1, 2], order), factors

    def sums(
        self,
        values: Floats,
        increments: Iterable[Increment],
        multiplier: Callable[[Floats], Floats] | None,
    ) -> dict[Increment, Floats]:
        """(sum, place), in one pass: see fortran/variations.f90. Levels are multiplier(u)**2."""
        jobs = {
            one: (*self._stencil(*one.in_space), np.zeros((6, self.places(one))))
            for one in increments
        }
        longest, work = max(increment.lag for increment in jobs), np.empty(values.shape[1])
        rows = max(_BLOCK_VALUES // values.shape[1], 4 * longest, 1)
        for first in range(0, len(values), rows):
            block = np.ascontiguousarray(values[first : first + rows + longest])
            levels = block[:0] if multiplier is None else multiplier(block) ** 2
            for increment, (offsets, factors, sums) in jobs.items():
                _, shares, scales = self._in_time(increment.lag)
                skipped = max(increment.start - first, 0)
                part = slice(first + skipped, first + rows)
                if scales[part].size and sums.size:
                    kernels.sum_increments(
                        increment.lag,
                        offsets,
                        block[skipped:].T,
                        levels[skipped:].T,
                        factors.T,
                        scales[part],
                        shares[part],
                        work[: sums.shape[1]],
                        sums.T,
                    )
        # An infinite value makes a sum infinite, or passes for a gap.
        totals = np.concatenate([sums for *_, sums in jobs.values()], axis=1).sum(axis=1)
        is_whole = totals[0] == sum(self.frames(one) * self.places(one) for one in jobs)
        if not math.isfinite(totals.sum()) or (not is_whole and np.isinf(values).any()):
            raise InputError(_INFINITE)
        return {increment: sums for increment, (*_, sums) in jobs.items()}

    def dependence(
        self, one: Increment, other: Increment, diffusivity: float, weights: tuple[Floats, Floats]
    ) -> Floats:
        """Over all pairs of the two increments, as if without gaps, the means of their places'
        `weights` times the square and the fourth power of their correlation."""
        time, space = self.time, self.space
        # The diffusivity in cells and steps is rounded, so that replications share the work.
        level = round(8 * math.log(diffusivity * time.step / space.step**2))
        powers, first, second = _powers(time.shape, space.shape, one, other, level)
        total = powers @ (weights[0][first] * weights[1][second])
        return np.asarray(total / (self.frames(other) * self.places(other)))


@lru_cache(maxsize=128)
def _powers(
    times: Shape, places: Shape, one: Increment, other: Increment, level: int
) -> tuple[Floats, Ints, Ints]:
    """(power, pair of places), summed over lags in time, and the two places of each pair."""
    start = max(one.start, other.start) * (not one.lag and not other.lag)
    time, space = Axis(times.coordinates[start:]), Axis(places.coordinates)
    diffusivity = math.exp(level / 8)
    # A difference in space lasts as long as diffusion takes to cross it.
    lasting = max(one.lag, other.lag) or max(one.span, other.span) ** 2 / diffusivity
    memory = min(24 * lasting, time.size)
    count = _ANCHORS if min(time.size, space.size) == 1 else _ANCHORS // 8
    starts = space.count(*one.in_space)
    if time.is_even or space.is_even:
        across = min(count, starts)
    else:
        across = count = count // starts * starts or count
    # Anchors in time follow the golden ratio, to be unrelated to those in space.
    turns = (np.arange(count) + 0.5) * (1 / count if time.is_even else (math.sqrt(5) - 1) / 2)
    in_time = time.pairs(one.in_time, other.in_time, memory, turns % 1)
    reach = 3 * math.sqrt(diffusivity * memory) * (time.size > 1)
    in_space = space.pairs(one.in_space, other.in_space, reach, (np.arange(across) + 0.5) / across)
    own, partners, typical = (
        diffusivity * nodes for nodes in (in_time.own, in_time.partners, in_time.typical)
    )
    squares = _covariance((own, partners), (in_space.own, in_space.partners)) ** 2
    squares /= _covariance((own, own), (in_space.own, in_space.own))
    squares /= _covariance((typical, typical), (in_space.typical, in_space.typical))
    shares = in_time.shares.mean(axis=0, keepdims=True) if time.is_even else in_time.shares
    powers = (np.stack([squares, squares**2]) * shares[..., None]).sum(axis=2)
    powers = (powers.mean(axis=1, keepdims=True) if space.is_even else powers) * in_space.shares
    first = np.broadcast_to(in_space.first, in_space.second.shape).ravel()
    return powers.reshape(2, -1) / across, first, in_space.second.ravel()
