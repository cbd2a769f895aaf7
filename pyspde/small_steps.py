"""When steps are small enough for a likelihood that takes the coupling to first order.

With drift D + B, D diagonal, that likelihood leaves (B B + [B, D]) u dt**2 / 2 out of each step's
mean. The root sum of squares of what is left out, in units of the noise, bounds the bias of any
estimate in standard errors.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from . import operators
from .arrays import Floats, Mask
from .hidden import Hidden
from .model import Model
from .path import Path
from .transition import LARGEST_BLOCK, Blocks

# Past this |B| dt, one step's noises are too correlated for the standard errors to hold.
LARGEST_TURN = 0.05
# With fewer clean modes than this share, combinations of modes keep much more information.
_LEAST_CLEAN_SHARE = 0.25


def clean_modes(model: Model, used: Mask, complete: bool) -> Mask:
    """Those of the `used` modes whose equations hold no hidden mode."""
    return used if complete or not model.couplings else used & ~model.derived(Hidden).reached


def enough_clean(model: Model, used: Mask, clean: Mask) -> bool:
    if clean.sum() >= _LEAST_CLEAN_SHARE * used.sum():
        return True
    return bool(clean.any() and model.derived(Blocks).sizes.max() > LARGEST_BLOCK)


class SmallSteps:
    """Values are arrays over replications; `strengths` are the sizes of the coupling parameters."""

    def __init__(self, model: Model) -> None:
        self.model = model
        eigenvalues = model.basis.eigenvalues
        self.weights = np.maximum(eigenvalues, np.min(eigenvalues[eigenvalues > 0], initial=1e100))
        self._norms: dict[float, Floats] = {}

    def _norms_at(self, gamma: float) -> Floats:
        """(coupling A, 1 + diagonal D): the norm of A, and of each [A, D] / weights."""
        if gamma not in self._norms:
            spectrum, rows = self.model.spectrum({"gamma": gamma}), []
            for term in self.model.couplings.values():
                scaled = operators.rescaled(term, spectrum)
                brackets = (operators.commutator(scaled, d) for d in self.model.diagonals.values())
                ones = np.ones_like(spectrum)
                relative = [operators.weighted(ones, b, 1 / self.weights) for b in brackets]
                rows.append([operators.norm(operator) for operator in (scaled, *relative)])
            self._norms[gamma] = np.array(rows)
        return self._norms[gamma]

    def norms(self, values: Mapping[str, Floats]) -> Floats:
        if self.model.gamma is not None:
            return self._norms_at(self.model.gamma)[None]
        # A norm is convex in gamma, so its values on either side bound it.
        return np.array(
            [
                np.maximum(*(self._norms_at(side(4 * g) / 4) for side in (math.floor, math.ceil)))
                for g in np.nan_to_num(values["gamma"]).clip(0, 20)
            ]
        )

    @cached_property
    def _diagonal_sizes(self) -> Floats:
        return np.array([operators.diagonal_size(term) for term in self.model.couplings.values()])

    def turn(self, values: Mapping[str, Floats], strengths: Floats, step: float) -> Floats:
        """|B| dt."""
        return np.asarray(step * (strengths * self.norms(values)[:, :, 0]).sum(-1))

    def _omitted(
        self, values: Mapping[str, Floats], strengths: Floats, paths: Sequence[Path], noise: Floats
    ) -> float:
        """The time integral of the squares of (B B + [B, D]) u, over the noise's."""
        names, total = self.model.couplings, 0.0
        signed = np.copysign(strengths[0], [values[name][0] for name in names])
        coupling = self.model.coupling(dict(zip(names, signed, strict=True)))
        diagonal = self.model.diagonal(values).reshape(-1, 1)
        for path in paths:
            for u, step in zip(path.coefficients[:, :, None], np.diff(path.times), strict=False):
                moved = coupling @ u
                omitted = coupling @ (moved + diagonal * u) - diagonal * moved
                total += step * np.sum(omitted[:, 0] ** 2 / noise)
        return total

    def bias(
        self,
        values: Mapping[str, Floats],
        strengths: Floats,
        step: float,
        count: float,
        integrals: Sequence[Floats],
        paths: Sequence[Path] = (),
    ) -> Floats:
        """The bound, for `count` steps of at most `step`.

        `integrals` are each mode's time integrals of the squares of u and of each coupling term.
        Norms bound what is left out, unless the `paths` of one replication are there to measure it.
        """
        model = self.model
        noise = (values["sigma"][:, None] * model.spectrum(values)) ** 2
        state, *terms = (integral / noise for integral in integrals)
        turn = self.turn(values, strengths, step)
        coupled = (strengths * np.sqrt(np.stack([term.sum(-1) for term in terms], -1))).sum(-1)
        brackets = sum(
            abs(values[name]) * (strengths * self.norms(values)[:, :, column]).sum(-1)
            for column, name in enumerate(model.diagonals, 1)
        )
        mean = turn * coupled + step * brackets * np.sqrt((self.weights**2 * state).sum(-1))
        if paths:
            mean = step * np.sqrt(self._omitted(values, strengths, paths, noise[0]))
        # Stiff modes have less noise in a step than dt, and growing ones a larger remainder.
        rates = step * model.diagonal(values)
        stiffness = np.sqrt(1 + 2 * abs(rates).max(-1)) * np.exp(rates.max(-1).clip(0, 100))
        variance = step * (strengths * self._diagonal_sizes).sum(-1) + turn**2
        bound = mean * stiffness / 2 + variance * math.sqrt(count * model.basis.size / 2)
        return np.where(turn <= LARGEST_TURN, bound, np.inf)
