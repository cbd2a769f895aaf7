"""How the estimates move with the truncation, the sampling interval and the period."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pyspde.errors import InputError
from pyspde.inference.state_space import Series

from .fitter import Fitter
from .solution import Solution
from .truncation import Truncation

Row = dict[str, Any]
_SHARES = (1 / 3, 2 / 3)


def row(label: str, solution: Solution) -> Row:
    if not solution.maximum.converged:
        return {"label": label, "problem": "The search did not converge."}
    errors = np.sqrt(solution.covariance.diagonal()).tolist()
    stderr = dict(zip(solution.coordinates.estimated, errors, strict=True))
    values = {n: {"value": v, "stderr": stderr.get(n, 0.0)} for n, v in solution.values.items()}
    return {"label": label, "parameters": values}


def _attempt(label: str, make: Callable[[], Solution]) -> tuple[Row, Solution | None]:
    try:
        solution = make()
    except InputError as error:
        return {"label": label, "problem": str(error).partition(". ")[0] + "."}, None
    return row(label, solution), solution if solution.maximum.converged else None


def modes_label(truncation: Truncation) -> str:
    return "{} x {} modes".format(*truncation.modes)


def coarser(fitter: Fitter, truncation: Truncation) -> tuple[list[Row], Mapping[str, float] | None]:
    """Fits with fewer modes, and the last one's values: a cheap way to a good start."""
    reduced, rows, start, done = fitter.reduced, [], None, [list(truncation.modes)]
    for share in _SHARES:
        smaller = truncation.shrunk(share, reduced.projection, fitter.settings)
        if smaller.modes in done or smaller.fitted.size < 3:
            continue
        done.append(list(smaller.modes))
        (series,) = smaller.series([reduced.projection], reduced.even_times, fitter.pool)
        result, solution = _attempt(
            modes_label(smaller), partial(fitter.rough, smaller, series, start)
        )
        rows.append(result)
        start = solution.values if solution else None
    return rows, start


def parts(
    fitter: Fitter, truncation: Truncation, series: Series, whole: Solution
) -> dict[str, list[Row]]:
    """Refits of every second frame, and of each half. What was removed stays as it is."""
    middle = len(whole.series) // 2

    def refit(label: str, frames: slice) -> Row:
        return _attempt(label, partial(fitter.part, truncation, series, whole, frames))[0]

    return {
        "interval": [row("every frame", whole), refit("every second frame", slice(0, None, 2))],
        "period": [
            refit("first half", slice(middle + 1)),
            refit("second half", slice(middle, None)),
        ],
    }
