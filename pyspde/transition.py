"""The exact transition of du = G u dt + F dW over a step: u -> Phi u + noise of covariance C.

A short step comes from series, and longer ones by doubling, which stays accurate at any length.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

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

    def drift(self, block: int, values: Mapping[str, float], scales: Floats) -> Operator:
        """A block's drift matrix, for the variables u / scales."""
        modes, diagonals = self.modes[block], self.model.diagonals.items()
        diagonal = sum((values[name] * term[modes] for name, term in diagonals), 0.0 * modes)
        terms = zip(self.model.couplings, self.couplings(block), strict=True)
        parts = [values[name] * term for name, term in terms]
        if parts and all(map(sparse.issparse, parts)):
            drift = sum(parts, sparse.diags_array(diagonal, format="csr"))
            return operators.rescaled(drift, scales[modes])
        return sum(parts, np.diag(diagonal)) * (scales[modes] / scales[modes, None])

    def transition(
        self, block: int, values: Mapping[str, float], step: float, scales: Floats
    ) -> Transition:
        """A block's transition at sigma = 1, for the variables u / scales."""
        modes, spectrum = self.modes[block], self.model.spectrum(values)
        exact = transition(self.drift(block, values, spectrum), step)
        return exact.stretched(spectrum[modes] / scales[modes])

    def nudge(self, name: str, values: Mapping[str, float], step: float) -> float:
        """A change in a parameter that moves the transition by about a millionth."""
        if name == "gamma":
            return 1e-6
        return 1e-6 * max(1 / (step * self._norms[name] or 1), abs(values[name]) / 100)

    @cached_property
    def _norms(self) -> dict[str, float]:
        diagonals = {name: float(abs(term).max()) for name, term in self.model.diagonals.items()}
        return diagonals | {name: operators.norm(t) for name, t in self.model.couplings.items()}


def _part(matrix: Operator, modes: Ints) -> Operator:
    part = matrix[modes][:, modes]
    is_full = part.nnz > len(modes) ** 2 / 20 or len(modes) < 2 * _SMALLEST_BLOCK
    return part.toarray() if is_full else part


def _span(used: ArrayLike) -> slice:
    where = np.flatnonzero(used)
    return slice(where[0], where[-1] + 1) if where.size else slice(0, 0)


def product(left: Floats, right: Floats) -> Floats:
    """left @ right. Large transitions are banded, so zeros off the band are skipped."""
    if min(left.shape) < _BANDED:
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
    result = np.empty_like(right)
    height = 32 if len(root) < _BANDED else _PANEL
    for start in range(0, len(root), height):
        rows = slice(start, start + height)
        inner = _span(root[rows, :start].any(axis=0))
        rest = right[rows] - root[rows, inner] @ result[inner]
        np.matmul(np.linalg.inv(root[rows, rows]), rest, out=result[rows])
    return result


@dataclass(frozen=True)
class Transition:
    propagator: Floats
    covariance: Floats

    def carried(self, moment: Floats) -> Floats:
        """Phi moment Phi'."""
        return product(product(self.propagator, moment), self.propagator.T)

    def stretched(self, factors: Floats) -> Transition:
        """For the variables factors * u."""
        if (factors == 1).all():
            return self
        rows = factors[:, None]
        return Transition(rows * self.propagator / factors, rows * self.covariance * factors)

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
        least_variance = abs(self.covariance.diagonal()).min() + 1e-150
        for matrix, size in (self.propagator, 1), (self.covariance, least_variance):
            floor = _NEGLIGIBLE * size
            np.copyto(matrix, 0, where=(matrix < floor) & (matrix > -floor))
        return self


@cache
def _gauss_rule(count: int) -> tuple[Floats, Floats]:
    """On [0, 1]: the nodes and then 1, with the roots of the weights and then 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.append((nodes + 1) / 2, 1), np.sqrt(np.append(weights / 2, 1))


def series_weights(size: float, shift: float, shifted_size: float) -> Floats:
    """(node, power): exp(M s) at Gauss nodes and at s = 1, in powers of M - shift."""
    order, count = 1, 1
    while shifted_size ** (order + 1) > _ROUNDING * math.factorial(order + 1):
        order += 1
    # The usual remainder of Gauss's rule, for exp(2 size s).
    while (2 * size) ** (2 * count) > 1e-13 * math.comb(2 * count, count) ** 2 * math.factorial(
        2 * count + 1
    ):
        count += 1
    nodes, roots = _gauss_rule(count)
    terms = np.cumprod(nodes[:, None] / np.arange(1, order + 1), axis=1)
    return np.asarray(np.column_stack([nodes**0, terms]) * (roots * np.exp(shift * nodes))[:, None])


def _short(shifted: Operator, weights: Floats, forcing: Floats) -> tuple[Floats, Floats]:
    """exp(M) F, and the integral over [0, 1] of exp(M s) F F' exp(M' s)."""
    size, terms = len(forcing), weights.shape[1]
    moved, covariance = np.zeros_like(forcing), np.zeros((size, size))
    is_banded = size > _BANDED and sparse.issparse(shifted)
    links = abs(shifted) if is_banded else None
    # A narrow panel keeps all its powers in cache.
    width = _PANEL if size > _BANDED else 32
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
        powers = np.empty((terms, *panel[rows].shape))
        powers[0] = panel[rows]
        for power in range(1, terms):
            powers[power] = part @ powers[power - 1]
        # (row, node, column), so that the factors of all nodes lie side by side.
        factors = weights @ powers.swapaxes(0, 1)
        moved[rows, start : start + width] = factors[:, -1]
        joined = factors.reshape(len(factors), factors[:1].size)[:, : -panel.shape[1] or None]
        covariance[rows, rows] += joined @ joined.T
    return moved, covariance


def transition(drift: Operator, step: float, forcing: Floats | None = None) -> Transition:
    """For a drift matrix G. The forcing F is the identity unless given."""
    size, rate, diagonal = drift.shape[0], operators.norm(drift), drift.diagonal()
    # Centring the diagonal halves the series' argument where diffusion dominates.
    shift = (diagonal.min() + diagonal.max()) / 2
    unit = sparse.eye_array(size, format="csr") if sparse.issparse(drift) else np.eye(size)
    shifted = drift - shift * unit
    shifted_rate = operators.norm(shifted)
    longest = _SHORT_BANDED_STEP if size > _BANDED else _SHORT_STEP
    doublings = math.ceil(math.log2(max(step * max(rate, 1.6 * shifted_rate) / longest, 1)))
    short = math.ldexp(step, -doublings)
    weights = series_weights(short * rate, short * shift, short * shifted_rate)
    propagator, covariance = _short(short * shifted, weights, np.eye(size))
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
