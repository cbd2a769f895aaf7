"""Where a simulation is observed."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from . import checks, continuum
from .arrays import Floats
from .errors import InputError
from .model import Model

MOST_POINTS = 10**7


def positions(model: Model, points: Any, width: float) -> Floats:
    """Increasing positions, or (point, axis) if there are several axes."""
    lengths = np.array(model.basis.lengths)
    if isinstance(points, Mapping):
        if set(points) != {"start", "stop", "count"}:
            raise InputError(f"points = {points} must have the keys start, stop and count.")
        start, stop = (checks.number(key, points[key]) for key in ("start", "stop"))
        points = np.linspace(
            start, stop, checks.integer("count", points["count"], most=MOST_POINTS)
        )
    elif isinstance(points, Integral):
        count = checks.integer("points", points, most=MOST_POINTS)
        points = np.arange(1, count + 1) / (count + 1) * lengths[0]
    places = np.atleast_1d(checks.finite_array("points", points))
    if places.shape[1:] != (() if len(lengths) == 1 else lengths.shape) or not places.size:
        raise InputError(
            f"points has shape {places.shape}, on {len(lengths)} axes. Give a list of positions, "
            "each a pair such as [x, y] if there are two axes."
        )
    if places.ndim == 1:
        places = np.sort(places)
        if (np.diff(places) <= 1e-12 * abs(places).max()).any():
            raise InputError("points holds a position twice. Give each once.")
    elif width:
        raise InputError("width applies on one axis only. Leave it out.")
    if continuum.form(model) == "line":
        return places
    room = np.minimum(places, lengths - places) - width / 2
    if (outside := room < -1e-9 * lengths).any():
        raise InputError(
            f"The point {places[np.nonzero(outside)[0][0]]} reaches outside the domain, which "
            f"runs from 0 to {', '.join(f'{side:g}' for side in lengths)}. Move it inside."
        )
    return np.asarray(places.clip(0, lengths))
