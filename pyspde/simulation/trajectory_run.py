"""A run that keeps the sums for trajectory fitting, and no path."""

import numpy as np

from .. import trajectories
from ..arrays import Floats
from .run import Run
lazy from .plan import Plan

# The frames of all the replications in a slice stay in cache.
_SLICE_VALUES = 2**17


class TrajectoryRun(Run):
    def __init__(self, plan: Plan, seed: int, first: int, count: int) -> None:
        super().__init__(plan, seed, first, count)
        self.roomy = max(8, _SLICE_VALUES // self.start.size)
        self.totals = np.zeros((count, trajectories.COLUMNS, self.start.shape[1]))
        self.last = self.start.copy()
        self.arrays |= {"totals": self.totals, "last": self.last}

    def record(self, first: int, frames: Floats) -> None:
        trajectories.add(self.totals, self.last, frames, first - 1)

    def kept(self) -> trajectories.Trajectories:
        step, count = self.plan.every * self.plan.dt, self.plan.frames
        return trajectories.Trajectories(self.totals, self.start, self.last, step, count)
