"""The exact transition of du = G u dt + F dW over a step: u -> Phi u + noise of covariance C.

A short step comes from series, and longer ones by doubling, which stays accurate at any length.
Small dense matrices may come in stacks, with one for each replication. None affects another's bits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
lazy from scipy.linalg import block_diag

from . import operators
from .arrays import Floats, Ints
from .errors import InputError
from .model import Model
from .operators import Operator

# The most modes that may be coupled to each other in dense matrices.
LARGEST_BLOCK = 5000
_SMALLEST_BLOCK = 64
# Blocks with fewer modes than this are dense.
SPARSE_BLOCK = 128
# Matrices with more rows than this are banded enough to be worked in panels of so many.
_BANDED, _PANEL = 600, 128
# The longest |G| dt that goes by series. In a banded matrix, long series widen the band.
_SHORT_STEP, _SHORT_BANDED_STEP = 4.0, 2.5
_ROUNDING, _NEGLIGIBLE = 1e-16, 1e-14


class Blocks:
    """A model's modes in sets that the drift does not couple to each other."""

    def __init__(self, model: Model) -> None:
        self.model = model
        size = model.basis.size
        labels = np.zeros(size, np.int64)
        if all(map(sparse.issparse, model.couplings.values())):
            links = sum(map(abs, model.couplings.values()), sparse.csr_array((size, size)))
            labels = connected_components(links, directed=False)[1]
        # Small sets are merged, as each costs a round of Python calls.
        counts = np.bincount(labels)
        is_small = counts < _SMALLEST_BLOCK
        merged = len(counts) + np.cumsum(counts * is_small) // _SMALLEST_BLOCK
        if counts[is_small].sum() < _SMALLEST_BLOCK and counts.max() < _BANDED:
            merged[:] = counts.argmax()
        labels = np.where(is_small, merged, np.arange(len(counts)))[labels]
        # In (i, j) order, a flow's matrix has the narrowest band.
        order = np.lexsort((model.basis.places, labels))
        self.modes: list[Ints] = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        self.sizes = np.array([len(modes) for modes in self.modes], float)
        self._couplings: list[list[Operator]] | None = None

    def require_dense(self, what: str, remedy: str) -> None:
        if self.sizes.max() > LARGEST_BLOCK:
            raise InputError(
                f"{what} takes up to {LARGEST_BLOCK:,} modes that are coupled to each other, and "
                f"this model has {self.sizes.max():,.0f}. {remedy}"
            )

    def couplings(self, block: int) -> list[Operator]:
        if self._couplings is None:
            terms = [operators.as_matrix(term) for term in self.model.couplings.values()]
            self._couplings = [[_part(term, modes) for term in terms] for modes in self.modes]
        return self._couplings[block]

    def drift(self, block: int, values: Mapping[str, Any], scales: Floats) -> Operator:
        """A block's drift matrix, for the variables u / scales. Arrays of values give a stack."""
        modes, outer = self.modes[block], np.multiply.outer
        diagonals = (outer(values[name], d[modes]) for name, d in self.model.diagonals.items())
        diagonal, own = sum(diagonals, 0.0 * modes), scales[..., modes]
        terms = dict(zip(self.model.couplings, self.couplings(block), strict=True))
        parts = [
            values[n] * t if sparse.issparse(t) else outer(values[n], t) for n, t in terms.items()
        ]
        if parts and all(map(sparse.issparse, parts)):
            return operators.rescaled(sum(parts, sparse.diags_array(diagonal, format="csr")), own)
        drift = sum(parts, diagonal[..., None] * np.eye(len(modes)))
        return drift * (own[..., None, :] / own[..., None])

    def transition(
        self, block: int, values: Mapping[str, Any], step: float, scales: Floats
    ) -> Transition:
        """A block's transition at sigma = 1, for the variables u / scales."""
        modes, spectrum = self.modes[block], self.model.spectrum(values)
        exact = transition(self.drift(block, values, spectrum), step)
        return exact.stretched(spectrum[..., modes] / scales[..., modes])

    def nudge(self, name: str, values: Mapping[str, Any], step: float) -> Any:
        """A change in a parameter that moves the transition by about a millionth."""
        if name == "gamma":
            return 1e-6
        return 1e-6 * np.maximum(1 / (step * self._norms[name] or 1), abs(values[name]) / 100)

    @cached_property
    def _norms(self) -> dict[str, float]:
        diagonals = {name: float(abs(term).max()) for name, term in self.model.diagonals.items()}
        return diagonals | {name: operators.norm(t) for name, t in self.model.couplings.items()}


def _part(matrix: Operator, modes: Ints) -> Operator:
    part = matrix[modes][:, modes]
    is_full = part.nnz > len(modes) ** 2 / 20 or len(modes) < SPARSE_BLOCK
    return part.toarray() if is_full else part


