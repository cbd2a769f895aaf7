"""A grid for a basis, in the order that the kernels hold it."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from .. import grids
from .._kernels import LANES
from ..arrays import Floats
from ..basis import Basis
from ..model import Model
from ..multiplied import own_points
from ..noise import padded
from ..terms import Through
from .axes import tables
from .tape import Tape

# Each pass brings the next axis to the front.
_PASSES = {1: (0,), 2: (0, 1), 3: (0, 2, 1)}
# With fewer for each, threads would spend their time waiting for each other.
_THREAD_POINTS = 2**13


class Grid:
    """Cell centres, or inner `nodes`. A state holds a `pack` of replications, as its last axis."""

    def __init__(self, basis: Basis, points: Sequence[int], nodes: bool = False) -> None:
        self.basis, self.points, self.nodes = basis, tuple(points), nodes
        self.pack = LANES if basis.dimension == 1 else 1
        self.order = _PASSES[basis.dimension][::-1]
        self.shape = (*(points[axis] for axis in self.order), self.pack)
        # Of one replication's modes, of a state, and of a state's values.
        self.room = padded(math.prod(basis.modes))
        self.state_size = self.room * self.pack
        self.size = padded(math.prod(points)) * self.pack
        self.axes = own_points(basis) if nodes else grids.centres(basis, points)
        self.most_threads = (
            max(min(self.size // _THREAD_POINTS, min(points) // LANES), 1) if self.pack == 1 else 1
        )
        self._kept: dict[Any, Any] = {}

    def kept(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    @cached_property
    def mesh(self) -> list[Floats]:
        """Positions that broadcast to `shape`."""
        return [self.arranged(axis) for axis in np.ix_(*self.axes)]

    def arranged(self, values: Floats) -> Floats:
        """Values (x, y, z), so that they broadcast to `shape`."""
        return np.ascontiguousarray(np.transpose(values, self.order))[..., None]

    def shaped(self, flat: Floats) -> Floats:
        """A view of one field of a state."""
        return flat[: math.prod(self.shape)].reshape(self.shape)

    def spread(self, coefficients: Floats) -> Floats:
        """(..., mode) as (..., place)."""
        result = np.zeros((*coefficients.shape[:-1], self.room))
        result[..., self.basis.places] = coefficients
        return result

    def write_scratch(self, tape: Tape) -> None:
        """Enough for any smaller grid too."""
        for size in (self.size, self.size, self.most_threads * 4 * LANES * (max(self.points) + 1)):
            tape.zeros(size)

    def write_transform(self, tape: Tape, through: Through, *, back: bool) -> None:
        basis = self.basis
        factors = np.full(basis.size, 1 / basis.height if back else basis.height)
        if through.symbol:
            factors *= through.symbol(basis)
        tape.real_array(np.repeat(self.spread(factors), self.pack))
        tape.integer(basis.dimension)
        counts = list(basis.modes)
        for axis in _PASSES[basis.dimension]:
            own = tables(basis, axis, self.points[axis], self.nodes, through.axes.count(axis), back)
            tape.integer(self.pack * math.prod(counts) // counts[axis], counts[axis])
            for integers in (own.radices, own.sources, own.slots):
                tape.integer_array(integers)
            for reals in (own.roots, own.weights, own.signs):
                tape.real_array(reals)
            counts[axis] = self.points[axis]


def cells(model: Model) -> Grid:
    """As many points as modes, so that any values there are those of one field."""
    basis = model.basis
    return Grid(basis, basis.modes, basis.boundary == "dirichlet")


def dealiased(model: Model) -> Grid:
    """Fine enough that no product in the model's terms is aliased onto its modes."""
    basis, points = model.basis, []
    for axis, count in enumerate(basis.modes):
        top = round(basis.wavenumbers(axis).max() * basis.lengths[axis] / np.pi)
        half_waves = [
            (term.degree + 1) * top + (term.flow.half_waves(axis, 2 * top) if term.flow else 0)
            for term in model.field_terms.values()
        ]
        least = max(max(half_waves, default=0) // 2 + 1, count, top + 1)
        points.append(2 * next_fast_len(-(-least // 2), real=True))
    return Grid(basis, points)
