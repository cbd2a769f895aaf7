"""Smooth kernels of small support, and a field's averages against them and their images.

A kernel is (-Lap)**power of a product of bumps. Whatever a local operator's adjoint makes of it is
a short sum of products too, so each average is a matrix on each axis.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, legendre
from scipy.interpolate import make_interp_spline
from scipy.special import beta, hyp0f1

from ... import continuum
from ...arrays import Floats
from ...basis import Basis
from ...errors import InputError
from ...model import Model

MOST_ON_AN_AXIS = 1024
_SAMPLES = 257
# Kernels whose cells are gathered in one product.
_PANEL = 4
# Bins by which the taper moves the end of a spectrum.
_SMEAR = 3


class Factor(NamedTuple):
    """The bump's derivative of some `order`, times a `coefficient`; if `outer`, its slope."""

    order: int
    coefficient: Any = None
    outer: bool = False


Products = list[tuple[float, tuple[Factor, ...]]]


def _laplacian(orders: Counter[tuple[int, ...]]) -> Counter[tuple[int, ...]]:
    result: Counter[tuple[int, ...]] = Counter()
    for key, count in orders.items():
        result.update({(*key[:i], key[i] + 2, *key[i + 1 :]): count for i in range(len(key))})
    return result


def _plain(orders: Counter[tuple[int, ...]], scale: float) -> Products:
    return [(scale * count, tuple(map(Factor, key))) for key, count in orders.items() if scale]


def _separated(table: Floats, axes: Sequence[Floats]) -> Iterator[list[Any]]:
    """Splines along each axis, whose products sum to the table."""
    columns = [[table]]
    if table.ndim == 2:
        left, sizes, right = np.linalg.svd(table)
        columns = [
            [left[:, r] * sizes[r], right[r]] for r in np.flatnonzero(sizes > 1e-4 * sizes[0])
        ]
    for parts in columns:
        yield [make_interp_spline(x, part, 5) for x, part in zip(axes, parts, strict=True)]


def images(model: Model, power: int) -> dict[str, Products]:
    """The kernel, under the name "", and its image under the adjoint of each term, up to a sign."""
    basis = model.basis
    kernel = Counter([(0,) * basis.dimension])
    for _ in range(power):
        kernel = _laplacian(kernel)
    result = {"": _plain(kernel, 1)}
    axes = [np.linspace(0, length, _SAMPLES) for length in basis.lengths]
    probe = basis.with_modes([4] * basis.dimension)
    for name, term in model.terms.items():
        if isinstance(term, continuum.Transport):
            result[name] = [
                (count, tuple(Factor(key[i], f, i == axis) for i, f in enumerate(splines)))
                for axis, speeds in enumerate(term.flow.velocity(basis, axes))
                for splines in _separated(speeds, axes)
                for key, count in kernel.items()
            ]
        elif isinstance(term, continuum.Conduction):
            ((spline,),) = _separated(term.at(axes[0]), axes)
            result[name] = [(1, (Factor(2 * power + 1, spline, True),))]
        else:
            diagonal: Any = term(probe)
            parts = np.ndim(diagonal) == 1 and continuum.laplacian_parts(
                diagonal, probe.eigenvalues
            )
            if not parts:
                raise InputError(
                    f"The term {name} is not diffusion, transport or a uniform reaction, so it has "
                    'no local measurement. Use method = "likelihood".'
                )
            result[name] = _plain(_laplacian(kernel), parts[0]) + _plain(kernel, parts[1])
    return result


