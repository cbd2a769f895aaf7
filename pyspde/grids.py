"""Transforms between a basis and values on a grid."""

from collections.abc import Sequence

import numpy as np
lazy from scipy import fft

from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError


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
    matrices = [basis.functions(axis, positions) for axis, positions in enumerate(axes)]
    return along_axes(matrices, basis.to_array(coefficients * basis.height))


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
    matrices = []
    for axis, given in enumerate(axes):
        (positions, weights), resolved = quadrature(basis, axis, given)
        if resolved < basis.modes[axis]:
            raise InputError(
                f"{len(given)} points along {AXES[axis]} resolve {resolved} modes, and the basis "
                f"has {basis.modes[axis]}. Use fewer modes or a finer grid."
            )
        matrices.append(basis.functions(axis, positions).T * weights)
    return basis.from_array(along_axes(matrices, values)) / basis.height


def project_centres(basis: Basis, values: Floats) -> Floats:
    """`project` on one axis, by FFT, from more cell centres than twice the modes."""
    count, modes = len(values), basis.modes[0]
    if basis.boundary == "periodic":
        waves = fft.rfft(values) * np.exp(-1j * np.pi / count * np.arange(count // 2 + 1))
        means = np.delete(waves.conj().view(float), 1) / count * np.sqrt(2)
        means[0] /= np.sqrt(2)
    else:
        transform = fft.dst if basis.boundary == "dirichlet" else fft.dct
        means = transform(values, norm="ortho") / np.sqrt(count)
    return basis.from_array(means[:modes]) / basis.height
