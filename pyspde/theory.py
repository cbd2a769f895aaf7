"""Exact moments and Fisher information, for finite numbers of modes and finite times."""

import math
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from . import checks, hidden, spectral
from . import initial as initial_states
from .arrays import Floats, Mask
from .errors import InputError
from .hidden import ALLOWED_BIAS, Hidden
from .model import Model
from .operators import Operator, as_matrix, norm
from .small_steps import SmallSteps, clean_modes, enough_clean
from .spectral import limit_variance, regimes
from .transition import Blocks, Transition, solve_lower, stationary_covariance, transition

__all__ = ["Information", "Moments", "information", "limit_variance", "moments", "regimes"]


@dataclass(frozen=True)
class Moments:
    """Of the coefficients at one time. `covariance` is a dense (mode, mode) array."""

    mean: Floats
    covariance: Floats


@dataclass(frozen=True)
class Information:
    """The Fisher information `matrix`, in the order of `names`."""

    names: tuple[str, ...]
    matrix: Floats

    @property
    def stderr(self) -> dict[str, float]:
        """The standard deviations that it predicts; infinite if it is singular."""
        scales = np.sqrt(self.matrix.diagonal())
        if not scales.all() or np.linalg.cond(self.matrix / np.outer(scales, scales)) > 1e10:
            return dict.fromkeys(self.names, math.inf)
        errors = np.sqrt(np.linalg.inv(self.matrix / np.outer(scales, scales)).diagonal()) / scales
        return dict(zip(self.names, errors.tolist(), strict=True))


def _require_white(model: Model) -> None:
    checks.instance("model", model, Model)
    if model.family not in ("diagonal", "coupled"):
        raise InputError(
            f"Exact theory does not cover a model that is {model.family}. Run a study."
        )


def _listed(names: object) -> list[object]:
    return list(names) if isinstance(names, Mapping | Set) else checks.listed(names)


def _dense_blocks(model: Model) -> Blocks:
    blocks = model.derived(Blocks)
    blocks.require_dense("Exact theory", "Use fewer modes.")
    return blocks


def moments(
    model: Model, parameters: Mapping[str, float], *, time: float, initial: Any = None
) -> Moments:
    """The mean and covariance at `time`, from an initial state as `simulate` takes it."""
    _require_white(model)
    values, time = model.checked(parameters), checks.number("time", time, least=0)
    size, spectrum = model.basis.size, model.spectrum(values)
    checks.fits_in_memory(8 * size**2, f"The covariance of {size:,} modes", "Use fewer modes.")
    mean = initial_states.coefficients(model.basis, initial, model.basis)
    covariance, blocks = np.zeros((size, size)), _dense_blocks(model)
    for block, modes in enumerate(blocks.modes):
        drift = blocks.drift(block, values, spectrum)
        exact = transition(drift, time)
        if initial_states.is_stationary(initial):
            exact = Transition(exact.propagator, stationary_covariance(drift))
        exact = exact.stretched(spectrum[modes])
        mean[modes] = exact.propagator @ mean[modes]
        covariance[np.ix_(modes, modes)] = values["sigma"] ** 2 * exact.covariance
    return Moments(mean, covariance)


def information(
    model: Model,
    parameters: Mapping[str, float],
    *,
    duration: float | None = None,
    dt: float | None = None,
    steps: int | None = None,
    initial: Any = None,
    scheme: str = "auto",
    every: int = 1,
    modes: Sequence[int] | None = None,
    method: str = "likelihood",
    known: Collection[str] = (),
) -> Information:
    """The information in a record, given its first frame.

    With `duration`, observation is continuous, so sigma and gamma are known. With `dt` and `steps`,
    the record is that of `simulate` with the same arguments, to its last evenly spaced frame, and
    the information is what `method` uses.
    """
    _require_white(model)
    values = model.checked(parameters)
    checks.positive("sigma", values["sigma"])
    checks.choice("method", method, ("likelihood", "ito"))
    checks.choice("scheme", scheme, ("auto", "euler", "exact"))
    simulated = model if modes is None else model.on(model.basis.with_modes(modes))
    known = [checks.choice("known", name, (*model.parameters, "gamma")) for name in _listed(known)]
    names = [name for name in model.parameters if name not in known]
    if (duration is None) == (dt is None) or (dt is None) != (steps is None):
        raise InputError("Give either duration, or dt and steps.")
    if duration is not None:
        # Sums over such short steps differ from integrals by about a millionth.
        rate = abs(simulated.diagonal(values)).max() + norm(simulated.coupling(values))
        steps = 2 ** math.ceil(
            math.log2(1e6 * max(checks.positive("duration", duration) * rate, 1))
        )
        dt, method, names = duration / steps, "ito", [name for name in names if name in model.terms]
    dt, steps = checks.positive("dt", dt), checks.integer("steps", steps, most=2**200)
    spectral.require_in_range(simulated, values, dt * steps)
    every = min(checks.integer("every", every), steps)
    count = steps // every
    if not model.couplings and scheme != "euler":
        starts = spectral.start_squares(simulated, values, initial)
        parts = spectral.mode_information(
            simulated, values, names, starts, every * dt, count, exact=method == "likelihood"
        )
        return Information(tuple(names), parts[simulated.basis.locate(model.basis)].sum(0))

    scales = values["sigma"] * simulated.spectrum(values)
    mean = initial_states.coefficients(simulated.basis, initial, model.basis) / scales
    blocks, totals = _dense_blocks(simulated), []
    for block, block_modes in enumerate(blocks.modes):
        drift, unit = blocks.drift(block, values, scales), np.eye(len(block_modes))
        if scheme == "euler":
            one_step = _repeated(Transition(unit + dt * drift, dt * unit), every)[0]
        else:
            one_step = transition(drift, every * dt)
        start = np.outer(mean[block_modes], mean[block_modes])
        if initial_states.is_stationary(initial):
            start = stationary_covariance(drift)
        # The second moment less its start obeys the same recursion, from zero.
        first_change = one_step.carried(start) + one_step.covariance - start
        changes = _repeated(Transition(one_step.propagator, first_change), count)[1]
        totals.append(count * start + changes)
    observed = np.argsort(np.concatenate(blocks.modes))[simulated.basis.locate(model.basis)]
    total = sparse.block_diag([*map(sparse.csr_array, totals)], "csr")[observed][:, observed]
    record = _Record(model, values, every * dt, count, total, simulated is model)
    matrix = record.ito(names) if method == "ito" else record.likelihood(names)
    return Information(tuple(names), matrix)


