"""The fit of a parameter that varies in time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from .. import profiles
from ..arrays import Floats
from .fit import Fit, tail

_PRINTED = 11


@dataclass(frozen=True, repr=False, eq=False)
class Curve(Fit):
    """The `curve` and `stderr` of one `parameter` at `times`; `fit["diffusivity(0.5)"]` is one.

    `tuning` holds the bandwidth and degree, or the sieve's size and coefficients.
    """

    parameter: str
    times: Floats
    tuning: Mapping[str, Any]

    @property
    def curve(self) -> Floats:
        return self.estimates[: len(self.times)]

    @property
    def stderr(self) -> Floats:
        return np.sqrt(self.covariance.diagonal()[: len(self.times)])

    def band(self, confidence_level: float = 0.95) -> tuple[Floats, Floats]:
        """The ends of the interval at each time."""
        margin = -NormalDist().inv_cdf(tail(confidence_level)) * self.stderr
        return self.curve - margin, self.curve + margin

    @property
    def parameters(self) -> dict[str, Any]:
        """As `simulate` takes them."""
        least = 0 if self.parameter in self.model.nonnegative else -math.inf
        curve = profiles.interpolated(self.times.tolist(), np.maximum(self.curve, least).tolist())
        constants = (name for name in self.model.parameters if name != self.parameter)
        return {self.parameter: curve} | {name: self[name].value for name in constants}

    def __repr__(self) -> str:
        lines = super().__repr__().splitlines()
        stride = math.ceil((len(self.times) - 1) / (_PRINTED - 1)) or 1
        lines[1 : 1 + len(self.times)] = lines[1 : 1 + len(self.times) : stride]
        chosen = (
            f"{key} {self.tuning[key]:.3g}" for key in ("bandwidth", "size") if key in self.tuning
        )
        return "\n".join([*lines, *chosen])
