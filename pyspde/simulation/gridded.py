"""Plans and runs of equations that are stepped with transforms."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import checks, noise, profiles
from .. import initial as initial_states
from ..arrays import Floats
from ..errors import InputError, ResolutionWarning
from ..multiplied import CellPath, PositivePath, SpectralPath
from ..path import Frames, Path
from ..pseudospectral.cells import Cells
from ..pseudospectral.drift import Drift, Extra
from ..pseudospectral.grid import dealiased
from ..pseudospectral.integrator import SCHEMES, Integrator, Walkers, step_seconds
from ..sums import Tally
from .plan import Request
from .run import Replications

# A start is refused if its negative values add up to more than this share of its positive ones.
_MOST_NEGATIVE = 0.1
# The spectrum is looked at so many times in a run.
_LOOKS = 16
UNDER_RESOLVED = (
    "The spectrum is under-resolved: the highest modes hold more than 0.01% of the field's "
    "energy, beyond their own noise. Simulate more modes, or raise the diffusion."
)


class GridPlan(Request):
    """`start` is the time of the initial state, which matters to terms that vary in time."""

    schemes = tuple(SCHEMES)

    def __init__(self, *arguments: Any, start: float = 0.0, **settings: Any) -> None:
        self.start = start
        super().__init__(*arguments, **settings)

    def prepare(self, initial: Any, scheme: str, driven: bool) -> None:
        model, self.scheme = self.model, scheme
        self.grid = model.derived(dealiased)
        self.pack = self.grid.pack
        checks.fits_in_memory(self.memory, f"A grid of {self.grid.points}", "Use fewer modes.")
        if initial_states.is_stationary(initial):
            raise InputError(
                'initial = "stationary" needs a linear equation with steady terms and additive '
                "noise. Give a state, and discard a run-in."
            )
        for name, profile in self.profiles.items():
            if name not in model.terms or isinstance(profile, profiles.Gaussian):
                raise InputError(
                    f"{name} varies at random or is part of the noise, which needs modes that do "
                    "not interact. Give it a number."
                )
            # Steps are exact for a constant, so only the departure from the mean costs any.
            times = np.linspace(0, self.dt * self.steps, 1025)
            self.values[name] = float(self.profile(name, times).mean())
        model.require_times(self.start, self.start + self.dt * self.steps)
        self.mean = initial_states.coefficients(model.basis, initial, self.observer.basis)
        self.is_positive = bool(model.noise and model.noise.kind == "positive")
        if self.is_positive:
            self.mean = nonnegative(Cells(model), self.mean)
        self._try()

    def _try(self) -> None:
        """Meet a term that cannot be evaluated, or a step that cannot be stable, before any run."""
        integrator = self.integrator()
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = [self.dt * abs(integrator.rates).max(), integrator.amplitudes.max()]
        if not (max(sizes) < 1e100 and 1e-100 < self.dt < 1e100):
            raise InputError(
                f"With dt = {self.dt:g}, the parameters give rates or noise beyond the range of "
                "double precision. Check their units."
            )
        if self.scheme == "euler" and self.dt * (fastest := -integrator.rates.min()) > 2:
            raise InputError(
                f'dt = {self.dt:g} is unstable with scheme = "euler", whose limit here is about '
                f'{2 / fastest:.2g}. Use scheme = "auto", which takes any dt, or a smaller dt.'
            )
        drift = integrator.drift
        if not (drift.is_zero or np.isfinite(drift(self.mean[None], np.full(1, self.start))).all()):
            raise InputError(
                "The drift is NaN or infinite at the initial state. Start where it is defined."
            )

    def integrator(self) -> Integrator:
        return Integrator(
            self.model,
            self.values,
            self.dt,
            complete=self.complete,
            scheme=self.scheme,
            tolerance=self.tolerance,
            extras=[self._variation()] if self.profiles else [],
        )

    def _variation(self) -> Extra:
        """What parameters that vary in time add to the drift at their means."""
        model = self.model
        means = model.factors(self.values)
        names = {*self.profiles, *(n for n, top in model.dividing.items() if top in self.profiles)}
        drifts = {name: Drift(model, {name: 1.0}) for name in names - model.diagonals.keys()}

        def extra(rows: Floats, times: Floats) -> Floats:
            now = model.factors(self.values | {n: self.profile(n, times) for n in self.profiles})
            rows, total = np.ascontiguousarray(rows), np.zeros(rows.shape)
            for name in sorted(names):
                term = drifts[name](rows, times) if name in drifts else model.diagonals[name] * rows
                total += (now[name] - means[name])[:, None] * term
            return total

        return extra

    def run(self, kind: Any, seed: int, first: int, count: int) -> GridRun:
        """With `kind` "field", frames have all the simulated modes. A "tally" has no frames."""
        return (TallyRun if kind == "tally" else GridRun)(self, seed, first, count, kind)

    @property
    def seconds(self) -> float:
        return self.steps * step_seconds(self.model) * (1 + (self.scheme == "auto"))

    @property
    def memory(self) -> int:
        return 200 * self.grid.size + 600 * self.grid.state_size


def nonnegative(cells: Cells, coefficients: Floats) -> Floats:
    """A start without the ripples that projection leaves below zero."""
    values = cells.values(coefficients[None])
    if -values[values < 0].sum() > _MOST_NEGATIVE * values[values > 0].sum():
        raise InputError(
            f"initial falls to {values.min():.3g}, and this field is a concentration. Give values "
            "that are not negative, or more modes to resolve them."
        )
    return np.asarray(cells.rows(values, 1, nonnegative=True)[0])


class GridRun(Replications):
    def __init__(self, plan: GridPlan, seed: int, first: int, count: int, kind: Any) -> None:
        self.plan, self.integrator = plan, plan.integrator()
        self.basis = plan.model.basis if kind == "field" else plan.observer.basis
        self.observed = plan.model.basis.locate(self.basis)
        self.complete = self.basis == plan.model.basis
        start = np.tile(plan.mean, (count, 1))
        streams, is_tally = noise.streams(seed, first, count), kind == "tally"
        self.walkers = Walkers.at(plan.model, start, streams, tally=is_tally)
        self.walkers.origins[:] = plan.start
        self.frames = np.zeros((count, 0 if is_tally else plan.frames + 1, self.basis.size))
        self.frames[:, :1] = start.take(self.observed, axis=1)[:, None]
        self.squares = np.zeros_like(start)
        self.arrays = {**vars(self.walkers), "frames": self.frames, "squares": self.squares}
        self.given: Floats | None = None
        self.done = 0

    def follow(self, increments: Floats) -> None:
        self.given = self.plan.grid.spread(increments)

    def slices(self, steps: int | None = None) -> Iterator[float]:
        plan, walkers = self.plan, self.walkers
        stride, shown = math.ceil(plan.steps / _LOOKS), float(self.done)
        while self.done < (steps or plan.steps) and not walkers.failed.all():
            last = min(self.done + stride, steps or plan.steps)
            if self.integrator.advance(
                walkers,
                last,
                self.frames,
                self.observed,
                every=plan.every,
                final=plan.steps,
                given=self.given,
            ):
                self.done = last
                self.squares += walkers.coefficients(plan.model) ** 2
            before, shown = shown, float(walkers.steps[~walkers.failed].min(initial=last))
            yield shown - before
        if self._is_under_resolved():
            warnings.warn(UNDER_RESOLVED, ResolutionWarning, stacklevel=1)

    def _is_under_resolved(self) -> bool:
        plan, is_sound = self.plan, ~self.walkers.failed
        looks = math.ceil(plan.steps / math.ceil(plan.steps / _LOOKS))
        return bool(is_sound.any()) and self.integrator.is_under_resolved(
            self.squares[is_sound].mean(axis=0) / looks, plan.dt * plan.steps
        )

    def failures(self) -> dict[int, str]:
        remedy = (
            "Shorten the run, or check the signs and sizes of the terms."
            if self.plan.scheme == "auto"
            else 'If the step is to blame, use scheme = "auto" or a smaller dt.'
        )
        times = self.plan.start + self.plan.dt * self.walkers.steps
        return {
            int(row): f"The solution blew up at time {times[row]:.6g}. {remedy}"
            for row in np.flatnonzero(self.walkers.failed)
        }

    def path(self, row: int) -> Path:
        plan, kind = self.plan, SpectralPath
        if self.complete and plan.model.noise:
            kind = PositivePath if plan.is_positive and plan.scheme != "euler" else CellPath
        return kind(self.basis, plan.times(), self.frames[row], complete=self.complete)

    def kept(self) -> Any:
        return Frames(self.plan.times(), self.frames, self.complete)


class TallyRun(GridRun):
    """For additive noise, one term that is not diagonal, whole frames and no hidden modes."""

    def kept(self) -> Tally:
        plan, model = self.plan, self.plan.model
        tally, u = self.walkers.tally(model), self.walkers.coefficients(model)
        last = self.integrator.drift(u, np.full(len(u), plan.dt * plan.steps))
        series = np.stack([u - tally[:, 0], tally[:, 0], tally[:, 1], last - tally[:, 1]], axis=1)
        first, second = np.triu_indices(4)
        # The kernel's N has its factor in it.
        (name,) = model.factors(plan.values).keys() - model.diagonals.keys()
        factors = np.repeat([1, model.factors(plan.values)[name]], 2)
        pairs = tally[:, 2:] + series[:, first] * series[:, second]
        pairs = np.ascontiguousarray(pairs / (factors[first] * factors[second])[:, None])
        return Tally(pairs, plan.dt * plan.every, plan.frames)
