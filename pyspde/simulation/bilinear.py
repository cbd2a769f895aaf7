"""Modes that are geometric Brownian motions, sampled exactly and in logarithms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import initial as initial_states
from .. import noise
from ..arrays import Floats
from ..errors import InputError
from ..multiplied import LogPath
from ..path import Frames
from .plan import Request
from .run import Replications

_SLICE_VALUES = 2**18
_LARGEST_LOG = 700


class BilinearPlan(Request):
    schemes = ("auto", "exact")

    def prepare(self, initial: Any, scheme: str, driven: bool) -> None:
        # Hidden modes do not reach the others, so they need not be simulated.
        model = self.observer
        for name in self.profiles:
            raise InputError(f"{name} varies in time, which bilinear noise does not allow. Fix it.")
        start = initial_states.coefficients(model.basis, initial, model.basis)
        # What projection leaves of an exact zero would outlive the modes that are there.
        if callable(initial) or hasattr(initial, "dims"):
            start[abs(start) < 1e-13 * abs(start).max()] = 0
        if not start.any():
            raise InputError(
                "The noise is proportional to the field, so one that starts at zero stays there. "
                "Give `initial`."
            )
        with np.errstate(divide="ignore"):
            self.logs, self.signs = np.log(abs(start)), np.sign(start)
        self.amplitudes = self.values["sigma"] * model.spectrum(self.values)
        self.slopes = model.diagonal(self.values) - self.amplitudes**2 / 2
        self.motions = 1 if model.noise and model.noise.kind == "common" else model.basis.size

    def run(self, kind: Any, seed: int, first: int, count: int) -> BilinearRun:
        return BilinearRun(self, seed, first, count)

    @property
    def seconds(self) -> float:
        return 1e-6 + 4e-9 * (self.steps * self.motions + self.frames * len(self.logs))


class BilinearRun(Replications):
    def __init__(self, plan: BilinearPlan, seed: int, first: int, count: int) -> None:
        self.plan, self.done = plan, 0
        self.streams = noise.streams(seed, first, count)
        # The Brownian motions over the root of dt: now, and at each frame.
        self.now = np.zeros((count, plan.motions))
        self.motions = np.zeros((count, plan.frames + 1, plan.motions))
        self.arrays = {"streams": self.streams, "now": self.now, "motions": self.motions}
        self.given: Floats | None = None

    def follow(self, increments: Floats) -> None:
        self.given = increments[None, :, self.plan.observed[: self.plan.motions]]

    def slices(self, steps: int | None = None) -> Iterator[float]:
        plan, stop = self.plan, steps or self.plan.steps
        while self.done < stop:
            count = min(stop - self.done, max(1, _SLICE_VALUES // self.now.size))
            if self.given is None:
                draws = noise.normals(self.streams, count, plan.motions)
            else:
                draws = self.given[:, self.done : self.done + count].copy()
            draws[:, 0] += self.now
            np.cumsum(draws, axis=1, out=draws)
            ends = self.done + 1 + np.arange(count)
            is_kept = (ends % plan.every == 0) | (ends == plan.steps)
            self.motions[:, -(-ends[is_kept] // plan.every)] = draws[:, is_kept]
            self.now[:], self.done = draws[:, -1], self.done + count
            yield count

    def _logs(self, rows: int | slice) -> Floats:
        plan = self.plan
        trend = plan.logs + np.outer(plan.times(), plan.slopes)
        return np.asarray(trend + self.motions[rows] * (plan.amplitudes * math.sqrt(plan.dt)))

    def failures(self) -> dict[int, str]:
        is_over = self._logs(slice(None)).max(axis=2) > _LARGEST_LOG
        times = self.plan.times()[is_over.argmax(axis=1)]
        return {
            int(row): f"The solution overflowed at time {times[row]:.6g}. Shorten the run."
            for row in np.flatnonzero(is_over.any(axis=1))
        }

    def path(self, row: int) -> LogPath:
        plan = self.plan
        basis, logs = plan.observer.basis, self._logs(row)
        return LogPath(basis, plan.times(), logs, plan.signs, complete=plan.complete)

    def kept(self) -> Frames:
        """Of logarithms."""
        return Frames(self.plan.times(), self._logs(slice(None)), self.plan.complete)
