"""One fit of one model to one series."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyspde.arrays import Floats, Mask
from pyspde.errors import InputError
from pyspde.inference.robust import Derivatives, Maximum, Problem, find_maximum
from pyspde.inference.scoring import direction
from pyspde.inference.state_space import Series, innovations
from pyspde.transition import Transition

from .coordinates import Coordinates
from .equation import Dynamics

_SEED = 1
# Beyond these the noise's spectrum overflows, or a step takes long to find that nothing is left.
LARGEST_GAMMA, _LARGEST_NUDGES = 8.0, 1e12


@dataclass(frozen=True)
class Solution:
    coordinates: Coordinates
    series: Series
    maximum: Maximum
    pool: Executor

    @cached_property
    def values(self) -> dict[str, float]:
        return _floats(self.coordinates.values(self.maximum.point, self.maximum.factor))

    @property
    def _on_bound(self) -> Mask:
        own, point = self.coordinates, self.maximum.point
        zeros = [
            x == 0 and name in own.nonnegative for name, x in zip(own.names, point, strict=True)
        ]
        return np.array(zeros + [False] * own.profiled, bool)

    def _moved(self, change: Floats) -> dict[str, float]:
        """The values a step away in the search's coordinates and the log of the common factor."""
        own, size = self.coordinates, len(self.maximum.point)
        point = _clipped(own, self.maximum.point + change[:size])
        return _floats(own.values(point, self.maximum.factor * np.exp(change[size:].sum())))

    @cached_property
    def covariance(self) -> Floats:
        """Of the estimated parameters."""
        names, own = self.coordinates.estimated, self.maximum.covariance
        # On a bound the slope may be infinite, so it is taken over a whole standard error.
        lengths = np.sqrt(own.diagonal()) * np.where(self._on_bound, 1, 1e-4)
        moved = [self._moved(change) for change in np.diag(lengths)]
        rises = np.array([[each[name] for each in moved] for name in names]).reshape(own.shape)
        slopes = (rises - np.array([self.values[name] for name in names])[:, None]) / lengths
        return np.asarray(slopes @ own @ slopes.T)

    def neighbours(self) -> list[dict[str, float]]:
        """Values a standard error to either side, along independent directions."""
        root = np.linalg.cholesky(self.maximum.covariance)
        return [self._moved(sign * change) for change in root.T for sign in (1, -1)]

    def debiased(self, design: Floats) -> "Solution":
        """Less the bias from having removed a regression on `design`, (frame, term).

        Removal makes a field seem to forget sooner. The amount comes from one simulated record,
        as the change in its score when the same is removed from it; most of its noise cancels.
        """
        own, series, maximum = self.coordinates, self.series, self.maximum
        system = own.dynamics.system(self.values)
        generator, size = np.random.default_rng(_SEED), len(system.prior)
        states, noise = generator.standard_normal((2, len(series), size))
        states[0] *= np.sqrt(system.prior)
        roots = [_root(step) for step in system.transitions]
        for frame, step in enumerate(system.steps, 1):
            ahead = system.transitions[step].propagator @ states[frame - 1]
            states[frame] = ahead + roots[step] @ states[frame]
        if not (states**2).mean() < 100 * system.prior.mean():
            return self  # The fitted equation grows, so it has no steady behaviour to compare.
        span = np.linalg.qr(design / abs(design).max(axis=0)).Q
        states, noise = (np.stack([a, a - span @ (span.T @ a)], axis=1) for a in (states, noise))
        values = np.sqrt(system.noise) * noise
        for frame, view in enumerate(series.views):
            seen = states[frame] if view.whole else states[frame] @ view.rows.T
            values[frame, :, : len(view.rows)] += seen
        problem = _problem(own, replace(series, values=values), self.pool)
        derivatives, count = Derivatives.at(problem, maximum.point), len(maximum.information)
        raw, removed = derivatives.scores(maximum.factor**2).sum(axis=1)[:, :count]
        information = derivatives.information(maximum.factor**2)[:count, :count]
        # Only on a bound is the real record's own score other than zero.
        on_bound = self._on_bound
        slope = on_bound * maximum.scores.sum(axis=0) - (removed - raw)
        change = direction(slope[None], information[None], on_bound[None])[0]
        point = _clipped(own, maximum.point + change[: len(maximum.point)])
        factor = maximum.factor * np.exp(change[len(point) :].sum())
        return replace(self, maximum=replace(maximum, point=point, factor=factor))


def _root(step: Transition) -> Floats:
    return np.linalg.cholesky(step.covariance).astype(float, copy=False)


def _floats(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items()}


def _clipped(coordinates: Coordinates, point: Floats) -> Floats:
    is_bounded = [name in coordinates.nonnegative for name in coordinates.names]
    return np.where(is_bounded, np.maximum(point, 0), point)


class _SteeperError(Exception):
    """The search is pressing against the largest gamma."""


def _problem(coordinates: Coordinates, series: Series, pool: Executor) -> Problem:
    largest = _LARGEST_NUDGES * coordinates.nudges(0 * coordinates.first_guess())
    last_gamma = 0.0

    def whiten(point: Floats) -> tuple[Floats, Floats]:
        nonlocal last_gamma
        values = coordinates.values(point)
        if (gamma := values.get("gamma", 0)) > LARGEST_GAMMA:
            if last_gamma > 0.75 * LARGEST_GAMMA:
                raise _SteeperError
        elif (abs(point) < largest).all() and 0 < values["sigma"] < np.inf:
            last_gamma = gamma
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
        except _SteeperError:
            # With a range, the spectrum then tends to a Gaussian, which this gamma stands for.
            return solve(dynamics, series, {**known, "gamma": LARGEST_GAMMA}, None, remainder, pool)
        if maximum.converged and not maximum.problem:
            break
    if maximum.problem:
        raise InputError(maximum.problem)
    return Solution(coordinates, series, maximum, pool)
