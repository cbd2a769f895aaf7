"""The coordinates of the search, in which the likelihood is nearer a parabola than in parameters.

The noise's common factor is its typical amplitude, and the other noises are ratios of variances.
At a typical eigenvalue, `noise_range` is the share of range**-2 in eigenvalue + range**-2, and
`gamma` is the spectrum's slope.
"""

import math
from collections.abc import Mapping

import numpy as np

from pyspde.arrays import Floats

from .equation import NOISES, Dynamics

# Beyond this the spectrum could overflow.
LARGEST_GAMMA = 8.0


class Coordinates:
    def __init__(self, dynamics: Dynamics, counted: int, known: Mapping[str, float]) -> None:
        self.dynamics, self.known = dynamics, known
        self.fitted = dynamics.order[:counted]
        model = dynamics.model
        self.estimated = tuple(name for name in model.parameters if name not in known)
        # A known measurement noise sets the common factor, and the ratio then stands for sigma.
        self.is_pinned = bool(known.get("measurement_noise")) and "sigma" not in known
        self.profiled = "sigma" not in known and not self.is_pinned
        self.names = self.estimated[: -1 if self.profiled else None]
        self.nonnegative = model.nonnegative
        self._eigenvalue = math.exp(model.log_eigenvalues[self.fitted].mean())
        self._unit = math.sqrt(dynamics.step * dynamics.places)
        self._unresolved_unit = math.sqrt(dynamics.step * counted)

    def _level(self, values: Mapping[str, float]) -> np.float64:
        return np.float64(np.exp(np.log(self.dynamics.model.spectrum(values)[self.fitted]).mean()))

    def values(self, point: Floats, factor: float = 1.0) -> dict[str, float]:
        own = dict(zip(self.names, point, strict=True))
        values = {**self.known, **own}
        if "noise_range" in own:
            rest = np.maximum(1 - own["noise_range"], 0)
            values["noise_range"] = np.sqrt(rest / own["noise_range"] / self._eigenvalue)
            if "gamma" in own:
                values["gamma"] /= rest
        level = self._level(values)
        if self.is_pinned:
            factor = values["measurement_noise"] / np.sqrt(own["sigma"]) / self._unit
        elif not self.profiled:
            factor = values["sigma"] * level
        if "sigma" not in self.known:
            values["sigma"] = factor / level
        if "measurement_noise" in own:
            values["measurement_noise"] = np.sqrt(own["measurement_noise"]) * factor * self._unit
        if "unresolved" in own:
            values["unresolved"] = np.sqrt(own["unresolved"]) * factor * self._unresolved_unit
        return values

    def point(self, values: Mapping[str, float]) -> Floats:
        """To start from."""
        own = dict(values)
        if "noise_range" in self.names:
            own["noise_range"] = 1 / (1 + values["noise_range"] ** 2 * self._eigenvalue)
            own["gamma"] *= 1 - own["noise_range"]
            if "gamma" in self.names:
                # A start against the limit of gamma could not tell which way the data press.
                most = max(1 - 2 * own["gamma"] / LARGEST_GAMMA, 0)
                own["noise_range"] = min(own["noise_range"], most)
        factor = values["sigma"] * self._level(values)
        own["unresolved"] = (values.get("unresolved", 0) / factor / self._unresolved_unit) ** 2
        own["measurement_noise"] = (values.get("measurement_noise", 0) / factor / self._unit) ** 2
        own["sigma"] = own["measurement_noise"]
        return np.array([own[name] for name in self.names])

    def first_guess(self) -> Floats:
        step = self.dynamics.step
        diffusivity = 0.2 / (step * self._eigenvalue)
        guesses = {
            "damping": 0.05 / step,
            "gamma": 0.5,
            "measurement_noise": 0.1,
            "unresolved": 0.1,
            "sigma": 0.1,
        }
        return np.array(
            [
                diffusivity if "diffusivity" in name else guesses.get(name, 0.0)
                for name in self.names
            ]
        )

    def nudges(self, point: Floats) -> Floats:
        own, dynamics = dict(zip(self.names, point, strict=True)), self.dynamics
        return np.array(
            [
                1e-6 * (value + 0.1) if name in NOISES else dynamics.nudge(name, own)
                for name, value in own.items()
            ]
        )
