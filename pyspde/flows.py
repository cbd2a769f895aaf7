"""Velocity fields. A stream function psi gives v = (-d psi/dy, d psi/dx)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
lazy from scipy.interpolate import make_interp_spline

from . import advection, checks, fields, grids, operators
from .arrays import Floats, Ints
from .basis import Basis
from .errors import InputError
from .operators import Operator
lazy from .pseudospectral.transport import Transforms

__all__ = ["cellular", "frames", "sine_terms", "stream_function", "uniform", "velocity"]

# Past any of these, a sparse product is not the fastest.
_MOST_SPARSE_TERMS = 32
_MOST_SPARSE_ENTRIES, _MOST_UNIFORM_ENTRIES = 2_000_000, 200_000
_MOST_HALF_WAVES = 4096
_FUNCTION_NODES = 513
# Of a side, in the central differences of a stream function that moves.
_NUDGE = 1e-6

# Puts each component at one time into the given arrays.
type Sampler = Callable[[float, Sequence[Floats]], None]


class Flow(ABC):
    is_steady = True

    @abstractmethod
    def matrix(self, basis: Basis) -> Operator:
        """A[k, j] = (v . grad h_j, h_k), as a sparse matrix or a LinearOperator."""

    @abstractmethod
    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        """Each component on the grid of these positions."""

    def require_fit(self, basis: Basis) -> None:
        _require_dimension(basis, 2)

    def require_times(self, start: float, end: float) -> None:
        """Refuse times at which the flow is not known."""
        return

    def moments(self, wanted: Floats) -> list[tuple[float, Flow]]:
        """Times and steady flows, between which it is nearly linear. It may have its own times."""
        return [(0.0, self)]

    def half_waves(self, axis: int, most: int) -> int:
        """How fine its detail is along an axis, if it is known to fit the walls; else `most`."""
        return most

    def sampler(
        self, basis: Basis, axes: Sequence[Floats], arrange: Callable[[Floats], Floats]
    ) -> Sampler:
        """For a flow that moves. `arrange` puts values (x, y) in the order of the results."""
        raise NotImplementedError

    def _by_transforms(self, basis: Basis, half_waves: Sequence[int]) -> Operator:
        return Transforms.of(self, basis, half_waves)


def _require_dimension(basis: Basis, dimension: int) -> None:
    if basis.dimension != dimension:
        raise InputError(
            f"The flow has {dimension} components and the basis has {basis.dimension} axes. "
            "Make them match; flows.uniform takes any number."
        )


@dataclass(frozen=True)
class _Uniform(Flow):
    components: tuple[float, ...]

    def require_fit(self, basis: Basis) -> None:
        _require_dimension(basis, len(self.components))

    def matrix(self, basis: Basis) -> Operator:
        self.require_fit(basis)
        if max(basis.modes) > _MOST_HALF_WAVES:
            raise InputError(
                f"modes = {basis.modes} is past the limit for a uniform flow, whose matrix is "
                f"full. Give {_MOST_HALF_WAVES} or fewer, hidden modes included."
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
class _SineTerms(Flow):
    wavenumbers: Ints
    amplitudes: Floats

    def half_waves(self, axis: int, most: int) -> int:
        return int(self.wavenumbers[:, axis].max())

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


class _Unsteady(Flow):
    is_steady = False

    def matrix(self, basis: Basis) -> Operator:
        raise InputError("This flow varies in time, so it has no one matrix. Give a steady flow.")

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        raise InputError("This flow varies in time. Take one moment of it with `at`.")

    @abstractmethod
    def at(self, time: float) -> Flow:
        """The steady flow that it is at one time."""


@dataclass(frozen=True, eq=False)
class _Frames(_Unsteady):
    times: Floats
    flows: list[Flow]

    def require_fit(self, basis: Basis) -> None:
        for flow in self.flows:
            flow.require_fit(basis)

    def require_times(self, start: float, end: float) -> None:
        first, last = self.times[[0, -1]]
        if max(first - start, end - last) > 1e-9 * (last - first):
            raise InputError(
                f"The flow is given from time {first:g} to {last:g}, and is needed from {start:g} "
                f"to {end:g}. Give frames that cover those times."
            )

    def half_waves(self, axis: int, most: int) -> int:
        return max(flow.half_waves(axis, most) for flow in self.flows)

    def moments(self, wanted: Floats) -> list[tuple[float, Flow]]:
        return list(zip(self.times.tolist(), self.flows, strict=True))

    def between(self, time: float) -> tuple[int, float]:
        """The frame before a time, and the share of the next."""
        frame = min(max(int(self.times.searchsorted(time)) - 1, 0), len(self.times) - 2)
        before, after = self.times[frame : frame + 2].tolist()
        return frame, min(max((time - before) / (after - before), 0), 1)

    def at(self, time: float) -> Flow:
        self.require_times(time, time)
        frame, share = self.between(time)
        return _Mixture(self.flows[frame : frame + 2], [1 - share, share])

    def sampler(
        self, basis: Basis, axes: Sequence[Floats], arrange: Callable[[Floats], Floats]
    ) -> Sampler:
        size = 8 * len(self.times) * len(axes) * math.prod(map(len, axes))
        checks.fits_in_memory(size, f"A flow of {len(self.times):,} frames", "Use fewer frames.")

        @cache
        def components(frame: int) -> list[Floats]:
            return [arrange(part) for part in self.flows[frame].velocity(basis, axes)]

        def sample(time: float, results: Sequence[Floats]) -> None:
            frame, share = self.between(time)
            for result, old, new in zip(
                results, components(frame), components(frame + 1), strict=True
            ):
                np.subtract(new, old, out=result)
                result *= share
                result += old

        return sample


@dataclass(frozen=True, eq=False)
class _Mixture(Flow):
    flows: list[Flow]
    shares: list[float]

    def require_fit(self, basis: Basis) -> None:
        self.flows[0].require_fit(basis)

    def matrix(self, basis: Basis) -> Operator:
        return operators.combined(self.shares, [f.matrix(basis) for f in self.flows], basis.size)

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return list(np.tensordot(self.shares, [f.velocity(basis, axes) for f in self.flows], 1))


@dataclass(frozen=True, eq=False)
class _Moving(_Unsteady):
    """Functions of (x, y, t): a stream function, or two components."""

    psi: Any = None
    u: Any = None
    v: Any = None

    def moments(self, wanted: Floats) -> list[tuple[float, Flow]]:
        return [(time, self.at(time)) for time in wanted.tolist()]

    def at(self, time: float) -> Flow:
        if self.psi:
            return stream_function(lambda x, y: self.psi(x, y, time))
        u, v = (_with_time(part) for part in (self.u, self.v))
        return velocity(lambda x, y: u(x, y, time), lambda x, y: v(x, y, time))

    def sampler(
        self, basis: Basis, axes: Sequence[Floats], arrange: Callable[[Floats], Floats]
    ) -> Sampler:
        x, y = (arrange(axis) for axis in np.ix_(*axes))
        dx, dy = (_NUDGE * length for length in basis.lengths)

        def components(t: float, x: Floats, y: Floats) -> list[Any]:
            if not (psi := self.psi):
                return [part(x, y, t) for part in parts]
            return [
                (psi(x, y - dy, t) - psi(x, y + dy, t)) / (2 * dy),
                (psi(x + dx, y, t) - psi(x - dx, y, t)) / (2 * dx),
            ]

        parts = [_with_time(part) for part in (self.u, self.v) if part]
        # A column and a row cost far less than a mesh, and serve any function that broadcasts.
        mesh = [array.copy() for array in np.broadcast_arrays(x, y)]
        expected = [checks.finite_array("The flow", part) for part in components(0.0, *mesh)]
        try:
            is_same = all(map(np.allclose, components(0.0, x, y), expected, strict=True))
        except IndexError, ValueError:
            is_same = False
        positions = (x, y) if is_same else mesh

        def sample(time: float, results: Sequence[Floats]) -> None:
            for result, part in zip(results, components(time, *positions), strict=True):
                result[...] = part

        return sample


def _takes_time(source: Any) -> bool:
    if not callable(source) or isinstance(source, np.ufunc):
        return False
    try:
        checks.signature(source).bind(0.0, 0.0)
    except TypeError:
        return True
    except ValueError:
        pass
    return False


def _with_time(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if _takes_time(function) else lambda x, y, _: function(x, y)


def _by_frames(make: Callable[..., Flow], *sources: Any) -> Flow | None:
    """The flow of DataArrays that have several times; None for any other sources."""
    if not all(map(fields.is_labelled, sources)):
        return None
    if not any(str(dim).lower() == "time" and n > 1 for dim, n in sources[0].sizes.items()):
        return None
    arrays = [fields.arranged(source, ("time", "x", "y")) for source in sources]
    times = arrays[0]["time"].values
    if not np.array_equal(times, arrays[-1]["time"].values):
        raise InputError("u and v have different times. Interpolate one to those of the other.")
    flows = [make(*(array[frame] for array in arrays)) for frame in range(len(times))]
    return frames(fields.seconds(times), flows)


def frames(times: ArrayLike, flows: Sequence[Flow]) -> Flow:
    """A flow that is each of `flows` at its time, and changes linearly between them."""
    moments = checks.finite_array("times", times)
    flows = checks.listed(flows)
    if not all(isinstance(flow, Flow) and flow.is_steady for flow in flows):
        raise InputError("flows must be steady flows. Make them with pyspde.flows.")
    if moments.shape != (len(flows),) or len(flows) < 2 or (np.diff(moments) <= 0).any():
        raise InputError(
            f"{moments.size} times do not match {len(flows)} flows. "
            "Give two or more increasing times, one for each flow."
        )
    return _Frames(moments.copy(), list(flows))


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
    """psi as a function of arrays (x, y), a DataArray, or values (x, y) at the given positions.

    A function of (x, y, t), or a DataArray with a time axis, gives a flow that varies in time.
    """
    if _takes_time(psi):
        return _Moving(psi)
    if moving := _by_frames(stream_function, psi):
        return moving
    return _StreamFunction(_Surface("psi", psi, x, y))


def velocity(
    u: Callable[..., ArrayLike] | ArrayLike,
    v: Callable[..., ArrayLike] | ArrayLike,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Flow:
    """Components along x and y, each in a form that `stream_function` takes."""
    if _takes_time(u) or _takes_time(v):
        if not (callable(u) and callable(v)):
            raise InputError("One component is a function of time. Give the other as a function.")
        return _Moving(u=u, v=v)
    if moving := _by_frames(velocity, u, v):
        return moving
    return _Components(_Surface("u", u, x, y), _Surface("v", v, x, y))
