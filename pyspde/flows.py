"""Steady velocity fields. A stream function psi gives v = (-d psi/dy, d psi/dx)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from . import advection, checks, fields, grids
from .arrays import Floats, Ints
from .basis import Basis
from .errors import InputError
from .operators import Operator

__all__ = ["cellular", "sine_terms", "stream_function", "uniform", "velocity"]

# Past either of these, transforms take less time or memory than a sparse product.
_MOST_SPARSE_TERMS = 64
_MOST_SPARSE_ENTRIES = 10_000_000
_MOST_HALF_WAVES = 4096
_FUNCTION_NODES = 513


class Flow(ABC):
    @abstractmethod
    def matrix(self, basis: Basis) -> Operator:
        """A[k, j] = (v . grad h_j, h_k), as a sparse matrix or a LinearOperator."""

    @abstractmethod
    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        """Each component on the grid of these positions."""

    def _by_transforms(self, basis: Basis, half_waves: Sequence[int]) -> Operator:
        rules = [advection.gauss_rule(basis, *pair) for pair in enumerate(half_waves)]
        return advection.by_transforms(basis, rules, self.velocity(basis, [r[0] for r in rules]))


def _require_dimension(basis: Basis, dimension: int) -> None:
    if basis.dimension != dimension:
        raise InputError(
            f"The flow has {dimension} components and the basis has {basis.dimension} axes. "
            "Make them match; flows.uniform takes any number."
        )


@dataclass(frozen=True)
class _Uniform(Flow):
    components: tuple[float, ...]

    def matrix(self, basis: Basis) -> Operator:
        _require_dimension(basis, len(self.components))
        if basis.size * max(basis.modes) > 2 * _MOST_SPARSE_ENTRIES and basis.dimension > 1:
            return self._by_transforms(basis, [0] * basis.dimension)
        if max(basis.modes) > _MOST_HALF_WAVES:
            raise InputError(
                f"modes = {basis.modes} is past the limit for a uniform flow, whose matrix is "
                f"full. Give {_MOST_HALF_WAVES} or fewer, hidden modes included."
            )
        units = [sparse.eye_array(count) for count in basis.modes]
        terms = [
            [*units[:axis], speed * advection.axis_matrix(basis, axis, 1), *units[axis + 1 :]]
            for axis, speed in enumerate(self.components)
            if speed
        ]
        return advection.separable(basis, terms)

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [np.full([len(axis) for axis in axes], speed) for speed in self.components]


@dataclass(frozen=True, eq=False)
class _SineTerms(Flow):
    wavenumbers: Ints
    amplitudes: Floats

    def matrix(self, basis: Basis) -> Operator:
        _require_dimension(basis, 2)
        count = len(self.amplitudes)
        widest = self.wavenumbers.max(axis=0)
        entries = 4 * count * basis.size
        if basis.boundary == "periodic" and (self.wavenumbers % 2).any():
            entries = basis.size**2
        if count > _MOST_SPARSE_TERMS or entries > max(_MOST_SPARSE_ENTRIES, 16 * basis.size):
            return self._by_transforms(basis, widest.tolist())
        if basis.boundary == "neumann":
            return advection.closed_form(basis, self.wavenumbers, self.amplitudes)
        terms = []
        for (r, s), amplitude in zip(self.wavenumbers, self.amplitudes, strict=True):
            (sine_x, cosine_x), (sine_y, cosine_y) = (
                (
                    advection.axis_matrix(basis, axis, 1, half_waves, np.pi / 2),
                    advection.axis_matrix(basis, axis, 0, half_waves),
                )
                for axis, half_waves in enumerate((r, s))
            )
            factor = 2 * np.pi * amplitude
            terms.append([-factor * s / basis.lengths[1] * sine_x, cosine_y])
            terms.append([factor * r / basis.lengths[0] * cosine_x, sine_y])
        return advection.separable(basis, terms)

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        sines = Basis(basis.lengths, self.wavenumbers.max(axis=0).tolist(), "dirichlet")
        psi = np.zeros(sines.modes)
        np.add.at(psi, tuple(self.wavenumbers.T - 1), self.amplitudes)
        x, y = ([sines.functions(axis, axes[axis], order) for order in (0, 1)] for axis in (0, 1))
        return [-x[0] @ psi @ y[1].T, x[1] @ psi @ y[0].T]


class _Surface:
    """A function of (x, y), or its values on a grid."""

    def __init__(self, name: str, source: Any, x: ArrayLike | None, y: ArrayLike | None) -> None:
        self.name = name
        self.function = source if callable(source) else None
        if self.function:
            return
        if fields.is_labelled(source):
            source = fields.arranged(source, ("x", "y"))
            x, y = fields.positions(source, 2)
        if x is None or y is None:
            raise InputError(f"{name} has no positions. Give x and y, or a DataArray.")
        axes = [checks.finite_array("x", x), checks.finite_array("y", y)]
        values = checks.finite_array(name, source)
        counts = tuple(len(np.unique(axis)) if axis.ndim == 1 else 0 for axis in axes)
        if values.shape != counts or counts != (axes[0].size, axes[1].size) or min(counts) < 3:
            raise InputError(
                f"{name} has shape {values.shape}, for {counts} distinct positions. "
                "Give values as (x, y), on three or more positions each way."
            )
        self.values = values[np.ix_(*map(np.argsort, axes))]
        self.axes = [np.sort(axis) for axis in axes]

    def samples(self, basis: Basis) -> tuple[list[Floats], Floats]:
        _require_dimension(basis, 2)
        if self.function:
            axes = [np.linspace(0, length, _FUNCTION_NODES) for length in basis.lengths]
            return axes, fields.sample(self.name, self.function, axes)
        for axis, length in zip(self.axes, basis.lengths, strict=True):
            if max(axis[0], length - axis[-1]) > 1.01 * np.diff(axis).max():
                raise InputError(
                    f"{self.name} is given from {axis[0]:g} to {axis[-1]:g}, which does not cover "
                    f"[0, {length:g}]. Give positions in the basis's frame."
                )
        return self.axes, self.values

    def half_waves(self, basis: Basis) -> list[int]:
        if self.function:
            # Finer detail than this cannot couple two of the modes.
            return [max(2 * count, 128) for count in basis.modes]
        return [len(axis) for axis in self.axes]

    def at(self, basis: Basis, axes: Sequence[Floats], dx: int = 0, dy: int = 0) -> Floats:
        from scipy.interpolate import make_interp_spline

        given, values = self.samples(basis)
        for axis, order in enumerate((dx, dy)):
            degree = min(5, len(given[axis]) - 1)
            values = make_interp_spline(given[axis], values, degree, axis=axis)(axes[axis], order)
        return values


@dataclass(frozen=True)
class _StreamFunction(Flow):
    psi: _Surface

    def matrix(self, basis: Basis) -> Operator:
        if terms := self._few_sine_terms(basis):
            return terms.matrix(basis)
        return self._by_transforms(basis, self.psi.half_waves(basis))

    def _few_sine_terms(self, basis: Basis) -> Flow | None:
        """The same flow as sine terms, if a few give every sample to rounding."""
        axes, values = self.psi.samples(basis)
        sines = Basis(basis.lengths, [len(axis) // 2 for axis in axes], "dirichlet", "mean")
        factors: list[Any] = [np.linalg.pinv(sines.functions(*pair)) for pair in enumerate(axes)]
        amplitudes = sines.from_array(grids.along_axes(factors, values))
        rounding = 1e-12 * np.abs(values).max()
        amplitudes[abs(amplitudes) <= rounding] = 0
        used = np.flatnonzero(amplitudes)
        error = np.abs(grids.evaluate(sines, amplitudes, axes) - values).max()
        if 0 < used.size <= _MOST_SPARSE_TERMS and error <= 10 * rounding:
            return _SineTerms(sines.indices[used], amplitudes[used])
        return None

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [-self.psi.at(basis, axes, dy=1), self.psi.at(basis, axes, dx=1)]


@dataclass(frozen=True)
class _Components(Flow):
    u: _Surface
    v: _Surface

    def matrix(self, basis: Basis) -> Operator:
        widths = np.maximum(self.u.half_waves(basis), self.v.half_waves(basis))
        return self._by_transforms(basis, widths.tolist())

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [self.u.at(basis, axes), self.v.at(basis, axes)]


def cellular(r: int = 1, s: int = 1, amplitude: float = 1.0) -> Flow:
    """r x s gyres: psi = amplitude * 2 sin(pi r x / L1) sin(pi s y / L2)."""
    return sine_terms([(r, s, amplitude)])


def sine_terms(terms: Sequence[Sequence[float]]) -> Flow:
    """A sum of cellular flows, each given as (r, s, amplitude)."""
    rows = np.array(terms, dtype=object)
    if rows.ndim != 2 or rows.shape[1] != 3 or not len(rows):
        raise InputError(f"terms = {terms!r} is not a list of [r, s, amplitude]. Give one.")
    wavenumbers = [
        [checks.integer(name, n, most=_MOST_HALF_WAVES) for name, n in (("r", r), ("s", s))]
        for r, s, _ in rows
    ]
    amplitudes = [checks.number("amplitude", amplitude) for amplitude in rows[:, 2]]
    return _SineTerms(np.array(wavenumbers, np.int64), np.array(amplitudes))


def uniform(velocity: float | Sequence[float]) -> Flow:
    """The same velocity everywhere, one component for each axis. It passes through the walls."""
    return _Uniform(tuple(checks.number("velocity", speed) for speed in checks.listed(velocity)))


def stream_function(
    psi: Callable[..., ArrayLike] | ArrayLike,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Flow:
    """psi as a function of arrays (x, y), a DataArray, or values (x, y) at the given positions."""
    return _StreamFunction(_Surface("psi", psi, x, y))


def velocity(
    u: Callable[..., ArrayLike] | ArrayLike,
    v: Callable[..., ArrayLike] | ArrayLike,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Flow:
    """Components along x and y, each in a form that `stream_function` takes."""
    return _Components(_Surface("u", u, x, y), _Surface("v", v, x, y))
