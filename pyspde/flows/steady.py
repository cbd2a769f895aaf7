"""Flows that do not change in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
lazy from scipy.interpolate import make_interp_spline

from .. import advection, checks, fields, grids
from ..arrays import Floats, Ints
from ..basis import Basis
from ..errors import InputError
from ..operators import Operator
from .base import Flow, require_dimension

# Past any of these, a sparse product is not the fastest.
_MOST_SPARSE_TERMS = 32
_MOST_SPARSE_ENTRIES, _MOST_UNIFORM_ENTRIES = 2_000_000, 200_000
MOST_HALF_WAVES = 4096
_FUNCTION_NODES = 513


@dataclass(frozen=True)
class Uniform(Flow):
    components: tuple[float, ...]

    def require_fit(self, basis: Basis) -> None:
        require_dimension(basis, len(self.components))

    def matrix(self, basis: Basis) -> Operator:
        self.require_fit(basis)
        if max(basis.modes) > MOST_HALF_WAVES:
            raise InputError(
                f"modes = {basis.modes} is past the limit for a uniform flow, whose matrix is "
                f"full. Give {MOST_HALF_WAVES} or fewer, hidden modes included."
            )
        speeds = {axis: speed for axis, speed in enumerate(self.components) if speed}
        parts = {a: speed * advection.axis_matrix(basis, a, 1) for a, speed in speeds.items()}
        entries = (part.nnz / part.shape[0] * basis.size for part in parts.values())
        if max(entries, default=0) > _MOST_UNIFORM_ENTRIES and basis.boundary != "periodic":
            return advection.by_axes(basis, {axis: part.toarray() for axis, part in parts.items()})
        units = [sparse.eye_array(count) for count in basis.modes]
        terms = [[*units[:axis], part, *units[axis + 1 :]] for axis, part in parts.items()]
        return advection.separable(basis, terms)

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [np.full([len(axis) for axis in axes], speed) for speed in self.components]


@dataclass(frozen=True, eq=False)
class SineTerms(Flow):
    wavenumbers: Ints
    amplitudes: Floats

    def half_waves(self, axis: int, most: int) -> int:
        return int(self.wavenumbers[:, axis].max())

    def matrix(self, basis: Basis) -> Operator:
        require_dimension(basis, 2)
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


class Surface:
    """A function of (x, y), or its values on a grid."""

    def __init__(
        self, name: str, source: Any, x: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> None:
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
        require_dimension(basis, 2)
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
        given, values = self.samples(basis)
        for axis, order in enumerate((dx, dy)):
            degree = min(5, len(given[axis]) - 1)
            values = make_interp_spline(given[axis], values, degree, axis=axis)(axes[axis], order)
        return values


@dataclass(frozen=True)
class StreamFunction(Flow):
    psi: Surface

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
            return SineTerms(sines.indices[used], amplitudes[used])
        return None

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [-self.psi.at(basis, axes, dy=1), self.psi.at(basis, axes, dx=1)]


@dataclass(frozen=True)
class Components(Flow):
    u: Surface
    v: Surface

    def matrix(self, basis: Basis) -> Operator:
        widths = np.maximum(self.u.half_waves(basis), self.v.half_waves(basis))
        return self._by_transforms(basis, widths.tolist())

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [self.u.at(basis, axes), self.v.at(basis, axes)]