def _span(used: ArrayLike) -> slice:
    where = np.flatnonzero(used)
    return slice(where[0], where[-1] + 1) if where.size else slice(0, 0)


def product(left: Floats, right: Floats) -> Floats:
    """left @ right. Large transitions are banded, so zeros off the band are skipped."""
    if min(left.shape[-2:]) < _BANDED:
        return left @ right
    result = np.zeros((len(left), right.shape[1]))
    is_used = right != 0
    for start in range(0, len(left), _PANEL):
        rows = slice(start, start + _PANEL)
        inner = _span(left[rows].any(axis=0))
        columns = _span(is_used[inner].any(axis=0))
        np.matmul(left[rows, inner], right[inner, columns], out=result[rows, columns])
    return result


def solve_lower(root: Floats, right: Floats) -> Floats:
    """inv(root) @ right, in NumPy alone: its threads and SciPy's stall each other."""
    result, size = np.empty_like(right), root.shape[-1]
    height = 32 if size < _BANDED else _PANEL
    for start in range(0, size, height):
        rows = slice(start, start + height)
        inner = slice(0, start) if size < _BANDED else _span(root[rows, :start].any(axis=0))
        rest = right[..., rows, :] - root[..., rows, inner] @ result[..., inner, :]
        np.matmul(np.linalg.inv(root[..., rows, rows]), rest, out=result[..., rows, :])
    return result


def square_root(covariance: Floats) -> Floats:
    """Lower triangular L with L L' = covariance; NaN where an unstable drift has swamped it."""
    try:
        return np.linalg.cholesky(covariance).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        if covariance.ndim == 2:
            return np.full_like(covariance, math.nan)
        return np.array([*map(square_root, covariance)])


@dataclass(frozen=True)
class Transition:
    propagator: Floats
    covariance: Floats

    def carried(self, moment: Floats) -> Floats:
        """Phi moment Phi'."""
        return product(product(self.propagator, moment), self.propagator.mT)

    def stretched(self, factors: Floats) -> Transition:
        """For the variables factors * u."""
        if (factors == 1).all():
            return self
        rows, columns = factors[..., None], factors[..., None, :]
        return Transition(rows * self.propagator / columns, rows * self.covariance * columns)

    def of(self, modes: Ints) -> Transition:
        """For these variables, in this order. No other may act on them."""
        return Transition(
            self.propagator.take(modes, 0).take(modes, 1),
            self.covariance.take(modes, 0).take(modes, 1),
        )

    def beside(self, other: Transition) -> Transition:
        """For two independent states, one after the other."""
        return Transition(
            block_diag(self.propagator, other.propagator),
            block_diag(self.covariance, other.covariance),
        )

    def then(self, later: Transition) -> Transition:
        covariance = later.carried(self.covariance)
        covariance += later.covariance
        return Transition(product(later.propagator, self.propagator), covariance).pruned()

    def pruned(self) -> Transition:
        """Drop, in place, entries near rounding: they would widen the band and then underflow."""
        least_variance = abs(np.linalg.diagonal(self.covariance)).min(-1)[..., None, None] + 1e-150
        for matrix, size in (self.propagator, 1), (self.covariance, least_variance):
            floor = _NEGLIGIBLE * size
            np.copyto(matrix, 0, where=(matrix < floor) & (matrix > -floor))
        return self


