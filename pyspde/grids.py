"""Transforms between a basis and values on a grid."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy import fft

from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError

# From so many modes along an axis, an FFT is faster than a matrix.
_FFT_MODES = 128


def centres(basis: Basis, cells: Sequence[int]) -> list[Floats]:
    return [
        (np.arange(count) + 0.5) * (length / count)
        for length, count in zip(basis.lengths, cells, strict=True)
    ]


def along_axis(matrix: Floats, array: Floats, axis: int) -> Floats:
    """Apply a matrix to an axis, which is counted from the end."""
    if axis == -1:
        return (array.reshape(-1, array.shape[-1]) @ matrix.T).reshape(*array.shape[:-1], -1)
    return (matrix @ array.swapaxes(axis, -2)).swapaxes(axis, -2)


def along_axes(matrices: Sequence[Floats], array: Floats) -> Floats:
    """Apply one matrix to each of the last axes."""
    for axis, matrix in enumerate(matrices, -len(matrices)):
        array = along_axis(matrix, array, axis)
    return array


def evaluate(basis: Basis, coefficients: Floats, axes: Sequence[Floats]) -> Floats:
    """(..., mode) as values (..., x, y) at the given positions."""
    array = basis.to_array(coefficients * basis.height)
    for axis, positions in enumerate(axes):
        place = axis - len(axes)
        if _suits_fft(basis, axis, positions):
            array = _to_centres(basis, array.swapaxes(place, -1), len(positions)).swapaxes(
                place, -1
            )
        else:
            array = along_axis(basis.functions(axis, positions), array, place)
    return array


def quadrature(basis: Basis, axis: int, positions: Floats) -> tuple[Floats, int]:
    """Weights of the mean over cell centres or nodes, and how many modes they resolve."""
    count, length = len(positions), basis.lengths[axis]
    # (cells, first position in cells, weight of the two ends)
    layouts = [(count, 0.5, 1.0), (count - 1, 0.0, 0.5)]
    if basis.boundary == "periodic":
        layouts.append((count, 0.0, 1.0))
    if basis.boundary == "dirichlet":
        layouts.append((count + 1, 1.0, 1.0))
    for cells, first, end in layouts:
        # The tolerance admits coordinates that were rounded or stored in single precision.
        if cells and np.abs(positions * (cells / length) - first - np.arange(count)).max() < 0.02:
            weights = np.full(count, 1 / cells)
            weights[[0, -1]] = end / cells
            lost = {"neumann": 0, "dirichlet": 1, "periodic": 1 - cells % 2}[basis.boundary]
            exact = (first + np.arange(count)) * (length / cells)
            return np.stack([exact, weights]), cells - lost
    raise InputError(
        f"The {count} positions along {AXES[axis]}, from {positions[0]:g} to {positions[-1]:g}, "
        f"are not evenly spaced cell centres or nodes of [0, {length:g}]. "
        "Shift them to the basis's frame, or change the basis's lengths."
    )


def resolved_modes(basis: Basis, axes: Sequence[Floats]) -> list[int]:
    return [quadrature(basis, axis, positions)[1] for axis, positions in enumerate(axes)]


def project(basis: Basis, values: Floats, axes: Sequence[Floats]) -> Floats:
    """Values (..., x, y) at cell centres or nodes as (..., mode)."""
    for axis, given in enumerate(axes):
        (positions, weights), resolved = quadrature(basis, axis, given)
        if resolved < basis.modes[axis]:
            raise InputError(
                f"{len(given)} points along {AXES[axis]} resolve {resolved} modes, and the basis "
                f"has {basis.modes[axis]}. Use fewer modes or a finer grid."
            )
        place = axis - len(axes)
        if _suits_fft(basis, axis, positions):
            means = _from_centres(basis, values.swapaxes(place, -1))
            values = means[..., : basis.modes[axis]].swapaxes(place, -1)
        else:
            values = along_axis(basis.functions(axis, positions).T * weights, values, place)
    return basis.from_array(values) / basis.height


def _suits_fft(basis: Basis, axis: int, positions: Floats) -> bool:
    """Whether the modes are many, and the positions are cell centres that tell them all apart."""
    count, modes = len(positions), basis.modes[axis]
    if not _FFT_MODES <= modes <= count - (basis.boundary != "neumann"):
        return False
    return bool(
        abs(positions * (count / basis.lengths[axis]) - np.arange(count) - 0.5).max() < 1e-9
    )


def _half_cell(count: int) -> NDArray[np.complex128]:
    """Each wave's height, and its turn from the wall to the first centre."""
    waves = np.arange(count // 2 + 1)
    return np.asarray(np.where(waves, np.sqrt(2), 1) * np.exp(1j * np.pi / count * waves))


def _from_centres(basis: Basis, values: Floats) -> Floats:
    """Along the last axis, the mean of the values times each function."""
    count = values.shape[-1]
    if basis.boundary == "periodic":
        waves = np.ascontiguousarray(fft.rfft(values).conj() * (_half_cell(count) / count))
        return np.delete(waves.view(float), 1, axis=-1)
    transform = fft.dst if basis.boundary == "dirichlet" else fft.dct
    return np.asarray(transform(values, norm="ortho") / np.sqrt(count))


def _to_centres(basis: Basis, factors: Floats, count: int) -> Floats:
    if basis.boundary == "periodic":
        waves = np.zeros((*factors.shape[:-1], count // 2 + 1), complex)
        waves[..., 0] = factors[..., 0]
        waves.view(float)[..., 2 : factors.shape[-1] + 1] = factors[..., 1:] / 2
        return np.asarray(fft.irfft(waves.conj() * _half_cell(count), count, norm="forward"))
    transform = fft.idst if basis.boundary == "dirichlet" else fft.idct
    return np.asarray(transform(factors * np.sqrt(count), n=count, norm="ortho"))
