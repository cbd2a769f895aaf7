"""One-stage steps that share their products with the sums, where every mode and step is seen."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from .. import operators
from .._kernels import kernels
from ..arrays import Floats, Ints, aligned_zeros
from ..model import Model
from ..noise import padded
from ..stencil import Stencils
from .steppers import Stepper, step_factors
lazy from ..pseudospectral.transport import Transforms
lazy from .plan import Plan

# As in fortran/by_terms.f90.
_GIVEN, _BY_STENCIL, _BY_TRANSFORMS = range(3)


class EulerTotals:
    """Euler steps of a model with one diagonal and one four-point term, with its six Ito sums."""

    def __init__(self, model: Model, values: Mapping[str, float], stepper: Stepper, dt: float):
        (diagonal,), (coupling,) = model.diagonals.values(), model.couplings.values()
        matrix = operators.rescaled(coupling, stepper.scales) + sparse.diags_array(diagonal)
        self.stencils = Stencils(stepper.layout, [(matrix, stepper.layout.places)])
        self.applies = self.stencils.is_one_group and not coupling.diagonal().any()
        self.rates = np.array([dt * values[name] for name in (*model.diagonals, *model.couplings)])
        self.active = model.basis.size

    def add(self, states: Floats, streams: Ints, steps: int, totals: Floats) -> None:
        stencils = self.stencils
        kernels.advance_euler_totals(
            stencils.indices,
            stencils.values,
            self.rates,
            self.active,
            steps,
            states.T,
            streams.T,
            totals.reshape(len(totals), -1).T,
            stencils.frames(2),
            aligned_zeros(stencils.layout.size),
        )


def gains(plan: Plan) -> Floats:
    """What multiplies the state, and each coupling term of it, in one step's change."""
    change, weights, _ = step_factors(plan.drift, plan.scheme, plan.noisy)
    return np.array([change, *(plan.values[name] * weights for name in plan.model.couplings)])


class ByTerms:
    """Steps that add to each mode's sums, for terms that cost more than those sums do."""

    def __init__(self, plan: Plan) -> None:
        layout, couplings = plan.stepper.layout, plan.model.couplings
        self.gains, self.scales = layout.spread(gains(plan)), plan.stepper.scales
        self.basis, self.terms = plan.model.basis, list(couplings.values())
        self.kinds = np.array([_BY_STENCIL * sparse.issparse(term) for term in self.terms])
        self.transforms: Transforms | None = None
        for index in np.flatnonzero(self.kinds == _GIVEN):
            if isinstance(self.terms[index], Transforms) and not self.transforms:
                self.kinds[index], self.transforms = _BY_TRANSFORMS, self.terms[index]
        scaled = (operators.rescaled(t, self.scales) for t in filter(sparse.issparse, self.terms))
        self.stencils = Stencils(layout, [(term, layout.places) for term in scaled])
        self.laid_out = layout.spread(self.scales)[: self.basis.size]

    def add_sums(self, states: Floats, streams: Ints, steps: int, sums: Floats) -> None:
        stencils, places = self.stencils, self.stencils.layout.places
        series, frames = aligned_zeros(len(self.gains) + 1, states.shape[1]), stencils.frames(2)
        work = aligned_zeros(2, padded(math.prod(self.basis.modes)))
        integers, reals, threads = np.zeros(1, int), np.zeros(1), 1
        if drift := self.transforms and self.transforms.drift():
            integers, reals = drift.tape.integers, drift.tape.reals
            threads = drift.pace.choose(drift.grid.most_threads)
        given = np.flatnonzero(self.kinds == _GIVEN).tolist()
        calls, each = (steps, 1) if given else (1, steps)
        for state, stream, own in zip(states, streams, sums, strict=True):
            for _ in range(calls):
                for index in given:
                    moved = self.terms[index] @ (state.take(places) * self.scales)
                    series[index + 1, places] = moved / self.scales
                kernels.advance_by_terms(
                    threads,
                    self.kinds,
                    stencils.indices,
                    stencils.values,
                    integers,
                    reals,
                    math.prod(self.basis.modes) - self.basis.size,
                    self.laid_out,
                    self.gains.T,
                    each,
                    state,
                    stream,
                    own.T,
                    series.T,
                    frames,
                    work.T,
                )
        if drift:
            drift.pace.done(steps * len(states))
