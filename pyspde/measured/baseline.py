"""What is taken from each place before the fit: a constant, a time mean, a season, a trend."""

import math
from dataclasses import dataclass

import numpy as np

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError
from pyspde.observations import Clock
from pyspde.observations.units import YEAR

_MOST_HARMONICS = 3
# A place needs so many measurements for each coefficient, or its anomalies would be too small.
_MEASUREMENTS_PER_TERM = 3


@dataclass(frozen=True)
class Terms:
    """Functions of time. Without `mean` there is one constant, the same for all places."""

    mean: bool = False
    harmonics: int = 0
    trend: bool = False

    @classmethod
    def asked(cls, removed: set[str], clock: Clock, times: Floats) -> Terms:
        harmonics = 0
        if "seasonal" in removed:
            if not clock.time_unit:
                raise InputError("A seasonal cycle needs times with units. Give --time-units.")
            frames_a_year = YEAR / np.median(np.diff(times))
            harmonics = min(_MOST_HARMONICS, math.ceil(frames_a_year / 2 - 0.1) - 1)
            if times[-1] < 1.75 * YEAR or harmonics < 1:
                raise InputError(
                    f"A seasonal cycle needs two years of three or more frames, and the record has "
                    f"{len(times)} frames in {times[-1] / YEAR:.2g} years. Do not remove one."
                )
        return cls(removed != {"none"}, harmonics, "trend" in removed)

    def at(self, clock: Clock, times: Floats) -> Floats:
        """(time, term)."""
        columns = [np.ones_like(times), *([times] if self.trend else [])]
        if self.harmonics:
            phase = clock.phase(times)
            angles = 2 * np.pi * (times / YEAR if phase is None else phase)
            columns += [
                f(k * angles) for k in range(1, self.harmonics + 1) for f in (np.cos, np.sin)
            ]
        return np.column_stack(columns)

    def __str__(self) -> str:
        if not self.mean:
            return "one constant, the mean of all values"
        parts = ["time mean"]
        parts += [f"seasonal cycle ({self.harmonics} harmonics)"] * bool(self.harmonics)
        return "each place's " + " and ".join(parts + ["linear trend"] * self.trend)


class Tally:
    """Each place's sums for a regression on `design`, (frame, term), over frames up to `stop`."""

    def __init__(self, design: Floats, stop: int, places: int) -> None:
        size = design.shape[1]
        checks.fits_in_memory(
            64 * places * size**2, "What is removed from each place", "Choose a smaller --box."
        )
        self.scales = np.abs(design).max(axis=0)
        self.design = design / self.scales * (np.arange(len(design)) < stop)[:, None]
        self.gram, self.moment = np.zeros((places, size, size)), np.zeros((places, size))

    def add(self, frames: slice, present: Floats, values: Floats) -> None:
        """`present` is 1 or 0, and `values` are 0 where it is."""
        design = self.design[frames]
        pairs = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
        self.gram += (present.T @ pairs).reshape(self.gram.shape)
        self.moment += values.T @ design

    @property
    def counts(self) -> Ints:
        return np.asarray(self.gram[:, 0, 0].round(), np.int64)

    def constant(self) -> Floats:
        """(1, place)."""
        level = self.moment[:, 0].sum() / max(float(self.counts.sum()), 1)
        return np.full((1, len(self.moment)), level)

    def coefficients(self) -> Floats:
        """(term, place), NaN at a place with too few measurements."""
        size = len(self.scales)
        # The ridge serves a place that is only ever seen in one season.
        ridge = 1e-9 * np.maximum(self.counts, 1)[:, None, None] * np.diag(np.arange(size) > 0)
        is_scarce = self.counts < _MEASUREMENTS_PER_TERM * size
        gram = np.where(is_scarce[:, None, None], np.eye(size), self.gram + ridge)
        solved = np.linalg.solve(gram, self.moment[..., None])[..., 0] / self.scales
        return np.where(is_scarce[:, None], np.nan, solved).T


class Halves:
    """Each place's sums over the record's two halves, less each frame's own mean."""

    def __init__(self, frames: int, places: int) -> None:
        self.halves = np.equal.outer([False, True], np.arange(frames) >= frames // 2) * 1.0
        self.counts, self.totals = np.zeros((2, 2, places))
        self.squares = np.zeros(places)

    def add(self, frames: slice, present: Floats, values: Floats) -> None:
        means = values.sum(axis=1) / np.maximum(present.sum(axis=1), 1)
        values = values - means[:, None] * present
        self.counts += self.halves[:, frames] @ present
        self.totals += self.halves[:, frames] @ values
        self.squares += np.einsum("tp,tp->p", values, values)

    def define_mean(self) -> bool:
        """Whether the time mean is more than a stage of the field's path.

        The halves' means must differ little beside the variability. In a short record that can
        happen by chance, so the mean must then also stand far above that difference.
        """
        used = self.counts.all(axis=0)
        counts, totals = self.counts[:, used].sum(axis=0), self.totals[:, used]
        if used.sum() <= self.counts.any(axis=0).sum() / 2 or np.median(counts) < 6:
            return False
        means = totals.sum(axis=0) / counts
        error = np.mean(np.diff(totals / self.counts[:, used], axis=0) ** 2) / 4
        variance = np.mean(self.squares[used] / counts - means**2)
        if error < 0.1 * variance and np.median(counts) >= 20:
            return True
        return bool(error < 0.3 * variance and means.var() > 10 * error)