def filled_share(frames: Floats, order: int) -> float:
    """The share of a grid's wavenumbers that a field fills, on the axis where that is least.

    A field of few modes on a fine grid has no noise beyond them, so a kernel must not reach there.
    Differences of this `order` flatten the spectrum of its changes, whose end is then a cliff.
    """
    share = 1.0
    for axis in range(1, frames.ndim):
        lines = np.diff(np.moveaxis(np.diff(frames, axis=0), axis, -1), order)
        lines = lines[np.isfinite(lines).all(axis=-1)]
        count = lines.shape[-1]
        powers = np.sum(abs(np.fft.rfft(lines * np.kaiser(count, 12))) ** 2, axis=0)
        beyond = np.maximum.accumulate(powers[::-1])[::-1]
        bins = np.arange(2 * _SMEAR, len(powers))
        if (empty := bins[beyond[bins] < 1e-5 * powers[bins // 2]]).size:
            share = min(share, 2 * (empty[0] - _SMEAR) / count)
    return share


@dataclass(frozen=True)
class Bumps:
    """(1 - s**2)**smoothness along one axis, where s = (x - centre) / radius."""

    centres: Floats
    radius: float
    smoothness: int

    @classmethod
    def across(
        cls, low: float, high: float, radius: float, spacing: float, smoothness: int
    ) -> Bumps:
        room = high - low - 2 * radius
        count = min(int(room / spacing + 1e-9), MOST_ON_AN_AXIS - 1) + 1
        spread = room if count == MOST_ON_AN_AXIS else (count - 1) * spacing
        return cls((low + high + np.linspace(-spread, spread, count)) / 2, radius, smoothness)

    def values(self, factor: Factor, s: Floats) -> Floats:
        """(bump, node)."""
        bump = Polynomial([1, 0, -1]) ** self.smoothness
        x = self.centres[:, None] + self.radius * s

        def derivative(order: int) -> Floats:
            return np.where(abs(s) < 1, bump.deriv(order)(s), 0 * x) / self.radius**order

        if factor.coefficient is None:
            return derivative(factor.order)
        values = factor.coefficient(x, int(factor.outer)) * derivative(factor.order)
        if factor.outer:
            values += factor.coefficient(x) * derivative(factor.order + 1)
        return np.asarray(values)

    def transform(self, wavenumbers: Floats) -> Floats:
        area = self.radius * beta(0.5, self.smoothness + 1)
        return np.asarray(
            area * hyp0f1(self.smoothness + 1.5, -((wavenumbers * self.radius) ** 2) / 4)
        )

    def on_modes(self, basis: Basis, axis: int) -> Callable[[Factor], Floats]:
        """Gives (bump, index): integrals against the basis's factors along this axis."""
        wavenumbers = basis.wavenumbers(axis)
        s, weights = legendre.leggauss(math.ceil(0.6 * wavenumbers[-1] * self.radius) + 32)
        phases = np.outer(self.radius * s, wavenumbers)
        cosines, sines = np.cos(phases), self.radius * s[:, None] * np.sinc(phases / np.pi)
        heights, slopes = (basis.functions(axis, self.centres, order) for order in (0, 1))

        def matrix(factor: Factor) -> Floats:
            values = self.values(factor, s) * (self.radius * weights)
            return values @ cosines * heights + values @ sines * slopes

        return matrix

    def on_cells(self, positions: Floats, degree: int) -> Callable[[Factor | None], Floats]:
        """Gives (bump, cell): weights of a rule that is exact for polynomials of this `degree`.

        Without that, a little of the field's large scales would pass for its derivatives. No
        factor gives the supports.
        """
        step = (positions[-1] - positions[0]) / (len(positions) - 1)
        first = np.searchsorted(positions, self.centres - self.radius)
        cells = first[:, None] + np.arange(math.ceil(2 * self.radius / step) + 1)
        s = (positions[0] + step * cells - self.centres[:, None]) / self.radius
        powers, leeway = legendre.legvander(s, degree), np.maximum(1 - s**2, 0) ** 2
        corrections = np.linalg.solve(
            powers.mT * leeway[:, None] @ powers, powers.mT * leeway[:, None]
        )
        nodes, weights = legendre.leggauss(40)
        exact = legendre.legvander(nodes, degree) * (self.radius * weights)[:, None]

        def matrix(factor: Factor | None) -> Floats:
            values = np.sign(leeway)
            if factor is not None:
                values = self.values(factor, s) * step
                missed = self.values(factor, nodes) @ exact - (values[:, None] @ powers)[:, 0]
                values += (missed[:, None] @ corrections)[:, 0]
            result = np.zeros((len(cells), len(positions) + cells.shape[1]))
            np.put_along_axis(result, cells, values, axis=1)
            return result[:, : len(positions)]

        return matrix


class Meter:
    """Takes frames (frame, x, y) of values or of coefficients to averages (frame, sum, kernel)."""

    def __init__(self, sums: Sequence[Products], makers: Sequence[Callable[[Any], Floats]]) -> None:
        firsts = list(dict.fromkeys(factors[0] for _, factors in itertools.chain(*sums)))
        along_x = np.stack([makers[0](factor) for factor in firsts], axis=1)
        self.shape = along_x.shape[:2]
        # On a grid a kernel reads its own cells alone, so neighbours are taken together.
        size = len(along_x) if along_x.all(axis=2).any() else _PANEL
        self.panels = []
        for start in range(0, len(along_x), size):
            panel = along_x[start : start + size].reshape(-1, along_x.shape[2])
            cells = np.flatnonzero(panel.any(axis=0))
            span = slice(cells[0], cells[-1] + 1)
            rows = slice(start * len(firsts), start * len(firsts) + len(panel))
            self.panels.append((rows, span, panel[:, span].copy()))
        # For each sum, a matrix along y for each factor along x that it has.
        self.seconds: list[dict[int, Floats]] = [{} for _ in sums]
        for second, products in zip(self.seconds, sums, strict=True):
            for scale, (first, *others) in products:
                matrix = scale * (makers[1](others[0]).T if others else np.ones((1, 1)))
                second[firsts.index(first)] = second.get(firsts.index(first), 0) + matrix
        self.kernels = len(along_x) * matrix.shape[1]

    def __call__(self, frames: Floats) -> Floats:
        frames = frames.reshape(*frames.shape[:2], -1)
        count, height = len(frames), frames.shape[2]
        halfway = np.empty((count, math.prod(self.shape), height))
        for rows, span, panel in self.panels:
            if height == 1:
                halfway[:, rows, 0] = frames[:, span, 0] @ panel.T
            else:
                np.matmul(panel, frames[:, span], out=halfway[:, rows])
        halfway = halfway.reshape(-1, self.shape[1], height)
        result = np.zeros((count, len(self.seconds), self.kernels))
        for index, second in enumerate(self.seconds):
            for first, matrix in second.items():
                result[:, index] += (halfway[:, first] @ matrix).reshape(count, -1)
        return result
