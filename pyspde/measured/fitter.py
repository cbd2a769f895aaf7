"""Fits of one equation to parts of one record."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError
from pyspde.inference.fit import NO_NOISE
from pyspde.inference.state_space import Series, View

from .equation import Current, Dynamics, mean_model
from .reduction import Reduced
from .settings import Settings
from .solution import LARGEST_GAMMA, Solution, solve
from .truncation import Truncation

# The squared length of a last step, in standard errors: for the fit itself, and for a check.
_REMAINDERS = {"fit": 1e-4, "check": 0.3}
# Each point tried costs seconds where gaps move.
_COSTLY_REMAINDERS = {"fit": 0.3, "check": 10.0}
# The domain mean cannot be seen to forget faster than this, for each frame.
_FASTEST_DAMPING = 3.0


def measured(series: Series) -> Ints:
    """The frames that show something of the modes."""
    return np.flatnonzero([len(view.rows) for view in series.views])


@dataclass(frozen=True)
class Fitter:
    reduced: Reduced
    settings: Settings
    current: Current | None
    pool: Executor

    def solve(
        self,
        truncation: Truncation,
        series: Series,
        start: Mapping[str, float] | None,
        purpose: str,
        remainder: float | None = None,
    ) -> Solution:
        series = series[measured(series)]
        if len(series) < 2 or not series.seen.any():
            raise InputError(
                "Fewer than two frames have measurements at two or more places. Give a longer "
                "record, or round the times so that places share them."
            )
        if not np.ptp(series.values, axis=0).any():
            raise InputError(NO_NOISE)
        model = truncation.model(self.settings, self.current)
        known = model.checked(self.settings.known or {}, partial=True)
        if 0 in (known.get("sigma"), known.get("noise_range")):
            raise InputError("A known sigma or noise_range cannot be 0. Give a number above it.")
        if "unresolved" in known:
            raise InputError(
                "unresolved depends on the modes, so it cannot be known. Leave it out."
            )
        if known.get("gamma", 0) > LARGEST_GAMMA:
            raise InputError(
                f"gamma = {known['gamma']:g} is past the limit. Give {LARGEST_GAMMA:g} or less."
            )
        remainders = _COSTLY_REMAINDERS if self.reduced.projection.has_moving_gaps else _REMAINDERS
        dynamics = truncation.dynamics(model, series.times)
        return solve(dynamics, series, known, start, remainder or remainders[purpose], self.pool)

    def corrected(self, solution: Solution) -> Solution:
        """Without the bias from what was removed."""
        reduced = self.reduced
        if not (self.settings.debias and reduced.terms.mean and solution.maximum.converged):
            return solution
        times = reduced.times[np.searchsorted(reduced.even_times, solution.series.times)]
        return solution.debiased(reduced.terms.at(reduced.clock, times))

    def solve_mean(self, times: Floats, means: Floats) -> Solution | None:
        """None if the domain mean is constant, as it is in most simulations."""
        if np.ptp(means) ** 2 <= 1e-12 * self.reduced.projection.squares.mean():
            return None
        dynamics = mean_dynamics(self.reduced, times)
        series, fastest = mean_series(times, means), _FASTEST_DAMPING / dynamics.step
        try:
            solution = solve(dynamics, series, {}, None, _REMAINDERS["fit"], self.pool)
            if solution.maximum.converged and solution.values["damping"] < fastest:
                return self.corrected(solution)
        except InputError:
            pass  # With no memory to be seen, damping and sigma are one number.
        return solve(dynamics, series, {"damping": fastest}, None, _REMAINDERS["fit"], self.pool)


def mean_dynamics(reduced: Reduced, times: Floats) -> Dynamics:
    return Dynamics(mean_model(reduced.places.lengths), np.arange(1), times, 1)


def mean_series(times: Floats, means: Floats) -> Series:
    """NaN marks a frame without measurements."""
    seen, unseen = View(np.eye(1), np.arange(1), whole=True), View(np.zeros((0, 1)), np.arange(0))
    views = [unseen if np.isnan(mean) else seen for mean in means]
    return Series(times, views, np.nan_to_num(means)[:, None, None], 1)


def domain_means(reduced: Reduced, truncation: Truncation, frames: Ints, states: Floats) -> Floats:
    """The mean over the whole box: that of the measurements, less what the modes add to it."""
    projection = reduced.projection
    means = projection.means[frames]
    if not projection.is_whole:
        shares = np.array([projection.mode_means(frame, truncation.wide) for frame in frames])
        means = means - (shares[:, truncation.order] * states).sum(axis=1)
    return np.where(projection.shares[frames] > 0, means, np.nan)
