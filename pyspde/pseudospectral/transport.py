"""A steady flow's advection matrix, applied by fast transforms and never stored.

The matrix sees only the part of the velocity that a mode's slope times another mode can hold: a
finite series of waves. On a fine enough even grid that part gives the matrix exactly, whether or
not the flow fits the walls.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import cast

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .. import advection, grids
from ..arrays import Floats
from ..basis import Basis
from ..flows import Flow
from ..model import Model
from ..operators import Operator
from ..terms import FieldTerm, Product, Through, Velocity
from .drift import Drift

# Waves below this share of the largest are rounding, and would only call for a finer grid.
_ROUNDING = 1e-12


def _half_waves(line: Basis, axis: int = 0) -> Floats:
    return np.rint(line.wavenumbers(axis) * line.lengths[axis] / np.pi)


@dataclass(frozen=True, eq=False)
class _Waves(Flow):
    """For each component, a basis along each axis and the amplitudes of their products."""

    lines: list[list[Basis]]
    amplitudes: list[Floats]

    @classmethod
    def of(cls, flow: Flow, basis: Basis, half_waves: Sequence[int]) -> _Waves:
        rules = [advection.gauss_rule(basis, *pair) for pair in enumerate(half_waves)]
        weights = reduce(np.multiply.outer, (rule[1] for rule in rules))
        waves = cls([], [])
        for component, values in enumerate(flow.velocity(basis, [rule[0] for rule in rules])):
            lines = []
            for axis, length in enumerate(basis.lengths):
                walls = "dirichlet" if axis == component else "neumann"
                count = 2 * int(_half_waves(basis, axis).max()) + 1
                kind = "periodic" if basis.boundary == "periodic" else walls
                lines.append(Basis(length, count, kind, constant=True))
            means = [line.functions(0, rule[0]).T for line, rule in zip(lines, rules, strict=True)]
            waves.lines.append(lines)
            waves.amplitudes.append(grids.along_axes(means, weights * values))
        return waves

    def half_waves(self, axis: int, most: int) -> int:
        rounding = _ROUNDING * max(abs(part).max() for part in self.amplitudes)
        return max(
            int(_half_waves(lines[axis])[np.nonzero(abs(part) > rounding)[axis]].max(initial=0))
            for lines, part in zip(self.lines, self.amplitudes, strict=True)
        )

    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        return [
            grids.along_axes(
                [line.functions(0, x) for line, x in zip(lines, axes, strict=True)], part
            )
            for lines, part in zip(self.lines, self.amplitudes, strict=True)
        ]

    def matrix(self, basis: Basis) -> Operator:
        return Transforms(basis, self, 1.0)


class Transforms(LinearOperator):  # type: ignore[misc]
    """`factor` times the matrix of v . grad, or of its transpose."""

    def __init__(self, basis: Basis, waves: _Waves, factor: float, transposed: bool = False):
        super().__init__(np.float64, (basis.size, basis.size))
        self.basis, self.waves, self.factor, self.transposed = basis, waves, factor, transposed
        # A drift has scratch space, so each thread needs its own.
        self._own = threading.local()

    @classmethod
    def of(cls, flow: Flow, basis: Basis, half_waves: Sequence[int]) -> Operator:
        """For a flow with no detail finer than so many `half_waves` along each axis."""
        return _Waves.of(flow, basis, half_waves).matrix(basis)

    def _term(self, basis: Basis) -> FieldTerm:
        products = []
        for axis in range(basis.dimension):
            output, given = (Through(), Through((axis,)))[:: -1 if self.transposed else 1]
            products.append(Product(output, self.factor, Velocity(self.waves, axis), given))
        return FieldTerm(tuple(products), flow=self.waves)

    def drift(self) -> Drift:
        if not hasattr(self._own, "drift"):
            self._own.drift = Drift(Model(self.basis, {"flow": self._term}), {"flow": 1.0})
        return cast(Drift, self._own.drift)

    def _matmat(self, columns: Floats) -> Floats:
        rows = np.ascontiguousarray(columns.T, float)
        return self.drift()(rows, np.zeros(len(rows))).T

    def _matvec(self, vector: Floats) -> Floats:
        return self._matmat(vector.reshape(-1, 1))

    def __neg__(self) -> Transforms:
        return Transforms(self.basis, self.waves, -self.factor, self.transposed)

    @cached_property
    def _flipped(self) -> Transforms:
        return Transforms(self.basis, self.waves, self.factor, not self.transposed)

    def _adjoint(self) -> Transforms:
        return self._flipped

    _transpose = _adjoint
