"""Values on a point for each mode, where multiplicative noise acts."""

import numpy as np

from .._kernels import kernels
from ..arrays import Floats, aligned_zeros
from ..model import Model
from ..terms import Through
from .grid import Grid, cells
from .tape import Tape


class Cells:
    """Rows of coefficients to and from values on a model's cells, which come in packs."""

    def __init__(self, model: Model) -> None:
        self.grid, self.tape = grid, tape = model.derived(cells), Tape()
        _write_plain(grid, tape)
        self._work, self._places = aligned_zeros(grid.state_size), grid.basis.places + 1

    def values(self, rows: Floats) -> Floats:
        values = aligned_zeros(-(-len(rows) // self.grid.pack), self.grid.size)
        self._transform(0, np.require(rows, requirements=["C", "W"]), values)
        return values

    def rows(self, values: Floats, count: int, *, nonnegative: bool = False) -> Floats:
        """With `nonnegative`, `values` first become the nearest such with the same sum."""
        rows = np.empty((count, self.grid.basis.size))
        self._transform(1 + nonnegative, rows, values)
        return rows

    def weigh(self, rows: Floats, before: Floats, factors: Floats) -> None:
        """In place: times `before`, times `factors` on the cells, and over `before`."""
        grid, tape = self.grid, self.tape
        spread = grid.spread(before)
        spread = np.repeat(np.where(spread > 0, spread, 1), grid.pack)
        values, work = aligned_zeros(grid.size), aligned_zeros(2, grid.state_size)
        kernels.weigh_rows(
            tape.integers, tape.reals, self._places, spread, factors.T, rows.T, values, work.T
        )

    def points(self, values: Floats) -> Floats:
        """A view of the values as (pack, point, row within the pack)."""
        grid = self.grid
        return values.reshape(len(values), -1, grid.pack)[:, : np.prod(grid.points)]

    def _transform(self, back: int, rows: Floats, values: Floats) -> None:
        tape = self.tape
        kernels.transform_rows(
            tape.integers, tape.reals, self._places, back, rows.T, values.T, self._work
        )


def _write_plain(grid: Grid, tape: Tape) -> None:
    """A drift with one way in, one way out and no terms."""
    grid.write_scratch(tape)
    tape.link()
    tape.integer(grid.pack, False)
    for back in (False, True):
        tape.integer(1)
        grid.write_transform(tape, Through(), back=back)
    tape.integer_array([])
    for _ in range(7):
        tape.zeros(0)
    tape.finish()
