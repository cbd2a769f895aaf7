"""The exact step where modes do not interact, also for varying parameters and fractional noise."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import fft

from .. import noise, profiles
from .._kernels import kernels
from ..arrays import Floats, Ints, aligned_empty, aligned_zeros
from ..stencil import Layout
from .steppers import Stepper, step_factors
lazy from .. import fractional
lazy from .plan import Plan

# Where in a piece of a step a profile is averaged: Gauss's two points.
_NODES = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_MOST_PIECES = 4096
# `piece` in fortran/diagonal.f90.
_AHEAD = 512
# Values in the coefficients of all steps, up to which they are worked out once.
_CACHED_VALUES = 2**22


class DiagonalStepper(Stepper):
    """Each step is du = change u + spread z."""

    def __init__(self, layout: Layout, plan: Plan) -> None:
        change, _, scales = step_factors(plan.drift, plan.scheme, plan.noisy)
        if plan.model.hurst != 0.5:
            scales = scales * plan.dt ** (plan.model.hurst - 0.5)
        super().__init__(layout, scales, plan.observed, plan.noisy)
        self.plan, self.change = plan, layout.spread(change[None, None])
        self.spread = layout.spread(np.ones((1, 1, len(change))))
        self._terms = layout.spread(np.array([*plan.model.diagonals.values()]))
        self._noise = layout.spread((plan.model.spectrum(plan.values) / scales) ** 2)
        # Of one run: the random parameter (replication, step), and (replication, step, place).
        self.random: dict[str, Floats] = {}
        self.innovations = np.zeros((1, 0, layout.size))
        self._all_coefficients: tuple[Floats, Floats] | None = None

    def for_run(self, seed: int, first: int, count: int) -> Stepper:
        plan, run = self.plan, copy.copy(self)
        run.random = {
            name: profile.samples(plan.dt, plan.steps, seed, first, count)
            for name, profile in plan.profiles.items()
            if isinstance(profile, profiles.Gaussian)
        }
        if plan.profiles and not run.random and plan.steps * self.layout.size <= _CACHED_VALUES:
            run._all_coefficients = self._cached_coefficients
        if plan.model.hurst != 0.5 and plan.noisy:
            run.innovations = self._fractional(noise.streams(seed, first, count, noise.FRACTIONAL))
        return run

    @cached_property
    def _cached_coefficients(self) -> tuple[Floats, Floats]:
        return self._coefficients(0, self.plan.steps)

    def advance(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        stride: int,
        kept: Floats,
        given: Floats | None,
    ) -> None:
        no_sums = np.zeros((len(states), 0, 3, self.layout.size))
        self._call(states, streams, start, kept.shape[1], stride, kept, no_sums, 1, given)

    def add_sums(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        frames: int,
        stride: int,
        sums: Floats,
        window: int,
    ) -> None:
        """Advance, adding to sums (replication, window, pair, place) of the scaled states."""
        no_frames = np.zeros((len(states), 0, len(self.places)))
        self._call(states, streams, start, frames, stride, no_frames, sums, window, None)

    def _call(
        self,
        states: Floats,
        streams: Ints,
        start: int,
        frames: int,
        stride: int,
        kept: Floats,
        sums: Floats,
        window: int,
        given: Floats | None,
    ) -> None:
        if len(states) > 1 and any(values.shape[1] > 1 for values in self.random.values()):
            # Each replication has coefficients of its own, which stay in cache if it goes alone.
            for row in range(len(states)):
                alone, own = copy.copy(self), slice(row, row + 1)
                alone.random = {name: values[own] for name, values in self.random.items()}
                mine = states[own], streams[own], start, frames, stride, kept[own], sums[own]
                alone._call(*mine, window, given)
            return
        steps = slice(start, start + frames * stride)
        change, spread = self.change, self.spread
        if self._all_coefficients:
            change, spread = (part[:, steps] for part in self._all_coefficients)
        elif self.plan.profiles:
            change, spread = self._coefficients(steps.start, steps.stop)
        draws = self.innovations[:, steps] if given is None else self.layout.spread(given[None])
        kernels.advance_diagonal(
            change.T,
            spread.T,
            draws.T,
            stride,
            self.noisy,
            frames,
            start // stride,
            window,
            states.T,
            streams.T,
            self.places + 1,
            self.scales[self.observed],
            kept.T,
            sums.T,
            aligned_zeros(self.layout.size + _AHEAD),
        )

    def _coefficients(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """The change and the spread, (replication or 1, step or 1, place)."""
        plan = self.plan
        is_random = len(self.random) == len(plan.profiles)
        if is_random and all(values.shape[1] == 1 for values in self.random.values()):
            start, stop = 0, 1
        steps = np.arange(start, stop)
        change, spread = self._composed(steps, 1)
        if plan.scheme.name != "euler" and not is_random:
            counts = self._pieces(steps)
            for count in np.unique(counts[counts > 1]):
                chosen = counts == count
                change[:, chosen], spread[:, chosen] = self._composed(steps[chosen], count)
        return change, spread

    def _values(self, steps: Ints, places: Floats) -> dict[str, Any]:
        """Each parameter's mean over some `places` in each step, (replication or 1, step)."""
        plan = self.plan
        values = {name: np.full((1, 1), value) for name, value in plan.values.items()}
        for name in plan.profiles:
            if name in self.random:
                values[name] = self.random[name].take(steps, axis=1, mode="clip")
            else:
                values[name] = plan.profile(name, plan.dt * (steps + places[:, None])).mean(0)[None]
        return values

    def _pieces(self, steps: Ints) -> Ints:
        """Into how many pieces each step is cut, so that its parameters are constant in each."""
        plan = self.plan
        times = plan.dt * (steps + np.array([0, *_NODES, 0.5, 1])[:, None])
        variation = np.zeros(len(steps))
        for name in plan.profiles.keys() - self.random.keys():
            values = plan.profile(name, times)
            if name == "sigma":
                scale = values.max(0) / 2
            else:
                # A mode that is slow beside the step feels only the step's mean.
                scale = np.maximum(abs(values).max(0), 1 / (plan.dt * self._sizes[name] or 1e-300))
            variation += np.ptp(values, axis=0) / np.maximum(scale, 1e-300)
        wanted = np.clip(variation / (2 * plan.tolerance), 1, _MOST_PIECES)
        return np.asarray(2 ** np.ceil(np.log2(wanted)), np.int64)

    @cached_property
    def _sizes(self) -> Mapping[str, float]:
        return {name: float(abs(term).max()) for name, term in self.plan.model.diagonals.items()}

    def _composed(self, steps: Ints, count: int) -> tuple[Floats, Floats]:
        """The change and the spread of `count` pieces in a row."""
        plan, size = self.plan, self.layout.size
        is_exact = plan.scheme.name != "euler"
        rows = max(map(len, self.random.values()), default=1)
        change, spread = aligned_empty(2, rows, len(steps), size)
        factors = np.empty((rows, len(steps), len(self._terms) + 1))
        for piece in range(count):
            values = self._values(steps, (piece + _NODES) / count if is_exact else np.zeros(1))
            columns = [*(values[name] for name in plan.model.diagonals), values["sigma"] ** 2]
            for index, column in enumerate(columns):
                factors[..., index] = column * (plan.dt / count)
            kernels.varying_steps(
                self._terms.T,
                self._noise,
                factors.reshape(-1, len(columns)).T,
                is_exact,
                piece == 0,
                piece == count - 1,
                change.reshape(-1, size).T,
                spread.reshape(-1, size).T,
            )
        return change, spread

    @cached_property
    def _roots(self) -> Floats:
        """(mode, frequency): roots of the spectrum of a circulant that holds the covariance."""
        plan = self.plan
        half = fft.next_fast_len(plan.steps, real=True)
        rates = plan.dt * plan.drift.diagonal * (plan.scheme.name != "euler")
        spectrum = fft.dct(fractional.covariances(plan.model.hurst, rates, half + 1), 1)
        # The covariances are convex, or negative beyond lag 0, so only rounding falls below zero.
        spectrum[:, [0, -1]] *= 2
        return np.asarray(np.sqrt(np.maximum(spectrum, 0) * half))

    def _fractional(self, streams: Ints) -> Floats:
        """The method of Davies and Harte, applied to whole steps' innovations."""
        modes, frequencies = self._roots.shape
        result = aligned_zeros(len(streams), self.plan.steps, self.layout.size)
        for row, innovations in enumerate(result):
            draws = noise.normals(streams[row : row + 1], 1, 2 * modes * frequencies)
            waves = np.ascontiguousarray(draws).reshape(modes, -1).view(complex)
            waves *= self._roots
            innovations[:, self.layout.places] = fft.irfft(waves)[:, : self.plan.steps].T
        return result
