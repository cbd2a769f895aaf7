"""Replications that keep their values at points."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from ... import noise
from ...arrays import Floats
from ...readings import Readings
from ..plan import Plan
from ..run import Replications, Run
lazy from .plan import PointPlan

_REMAINDER, _MEASUREMENT = (81,), (82,)
# Values in a slice, which stay in the second-level cache between the step and the readout.
_SLICE_VALUES = 2**16


class _Recorder:
    """Turns frames of the first modes into values at points."""

    def __init__(self, plan: PointPlan, seed: int, first: int, count: int) -> None:
        self.plan = plan
        self.values = np.zeros((count, plan.frames + 1, len(plan.positions)))
        self.remainders = noise.streams(seed, first, count, _REMAINDER)
        self.errors = noise.streams(seed, first, count, _MEASUREMENT)
        self.arrays = {"values": self.values, "remainders": self.remainders, "errors": self.errors}

    def record(self, first: int, frames: Floats) -> None:
        plan, span = self.plan, slice(first, first + frames.shape[1])
        values = self.values[:, span]
        with np.errstate(over="ignore", invalid="ignore"):
            for modes, stream, out in zip(frames, self.remainders, values, strict=True):
                plan.readout(modes, plan.scales[span], stream, out)
        if not first and plan.first_frame is not None:
            values[:, 0] = plan.first_frame
        if plan.measurement_noise:
            values += plan.measurement_noise * noise.normals(self.errors, *values.shape[1:])

    def readings(self) -> Readings:
        plan = self.plan
        aliased = plan.unending if plan.unending or plan.complete else None
        return Readings(plan.times(), plan.positions, self.values, plan.width, aliased)


class PointRun(Run):
    """For a linear equation, whose modes are read out as they come and are not stored."""

    def __init__(self, plan: PointPlan, seed: int, first: int, count: int) -> None:
        super().__init__(cast(Plan, plan.modal), seed, first, count)
        widest = max(len(plan.positions), len(self.plan.observed))
        self.roomy = min(self.roomy, max(64, _SLICE_VALUES // widest))
        self.recorder = _Recorder(plan, seed, first, count)
        self.arrays |= self.recorder.arrays
        self.record(0, self.start[:, None])

    def record(self, first: int, frames: Floats) -> None:
        self.recorder.record(first, frames)

    def kept(self) -> Readings:
        return self.recorder.readings()

    def path(self, row: int) -> Any:
        return self.kept().field(row)


class StoredRun(Replications):
    """For any other equation, whose frames are read out at the end."""

    def __init__(self, plan: PointPlan, seed: int, first: int, count: int) -> None:
        self.modal = plan.modal.run("frames", seed, first, count)
        self.recorder = partial(_Recorder, plan, seed, first, count)

    def snapshot(self) -> dict[str, Any]:
        return self.modal.snapshot()

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.modal.restore(snapshot)

    def slices(self, steps: int | None = None) -> Iterator[float]:
        return self.modal.slices(steps)

    def failures(self) -> dict[int, str]:
        return self.modal.failures()

    def kept(self) -> Readings:
        recorder = self.recorder()
        recorder.record(0, self.modal.kept().coefficients)
        return recorder.readings()

    def path(self, row: int) -> Any:
        return self.kept().field(row)
