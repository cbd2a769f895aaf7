"""The choice of a time-stepping scheme: the cheapest that meets the tolerance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .. import operators
from ..arrays import Floats
from ..errors import InputError
from ..operators import Operator
from ..transition import LARGEST_BLOCK, Blocks

# Rough seconds on one core, per mode or per entry. They are fixed, so that the choice of scheme,
# and with it the path, is the same on every machine.
_DRAW, _PASS, _ENTRY, _CALL = 5e-10, 1.5e-10, 1e-10, 1e-5
_TRANSFORM, _DENSE_ENTRY, _DENSE_SETUP = 8e-9, 2e-10, 1e-9
_HIGHEST_ORDER = 16
# Series are summed only where |G| dt is below this, to keep their terms small.
_LONGEST_SERIES_STEP = 3.0
_LARGEST_EIGENPROBLEM = 1000


@dataclass(frozen=True)
class Scheme:
    """`name` is "euler", "exponential" (exact on the diagonal), "series" or "dense"."""

    name: str
    seconds: float
    substeps: int = 1
    order: int = 1
    draws: int = 1


@dataclass(frozen=True)
class Drift:
    """G = diag(diagonal) + coupling, run for `steps` steps of `dt`, under noise of `amplitudes`."""

    diagonal: Floats
    coupling: Operator
    amplitudes: Floats
    dt: float
    steps: int

    def seconds(self, substeps: int, order: int, draws: int) -> float:
        size = len(self.diagonal)
        if sparse.issparse(self.coupling):
            one_product = _PASS * size + _ENTRY * float(self.coupling.nnz) + 1e-8
        else:
            one_product = 3 * _CALL + _TRANSFORM * size
        stages = order * (one_product + (order > 1) * draws * _PASS * size / 2)
        return substeps * (stages + draws * _DRAW * size)

    def require_in_range(self) -> None:
        sizes = [abs(self.diagonal).max(), self.turning]
        in_range = self.dt * sum(sizes) < 1e30 and 1e-100 < self.dt < 1e100
        if not (in_range and 1e-120 < self.amplitudes.min() <= self.amplitudes.max() < 1e120):
            raise InputError(
                f"With dt = {self.dt:g}, the parameters give rates or noise beyond the range of "
                "double precision. Check their units."
            )

    @cached_property
    def turning(self) -> float:
        return operators.norm(self.coupling)

    def surely_decays(self) -> bool:
        """Whether the energy falls, as it does under diffusion and a flow that is skew."""
        return bool(self.diagonal.max() + operators.norm(self.coupling + self.coupling.T) / 2 < 0)

    def memory(self) -> Floats:
        """For how long each mode keeps an error."""
        return 1 / np.maximum(-self.diagonal, 1 / (self.dt * self.steps))


def choose(name: str, drift: Drift, blocks: Blocks, tolerance: float, driven: bool) -> Scheme:
    """`driven` says that the Brownian increments are given."""
    one_stage = drift.seconds(1, 1, 1)
    if name == "euler":
        _require_stable_euler(drift)
        return Scheme("euler", one_stage)
    if driven:
        if name == "exact":
            raise InputError('scheme = "exact" cannot follow given noise. Use "auto".')
        return min(_series(drift, tolerance), key=lambda scheme: scheme.seconds)
    if operators.is_zero(drift.coupling):
        return Scheme("exponential", one_stage)
    per_step = float(np.sum(_CALL / 4 + _DENSE_ENTRY * blocks.sizes**2))
    dense = Scheme("dense", per_step + _DENSE_SETUP * float(np.sum(blocks.sizes**3)) / drift.steps)
    if name == "exact":
        blocks.require_dense('scheme = "exact"', 'Use "auto".')
        return dense
    options = list(_series(drift, tolerance))
    substeps = math.ceil(_exponential_error(drift) / tolerance) or 1
    options.append(Scheme("exponential", substeps * one_stage, substeps))
    if blocks.sizes.max() <= LARGEST_BLOCK:
        options.append(dense)
    return min(options, key=lambda scheme: scheme.seconds)


def _exponential_error(drift: Drift) -> float:
    """The relative error in the moments that taking the coupling to first order leaves."""
    scaled = operators.rescaled(drift.coupling, drift.amplitudes)
    bracket, memory = operators.commutator(scaled, drift.diagonal), drift.memory()
    # The coupling also gives this correlation to one step's noise.
    shared = scaled + scaled.T
    if sparse.issparse(scaled):
        sizes = abs(scaled)
        omitted = memory * (sizes @ sizes.sum(axis=1) + abs(bracket).sum(axis=1))
        return float(drift.dt / 2 * max(omitted.max(), abs(shared).sum(axis=1).max()))
    omitted = operators.weighted(memory, scaled @ scaled + bracket, np.ones_like(memory))
    return drift.dt / 2 * max(operators.norm(omitted), operators.norm(shared))


def _series(drift: Drift, tolerance: float) -> Iterator[Scheme]:
    """For each order and number of draws, the fewest sub-steps that meet the tolerance."""
    turning = drift.turning
    rate = float(abs(drift.diagonal).max()) + turning
    # Decay forgets its errors, but those of rotation and growth add up.
    unforgotten = turning + max(float(drift.diagonal.max()), 0)
    turns = unforgotten * float(drift.memory().max())
    for order in range(2, _HIGHEST_ORDER + 1):
        allowed = tolerance * math.factorial(order + 1)
        frequency = max(
            rate / min((allowed / 20) ** (1 / order), _LONGEST_SERIES_STEP),
            unforgotten * (4 * turns / allowed) ** (1 / order),
        )
        for draws in range(1, order + 2):
            # The first Legendre term left out has this size, times (|G| dt)**draws.
            omitted = math.factorial(draws) / math.factorial(2 * draws) / math.sqrt(2 * draws + 1)
            longest = (math.sqrt(tolerance / 4) / omitted) ** (1 / draws)
            substeps = math.ceil(drift.dt * max(frequency, rate / longest)) or 1
            yield Scheme("series", drift.seconds(substeps, order, draws), substeps, order, draws)


def _require_stable_euler(drift: Drift) -> None:
    """Refuse a step at which Euler's errors double over the run, or more."""
    dt, decay = drift.dt, float(-drift.diagonal.min())
    turning = drift.turning
    allowed = 2 * math.log(2) / (dt * drift.steps)
    rates = drift.diagonal.astype(complex)
    if dt * decay <= 2 and dt * turning**2 > allowed:
        # A mode turns no faster than its row allows; eigenvalues say for sure, where affordable.
        is_sparse = sparse.issparse(drift.coupling)
        rates += 1j * (abs(drift.coupling).sum(axis=1) if is_sparse else turning)
        if _euler_limit(rates, allowed) < dt and len(rates) <= _LARGEST_EIGENPROBLEM:
            matrix = operators.as_matrix(drift.coupling).toarray() + np.diag(drift.diagonal)
            rates = np.linalg.eigvals(matrix).astype(complex)
    limit = min(_euler_limit(rates, allowed), 2 / decay if decay > 0 else math.inf)
    if dt > limit:
        raise InputError(
            f'dt = {dt:g} is unstable with scheme = "euler", whose limit here is about '
            f'{limit:.2g}. Use scheme = "auto", which takes any dt, or a smaller dt.'
        )


def _euler_limit(rates: np.ndarray, allowed: float) -> float:
    """The dt at which |1 + rate dt|**2 outgrows both 1 and the true mode by `allowed` dt."""
    excess = allowed + 2 * np.maximum(-rates.real, 0)
    squares = np.where(rates.real > 0, rates.imag**2, abs(rates) ** 2)
    return float(np.min(excess[squares > 0] / squares[squares > 0], initial=math.inf))
