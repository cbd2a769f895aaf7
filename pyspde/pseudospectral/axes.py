"""The tables that make a complex Fourier transform serve any basis along one axis.

The field is sampled at P even steps over its period, which for sines and cosines is twice the
interval. Samples beyond the wall are the mirror images of other cells, so P need be no more than
the number of cells. Pairs of samples then make P / 2 complex numbers.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
lazy from scipy import sparse

from ..arrays import Floats, Ints
from ..basis import Basis


@dataclass(frozen=True)
class Tables:
    """See fortran/transform.f90."""

    radices: Ints
    sources: Ints
    slots: Ints
    roots: Floats
    weights: Floats
    signs: Floats


def fourier_tables(size: int) -> tuple[Ints, Ints, Floats]:
    """For fortran/fourier.f90: its radices, where it leaves each result, and the roots of 1."""
    radices, length = [], size
    for radix in (4, 2, *range(3, math.isqrt(length) + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    radices += [length] * (length > 1)
    roots = np.exp(2j * np.pi * np.arange(size) / size).view(float)
    return np.array(radices, np.int64), np.arange(size).reshape(radices).T.ravel(), roots


def _samples(is_periodic: bool, points: int, nodes: bool) -> tuple[int, float, Ints, Ints]:
    """P, the first sample's offset in steps, each point's sample, and if that is mirrored."""
    cells = np.arange(points)
    if nodes:
        return 2 * points + 2, 0.0, cells + 1, 0 * cells
    if is_periodic:
        return (points, 0.5, cells, 0 * cells) if points % 2 == 0 else (
            2 * points, 1.0, 2 * cells, 0 * cells
        )  # fmt: skip
    if points % 2:
        return 2 * points, 0.5, cells, 0 * cells
    return points, 0.25, np.where(cells % 2, 2 * points - cells - 1, cells) // 2, cells % 2


@lru_cache(maxsize=256)
def tables(basis: Basis, axis: int, points: int, nodes: bool, order: int, back: bool) -> Tables:
    """To the `order`-th derivative at cell centres or inner nodes; `back` takes means instead."""
    is_periodic, wavenumbers = basis.boundary == "periodic", basis.wavenumbers(axis)
    length, offset, samples, mirrored = _samples(is_periodic, points, nodes)
    half, modes = length // 2, np.arange(len(wavenumbers))
    is_sine = (modes % 2 == 0) & (modes > 0) if is_periodic else basis.boundary == "dirichlet"
    waves = np.rint(wavenumbers * basis.lengths[axis] / np.pi).astype(int) // (1 + is_periodic)
    heights = np.where(waves > 0, math.sqrt(2), 1) * wavenumbers**order
    angles = 2 * np.pi * waves / length
    phases = angles * offset + (order - 1 * is_sine) * (np.pi / 2)

    # Each mode feeds the real and imaginary parts of two frequencies: (mode, 4).
    sides = np.array([1, -1])
    amounts = np.exp(1j * np.outer(phases, sides)) * (1 + 1j * np.exp(1j * np.outer(angles, sides)))
    weights = (heights[:, None] / 2 * amounts).view(float)
    bins, parts = np.repeat(np.outer(waves, sides) % half, 2, axis=1), np.array([0, 1, 0, 1])

    radices, places, roots = fourier_tables(half)
    signs = np.where(mirrored, (-1.0) ** (order + (basis.boundary == "dirichlet")), 1.0)
    if back:
        # The transpose is the same transform, with real and imaginary parts exchanged.
        sources, slots = 2 * places[bins] + 1 - parts, samples ^ 1
        weights = weights / (points + nodes)
    else:
        sources, weights = _by_row(2 * bins + parts, weights, length)
        slots = 2 * places[samples // 2] + samples % 2
    return Tables(radices, sources, slots + 1, roots, weights, signs)


def _by_row(rows: Ints, weights: Floats, count: int) -> tuple[Ints, Floats]:
    """The same matrix, as the four or fewer modes that feed each row."""
    modes = np.repeat(np.arange(len(rows)), 4)
    matrix = sparse.csr_array((weights.ravel(), (rows.ravel(), modes)), shape=(count, len(rows)))
    row = np.repeat(np.arange(count), np.diff(matrix.indptr))
    where = row, np.arange(len(row)) - matrix.indptr[row]
    sources, values = np.zeros((count, 4), np.int64), np.zeros((count, 4))
    sources[where], values[where] = matrix.indices, matrix.data
    return sources, values
