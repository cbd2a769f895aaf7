"""Fits of one equation to parts of one record."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError
from pyspde.inference.fit import NO_NOISE
from pyspde.inference.state_space import Series, View

from .coordinates import LARGEST_GAMMA
from .current import Current
from .equation import Dynamics, FieldModel, mean_model
from .reduction import Reduced
from .settings import Settings
from .solution import Solution, solve
from .truncation import Truncation
from .twins import with_twins

Values = Mapping[str, float]
# The squared length, in standard errors, of a last step: in the fit, and in a check.
_FINE, _ROUGH = 1e-4, 0.3
# One step from the whole fit serves for a part of its frames, if it is as short as chance makes it.
_SHORT = 10.0
# Where gaps move, each point tried costs seconds. A short stretch of frames then gives the start,
# and later steps are nearly exact, as many frames make the likelihood a parabola.
_COSTLY_FINE, _COSTLY_ROUGH, _STRETCH = 3.0, 100.0, 50
# Past so many frames times modes cubed, the fit too takes that one step, which is efficient.
_ONE_STEP = 4e9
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
    _models: dict[tuple[int, ...], FieldModel] = field(default_factory=dict, init=False)

    @property
    def _has_twins(self) -> bool:
        return bool(self.settings.debias and self.reduced.terms.mean)

    def _model(self, truncation: Truncation) -> FieldModel:
        """Kept, as a model builds its matrices once."""
        key = (*truncation.modes, *truncation.carried, *truncation.outer)
        if key not in self._models:
            self._models[key] = truncation.model(self.settings, self.current)
        return self._models[key]

    def _remainders(self, series: Series) -> tuple[float, float]:
        is_costly = self.reduced.projection.has_moving_gaps and len(series) > 2 * _STRETCH
        if not is_costly:
            return _FINE, _ROUGH
        is_one_step = len(series) * series.values.shape[2] ** 3 > _ONE_STEP
        return _COSTLY_ROUGH if is_one_step else _COSTLY_FINE, _COSTLY_ROUGH

    def rough(self, truncation: Truncation, series: Series, start: Values | None) -> Solution:
        """Near enough for a check."""
        start = self._pilot(truncation, series, start) or start
        return self.solve(truncation, series, start, self._remainders(series)[1])

    def fine(self, truncation: Truncation, series: Series, start: Values | None) -> Solution:
        """With twins, if the bias from what was removed is to be undone."""
        series = series[measured(series)]
        remainder, pilot = self._remainders(series)[0], self._pilot(truncation, series, start)
        if not self._has_twins:
            return self.solve(truncation, series, pilot or start, remainder)
        pilot = pilot or self.rough(truncation, series, start).values
        dynamics = truncation.dynamics(self._model(truncation), series.times)
        return self.solve(truncation, self._twinned(series, dynamics, pilot), pilot, remainder)

    def part(
        self,
        truncation: Truncation,
        series: Series,
        whole: Solution,
        frames: slice,
        *,
        is_same: bool = True,
    ) -> Solution:
        """A check on some frames of the whole fit's series or, unless `is_same`, of one like it."""
        remainder, start = self._remainders(series)[1], whole.values
        if frames.step is None:
            maximum, length = whole.maximum.of_frames(frames)
            if length < _COSTLY_ROUGH and len(maximum.scores) > _STRETCH / 2:
                stepped = replace(whole, maximum=maximum)
                if length < max(remainder, _SHORT * is_same):
                    return stepped
                start = stepped.values
        return self.solve(truncation, series[measured(series)[frames]], start, remainder)

    def _pilot(self, truncation: Truncation, series: Series, start: Values | None) -> Values | None:
        """From the stretch of a costly series that has the most measurements."""
        if self._remainders(series)[1] == _ROUGH:
            return None
        first = int(np.convolve(series.seen.sum(axis=1), np.ones(_STRETCH), "valid").argmax())
        with contextlib.suppress(InputError):
            stretch = series[np.arange(first, first + _STRETCH)]
            if (pilot := self.solve(truncation, stretch, start, _COSTLY_FINE)).maximum.converged:
                return pilot.values
        return None

    def _twinned(self, series: Series, dynamics: Dynamics, values: Values) -> Series:
        reduced = self.reduced
        if not self._has_twins:
            return series
        times = reduced.times[np.searchsorted(reduced.even_times, series.times)]
        with contextlib.suppress(np.linalg.LinAlgError):
            return with_twins(
                series, dynamics.system(values), reduced.terms.at(reduced.clock, times)
            )
        return series

    def solve(
        self, truncation: Truncation, series: Series, start: Values | None, remainder: float
    ) -> Solution:
        series = series[measured(series)]
        if len(series) < 2 or not series.seen.any():
            raise InputError(
                "Fewer than two frames have measurements at two or more places. Give a longer "
                "record, or round the times so that places share them."
            )
        if not np.ptp(series.values[:, 0], axis=0).any():
            raise InputError(NO_NOISE)
        model = self._model(truncation)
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
        dynamics = truncation.dynamics(model, series.times)
        return solve(dynamics, series, known, start, remainder, self.pool)

    def solve_mean(self, times: Floats, means: Floats) -> Solution | None:
        """None if the domain mean is constant, as it is in most simulations."""
        if np.ptp(means) ** 2 <= 1e-12 * self.reduced.projection.squares.mean():
            return None
        dynamics = mean_dynamics(self.reduced, times)
        series, fastest = mean_series(times, means), _FASTEST_DAMPING / dynamics.step
        # With no memory to be seen, damping and sigma are one number.
        with contextlib.suppress(InputError):
            pilot = solve(dynamics, series, {}, None, _ROUGH, self.pool)
            if pilot.maximum.converged and pilot.values["damping"] < fastest:
                twinned = self._twinned(series, dynamics, pilot.values)
                solution = solve(dynamics, twinned, {}, pilot.values, _FINE, self.pool)
                return solution.debiased(solution)
        return solve(dynamics, series, {"damping": fastest}, None, _FINE, self.pool)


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
