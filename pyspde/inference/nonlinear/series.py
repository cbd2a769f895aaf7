"""The series in which each step's error is linear, and their sums over time.

Over a step of length dt, with z = dt times a mode's diagonal rate, the exponential trapezoid rule
leaves the error  e = change in u - dt phi1(z) drift - dt phi2(z) change in N,  where N is the part
of the drift that is not diagonal. To second order in dt, e is the noise of a linear equation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ... import checks
from ..._kernels import kernels
from ...arrays import Floats, Ints
from ...exponentials import exprel
from ...model import Model
from ...path import step_groups
from ...pseudospectral.cells import Cells
from ...pseudospectral.drift import Drift, apply
from ...pseudospectral.integrator import diagonals, highest, slope_weight

# Values of each series that are worked on together, to stay in cache.
_CHUNK = 2**15
# Where the noise's amplitude is below this share of its root mean square, errors count for less.
_FLOOR = 0.05
# Likewise where it is below so many times the ripples.
_RIPPLES = 8


class Record(NamedTuple):
    times: Floats
    coefficients: Floats


class Steps(NamedTuple):
    """Steps from the frames `first` to the frames `first + 1` of one array."""

    times: Floats
    frames: Floats
    first: Ints | slice

    def before(self, array: Floats) -> Floats:
        return array[:-1][self.first]

    def after(self, array: Floats) -> Floats:
        return array[1:][self.first]


@dataclass(frozen=True)
class Products:
    """`sums` are (row, step length, series, series, mode), over `counts` steps of `lengths`."""

    sums: Floats
    lengths: Floats
    counts: Floats

    @classmethod
    def of(cls, pairs: Floats, lengths: Floats, counts: Floats) -> Products:
        """From the upper triangle, (row, step length, pair, mode)."""
        count = math.isqrt(2 * pairs.shape[2])
        first, second = np.triu_indices(count)
        sums = np.empty((*pairs.shape[:2], count, count, pairs.shape[3]))
        sums[:, :, first, second] = sums[:, :, second, first] = pairs
        return cls(sums, lengths, counts)

    def of_rows(self, rows: Ints | Sequence[int]) -> Products:
        return replace(self, sums=self.sums[rows])


class Layout:
    """Which series belongs to which term. Series 0 is the change in u.

    `model` has all the modes of the data, and `modes` are those whose equations are fitted.
    """

    def __init__(self, model: Model, modes: Ints, complete: bool) -> None:
        self.model, self.modes, self.complete = model, modes, complete
        self.whole_diagonals = diagonals(model, complete)
        self.diagonals = {name: term[modes] for name, term in self.whole_diagonals.items()}
        self.explicit = [
            name for name in (*model.terms, *model.fixed) if name not in self.diagonals
        ]
        # Dividing by the noise's amplitude mixes the modes, so each diagonal then has its series.
        own = range(1, 1 + len(self.diagonals)) if model.noise else [1] * len(self.diagonals)
        self.series = dict(zip(self.diagonals, own, strict=True))
        self.first_explicit = max(own, default=1) + 1 if self.diagonals or not model.noise else 1
        for index, name in enumerate(self.explicit):
            self.series[name] = self.first_explicit + 2 * index
        self.count = self.first_explicit + 2 * len(self.explicit)

    def scale(self, name: str) -> Floats | float:
        """What its series is multiplied by to give a term."""
        return 1.0 if self.model.noise else self.diagonals.get(name, 1.0)


class Reader:
    """Makes the series from frames. It serves one thread.

    Multiplicative noise is divided by its amplitude at the start of the step, which makes it
    nearly additive. That is done with the modes weighted as in the error at `rates`, since fast
    modes, whose terms are large and cancel, would otherwise swamp the rest. Amplitudes near or
    below `faintest` count for little.
    """

    def __init__(self, layout: Layout, faintest: float = 0.0) -> None:
        self.layout, model = layout, layout.model
        self.drifts = [Drift(model, {name: 1.0}) for name in layout.explicit]
        self.cells = Cells(model) if model.noise else None
        self.rates, self.faintest = np.zeros(model.basis.size), faintest
        self.is_high = highest(model.basis)
        self.chunk = max(16, _CHUNK // model.basis.size) if model.basis.size < 2**16 else 2

    def series(self, steps: Steps, length: float) -> Floats:
        """(series, step, mode), for steps of one length."""
        layout, frames = self.layout, steps.frames
        before = steps.before(frames)
        result = np.empty((layout.count, *before.shape))
        np.subtract(steps.after(frames), before, out=result[0])
        if self.cells:
            for name, term in layout.whole_diagonals.items():
                np.multiply(term, before, out=result[layout.series[name]])
        else:
            result[1] = before
        for name, drift in zip(layout.explicit, self.drifts, strict=True):
            values, index = drift(frames, steps.times), layout.series[name]
            result[index] = steps.before(values)
            np.subtract(steps.after(values), result[index], out=result[index + 1])
        if self.cells:
            self._whiten(self.cells, result, before, length)
        is_all = len(layout.modes) == frames.shape[1]
        return result if is_all else result.take(layout.modes, axis=-1)

    def _divisors(self, cells: Cells, before: Floats) -> tuple[Floats, Floats]:
        """On the cells: the noise's amplitude, and what stands for its inverse."""
        model = self.layout.model
        assert model.noise
        values = cells.values(before)
        amplitudes, inverse = np.zeros_like(values), np.zeros_like(values)
        apply(model.noise.amplitude, cells.points(amplitudes), cells.points(values))
        squares = cells.points(amplitudes) ** 2
        # The highest modes say how large the ripples of truncation are, against the field.
        energies = before**2
        ripples = np.zeros(len(values) * cells.grid.pack)
        ripples[: len(before)] = (energies * self.is_high).sum(1) / (energies.sum(1) + 1e-300)
        share = np.maximum(_FLOOR**2, _RIPPLES**2 * ripples).reshape(len(values), 1, -1)
        floor = np.maximum(share * squares.mean(axis=1, keepdims=True), self.faintest**2 + 1e-300)
        cells.points(inverse)[:] = cells.points(amplitudes) / np.maximum(squares, floor)
        return amplitudes, inverse

    def amplitude_change(self, before: Floats, after: Floats) -> float:
        """The median factor by which the noise's root mean square rises or falls in these steps."""
        assert self.cells
        first, last = (
            (self.cells.points(self._divisors(self.cells, rows)[0]) ** 2).sum(axis=1).ravel()
            for rows in (before, after)
        )
        return float(np.exp(np.median(abs(np.log(last / first)[: len(before)])) / 2))

    def gain(self, before: Floats) -> float:
        """By how much the errors multiply the variance of white noise in the field."""
        assert self.cells
        inverse = self.cells.points(self._divisors(self.cells, before)[1])
        return float((inverse**2).mean(axis=1).sum() / len(before))

    def masked(self, before: Floats, shocks: Floats) -> Floats:
        """What the errors would show of these shocks, where the amplitude is too faint to undo."""
        if self.cells:
            values = np.multiply(*self._divisors(self.cells, before)) * self.cells.values(shocks)
            shocks = self.cells.rows(values, len(before))
        return shocks.take(self.layout.modes, axis=1)

    def _whiten(self, cells: Cells, series: Floats, before: Floats, length: float) -> None:
        inverse, z = self._divisors(cells, before)[1], np.minimum(length * self.rates, 20)
        spread = np.sqrt(exprel(2 * z))
        weights = [1 / spread] + [exprel(z) / spread] * (len(series) - 1)
        changes = slice(self.layout.first_explicit + 1, None, 2)
        weights[changes] = [slope_weight(z) / spread] * len(weights[changes])
        for own, weight in zip(series, weights, strict=True):
            cells.weigh(own, weight, inverse)

    def products(self, rows: Sequence[Sequence[Record]], most: float = np.inf) -> Products:
        """Each row pools its records, whose times are those of the first row's.

        If there are more than `most` steps, about so many are taken from all over them.
        """
        lengths, groups = step_groups([record.times for record in rows[0]])
        count, size = self.layout.count, len(self.layout.modes)
        checks.fits_in_memory(
            64 * len(rows) * len(lengths) * count**2 * size,
            f"A record with {len(lengths):,} different time steps",
            "Round the times, or use fewer modes.",
        )
        stride = max(1, int(sum(map(len, groups)) / most))
        pairs = np.zeros((len(rows), len(lengths), count * (count + 1) // 2, size))
        for records, own in zip(rows, pairs, strict=True):
            for record, which in zip(records, groups, strict=True):
                for group, steps in self._chunks(record, which, stride):
                    kernels.sum_series(self.series(steps, lengths[group]).T, own[group].T)
        taken = np.concatenate([which[::stride] for which in groups])
        return Products.of(pairs, lengths, np.bincount(taken, minlength=len(lengths)).astype(float))

    def _chunks(self, record: Record, groups: Ints, stride: int) -> Iterator[tuple[int, Steps]]:
        # One step fewer than a whole number of packs of frames.
        length = self.chunk // 8 * 8 - 1 if self.chunk > 8 else self.chunk
        if stride == 1 and not np.ptp(groups):
            for start in range(0, len(groups), length):
                part = slice(start, start + length + 1)
                frames = np.ascontiguousarray(record.coefficients[part])
                yield int(groups[0]), Steps(record.times[part], frames, slice(None))
            return
        chosen = np.arange(0, len(groups), stride)
        for group in np.unique(groups[chosen]):
            own = chosen[groups[chosen] == group]
            for start in range(0, len(own), length):
                yield int(group), steps_at(record, own[start : start + length])


def steps_at(record: Record, first: Ints) -> Steps:
    """The steps from these frames, which increase, with no other frames."""
    frames = np.union1d(first, first + 1)
    return Steps(record.times[frames], record.coefficients[frames], frames.searchsorted(first))