@cache
def _gauss_rule(count: int) -> tuple[Floats, Floats]:
    """On [0, 1]: the nodes and then 1, with the roots of the weights and then 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.append((nodes + 1) / 2, 1), np.sqrt(np.append(weights / 2, 1))


# The largest sizes that each order of series, and each number of Gauss's nodes, can take. The
# second come from the usual remainder of that rule, for exp(2 size s).
_ORDERS = [(_ROUNDING * math.factorial(n + 1)) ** (1 / (n + 1)) for n in range(1, 60)]
_NODES = [
    (1e-13 * math.comb(2 * n, n) ** 2 * math.factorial(2 * n + 1)) ** (0.5 / n) / 2
    for n in range(1, 30)
]


def series_lengths(size: ArrayLike, shifted_size: ArrayLike) -> tuple[Any, Any]:
    """The order and the number of nodes, for a matrix M of this norm, and M - shift of that."""
    return np.searchsorted(_ORDERS, shifted_size) + 1, np.searchsorted(_NODES, size) + 1


def series_weights(order: int, count: int, shift: ArrayLike = 0) -> Floats:
    """(node, power): exp(M s) at Gauss nodes and at s = 1, in powers of M - shift."""
    nodes, roots = _gauss_rule(count)
    terms = np.cumprod(nodes[:, None] / np.arange(1, order + 1), axis=1)
    factors = roots * np.exp(np.multiply.outer(shift, nodes))
    return np.asarray(np.column_stack([nodes**0, terms]) * factors[..., None])


def _short(shifted: Operator, weights: Floats, forcing: Floats) -> tuple[Floats, Floats]:
    """exp(M) F, and the integral over [0, 1] of exp(M s) F F' exp(M' s)."""
    size, (*stack, _, terms) = len(forcing), weights.shape
    moved, covariance = np.zeros((*stack, *forcing.shape)), np.zeros((*stack, size, size))
    is_banded = size > _BANDED and sparse.issparse(shifted)
    links = abs(shifted) if is_banded else None
    # A narrow panel keeps all its powers in cache.
    width = _PANEL if size > _BANDED else 64
    for start in range(0, forcing.shape[1], width):
        panel = forcing[:, start : start + width]
        rows, part = slice(0, size), shifted
        if links is not None:
            reached = term = abs(panel).max(axis=1)
            for weight in weights[-1, 1:] / weights[-1, 0]:
                term = links @ term
                reached = np.maximum(reached, weight * term)
            rows = _span(reached > _NEGLIGIBLE * abs(panel).max())
            part = shifted[rows, rows]
        powers = np.empty((terms, *stack, *panel[rows].shape))
        powers[0] = panel[rows]
        for power in range(1, terms):
            powers[power] = part @ powers[power - 1]
        # (row, node, column), so that the factors of all nodes lie side by side.
        factors = weights[..., None, :, :] @ np.moveaxis(powers, 0, -2)
        moved[..., rows, start : start + width] = factors[..., -1, :]
        joined = factors.reshape(*factors.shape[:-2], weights.shape[-2] * panel.shape[1])
        joined = joined[..., : -panel.shape[1]]
        covariance[..., rows, rows] += joined @ joined.mT
    return moved, covariance


def _doubled(
    shifted: Operator, weights: Floats, short: float, doublings: int, forcing: Floats | None
) -> Transition:
    propagator, covariance = _short(short * shifted, weights, np.eye(shifted.shape[-1]))
    if forcing is not None:
        covariance = _short(short * shifted, weights, forcing)[1]
    covariance *= short
    result = Transition(propagator, covariance).pruned()
    # An unstable drift overflows, which callers see in the result.
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(doublings):
            if result.propagator.any():
                result = result.then(result)
    return result


def transition(drift: Operator, step: float, forcing: Floats | None = None) -> Transition:
    """For a drift matrix G. The forcing F is the identity unless given."""
    size, is_sparse = drift.shape[-1], sparse.issparse(drift)
    diagonal = drift.diagonal() if is_sparse else np.linalg.diagonal(drift)
    # Centring the diagonal halves the series' argument where diffusion dominates.
    shift = (diagonal.min(-1) + diagonal.max(-1)) / 2
    unit = sparse.eye_array(size, format="csr") if is_sparse else np.eye(size)
    shifted = drift - (shift * unit if is_sparse else np.multiply.outer(shift, unit))
    rate, shifted_rate = (np.nan_to_num(operators.norm_bounds(m)) for m in (drift, shifted))
    longest = _SHORT_BANDED_STEP if size > _BANDED else _SHORT_STEP
    ratio = np.clip(step * np.maximum(rate, 1.6 * shifted_rate) / longest, 1, 1e300)
    doublings = np.ceil(np.log2(ratio)).astype(int)
    short = np.ldexp(step, -doublings)
    order, count = series_lengths(short * rate, short * shifted_rate)
    if drift.ndim == 2:
        weights = series_weights(order, count, short * shift)
        return _doubled(shifted, weights, short, int(doublings), forcing)
    # Matrices go together if they take the same series, so the lengths are rounded up.
    kinds = np.column_stack([doublings, order + -order % 3, count + count % 2]).tolist()
    result = Transition(np.empty(drift.shape), np.empty(drift.shape))
    for kind in set(map(tuple, kinds)):
        rows = [row for row, own in enumerate(kinds) if tuple(own) == kind]
        weights = series_weights(kind[1], kind[2], (short * shift)[rows])
        part = _doubled(shifted[rows], weights, short[rows[0]], kind[0], forcing)
        result.propagator[rows], result.covariance[rows] = part.propagator, part.covariance
    return result


def stationary_covariance(drift: Operator) -> Floats:
    """Under unit noise."""
    rate = operators.norm(drift)
    settled = transition(drift, 1e14 / rate) if rate else None
    if settled is None or settled.propagator.any():
        raise InputError(
            'initial = "stationary" needs every mode to decay, and with these parameters one does '
            "not. Raise diffusivity or damping, or give another initial state."
        )
    return settled.covariance
