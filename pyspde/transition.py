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
from ._kernels import kernels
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
# The longest |G| dt that goes by series.
_SHORT_STEP = 4.0
# With fewer entries in a row than this, a matrix of any size counts as sparse.
_FULL_ROW = 10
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
        self._labels = np.where(is_small, merged, np.arange(len(counts)))[labels]
        counts = np.bincount(self._labels)
        self.sizes = counts[counts > 0].astype(float)
        self._couplings: list[list[Operator]] | None = None

    @cached_property
    def modes(self) -> list[Ints]:
        # In (i, j) order, a flow's matrix has the narrowest band.
        order = np.lexsort((self.model.basis.places, self._labels))
        return np.split(order, self.sizes[:-1].cumsum().astype(int))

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


def _by_quadrature(shifted: Floats, shift: float, forcing: Floats) -> tuple[Floats, Floats]:
    """For a full matrix M = shifted + shift: exp(M) F, and the integral of its square up to 1."""
    size = operators.norm(shifted)
    weights = series_weights(size + abs(shift), shift, size)
    moved, covariance = np.zeros_like(forcing), np.zeros_like(shifted)
    for start in range(0, forcing.shape[1], _PANEL):
        panel = forcing[:, start : start + _PANEL]
        powers = np.empty((weights.shape[1], *panel.shape))
        powers[0] = panel
        for power in range(1, len(powers)):
            np.matmul(shifted, powers[power - 1], out=powers[power])
        # (row, node, column), so that the factors of all nodes lie side by side.
        factors = weights @ powers.swapaxes(0, 1)
        moved[:, start : start + _PANEL] = factors[:, -1]
        joined = factors.reshape(len(factors), -1)[:, : -panel.shape[1]]
        covariance += joined @ joined.T
    return moved, covariance


def _by_series(
    starts: Ints, columns: Ints, entries: Floats, shifts: Floats, noise: Floats
) -> Floats:
    """The propagators and covariances of CSR matrices that each have a row of `entries`."""
    results = np.zeros((2, len(entries), *noise.shape))
    # f2py takes no empty input array, hence the last entry.
    columns, padded = np.append(columns, 0), np.column_stack([entries, shifts])
    work = np.empty((2, *noise.shape))
    kernels.short_transitions(
        starts, columns, padded.T, shifts, noise.T, results[0].T, results[1].T, work.T
    )
    return results


def _short(shifted: Operator, shifts: Floats, forcing: Floats | None) -> Floats:
    """The propagators and covariances over a step of 1: of one sparse matrix, or of a stack."""
    size = shifted.shape[-1]
    noise = np.eye(size) if forcing is None else forcing @ forcing.T
    if sparse.issparse(shifted):
        return _by_series(shifted.indptr, shifted.indices, shifted.data[None], shifts, noise)
    results = np.empty((2, *shifted.shape))
    is_full = np.count_nonzero(shifted, axis=(1, 2)) > size * max(size / 8, _FULL_ROW)
    for row in np.flatnonzero(is_full):
        results[:, row] = _by_quadrature(shifted[row], shifts[row], np.eye(size))
        if forcing is not None:
            results[1, row] = _by_quadrature(shifted[row], shifts[row], forcing)[1]
    if (rest := shifted[~is_full]).size:
        used = rest.any(axis=0)
        pattern = np.append(0, used.sum(axis=1).cumsum()), np.nonzero(used)[1]
        results[:, ~is_full] = _by_series(*pattern, rest[:, used], shifts[~is_full], noise)
    return results


def transition(drift: Operator, step: float, forcing: Floats | None = None) -> Transition:
    """For a drift matrix G. The forcing F is the identity unless given."""
    size, is_sparse = drift.shape[-1], sparse.issparse(drift)
    stack = drift if is_sparse else np.array(drift, ndmin=3, copy=None)
    diagonals = drift.diagonal()[None] if is_sparse else np.linalg.diagonal(stack)
    # Centring the diagonal halves the series' argument where diffusion dominates.
    shifts = (diagonals.min(-1) + diagonals.max(-1)) / 2
    if is_sparse:
        shifted = sparse.csr_array(drift - sparse.diags_array(np.repeat(shifts, size)))
    else:
        shifted = stack - np.multiply.outer(shifts, np.eye(size))
    shifted_rates = operators.norm_bounds(shifted)
    rates = np.nan_to_num(np.maximum(shifted_rates + abs(shifts), 1.6 * shifted_rates))
    doublings = np.ceil(np.log2(np.clip(step * rates / _SHORT_STEP, 1, 1e300))).astype(int)
    short = np.ldexp(step, -doublings)[:, None, None]
    shifted = shifted * (short.item() if is_sparse else short)
    propagators, covariances = _short(shifted, short.ravel() * shifts, forcing)
    covariances *= short
    Transition(propagators, covariances).pruned()
    # An unstable drift overflows, which callers see in the result.
    with np.errstate(over="ignore", invalid="ignore"):
        for done in range(doublings.max()):
            rows: Any = np.flatnonzero((doublings > done) & propagators.any(axis=(1, 2)))
            if not rows.size:
                break
            # One large matrix goes by its band.
            rows = rows if size < _BANDED else 0
            half = Transition(propagators[rows], covariances[rows])
            propagators[rows], covariances[rows] = vars(half.then(half)).values()
    rows = 0 if drift.ndim == 2 else slice(None)
    return Transition(propagators[rows], covariances[rows])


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
