"""Prior distributions, and the posterior of one parameter under a normal likelihood."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import stats

from .. import checks
from ..arrays import Floats
from ..errors import InputError

# Log densities this far below the peak are left out.
_DEPTH = 25.0
_UNIT = np.linspace(-1, 1, 129)
# Cells that crowd towards the ends resolve a density that is singular at a bound.
_CROWDED = (1 - np.cos(np.linspace(0, np.pi, 513))) / 2


@dataclass(frozen=True)
class Cells:
    """A distribution for each row, with the probabilities `masses` between `edges`."""

    edges: Floats
    masses: Floats

    def moments(self) -> tuple[Floats, Floats]:
        middles = (self.edges[:, 1:] + self.edges[:, :-1]) / 2
        mean = (self.masses * middles).sum(1)
        return mean, (self.masses * (middles - mean[:, None]) ** 2).sum(1)

    def quantile(self, row: int, level: float) -> float:
        return float(np.interp(level, np.append(0, self.masses[row].cumsum()), self.edges[row]))


class Prior:
    """From a SciPy distribution, a table of its name and arguments, a density, or None for flat.

    It is cut off below `least`. A normal prior is kept apart, in `normal`, as it is conjugate.
    """

    def __init__(self, name: str, given: Any, least: float) -> None:
        self.name, self.bounds = name, (least, math.inf)
        self.normal: tuple[float, float] | None = None
        self.landmarks = np.zeros(0)
        if isinstance(given, Mapping):
            given = _distribution(name, dict(given))
        if hasattr(given, "logpdf"):
            low, high = given.support()
            if not high > max(low, least):
                raise InputError(
                    f"The prior of {name} allows no value that the model does. Check its arguments."
                )
            if getattr(getattr(given, "dist", None), "name", "") == "norm":
                self.normal, given = (float(given.mean()), float(given.var())), None
            else:
                self.bounds = max(low, least), high
                quantile = getattr(given, "ppf", None) or given.icdf
                marks = quantile(1 / (1 + np.exp(-20 * _UNIT)))
                self.landmarks = marks[np.isfinite(marks)]
        elif given is not None and not callable(given):
            raise InputError(
                f"The prior of {name} is {given!r}. Give a distribution such as "
                "scipy.stats.norm(1, 0.2), or a function that returns a density."
            )
        self.shape = given

    def _log_density(self, values: Floats) -> Floats:
        if self.shape is None:
            return np.zeros_like(values)
        if hasattr(self.shape, "logpdf"):
            return np.asarray(self.shape.logpdf(values))
        densities = checks.real_array(f"The prior of {self.name}", self.shape(values))
        if (densities < 0).any():
            raise InputError(
                f"The prior of {self.name} is negative. Return a density, not its log."
            )
        return np.log(densities) + 0 * values

    def posterior(self, mean: Floats, variance: Floats) -> Cells:
        """Under the likelihood N(mean, variance), leaving out `normal`."""
        centre, sd = mean[:, None], np.sqrt(variance)[:, None]

        def weighed(edges: Floats) -> tuple[Floats, Floats]:
            edges = np.sort(np.clip(edges, *self.bounds), axis=1)
            middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges, axis=1)
            logs = self._log_density(middles) - ((middles - centre) / sd) ** 2 / 2 + np.log(widths)
            logs = np.where((widths > 0) & ~np.isnan(logs), logs, -np.inf)
            return edges, logs - logs.max(axis=1, keepdims=True)

        # The peak may lie by the likelihood, by the prior, by a bound, or anywhere between.
        nearest = np.clip(centre, *self.bounds)
        marks = np.broadcast_to(self.landmarks, (len(mean), len(self.landmarks)))
        edges = np.hstack([nearest + sd * np.sinh(6 * _UNIT) / 2, marks])
        for _ in range(2):
            edges, logs = weighed(edges)
            is_deep = ~(logs > -_DEPTH)
            first = np.maximum(is_deep.argmin(1) - 1, 0)
            last = np.minimum(logs.shape[1] - is_deep[:, ::-1].argmin(1) + 1, logs.shape[1])
            low, high = (np.take_along_axis(edges, end[:, None], 1) for end in (first, last))
            edges = np.hstack([low + (high - low) * _CROWDED, np.clip(marks, low, high)])
        edges, logs = weighed(edges)
        masses = np.exp(logs)
        return Cells(edges, masses / masses.sum(axis=1, keepdims=True))


def _distribution(name: str, table: dict[str, Any]) -> Any:
    kinds = [key for key, kind in vars(stats).items() if isinstance(kind, stats.rv_continuous)]
    kind = table.pop("name", None)
    if kind not in kinds:
        raise checks.unknown(
            f"prior for {name}; any continuous one of scipy.stats will do:",
            kind,
            ["norm", "lognorm", "gamma", "invgamma", "uniform", "loguniform", "t"],
        )
    try:
        return getattr(stats, kind)(**{key: checks.number(key, v) for key, v in table.items()})
    except TypeError:
        shapes = getattr(stats, kind).shapes
        raise InputError(
            f"The prior {kind} of {name} takes {f'{shapes}, ' if shapes else ''}loc and scale. "
            f"It was given {', '.join(table) or 'nothing'}."
        ) from None
