"""Sparse matrices packed as fortran/stencil.f90 reads them."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .arrays import Floats, Ints, aligned_zeros
from .basis import Basis
from .noise import padded
from .operators import Operator

_GROUP = 4
# A band costs about as much as this fraction of its length in loose entries.
_BAND_FILL = 1 / 12
# Doubles of frames, and of noise, that a kernel handles in one turn.
_BLOCK, _AHEAD = 8192, 512


class Layout:
    """The kernels' order of modes: (i, j) flattened, so that a flow's matrix has few bands."""

    def __init__(self, basis: Basis) -> None:
        self.places: Ints = basis.places - basis.places.min()
        self.size, self.strips = _unaliased(basis.size), 1

    def in_strips(self, strips: int) -> Layout:
        """With room for so many strips of one length."""
        layout = copy.copy(self)
        layout.size, layout.strips = strips * _unaliased(-(-len(self.places) // strips)), strips
        return layout

    def spread(self, values: Floats, places: Ints | None = None) -> Floats:
        """(..., mode) in this order, padded with zeros."""
        result = aligned_zeros(*values.shape[:-1], self.size)
        result[..., self.places if places is None else places] = values
        return result


class Stencils:
    """Matrices, each with the places of its modes in a layout, and the work space they need."""

    def __init__(self, layout: Layout, matrices: Sequence[tuple[Operator, Ints]]) -> None:
        self.layout = layout
        entries = [(sparse.coo_array(matrix), places) for matrix, places in matrices]
        triples = [(places[m.row], places[m.col], m.data) for m, places in entries]
        self.indices, self.values, self.halo = pack_all(triples, layout.size)
        self.width = layout.size + 2 * self.halo
        self.is_one_group = is_one_group(self.indices)
        self.block = max(8, min(_BLOCK // layout.size, 64))
        self.ahead = max(1, _AHEAD // layout.size)

    def frames(self, count: int) -> Floats:
        return aligned_zeros(count, self.width).T


def is_one_group(indices: Ints) -> bool:
    """Whether the first of the packed matrices is four bands and no loose entry."""
    return bool(indices[:2].tolist() == [1, 0])


def _unaliased(size: int) -> int:
    """Arrays a multiple of 2 kB apart compete for the same cache sets."""
    return padded(size) + 8 * (padded(size) % 256 == 0)


def pack_all(matrices: Sequence[tuple[Ints, Ints, Floats]], size: int) -> tuple[Ints, Floats, int]:
    """The indices and values of matrices given as rows, columns and entries, and their halo."""
    packed = [_pack(*matrix, size) for matrix in matrices]
    # f2py takes no empty input array, hence the final zero.
    indices = np.concatenate([*(indices for indices, _, _ in packed), [0]])
    values = aligned_zeros(sum(len(values) for _, values, _ in packed) + 1)
    np.concatenate([*(values for _, values, _ in packed), [0.0]], out=values)
    return indices, values, padded(max((reach for _, _, reach in packed), default=0))


def _pack(rows: Ints, columns: Ints, data: Floats, size: int) -> tuple[Ints, Floats, int]:
    shifts = columns - rows
    offsets, counts = np.unique(shifts[shifts != 0], return_counts=True)
    wanted = len(offsets) if len(offsets) <= _GROUP else int(np.sum(counts >= _BAND_FILL * size))
    groups = -(-wanted // _GROUP)
    chosen = np.zeros(_GROUP * groups, np.int64)
    fullest = np.sort(offsets[np.argsort(-counts, kind="stable")[: chosen.size]])
    chosen[: fullest.size] = fullest

    # Row 0 is the diagonal, and -1 marks a loose entry.
    band_of_shift = np.full(2 * size, -1)
    band_of_shift[[0, *fullest]] = np.arange(fullest.size + 1)
    band = band_of_shift[shifts]
    loose = band < 0
    bands = np.zeros((chosen.size + 1, size))
    np.add.at(bands, (band[~loose], rows[~loose]), data[~loose])
    indices = np.concatenate([[groups, loose.sum()], chosen, rows[loose] + 1, columns[loose] + 1])
    values = np.concatenate([bands.ravel(), data[loose]])
    # Padding keeps the next stencil's bands on a cache line.
    return indices, np.pad(values, (0, -len(values) % 8)), int(abs(chosen).max(initial=0))
