"""A checked description of what to simulate, with its scheme and its stepper."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import checks, noise, profiles
from .. import initial as initial_states
from ..arrays import Floats, Ints
from ..errors import InputError
from ..model import Model
from ..stencil import Layout
from ..sums import Windows
from ..transition import Blocks, square_root, stationary_covariance
from . import schemes
from .run import PathRun, Replications, Run, SumsRun, TotalsRun
from .shortcuts import ByTerms, EulerTotals, gains
from .steppers import (
    DenseStepper,
    KernelStepper,
    Stepper,
    TransformStepper,
)
lazy from .diagonal import DiagonalStepper
lazy from .strips import StripStepper, strip_layout
lazy from .trajectory_run import TrajectoryRun

TOLERANCE = 1e-4
MOST_STEPS = 10**13


class Request:
    """What every plan has. See `simulate` for the arguments. Threads may share it."""

    schemes: Collection[str] = ("auto", "euler", "exact")
    # Replications that cost no more together than one does.
    pack = 1

    def __init__(
        self,
        model: Model,
        parameters: Mapping[str, Any],
        *,
        dt: float,
        steps: int,
        initial: Any = None,
        scheme: str = "auto",
        every: int = 1,
        modes: Sequence[int] | None = None,
        tolerance: float = TOLERANCE,
        driven: bool = False,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"model = {model!r} is not a Model. Make one with pyspde.models.")
        self.observer = model
        self.profiles: dict[str, Any] = {}
        if isinstance(parameters, Mapping):
            self.profiles = {name: value for name, value in parameters.items() if callable(value)}
            at_start = {name: float(self.profile(name, np.zeros(1))[0]) for name in self.profiles}
            parameters = {**parameters, **at_start}
        # At time 0.
        self.values = model.checked(parameters)
        self.tolerance = tolerance
        self.dt = checks.positive("dt", dt)
        self.steps = checks.integer("steps", steps, most=MOST_STEPS)
        self.every = min(checks.integer("every", every), self.steps)
        checks.choice("scheme", scheme, self.schemes)
        if not 1e-14 <= checks.number("tolerance", tolerance) <= 0.1:
            raise InputError(f"tolerance = {tolerance} is out of range. Give from 1e-14 to 0.1.")
        basis = model.basis if modes is None else model.basis.with_modes(modes)
        if not basis.contains(model.basis):
            raise InputError(
                f"modes = {modes} to simulate are fewer than the model's {model.basis.modes}. "
                "Give at least as many on each axis."
            )
        self.model = model.on(basis)
        self.complete = self.model is model
        self.noisy = self.values["sigma"] > 0 or "sigma" in self.profiles
        self.prepare(initial, scheme, driven)

    def prepare(self, initial: Any, scheme: str, driven: bool) -> None:
        """Check the rest, cheaply."""
        raise NotImplementedError

    def run(self, kind: Any, seed: int, first: int, count: int) -> Replications:
        raise NotImplementedError

    @property
    def seconds(self) -> float:
        """Roughly, for one replication."""
        raise NotImplementedError

    @property
    def memory(self) -> int:
        """Bytes, but for stored frames."""
        return 500 * self.model.basis.size

    def profile(self, name: str, times: Floats) -> Floats:
        least = 0 if name in self.observer.nonnegative else -np.inf
        return profiles.evaluate(name, self.profiles[name], times, least)

    @property
    def frames(self) -> int:
        """After the first."""
        return -(-self.steps // self.every)

    def times(self) -> Floats:
        return np.minimum(np.arange(self.frames + 1) * self.every, self.steps) * self.dt

    @cached_property
    def observed(self) -> Ints:
        return self.model.basis.locate(self.observer.basis)


class Plan(Request):
    """For a linear equation with additive noise."""

    def prepare(self, initial: Any, scheme: str, driven: bool) -> None:
        model, basis, self.driven = self.observer, self.model.basis, driven
        dt, steps, tolerance = self.dt, self.steps, self.tolerance
        spectrum = self.model.spectrum(self.values) if self.noisy else np.ones(basis.size)
        with np.errstate(over="ignore", invalid="ignore"):
            self.drift = schemes.Drift(
                self.model.diagonal(self.values),
                self.model.coupling(self.values),
                spectrum * (self.values["sigma"] or 1),
                self.dt,
                self.steps,
            )
        self.drift.require_in_range()
        self.blocks = self.model.derived(Blocks)
        self.scheme = schemes.choose(scheme, self.drift, self.blocks, tolerance, driven)
        if self.scheme.substeps * self.steps > MOST_STEPS:
            raise InputError(
                f"dt = {dt:g} needs {self.scheme.substeps:,} sub-steps for each of {steps:,} "
                f"steps, past the limit of {MOST_STEPS:,} in all. Use fewer modes or less time."
            )
        self.stationary = initial_states.is_stationary(initial)
        self._check_variation(driven)
        self.mean = initial_states.coefficients(basis, initial, model.basis)
        if self.stationary:
            self.blocks.require_dense('initial = "stationary"', "Start at zero; discard a run-in.")
            # Only a drift that may fail to decay is worth factorising before the work starts.
            if not self.drift.surely_decays():
                _ = self._stationary_roots

    def _check_variation(self, driven: bool) -> None:
        random = [name for name, p in self.profiles.items() if isinstance(p, profiles.Gaussian)]
        is_fractional = self.model.hurst != 0.5
        what = "fractional noise" if is_fractional else "parameters that vary in time"
        if driven and (is_fractional or self.profiles):
            raise InputError(f"A simulation with {what} cannot follow given noise. Leave it out.")
        if is_fractional and (self.profiles or self.stationary):
            raise InputError(
                "Fractional noise needs constant parameters and a given initial state. "
                "For a stationary record, start at zero and discard a run-in."
            )
        if self.profiles and self.model.couplings:
            raise InputError(
                f"{next(iter(self.profiles))} varies in time, which needs modes that do not "
                "interact. Give it a number."
            )
        if "gamma" in self.profiles or "sigma" in random or len(random) > 1:
            raise InputError(
                "gamma must be constant, and only one parameter, of the drift, may be random. "
                "Give the others as numbers."
            )
        if random or is_fractional:
            checks.fits_in_memory(self.memory, f"steps = {self.steps:,} with {what}", "Use fewer.")
        for name in self.profiles:
            self.profile(name, np.linspace(0, self.dt * self.steps, 1025))

    def run(self, kind: Any, seed: int, first: int, count: int) -> Run:
        """Replications that keep their "path" or "frames", "sums", "totals" or `Windows`."""
        if isinstance(kind, Windows):
            return SumsRun(self, seed, first, count, kind.frames)
        if kind == "trajectories":
            return TrajectoryRun(self, seed, first, count)
        if kind == "totals" and self.euler_totals:
            return TotalsRun(self, seed, first, count)
        return (PathRun if kind in ("path", "frames") else SumsRun)(self, seed, first, count)

    @property
    def seconds(self) -> float:
        return (
            self.steps
            * self.scheme.seconds
            * (8 if self.model.hurst != 0.5 else 3 if self._drawn_ahead else 1)
        )

    @property
    def _drawn_ahead(self) -> int:
        """Values that a replication draws before it starts."""
        if self.model.hurst != 0.5:
            return self.steps * self.model.basis.size
        random = (p for p in self.profiles.values() if isinstance(p, profiles.Gaussian))
        return self.steps * sum(not profile.is_constant for profile in random)

    @property
    def memory(self) -> int:
        is_dense = self.scheme.name == "dense" or self.stationary
        dense = is_dense * 64 * np.sum(self.blocks.sizes**2)
        return int(super().memory + dense + 80 * self._drawn_ahead)

    @cached_property
    def stepper(self) -> Stepper:
        layout, drift, scheme = Layout(self.model.basis), self.drift, self.scheme
        if scheme.name == "dense":
            return DenseStepper(layout, drift, self.blocks, self.values, self.observed, self.noisy)
        if sparse.issparse(drift.coupling):
            parts = drift, scheme, self.observed, self.noisy, self.observer
            is_plain = not (self.driven or self.profiles) and self.model.hurst == 0.5
            if strips := is_plain and strip_layout(layout, self.model):
                stepper = StripStepper(strips, *parts)
                if self._shows_all:
                    stepper.share_products(gains(self))
                return stepper
            if not self.model.couplings and scheme.order == 1:
                return DiagonalStepper(layout, self)
            return KernelStepper(layout, *parts)
        return TransformStepper(layout, drift, scheme, self.observed, self.noisy)

    @property
    def _shows_all(self) -> bool:
        """Whether each product in a step is a regressor too."""
        is_plain = self.scheme.name != "dense" and self.scheme.order == self.scheme.substeps == 1
        return is_plain and self.every == 1 and self.complete and self.noisy

    @cached_property
    def euler_totals(self) -> EulerTotals | None:
        """The fastest route to the Ito sums, where it applies."""
        model = self.model
        if not (
            self._shows_all
            and self.stepper.layout.strips == 1
            and self.scheme.name == "euler"
            and len(model.diagonals) == len(model.couplings) == 1
            and all(map(sparse.issparse, model.couplings.values()))
        ):
            return None
        totals = EulerTotals(model, self.values, self.stepper, self.dt)
        return totals if totals.applies else None

    @cached_property
    def by_terms(self) -> ByTerms | None:
        """The fastest route to each mode's sums, unless one four-point stencil is all there is."""
        stepper, count = self.stepper, len(self.model.couplings)
        if not (count and self._shows_all) or stepper.layout.strips > 1:
            return None
        is_narrow = isinstance(stepper, KernelStepper) and stepper.stencils.is_one_group
        return None if is_narrow and count == 1 else ByTerms(self)

    @cached_property
    def _stationary_roots(self) -> list[Floats]:
        blocks = range(len(self.blocks.modes))
        drifts = (self.blocks.drift(block, self.values, self.drift.amplitudes) for block in blocks)
        return [square_root(stationary_covariance(drift)) for drift in drifts]

    def start(self, streams: Ints) -> Floats:
        """Initial coefficients, (replication, simulated mode)."""
        start = np.tile(self.mean, (len(streams), 1))
        if self.stationary and self.values["sigma"]:
            draws = noise.normals(streams, 1, len(self.mean))[:, 0]
            if not self.model.couplings:
                return draws * (self.drift.amplitudes / np.sqrt(-2 * self.drift.diagonal))
            for modes, root in zip(self.blocks.modes, self._stationary_roots, strict=True):
                # One product for each replication, so that its bits do not depend on the batch.
                start[:, modes] = (root @ draws.take(modes, axis=1)[..., None])[..., 0]
            start *= self.drift.amplitudes
        return start
