"""Where a field is measured, and the cosine modes there. The modes have mean square 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.basis import Basis
from pyspde.grids import along_axes

# Scattered places go through products of at most so many numbers at a time.
_PRODUCT = 1 << 22


@dataclass(frozen=True, eq=False)
class Places:
    """As in a `Record`. Values are flat, (..., place), and tables are (..., i, j)."""

    x: Floats
    y: Floats
    lengths: tuple[float, float]
    gridded: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.x.size, self.y.size) if self.gridded else (self.x.size,)

    @property
    def size(self) -> int:
        return self.x.size * (self.y.size if self.gridded else 1)

    def basis(self, modes: Sequence[int], *, constant: bool = False) -> Basis:
        return Basis(self.lengths, modes, normalization="mean", constant=constant)

    def _functions(self, modes: Sequence[int]) -> list[Floats]:
        basis = self.basis(modes, constant=True)
        return [basis.functions(0, self.x), basis.functions(1, self.y)]

    def sums(self, values: Floats, modes: Sequence[int]) -> Floats:
        """(frame, place) as (frame, i, j): sums of the values times each mode, over `size`."""
        along_x, along_y = self._functions(modes)
        if self.gridded:
            return along_axes([along_x.T, along_y.T], values.reshape(-1, *self.shape)) / self.size
        parts = np.array_split(values, values.size * modes[0] // _PRODUCT + 1)
        return np.concatenate([(p[:, None] * along_x.T) @ along_y for p in parts]) / self.size

    def values(self, tables: Floats) -> Floats:
        """(frame, i, j) as (frame, place)."""
        along_x, along_y = self._functions(tables.shape[1:])
        if self.gridded:
            return along_axes([along_x, along_y], tables).reshape(len(tables), -1)
        return np.array([np.einsum("pj,pj->p", along_x @ table, along_y) for table in tables])

    def smooth_fit(self, basis: Basis, values: Floats, present: Floats) -> Floats:
        """Tables that fit the values where they are `present`, and stay smooth between."""
        ridge = np.diag(1e-2 * basis.eigenvalues / basis.eigenvalues.max() + 1e-9)
        masks = self.sums(present, [2 * count - 1 for count in basis.modes])
        coefficients = basis.from_array(self.sums(values, basis.modes))
        for row, mask in zip(coefficients, masks, strict=True):
            row[:] = np.linalg.solve(gram(mask, basis, basis) + ridge, row)
        return basis.to_array(coefficients)

    def variances(self, basis: Basis, covariance: Floats) -> Floats:
        """Each place's variance, for coefficients of this covariance."""
        along_x, along_y, cells = _products(basis, basis)
        pairs = np.zeros((len(along_x), len(along_y)))
        pairs.ravel()[cells] = covariance
        return self.values((along_x.T @ pairs @ along_y)[None]).ravel().clip(0)


def zero_gaps(values: Floats) -> Floats:
    """Put 0 for NaN, in place. The result is 1 where there was a value, and 0 elsewhere."""
    is_present = np.isfinite(values)
    values[~is_present] = 0
    return is_present.astype(float)


def gram(mask: Floats, rows: Basis, columns: Basis) -> Floats:
    """`Places.sums` of each product of two modes over a frame's measured places.

    `mask` is `Places.sums` of 1 at those places, on as many modes as the two bases together.
    """
    along_x, along_y, cells = _products(rows, columns)
    table = mask[: along_x.shape[1], : along_y.shape[1]]
    return np.asarray((along_x @ table @ along_y.T).take(cells))


@lru_cache(maxsize=4)
def _products(rows: Basis, columns: Basis) -> tuple[Floats, Floats, Ints]:
    """For each axis (pair, index), by cos(a) cos(b) = (cos(a + b) + cos(a - b)) / 2.

    Then (row, column): where each pair of modes stands among (pair along x, pair along y).
    """
    matrices, pairs = [], []
    for axis, (count, other) in enumerate(zip(rows.modes, columns.modes, strict=True)):
        first, second = np.divmod(np.arange(count * other), other)
        heights = np.where(np.arange(count + other - 1), np.sqrt(2), 1)
        waves = np.eye(len(heights))[[first + second, abs(first - second)]].mean(axis=0)
        matrices.append((heights[first] * heights[second])[:, None] * waves / heights)
        pairs.append(rows.indices[:, axis, None] * other + columns.indices[:, axis])
    return matrices[0], matrices[1], pairs[0] * len(matrices[1]) + pairs[1]
