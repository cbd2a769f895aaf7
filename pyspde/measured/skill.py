"""Forecasts of frames that a fit has not seen, beside persistence and climatology."""

import numpy as np

from pyspde.arrays import Floats
from pyspde.inference.state_space import Series, System, filtered

MOST_LEADS = 6


def advanced(system: System, states: Floats, first: int) -> Floats:
    """States at frames `first`, `first` + 1, ..., each moved on by a frame."""
    steps, result = system.steps[first : first + len(states)], np.empty_like(states)
    for step in np.unique(steps):
        result[steps == step] = states[steps == step] @ system.transitions[step].propagator.T
    return result


def filtered_means(system: System, series: Series) -> Floats:
    return np.concatenate([run.means[:, 0] for run in filtered(system, series)])


def _error(series: Series, shares: Floats, first: int, states: Floats) -> float:
    """The root mean square over measured places, in the fitted modes, for frames from `first`."""
    total = 0.0
    for view, values, state in zip(
        series.views[first:], series.values[first:, 0], states, strict=True
    ):
        count = len(view.modes)
        expected = state[:count] if view.whole else view.rows[:count] @ state
        total += ((values[:count] - expected) ** 2).sum()
    return float(np.sqrt(total / shares[first:].sum()))


def scores(system: System, series: Series, shares: Floats, training: int) -> list[dict[str, float]]:
    """A row for each lead. Forecasts start from frame `training` - 1 and each later one."""
    origin = training - 1
    states = filtered_means(system, series)[origin:]
    # Persistence repeats a full frame as it was measured, and a gappy one as it was analysed.
    is_whole = np.array([view.whole for view in series.views[origin:]])
    latest, rows = np.where(is_whole[:, None], series.values[origin:, 0], states), []
    for lead in range(1, min(MOST_LEADS, len(series) - training) + 1):
        states = advanced(system, states[:-1], origin + lead - 1)
        forecasts = {"model": states, "persistence": latest[:-lead], "climatology": 0 * states}
        errors = {name: _error(series, shares, origin + lead, f) for name, f in forecasts.items()}
        rows.append({"lead": lead, "forecasts": len(states), **errors})
    return rows
