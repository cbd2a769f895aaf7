"""What a field's unobserved modes do to the equations of the observed ones.

The flow carries hidden modes into observed ones, which biases any fit that takes those for a closed
system. Estimators therefore use only the equations, or combinations of them, that it does not
reach.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from . import operators
from .arrays import Floats, Ints, Mask
from .model import Model
from .operators import Operator
from .transition import solve_lower, transition

# The largest bias that a fit accepts from any one cause, in standard errors.
ALLOWED_BIAS = 0.1


class Hidden:
    """The modes beyond a model's basis, up to twice as many on each axis."""

    def __init__(self, model: Model) -> None:
        self.basis = model.basis
        self.wide = model.on(self.basis.with_modes([n + max(n, 8) for n in self.basis.modes]))
        self.inside = self.wide.basis.locate(self.basis)
        self.is_hidden = np.ones(self.wide.basis.size, bool)
        self.is_hidden[self.inside] = False

    @cached_property
    def reached(self) -> Mask:
        """The observed modes whose drift holds a hidden mode."""
        reached = np.zeros(self.basis.size, bool)
        for term in self.wide.couplings.values():
            response = abs(term @ (operators.probe(self.is_hidden.size) * self.is_hidden))
            reached |= response[self.inside] > 1e-11 * response.max()
        return reached

    @cached_property
    def _links(self) -> dict[str, Operator]:
        """Each coupling term, from hidden modes to observed ones."""
        hidden = np.flatnonzero(self.is_hidden)
        return {
            name: operators.columns(term.T, self.inside).T.tocsr()[:, hidden]
            for name, term in self.wide.couplings.items()
        }

    def forcing(self, strengths: Mapping[str, float], mean_squares: Floats) -> Operator:
        """F, such that F F' is the mean square of the drift that hidden modes add.

        Spectra fall, so a hidden mode is taken to be as large as the observed ones nearest to it.
        """
        sizes = self.basis.to_array(mean_squares)
        for axis, count in enumerate(self.basis.modes):
            # A symmetric field can leave every other mode empty.
            before = sizes.take(np.maximum(np.arange(count) - 1, 0), axis)
            nearest = np.minimum(np.arange(self.wide.basis.modes[axis]), count - 1)
            sizes = np.maximum(sizes, before).take(nearest, axis)
        sizes = np.sqrt(self.wide.basis.from_array(sizes)[self.is_hidden])
        links = [link.multiply(strengths[name] * sizes) for name, link in self._links.items()]
        return sparse.hstack(links, format="csr")


@dataclass(frozen=True)
class Directions:
    """Combinations of modes, as rows. Their noises are independent, of variance 1, at the pilot."""

    kept: Floats
    dropped: Floats
    log_volume: float


def leakage(drift: Operator, step: float, forcing: Operator, scales: Floats) -> Floats:
    """A bound on the mean square of what hidden modes add to one step of u / scales."""
    factor = forcing[:, np.unique(forcing.indices)].toarray() / scales[:, None]
    if factor.shape[1] > len(factor):
        factor = np.asarray(np.linalg.qr(factor.T, mode="r")).T
    return step * transition(drift, step, np.ascontiguousarray(factor)).covariance


def allowance(share: float, count: float) -> float:
    """For a share of the modes in one of `count` steps. Half the bias is left for pilot error."""
    return (ALLOWED_BIAS / 2) ** 2 * share / count


def clean_directions(leak: Floats, covariance: Floats, used: Ints, allowance: float) -> Directions:
    """The most combinations of the `used` modes whose leak, over their noise, fits an allowance.

    By the Cauchy-Schwarz inequality, the root of that sum over all steps bounds each estimate's
    bias in standard errors.
    """
    part = np.ix_(used, used)
    root = np.linalg.cholesky(covariance[part]).astype(float, copy=False)
    whitening = solve_lower(root, np.eye(len(used)))
    ratios, vectors = np.linalg.eigh(whitening @ leak[part] @ whitening.T)
    count = np.sum(np.cumsum(np.maximum(ratios, 0)) <= allowance)
    # Rounding decides among vectors of almost equal leak, so turn them to a basis that it does not.
    vectors[:, :count] = vectors[:, :count] @ np.linalg.qr(vectors[:count, :count].T).Q
    rows = np.zeros((len(used), len(covariance)))
    rows[:, used] = vectors.T @ whitening
    return Directions(rows[:count], rows[count:], -math.fsum(np.log(root.diagonal())))
