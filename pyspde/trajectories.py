"""The running sums that trajectory fitting needs, for modes that do not interact."""

from dataclasses import dataclass, replace

import numpy as np

from ._kernels import kernels
from .arrays import Floats
from .path import Frames

COLUMNS = 11


def add(totals: Floats, last: Floats, frames: Floats, taken: int) -> None:
    """Add `frames`, which follow `last` after `taken` steps. `last` becomes the final one."""
    kernels.sum_trajectory(np.ascontiguousarray(frames).T, taken, last.T, totals.T)


@dataclass(frozen=True)
class Trajectories:
    """`totals`, (replication, column, mode), are those of fortran/functionals.f90.

    There were `count` steps from `first` to `last`. Each `paths` consecutive rows are pooled.
    """

    totals: Floats
    first: Floats
    last: Floats
    step: float
    count: int
    paths: int = 1

    def pooled(self, paths: int) -> Trajectories:
        return replace(self, paths=paths)

    @classmethod
    def of(cls, frames: Frames) -> Trajectories:
        first, rest = frames.coefficients[:, 0], frames.coefficients[:, 1:]
        totals, last = np.zeros((len(first), COLUMNS, first.shape[1])), first.copy()
        add(totals, last, rest, 0)
        step = float(np.ptp(frames.times)) / rest.shape[1]
        return cls(totals, first, last, step, rest.shape[1], frames.paths)
