"""The coordinates in which nonlinear fits search, and the way back to parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...arrays import Floats
from ...model import Model
from ..fit import Estimates, by_name


class Unknowns:
    """A point holds the unknown terms' factors, in which the drift is linear, then any gamma, then
    any log sigma."""

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        self.model, self.known = model, known
        self.names = tuple(name for name in model.parameters if name not in known)
        self.drift = [name for name in model.terms if name not in known]
        self.has_sigma = "sigma" not in known
        is_bounded = (
            n in model.nonnegative - {"sigma"} - model.dividing.keys() for n in self.names
        )
        self.bounded = np.array(list(is_bounded), bool)

    def values(self, points: Floats) -> dict[str, Floats]:
        values = by_name(self.names, points, self.known)
        if self.has_sigma:
            values["sigma"] = np.exp(points[:, -1])
        for name, top in self.model.dividing.items():
            if name in self.drift:
                values[name] = values[top] / values[name]
        return values

    def factors(self, points: Floats) -> dict[str, Any]:
        own = dict(zip(self.drift, points.T, strict=False))
        return self.model.factors(self.values(points)) | own

    def shares(self, name: str) -> dict[str, float]:
        """By how much each term's factor rises with this unknown."""
        divided = (n for n, top in self.model.dividing.items() if top == name and n in self.known)
        return {name: 1.0, **{n: 1 / self.known[n] for n in divided}}

    def reported(self, result: Estimates) -> Estimates:
        """From points to parameters."""
        values = self.values(result.values)
        slopes = np.tile(np.eye(len(self.names)), (len(result.values), 1, 1))
        if self.has_sigma:
            slopes[:, -1, -1] = values["sigma"]
        for name, top in self.model.dividing.items():
            if name in self.drift:
                index, factor = self.names.index(name), result.values[:, self.names.index(name)]
                slopes[:, index, index] = -values[name] / factor
                if top in self.drift:
                    slopes[:, index, self.names.index(top)] = 1 / factor
                for row in np.flatnonzero(~(values[name] > 0) | np.isinf(values[name])):
                    why = f"The data show no positive, finite {name}. Fix it with `known`."
                    result.problems.setdefault(int(row), why)
        result.values = np.column_stack([values[name] for name in self.names])
        result.covariance = slopes @ result.covariance @ slopes.swapaxes(1, 2)
        return result
