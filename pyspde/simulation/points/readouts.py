"""From a field's first modes to its values at points.

Modes beyond the cut-off forget themselves between frames. Their sum is then a fresh draw at each
frame from their stationary law, which is the whole field's less that of the first modes. This is
Hildebrandt's replacement method. Variances here are for sigma**2 = 2 diffusivity, and `decay`
is the root of damping / diffusivity.
"""

import math
from typing import Protocol

import numpy as np
lazy from scipy import fft, linalg
lazy from scipy.linalg import lapack

from ... import noise
from ..._kernels import LANES, kernels
from ...arrays import Floats, Ints, aligned_empty, aligned_zeros
from ...basis import Basis
from ...continuum import averages, lattice_remainders
from ...pseudospectral.axes import fourier_tables

# Beyond either of these, SciPy's transform is the faster.
_MOST_CELLS, _LARGEST_FACTOR = 2**13, 2000


class Readout(Protocol):
    def __call__(self, frames: Floats, scales: Floats, stream: Ints, out: Floats) -> None:
        """Fill `out`, (frame, point). `scales` multiply each frame's draws."""


class Evaluation:
    """The modes alone, as a matrix (point, mode)."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def __call__(self, frames: Floats, scales: Floats, stream: Ints, out: Floats) -> None:
        np.matmul(frames, self.matrix.T, out=out)


def lattice_cells(basis: Basis, positions: Floats) -> int:
    """The cells of a lattice that holds the points, or 0 if there is none that would save work."""
    (length,) = basis.lengths
    gaps = np.diff(positions, prepend=0, append=length)
    cells = round(length / gaps[gaps > 1e-9 * length].min())
    nodes = positions * (cells / length)
    is_lattice = 1 < cells <= 8 * len(positions) + 8 and abs(nodes - nodes.round()).max() < 1e-8
    return cells if is_lattice and basis.boundary == "dirichlet" else 0


class Lattice:
    """Sine modes at nodes of a lattice, where each mode equals one of the first, up to its sign."""

    def __init__(
        self, basis: Basis, positions: Floats, weights: Floats, decay: float, cells: int
    ) -> None:
        (length,), self.cells = basis.lengths, cells
        nodes = np.rint(positions * (cells / length)).astype(np.int64)
        # Both transforms give twice the sum of sines.
        self.weights = weights * (nodes % cells > 0) * (basis.height / math.sqrt(2))
        self.nodes = nodes.clip(1, cells - 1)
        self.spreads = aligned_zeros(noise.padded(cells - 1))
        self.spreads[: cells - 1] = np.sqrt(lattice_remainders(length, cells, basis.size, decay))

        radices, slots, roots = fourier_tables(min(cells, _MOST_CELLS))
        self.is_smooth = cells <= _MOST_CELLS and int(radices.max()) <= _LARGEST_FACTOR
        sines = np.sin(np.pi / cells * np.arange(1, cells + 1))
        self.tables = radices, np.append(slots, slots[0]), roots, sines

    def __call__(self, frames: Floats, scales: Floats, stream: Ints, out: Floats) -> None:
        size, room = len(frames) * len(self.spreads), 2 * LANES * (self.cells + 2) * self.is_smooth
        work = aligned_empty(size + 2 * room)
        classes = work[:size].reshape(len(frames), -1)
        kernels.fold_modes(self.cells, frames.T, self.spreads, scales, stream, classes.T)
        if self.is_smooth:
            scratch = work[size:].reshape(2, -1)
            kernels.transform_classes(
                classes.T, *self.tables, self.nodes, self.weights, *scratch, out.T
            )
        else:
            nodes = fft.dst(classes[:, : self.cells - 1], 1, overwrite_x=True)
            np.multiply(nodes.take(self.nodes - 1, axis=1), self.weights, out=out)


class Scattered:
    """Any points. The stationary field is Markov in space, so its precision R'R is banded.

    With W = R (first modes), the other modes are inv(R) (I - W W')**(1/2) z, and W has low rank.
    """

    def __init__(
        self, basis: Basis, positions: Floats, weights: Floats, decay: float, local: Floats
    ) -> None:
        (length,) = basis.lengths
        self.matrix = averages(basis, positions, 0) * weights[:, None]
        self.weights = weights * local * (basis.height * math.sqrt(length))
        inner = positions
        if basis.boundary == "dirichlet":
            is_inside = np.minimum(positions, length - positions) > 1e-12 * length
            self.weights *= is_inside
            inner = np.where(is_inside, positions, length / 2)
        distinct, self.places = np.unique(
            inner % length if basis.boundary == "periodic" else inner, return_inverse=True
        )
        order, bands = _precision(distinct, length, basis.boundary, decay)
        self.places, self.root = order[self.places], linalg.cholesky_banded(bands)

        # A constant mode that the model leaves out is no part of the remainder either.
        first = Basis(length, basis.modes, basis.boundary, constant=True)
        modes = np.zeros((len(distinct), first.size))
        modes[order] = averages(first, distinct, 0) / np.sqrt(first.eigenvalues + decay**2)
        whitened = self.root[-1, :, None] * modes
        for offset in 1, 2:
            whitened[:-offset] += self.root[-1 - offset, offset:, None] * modes[offset:]
        self.directions, sizes, _ = np.linalg.svd(whitened, full_matrices=False)
        self.removed = self.directions.T * (1 - np.sqrt(np.maximum(1 - sizes**2, 0)))[:, None]

    def __call__(self, frames: Floats, scales: Floats, stream: Ints, out: Floats) -> None:
        draws = noise.normals(stream[None], len(frames), len(self.directions))[0]
        draws = (draws - draws @ self.directions @ self.removed) * scales[:, None]
        remainder = lapack.dtbtrs(self.root, draws.T, overwrite_b=True)[0].T
        np.matmul(frames, self.matrix.T, out=out)
        out += remainder.take(self.places, axis=1) * self.weights


def _precision(points: Floats, length: float, boundary: str, decay: float) -> tuple[Ints, Floats]:
    """Each point's row, and the upper bands of the inverse of Green's function at the points."""
    count = len(points)
    rows, gaps = np.arange(count), np.diff(points)
    bands = np.zeros((3, count))
    if boundary == "periodic":
        # Taking points from both ends in turn keeps the ring's closing link in the band.
        rows = np.minimum(2 * rows, 2 * (count - rows) - 1)
        gaps = np.append(gaps, points[0] + length - points[-1])
    else:
        slopes = np.tanh(decay * np.array([points[0], length - points[-1]]))
        np.add.at(bands[2], [0, -1], decay * slopes ** (1 if boundary == "neumann" else -1))
    low, high = np.sort([rows[: len(gaps)], np.roll(rows, -1)[: len(gaps)]], axis=0)
    links = 2 * decay * np.exp(-decay * gaps) / np.expm1(-2 * decay * gaps)
    np.add.at(bands, (2 - high + low, high), links * (1 + (low == high)))
    for ends in low, high:
        np.add.at(bands[2], ends, decay / np.tanh(decay * gaps))
    return rows, bands
