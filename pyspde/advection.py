"""The Galerkin matrix of v . grad: in closed form, or from factors per axis."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from scipy import sparse
lazy from scipy.special import roots_legendre

from . import grids, operators
from ._kernels import kernels
from .arrays import Floats, Ints
from .basis import Basis
from .operators import Operator


def _in_basis_order(basis: Basis, matrix: Operator) -> Operator:
    ordered = sparse.csr_array(matrix)[basis.places][:, basis.places]
    ordered.eliminate_zeros()
    return ordered


def closed_form(basis: Basis, wavenumbers: Ints, amplitudes: Floats) -> Operator:
    """For sine terms of a stream function, in the cosine basis of a rectangle."""

    def entries(capacity: int) -> tuple[int, Floats, tuple[Ints, Ints]]:
        rows, columns = np.zeros((2, capacity), np.int64)
        values = np.zeros(capacity)
        area = math.prod(basis.lengths)
        total = kernels.advection(
            basis.modes, area, wavenumbers.T, amplitudes, rows, columns, values
        )
        return total, values[:total], (rows[:total], columns[:total])

    # The first pass counts, so that memory is linear in the non-zeros.
    _, values, places = entries(entries(1)[0] + 1)
    size = math.prod(basis.modes)
    return _in_basis_order(basis, sparse.coo_array((values, places), shape=(size, size)))


def gauss_rule(basis: Basis, axis: int, half_waves: int) -> tuple[Floats, Floats]:
    """Positions and weights for the mean of two modes times a factor of so many half waves."""
    frequency = np.pi / 2 * (2 * basis.modes[axis] + half_waves)
    nodes, weights = roots_legendre(math.ceil(frequency / 2 + 5 * frequency ** (1 / 3)) + 4)
    return (nodes + 1) * (basis.lengths[axis] / 2), weights / 2


def axis_matrix(
    basis: Basis, axis: int, derivative: int, half_waves: int = 0, phase: float = 0.0
) -> Operator:
    """The mean along one axis of h_k(x) cos(pi half_waves x / L - phase) h_j^(derivative)(x)."""
    positions, weights = gauss_rule(basis, axis, half_waves)
    weights = weights * np.cos(positions * (np.pi * half_waves / basis.lengths[axis]) - phase)
    dense = (basis.functions(axis, positions).T * weights) @ basis.functions(
        axis, positions, derivative
    )
    rounding = 1e-14 * len(positions) * basis.wavenumbers(axis) ** derivative
    return sparse.csr_array(np.where(abs(dense) > rounding, dense, 0))


def separable(basis: Basis, terms: Sequence[Sequence[Operator]]) -> Operator:
    """The sum of terms that are each a product of one matrix per axis."""
    size = math.prod(basis.modes)
    products = (reduce(lambda a, b: sparse.kron(a, b, "csr"), term) for term in terms)
    return _in_basis_order(basis, sum(products, sparse.csr_array((size, size))))


def by_axes(basis: Basis, matrices: Mapping[int, Floats]) -> Operator:
    """The sum of dense matrices that each act along one axis."""

    def apply(transposed: bool, columns: Floats) -> Floats:
        array = basis.to_array(columns.T)
        parts = (
            grids.along_axis(matrix.T if transposed else matrix, array, axis - basis.dimension)
            for axis, matrix in matrices.items()
        )
        return basis.from_array(reduce(np.add, parts)).T

    return operators.implicit(basis.size, partial(apply, False), partial(apply, True))