def _repeated(step: Transition, count: int) -> tuple[Transition, Floats]:
    """`count` steps, and the sum of the covariances after 0, 1, ..., count - 1 of them."""
    whole, total, done = step, np.zeros_like(step.covariance), 1
    for bit in bin(count)[3:]:
        total = total + whole.carried(total) + done * whole.covariance
        whole, done = whole.then(whole), 2 * done
        if bit == "1":
            whole, total, done = whole.then(step), total + whole.covariance, done + 1
    return whole, total


@dataclass(frozen=True)
class _Record:
    """`total` is the sum over `count` steps of the second moment of u / (sigma spectrum)."""

    model: Model
    values: dict[str, float]
    step: float
    count: int
    total: Operator
    complete: bool

    def _term(self, block: int, name: str) -> Operator:
        unit = dict.fromkeys(self.model.terms, 0.0) | {name: 1.0}
        return self.model.derived(Blocks).drift(block, unit, self.model.spectrum(self.values))

    def ito(self, names: Sequence[str]) -> Floats:
        matrix = np.zeros((len(names), len(names)))
        drifting = [index for index, name in enumerate(names) if name in self.model.terms]
        for block, modes in enumerate(self.model.derived(Blocks).modes):
            total = self.total[modes][:, modes].toarray()
            terms = {index: self._term(block, names[index]) for index in drifting}
            for a in drifting:
                moved = terms[a] @ total
                matrix[a, drifting] += [self.step * (terms[b] * moved).sum() for b in drifting]
        if "sigma" in names:
            matrix[-1, -1] = 2 * self.count * self.model.basis.size / self.values["sigma"] ** 2
        return matrix

    def likelihood(self, names: Sequence[str]) -> Floats:
        blocks, values = self.model.derived(Blocks), self.values
        spectrum, matrix = self.model.spectrum(values), np.zeros((len(names), len(names)))
        clean = self._clean_modes()
        for block, modes in enumerate(blocks.modes):
            exact = blocks.transition(block, values, self.step, spectrum)
            kept = (
                self._clean_directions(block, exact)
                if clean is None
                else np.eye(len(modes))[clean[modes]]
            )
            root = np.linalg.cholesky(kept @ exact.covariance @ kept.T).astype(float, copy=False)
            whitening = solve_lower(root, kept)
            derivatives = [self._derivative(block, name, exact) for name in names]
            means = np.array([whitening @ d.propagator for d in derivatives])
            noises = np.array([whitening @ d.covariance @ whitening.T for d in derivatives])
            moved = means @ self.total[modes][:, modes].toarray()
            matrix += np.tensordot(moved, means, ([1, 2], [1, 2]))
            matrix += self.count / 2 * np.tensordot(noises, noises, ([1, 2], [1, 2]))
        return matrix

    def _derivative(self, block: int, name: str, exact: Transition) -> Transition:
        values, blocks = self.values, self.model.derived(Blocks)
        if name == "sigma":
            return Transition(0 * exact.propagator, 2 / values["sigma"] * exact.covariance)
        nudge = blocks.nudge(name, values, self.step)
        moved = blocks.transition(
            block, values | {name: values[name] + nudge}, self.step, self.model.spectrum(values)
        )
        return Transition(
            (moved.propagator - exact.propagator) / nudge,
            (moved.covariance - exact.covariance) / nudge,
        )

    def _noise(self) -> Floats:
        return self.values["sigma"] * self.model.spectrum(self.values)

    def _clean_modes(self) -> Mask | None:
        """The modes that the estimator uses; None if it uses combinations of them."""
        model, used = self.model, np.ones(self.model.basis.size, bool)
        clean = clean_modes(model, used, self.complete)
        if clean.all():
            return clean
        noise = sparse.diags_array(self._noise())
        moment = self.step * (noise @ self.total @ noise)
        terms = [as_matrix(term) for term in model.couplings.values()]
        integrals = [moment.diagonal(), *((term @ moment * term).sum(axis=1) for term in terms)]
        values = {name: np.array([value]) for name, value in self.values.items()}
        strengths = np.array([[abs(self.values[name]) for name in model.couplings]])
        bias = model.derived(SmallSteps).bias(values, strengths, self.step, self.count, integrals)
        return clean if enough_clean(model, used, clean) and bias[0] <= ALLOWED_BIAS else None

    def _clean_directions(self, block: int, exact: Transition) -> Floats:
        blocks, noise = self.model.derived(Blocks), self._noise()
        modes, mean_squares = blocks.modes[block], self.total.diagonal() * noise**2 / self.count
        forcing = self.model.derived(Hidden).forcing(self.values, mean_squares)
        drift = blocks.drift(block, self.values, noise)
        leak = hidden.leakage(drift, self.step, forcing[modes], noise[modes])
        allowance = hidden.allowance(len(modes) / len(noise), self.count)
        return hidden.clean_directions(
            leak, exact.covariance, np.arange(len(modes)), allowance
        ).kept
