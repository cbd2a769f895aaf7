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

from . import operators
from .arrays import Floats, Ints
from .errors import InputError
from .model import Model
from .operators import Operator

# The most modes that may be coupled to each other in dense matrices.
LARGEST_BLOCK = 5000
_SMALLEST_BLOCK = 64
_PANEL = 256
# With |G| dt below the first, these terms and draws leave errors near rounding.
_SHORT_STEP, _ORDER, _DRAWS = 0.6, 13, 6
_NEGLIGIBLE = 1e-17


@cache
def legendre_weights(order: int, draws: int) -> Floats:
    """(power, draw): (1 - s)**power in the orthonormal Legendre polynomials of [0, 1]."""
    weights = np.zeros((order + 1, draws))
    for n in range(order + 1):
        for m in range(min(n + 1, draws)):
            ways = math.factorial(n - m) * math.factorial(n + m + 1)
            weights[n, m] = math.sqrt(2 * m + 1) * math.factorial(n) ** 2 / ways
    return weights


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
        order = np.argsort(labels, kind="stable")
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
    ) -> "Transition":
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
    if min(left.shape) < 3 * _PANEL:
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
    height = 32 if len(root) < 3 * _PANEL else _PANEL
    for start in range(0, len(root), height):
        rows = slice(start, start + height)
        inner = _span(root[rows, :start].any(axis=0))
        rest = right[rows] - root[rows, inner] @ result[inner]
        np.matmul(np.linalg.inv(root[rows, rows]), rest, out=result[rows])
    return result


def _pruned(matrix: Floats, floor: float) -> Floats:
    """Drop entries below rounding, which would widen the band and later underflow."""
    matrix[abs(matrix) < floor] = 0
    return matrix


@dataclass(frozen=True)
class Transition:
    propagator: Floats
    covariance: Floats

    def carried(self, moment: Floats) -> Floats:
        """Phi moment Phi'."""
        return product(product(self.propagator, moment), self.propagator.T)

    def stretched(self, factors: Floats) -> "Transition":
        """For the variables factors * u."""
        if (factors == 1).all():
            return self
        rows = factors[:, None]
        return Transition(rows * self.propagator / factors, rows * self.covariance * factors)

    def then(self, later: "Transition") -> "Transition":
        covariance = later.carried(self.covariance)
        covariance += later.covariance
        return Transition(
            _pruned(product(later.propagator, self.propagator), _NEGLIGIBLE),
            _pruned(covariance, _NEGLIGIBLE * abs(covariance.diagonal()).min() + 1e-150),
        )


def _short(drift: Operator, step: float, forcing: Floats) -> tuple[Floats, Floats]:
    """exp(G step) F and the covariance, from the Legendre expansion of exp(G s) F."""
    size = len(forcing)
    weights = np.vstack([math.sqrt(step) * legendre_weights(_ORDER, _DRAWS).T, np.ones(_ORDER + 1)])
    weights /= [math.factorial(power) for power in range(_ORDER + 1)]
    scaled = drift * step
    moved, covariance = np.zeros_like(forcing), np.zeros((size, size))
    for start in range(0, forcing.shape[1], _PANEL):
        panel = forcing[:, start : start + _PANEL]
        rows, part = slice(None), scaled
        if size > 3 * _PANEL and sparse.issparse(scaled):
            reached = panel.any(axis=1)
            for _ in range(_ORDER):
                reached = reached | (abs(scaled) @ reached > 0)
            rows = _span(reached)
            part = scaled[rows, rows]
        powers = np.empty((_ORDER + 1, *panel[rows].shape))
        powers[0] = panel[rows]
        for power in range(_ORDER):
            powers[power + 1] = part @ powers[power]
        *factors, moved[rows, start : start + _PANEL] = np.tensordot(weights, powers, 1)
        joined = np.hstack(factors)
        covariance[rows, rows] += joined @ joined.T
    return moved, covariance


def transition(drift: Operator, step: float, forcing: Floats | None = None) -> Transition:
    """For a drift matrix G. The forcing F is the identity unless given."""
    doublings = math.ceil(math.log2(max(step * operators.norm(drift) / _SHORT_STEP, 1)))
    short = math.ldexp(step, -doublings)
    propagator, covariance = _short(drift, short, np.eye(drift.shape[0]))
    if forcing is not None:
        covariance = _short(drift, short, forcing)[1]
    result = Transition(propagator, covariance)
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
