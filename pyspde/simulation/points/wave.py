"""The exact step of inertia u'' + u' + rate u = sigma w', for each mode."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ... import noise
from ...arrays import Floats, Ints
from ...model import Model
from ...stencil import Layout
from ..plan import Plan
from ..steppers import Stepper, _PythonStepper


class WavePlan(Plan):
    """The heat equation's plan, with twice its modes: the later half holds the velocities."""

    def __init__(
        self, heat: Model, values: Mapping[str, Any], inertia: float, **settings: Any
    ) -> None:
        size = heat.basis.size
        super().__init__(heat, values, modes=[2 * size], **settings)
        self.mean[size:] = 0
        self.inertia, self.rates = inertia, -self.drift.diagonal[:size]
        # Stationary standard deviations.
        variances = np.append(1 / self.rates, np.full(size, 1 / inertia)) / 2
        self.spreads = self.drift.amplitudes * np.sqrt(variances)

    @property
    def seconds(self) -> float:
        return self.steps * (5e-6 + 1e-8 * len(self.rates))

    @cached_property
    def stepper(self) -> Stepper:
        return _WaveStepper(self)

    def start(self, streams: Ints) -> Floats:
        start = np.tile(self.mean, (len(streams), 1))
        if self.stationary and self.noisy:
            start += noise.normals(streams, 1, len(self.mean))[:, 0] * self.spreads
        return start


class _WaveStepper(_PythonStepper):
    """States are divided by their stationary standard deviations."""

    def __init__(self, plan: WavePlan) -> None:
        super().__init__(Layout(plan.model.basis), plan.spreads, plan.observed, plan.noisy)
        turn, decay = plan.dt * np.sqrt(plan.rates / plan.inertia), plan.dt / (2 * plan.inertia)
        root = np.sqrt((decay - turn) * (decay + turn) + 0j)
        root[root == 0] = 1e-100
        # exp(-decay) times cosh(root) and sinh(root) / root, with no overflow and no cancellation.
        slow, lost = np.exp(-(turn**2) / (root + decay)), -np.expm1(-2 * root)
        even, odd = (slow * (1 - lost / 2)).real, (slow * lost / (2 * root)).real
        entries = [[even + decay * odd, -turn * odd], [turn * odd, even - decay * odd]]
        propagator = np.transpose(entries)
        sizes, directions = np.linalg.eigh(np.eye(2) - propagator @ propagator.mT)
        root = directions * np.sqrt(np.maximum(sizes, 0))[:, None]
        # (source, target, mode)
        self.propagator, self.root = propagator.T.copy(), root.T.copy()

    def _steps(self, state: Floats, draws: Floats) -> Floats:
        draws = draws.reshape(len(draws), 2, 1, -1)
        path = self.root[0] * draws[:, 0] + self.root[1] * draws[:, 1]
        now, (from_value, from_velocity) = state.reshape(2, -1), self.propagator
        for frame in path:
            frame += from_value * now[0] + from_velocity * now[1]
            now = frame
        return np.asarray(path.reshape(len(path), -1))
