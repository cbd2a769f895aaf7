"""The mean and variance of a fitted field's anomalies: ahead of its record, or within it.

Parameter uncertainty adds the mean square of the change when the parameters move by a standard
error, summed over independent directions.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.inference.state_space import System, filtered, smoothed
from pyspde.transition import Transition

from .fitter import domain_means, mean_dynamics, mean_series
from .result import FieldFit

Values = Mapping[str, float]
# Tables of the fitted modes and the constant, (time, i, j), and if asked, (time, place) variances.
Moments = tuple[Floats, Floats | None]
# The filter has forgotten its start after so many frames, but for modes that it cannot see.
_RECENT_FRAMES = 100


class Predictor:
    def __init__(self, fit: FieldFit, frames: Ints, pool: Executor) -> None:
        self.fit, self.frames, self.reduced, self.pool = fit, frames, fit.reduced, pool
        self.truncation = truncation = fit.truncation
        times = self.reduced.even_times[frames]
        (self.series,) = truncation.series([self.reduced.projection[frames]], times, pool)
        self.dynamics = truncation.dynamics(truncation.model(fit.settings, fit.current), times)
        self.mean_dynamics = mean_dynamics(self.reduced, times)
        self._basis = self.reduced.places.basis(truncation.modes, constant=True)

    def _tables(self, means: Floats, states: Floats) -> Floats:
        return self._basis.to_array(np.column_stack([means, states[:, : self.series.counted]]))

    def _joined(self, frame: int, covariance: Floats, system: System) -> Floats:
        """With the domain mean first, whose error follows from those of the modes."""
        projection, wide = self.reduced.projection, self.truncation.wide
        weights = -projection.mode_means(frame, wide)[self.truncation.order]
        cross = covariance @ weights
        own = weights @ cross + system.noise / (projection.shares[frame] or np.inf)
        return np.block([[own, cross], [cross[:, None], covariance]])

    def _variances(self, joined: Floats) -> Floats:
        size = self._basis.size
        return self.reduced.places.variances(self._basis, joined[:size, :size])

    def ahead(self, field: Values, mean: Values, lengths: Floats, variances: bool) -> Moments:
        """After steps of these lengths from the last frame."""
        system = self.dynamics.system(field)
        for run in filtered(system, self.series):
            state, covariance = run.means[-1], run.covariance
        state = np.append(
            domain_means(self.reduced, self.truncation, self.frames[-1:], state), state
        )
        covariance = self._joined(self.frames[-1], covariance, system)
        start = self.dynamics.times[-1]
        pairs = (
            self.mean_dynamics.ahead(mean, start, lengths),
            self.dynamics.ahead(field, start, lengths),
        )
        states, spreads = np.empty((len(lengths), len(state))), []
        for index, step in enumerate(map(Transition.beside, *pairs, strict=True)):
            state = states[index] = step.propagator @ state
            if variances:
                covariance = step.carried(covariance) + step.covariance
                spreads.append(self._variances(covariance))
        return self._tables(states[:, 0], states[:, 1:]), np.array(spreads) if variances else None

    def within(self, field: Values, mean: Values, variances: bool) -> Moments:
        """At every frame, given them all."""
        system, count = self.dynamics.system(field), len(self.frames)
        states = np.empty((count, len(system.prior)))
        spreads = np.empty((count * variances, self.reduced.places.size))
        for frame, state, covariance in smoothed(system, self.series, covariances=variances):
            states[frame] = state[0]
            if variances:
                spreads[frame] = self._variances(self._joined(frame, covariance, system))
        means = domain_means(self.reduced, self.truncation, self.frames, states)
        if np.isnan(means).any():
            # In units of the mean's own noise, which may be 0.
            unit = self.mean_dynamics.system({**mean, "sigma": 1.0})
            series = mean_series(self.series.times, means)
            for frame, state, covariance in smoothed(unit, series, covariances=True):
                means[frame] = state.item()
                spreads[frame : frame + 1] += mean["sigma"] ** 2 * max(covariance.item(), 0)
        return self._tables(means, states), spreads if variances else None

    def _choices(self) -> Iterator[tuple[Values, Values]]:
        field, mean = self.fit.field, self.fit.domain_mean
        central = mean.values if mean else {"damping": 0.0, "sigma": 0.0}
        yield field.values, central
        yield from ((values, central) for values in field.neighbours)
        yield from ((field.values, values) for values in (mean.neighbours if mean else ()))

    def moments(self, predict: Callable[[Values, Values, bool], Moments]) -> tuple[Floats, Floats]:
        """(time, place): the mean and variance of what would be measured."""
        places, choices = self.reduced.places, list(self._choices())
        results = self.pool.map(lambda k: predict(*choices[k], k == 0), range(len(choices)))
        tables, variance = next(results)
        assert variance is not None
        for moved, _ in results:
            variance += places.values(moved - tables) ** 2 / 2
        return places.values(tables), variance + self.fit.unresolved_variance


def recent_frames(fit: FieldFit) -> Ints:
    return np.flatnonzero(fit.reduced.projection.shares)[-_RECENT_FRAMES:]
