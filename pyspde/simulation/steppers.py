"""Steppers, which advance states that are scaled so that each draw of noise has variance 1."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .. import noise, operators
from .._kernels import kernels
from ..arrays import Floats, Ints, aligned_zeros
from ..exponentials import exprel
from ..model import Model
from ..operators import Operator
from ..stencil import Layout, Stencils
from ..sums import pair_count
from ..transition import Blocks, square_root, transition
from .schemes import Drift, Scheme


def legendre_weights(order: int, draws: int) -> Floats:
    """(power, draw): (1 - s)**power in the orthonormal Legendre polynomials of [0, 1]."""
    weights = np.zeros((order + 1, draws))
    for n in range(order + 1):
        for m in range(min(n + 1, draws)):
            ways = math.factorial(n - m) * math.factorial(n + m + 1)
            weights[n, m] = math.sqrt(2 * m + 1) * math.factorial(n) ** 2 / ways
    return weights


class Stepper:
    """States are (replication, place) in `layout`, and `scales` turns them into coefficients.

    `observed` lists the modes that frames keep.
    """

    def __init__(self, layout: Layout, scales: Floats, observed: Ints, noisy: bool) -> None:
        self.layout, self.scales, self.observed, self.noisy = layout, scales, observed, noisy
        self.places = layout.places[observed]
        # What a run's own stepper remembers, for checkpoints.
        self.arrays: dict[str, Any] = {}

    def for_run(self, seed: int, first: int, count: int) -> Stepper:
        """With whatever these replications draw before they start."""
        return self

    def by_mode(self, sums: Floats) -> Floats:
        """Sums (..., pair, place) of scaled states, as (..., pair, observed mode)."""
        with np.errstate(over="ignore"):
            return sums.take(self.places, axis=-1) * self.scales[self.observed] ** 2

    def advance(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        stride: int,
        kept: Floats,
        given: Floats | None,
    ) -> None:
        """Fill `kept`, (replication, frame, mode), taking `stride` sub-steps for each frame.

        `start` sub-steps have been taken.
        `given`, (sub-step, mode), replaces the draws that stand for the Brownian increments.
        """
        raise NotImplementedError


def step_factors(drift: Drift, scheme: Scheme, noisy: bool) -> tuple[Floats, Floats, Floats]:
    """The diagonal of the scheme's matrix M, the weights of its coupling's rows, and the scales."""
    step = drift.dt / scheme.substeps
    diagonal = step * drift.diagonal
    weights = variances = np.full_like(diagonal, step)
    if scheme.name == "exponential":
        weights, variances = step * np.exp(diagonal), step * exprel(2 * diagonal)
        diagonal = np.expm1(diagonal)
    return diagonal, weights, drift.amplitudes * (np.sqrt(variances) if noisy else 1)


def scaled_step(drift: Drift, scheme: Scheme, noisy: bool) -> tuple[Floats, Operator, Floats]:
    """The diagonal and the coupling of M, and the scales."""
    diagonal, weights, scales = step_factors(drift, scheme, noisy)
    return diagonal, operators.weighted(weights / scales, drift.coupling, scales), scales


class KernelStepper(Stepper):
    """For a sparse drift. `observer` is the model, in the observed modes, whose sums it keeps."""

    def __init__(
        self,
        layout: Layout,
        drift: Drift,
        scheme: Scheme,
        observed: Ints,
        noisy: bool,
        observer: Model,
    ) -> None:
        diagonal, coupling, scales = scaled_step(drift, scheme, noisy)
        super().__init__(layout, scales, observed, noisy)
        self.weights = legendre_weights(scheme.order, scheme.draws)
        self.pairs = pair_count(observer)
        self.couplings = list(observer.couplings.values())
        if not all(map(sparse.issparse, self.couplings)):
            self.couplings = []
        regressors = [operators.rescaled(term, scales[observed]) for term in self.couplings]
        matrix = coupling + sparse.diags_array(diagonal)
        self._pack([(matrix, layout.places), *((term, self.places) for term in regressors)])

    def _pack(self, matrices: list[tuple[Operator, Ints]]) -> None:
        self.stencils = Stencils(self.layout, matrices)

    def advance(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        stride: int,
        kept: Floats,
        given: Floats | None,
    ) -> None:
        no_sums = np.zeros((len(states), 0, self.layout.size))
        self._call(states, streams, kept.shape[1], stride, kept, no_sums, given)

    def add_sums(
        self, states: Floats, streams: Ints, frames: int, stride: int, sums: Floats
    ) -> None:
        """Advance, adding to sums (replication, pair, place) of the scaled states."""
        no_frames = np.zeros((len(states), 0, len(self.places)))
        self._call(states, streams, frames, stride, no_frames, sums, None)

    def _call(
        self,
        states: Floats,
        streams: Ints,
        frames: int,
        stride: int,
        kept: Floats,
        sums: Floats,
        given: Floats | None,
    ) -> None:
        stencils, size, draws = self.stencils, self.layout.size, self.weights.shape[1]
        kernels.advance(
            stencils.indices,
            stencils.values,
            len(self.couplings),
            self.weights.T,
            stride,
            self.noisy,
            frames,
            states.T,
            streams.T,
            (np.zeros((0, size)) if given is None else self.layout.spread(given)).T,
            self.places + 1,
            self.scales[self.observed],
            kept.T,
            sums.T,
            stencils.frames(stencils.block + 1),
            aligned_zeros(stencils.ahead, draws, size).T,
            stencils.frames(6),
            aligned_zeros(size * stencils.block * (len(self.couplings) + 2)),
        )


class _PythonStepper(Stepper):
    """For steps that are mostly library calls. Each replication goes alone, for the same bits."""

    draws = 1

    def advance(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        stride: int,
        kept: Floats,
        given: Floats | None,
    ) -> None:
        places, count = self.layout.places, kept.shape[1] * stride
        for row, state in enumerate(states):
            draws = np.zeros((count, self.draws, len(places)))
            if self.noisy:
                draws = noise.normals(streams[row : row + 1], count * self.draws, self.layout.size)
                draws = draws[0].take(places, axis=1).reshape(count, self.draws, -1)
            if given is not None:
                draws[:, 0] = given
            with np.errstate(over="ignore", invalid="ignore"):
                path = self._steps(state[places], draws)
                kept[row] = (path[stride - 1 :: stride] * self.scales)[:, self.observed]
            state[places] = path[-1]

    def _steps(self, state: Floats, draws: Floats) -> Floats:
        raise NotImplementedError


class TransformStepper(_PythonStepper):
    """The step of fortran/step.f90, for a coupling that is applied by transforms."""

    def __init__(
        self, layout: Layout, drift: Drift, scheme: Scheme, observed: Ints, noisy: bool
    ) -> None:
        self.diagonal, self.coupling, scales = scaled_step(drift, scheme, noisy)
        super().__init__(layout, scales, observed, noisy)
        self.weights = legendre_weights(scheme.order, scheme.draws)
        self.draws = scheme.draws
        if scheme.order == 1:
            self.weights = np.array([[1.0], [0.0]])

    def _steps(self, state: Floats, draws: Floats) -> Floats:
        path = np.empty_like(draws[:, 0])
        for step, z in enumerate(draws):
            *terms, total = state + self.weights @ z
            for power, term in reversed(list(enumerate(terms, 1))):
                total = term + (self.diagonal * total + self.coupling @ total) / power
            path[step] = state = total
        return path


class DenseStepper(_PythonStepper):
    """The exact transition."""

    def __init__(
        self,
        layout: Layout,
        drift: Drift,
        blocks: Blocks,
        values: Mapping[str, float],
        observed: Ints,
        noisy: bool,
    ) -> None:
        super().__init__(layout, drift.amplitudes, observed, noisy)
        self.parts = []
        for block, modes in enumerate(blocks.modes):
            exact = transition(blocks.drift(block, values, self.scales), drift.dt)
            self.parts.append((modes, exact.propagator, square_root(exact.covariance)))

    def _steps(self, state: Floats, draws: Floats) -> Floats:
        path = np.empty_like(draws[:, 0])
        for modes, propagator, root in self.parts:
            now, frames = state[modes], draws[:, 0, modes] @ root.T
            for frame in frames:
                frame += propagator @ now
                now = frame
            path[:, modes] = frames
        return path
