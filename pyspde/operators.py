"""Linear maps between modes: a sparse matrix, or transforms where that would be too full."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .arrays import Floats, Ints

# A scipy.sparse.csr_array or a LinearOperator.
type Operator = Any


type Map = Callable[[Floats], Floats]


def implicit(size: int, forward: Map, transposed: Map) -> Operator:
    """From what the matrix and its transpose do to (mode, column) arrays."""
    one, back = ((lambda x, f=f: f(x.reshape(-1, 1))) for f in (forward, transposed))
    return LinearOperator((size, size), one, back, forward, np.float64, transposed)


def combined(factors: Sequence[float], operators: Sequence[Operator], size: int) -> Operator:
    parts = [f * operator for f, operator in zip(factors, operators, strict=True) if f]
    if not parts:
        return sparse.csr_array((size, size))
    if not all(map(sparse.issparse, parts)):
        parts = [aslinearoperator(part) for part in parts]
    return sum(parts[1:], parts[0])


def weighted(left: Floats, operator: Operator, right: Floats) -> Operator:
    """diag(left) @ operator @ diag(right)."""
    if is_zero(operator):
        return operator
    if sparse.issparse(operator):
        matrix = sparse.csr_array(operator)
        data = np.repeat(left, np.diff(matrix.indptr))
        data *= right.take(matrix.indices)
        data *= matrix.data
        return _with_data(matrix, data)
    transposed = operator.T
    return implicit(
        len(left),
        lambda columns: left[:, None] * (operator @ (right[:, None] * columns)),
        lambda columns: right[:, None] * (transposed @ (left[:, None] * columns)),
    )


def _with_data(matrix: Operator, data: Floats) -> Operator:
    return sparse.csr_array((data, matrix.indices.copy(), matrix.indptr), matrix.shape)


def rescaled(operator: Operator, scales: Floats) -> Operator:
    """The same map for the variables u / scales."""
    return weighted(1 / scales, operator, scales)


def commutator(operator: Operator, diagonal: Floats) -> Operator:
    if sparse.issparse(operator):
        matrix = sparse.csr_array(operator)
        gaps = diagonal.take(matrix.indices) - np.repeat(diagonal, np.diff(matrix.indptr))
        return _with_data(matrix, gaps * matrix.data)
    ones = np.ones_like(diagonal)
    return weighted(ones, operator, diagonal) - weighted(diagonal, operator, ones)


def is_zero(operator: Operator) -> bool:
    return bool(sparse.issparse(operator) and not operator.data.any())


def probe(size: int) -> Floats:
    """A fixed vector in general position."""
    return np.random.default_rng(0).uniform(1, 2, size)


def norm_bounds(matrices: Operator) -> Floats:
    """On the 2-norm of a matrix, or of each in a stack."""
    sizes = abs(matrices)
    return np.asarray(np.sqrt(sizes.sum(axis=-2).max(-1) * sizes.sum(axis=-1).max(-1)))


def norm(operator: Operator) -> float:
    """A bound on the 2-norm of a matrix; for transforms, power iteration with a margin."""
    if is_zero(operator):
        return 0.0
    if not isinstance(operator, LinearOperator):
        return float(norm_bounds(operator))
    vector, size = probe(operator.shape[1]) - 1.5, 0.0
    for _ in range(20):
        vector = operator.T @ (operator @ (vector / np.linalg.norm(vector)))
        before, size = size, float(np.linalg.norm(vector))
        if size <= 1.01 * before or not size:
            break
    return float(1.1 * np.sqrt(size))


def diagonal_size(operator: Operator) -> float:
    """A bound on the diagonal's root mean square; for transforms, from the symmetric part."""
    if sparse.issparse(operator):
        return float(abs(operator.diagonal()).max())
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (operator.shape[1], 4))
    # The margin of 2 allows for so few probes.
    return float(np.sqrt(np.mean((operator @ signs + operator.T @ signs) ** 2)))


def columns(operator: Operator, which: Ints) -> Operator:
    """Some columns, as a sparse matrix."""
    if sparse.issparse(operator):
        return operator[:, which]
    units = sparse.eye_array(operator.shape[1], format="csc")
    panels = np.array_split(which, len(which) // 128 + 1)
    dense = np.hstack([operator @ units[:, panel].toarray() for panel in panels])
    # What is left of an exact zero is rounding, and would hide the matrix's structure.
    return sparse.csr_array(np.where(abs(dense) > 1e-14 * abs(dense).max(initial=0), dense, 0))


def as_matrix(operator: Operator) -> Operator:
    if sparse.issparse(operator):
        return operator
    return columns(operator, np.arange(operator.shape[1]))
