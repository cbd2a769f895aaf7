"""One fit of one model to one series."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyspde.arrays import Floats
from pyspde.errors import InputError
from pyspde.inference.robust import Maximum, Problem, find_maximum
from pyspde.inference.state_space import Series, System, innovations

from .coordinates import LARGEST_GAMMA, Coordinates
from .equation import Dynamics
from .twins import score_bias

# Beyond so many nudges from 0, a step would take long to find that nothing is left of the state.
_LARGEST_NUDGES = 1e12


@dataclass(frozen=True)
class Solution:
    coordinates: Coordinates
    series: Series
    maximum: Maximum

    def _values(self, maximum: Maximum) -> dict[str, float]:
        values = self.coordinates.values(maximum.point, maximum.factor)
        return {name: float(value) for name, value in values.items()}

    @cached_property
    def values(self) -> dict[str, float]:
        return self._values(self.maximum)

    @cached_property
    def system(self) -> System:
        return self.coordinates.dynamics.system(self.values)

    @cached_property
    def covariance(self) -> Floats:
        """Of the estimated parameters."""
        names, own = self.coordinates.estimated, self.maximum.covariance
        # On a bound the slope may be infinite, so it is taken over a whole standard error.
        lengths = np.sqrt(own.diagonal()) * np.where(self.maximum.on_bound, 1, 1e-4)
        moved = [self._values(self.maximum.moved(change)) for change in np.diag(lengths)]
        rises = np.array([[each[name] for each in moved] for name in names]).reshape(own.shape)
        slopes = (rises - np.array([self.values[name] for name in names])[:, None]) / lengths
        return np.asarray(slopes @ own @ slopes.T)

    def neighbours(self) -> list[dict[str, float]]:
        """Values a standard error to either side, along independent directions."""
        changes = np.linalg.cholesky(self.maximum.covariance).T.astype(float, copy=False)
        return [self._values(self.maximum.moved(sign * c)) for c in changes for sign in (1, -1)]

    def debiased(self, twinned: Solution) -> Solution:
        """By the twins of a solution in the same coordinates, if it has any."""
        bias = score_bias(twinned.maximum)
        if bias is None or twinned.coordinates.names != self.coordinates.names:
            return self
        return replace(self, maximum=self.maximum.without(bias))


class _SteeperError(Exception):
    """The search is pressing against the largest gamma. Its argument is the last sound point."""


def _problem(coordinates: Coordinates, series: Series, pool: Executor) -> Problem:
    largest = _LARGEST_NUDGES * coordinates.nudges(0 * coordinates.first_guess())
    last_gamma, last_point = 0.0, np.zeros(0)

    def whiten(point: Floats) -> tuple[Floats, Floats]:
        nonlocal last_gamma, last_point
        values = coordinates.values(point)
        if (gamma := values.get("gamma", 0)) > LARGEST_GAMMA:
            if last_gamma > 0.75 * LARGEST_GAMMA:
                raise _SteeperError(last_point)
        elif (abs(point) < largest).all() and 0 < values["sigma"] < np.inf:
            last_gamma, last_point = gamma, point
            # The point may make the drift so unstable that the covariance is lost.
            with contextlib.suppress(np.linalg.LinAlgError):
                return innovations(coordinates.dynamics.system(values), series)
        lost = np.full(series.seen.shape, np.nan)
        return np.repeat(lost[:, None], series.values.shape[1], axis=1), lost

    own = coordinates
    return Problem(whiten, own.nudges, series.seen, own.names, own.nonnegative, own.profiled, pool)


def solve(
    dynamics: Dynamics,
    series: Series,
    known: Mapping[str, float],
    start: Mapping[str, float] | None,
    remainder: float,
    pool: Executor,
) -> Solution:
    """From `start` if that leads to a maximum, and otherwise from a plain guess."""
    coordinates = Coordinates(dynamics, series.counted, known)
    points = [coordinates.point(start)] if start else []
    for point in [*points, coordinates.first_guess()]:
        try:
            maximum = find_maximum(_problem(coordinates, series, pool), point, remainder)
        except _SteeperError as error:
            # With a range, the spectrum then tends to a Gaussian, which this gamma stands for.
            last = dict(zip(coordinates.names, error.args[0], strict=True))
            last["noise_range"] = 1 - last["gamma"] / LARGEST_GAMMA
            held = Coordinates(dynamics, series.counted, {**known, "gamma": LARGEST_GAMMA})
            start = held.values(np.array([last[name] for name in held.names]))
            return solve(dynamics, series, held.known, start, remainder, pool)
        if maximum.converged and not maximum.doubt:
            break
    if maximum.doubt:
        raise InputError(maximum.doubt)
    return Solution(coordinates, series, maximum)
