"""Linear maps between modes: a sparse matrix, or transforms where that would be too full."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .arrays import Floats, Ints

# A scipy.sparse.csr_array or a LinearOperator.
type Operator = Any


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
        result = sparse.csr_array(operator, copy=True)
        result.data *= np.repeat(left, np.diff(result.indptr)) * right[result.indices]
        return result
    on_left, on_right = (aslinearoperator(sparse.diags_array(side)) for side in (left, right))
    return on_left @ operator @ on_right


def rescaled(operator: Operator, scales: Floats) -> Operator:
    """The same map for the variables u / scales."""
    return weighted(1 / scales, operator, scales)


def commutator(operator: Operator, diagonal: Floats) -> Operator:
    ones = np.ones_like(diagonal)
    return weighted(ones, operator, diagonal) - weighted(diagonal, operator, ones)


def is_zero(operator: Operator) -> bool:
    return bool(sparse.issparse(operator) and not operator.data.any())


def probe(size: int) -> Floats:
    """A fixed vector in general position."""
    return np.random.default_rng(0).uniform(1, 2, size)


def norm(operator: Operator) -> float:
    """A bound on the 2-norm of a matrix; for transforms, power iteration with a margin."""
    if is_zero(operator):
        return 0.0
    if not isinstance(operator, LinearOperator):
        sizes = abs(operator)
        return float(np.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max()))
    vector, size = probe(operator.shape[1]) - 1.5, 0.0
    for _ in range(20):
        vector = operator.T @ (operator @ (vector / np.linalg.norm(vector)))
        if not (size := float(np.linalg.norm(vector))):
            break
    return float(1.1 * np.sqrt(size))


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
