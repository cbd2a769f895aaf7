"""Flows that change in time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .. import checks, operators
from ..arrays import Floats
from ..basis import Basis
from ..errors import InputError
from ..operators import Operator
from .base import Flow, Sampler
from .steady import Components, StreamFunction, Surface

# Of a side, in the central differences of a stream function that moves.
_NUDGE = 1e-6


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
class Frames(_Unsteady):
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
class Moving(_Unsteady):
    """Functions of (x, y, t): a stream function, or two components."""

    psi: Any = None
    u: Any = None
    v: Any = None

    def moments(self, wanted: Floats) -> list[tuple[float, Flow]]:
        return [(time, self.at(time)) for time in wanted.tolist()]

    def at(self, time: float) -> Flow:
        if self.psi:
            return StreamFunction(Surface("psi", lambda x, y: self.psi(x, y, time)))
        u, v = (_with_time(part) for part in (self.u, self.v))
        return Components(
            Surface("u", lambda x, y: u(x, y, time)), Surface("v", lambda x, y: v(x, y, time))
        )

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


def takes_time(source: Any) -> bool:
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
    return function if takes_time(function) else lambda x, y, _: function(x, y)
