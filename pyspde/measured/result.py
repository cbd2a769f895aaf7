"""The fit of a measured field."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyspde.arrays import Floats
from pyspde.inference.fit import Estimate, Fit, Interval

from . import verdicts
from .current import Current
from .export import as_dict
from .reduction import Reduced
from .settings import Settings
from .truncation import Truncation
lazy from .storage import save_fit
lazy from .summary import as_text


@dataclass(frozen=True)
class Uncertain:
    """`neighbours` lie a standard error to either side of `values`, in independent directions."""

    values: Mapping[str, float]
    names: Sequence[str]
    covariance: Floats
    neighbours: Sequence[Mapping[str, float]]

    def stderr(self, name: str) -> float:
        if name not in self.names:
            return 0.0
        return math.sqrt(self.covariance.diagonal()[self.names.index(name)])


class _Nonnegative(Estimate):
    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        low, high = super().confidence_interval(confidence_level)
        return Interval(max(low, 0), high)


class _Scale(Estimate):
    """Sigma's logarithm moves in step with gamma, so the interval is taken on that."""

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        ends = np.array(super().confidence_interval(confidence_level))
        return Interval(*(self.value * np.exp(ends / self.value - 1)).tolist())


@dataclass(frozen=True, repr=False, eq=False)
class FieldFit(Fit):
    """A `Fit` with robust standard errors, units, checks, and all that a forecast needs.

    `checks` has "residuals", and unless they were turned off, "stability" and "skill".
    `step_error` is each place's root-mean-square error over one frame, in the fitted modes.
    """

    reduced: Reduced
    settings: Settings
    truncation: Truncation
    current: Current | None
    field: Uncertain
    domain_mean: Uncertain | None
    unresolved_variance: float
    step_error: Floats
    checks: Mapping[str, Any]
    notes: Sequence[str]

    @classmethod
    def of(cls, **parts: Any) -> FieldFit:
        field, basis = parts["field"], parts["truncation"].fitted
        return cls(
            model=parts["truncation"].model(parts["settings"], parts["current"]).on(basis),
            method="likelihood",
            names=tuple(field.names),
            estimates=np.array([field.values[name] for name in field.names]),
            covariance=field.covariance,
            known={n: value for n, value in field.values.items() if n not in field.names},
            aic=2 * (len(field.names) - parts["log_likelihood"]),
            equations=basis.size,
            **parts,
        )

    def __getitem__(self, name: str) -> Estimate:
        plain = super().__getitem__(name)
        if name not in self.model.nonnegative:
            return plain
        return (_Scale if name == "sigma" else _Nonnegative)(plain.value, plain.stderr)

    def units(self, name: str) -> str:
        """Where the file has none, "length" and "time" stand for its own."""
        reduced = self.reduced
        length, time = reduced.length_unit or "length", reduced.clock.time_unit or "time"
        value = reduced.units or "value"
        return {
            "diffusivity": f"{length}²/{time}",
            "damping": f"1/{time}",
            "velocity": f"{length}/{time}",
            "noise_range": length,
            "measurement_noise": value,
            "unresolved": value,
            "sigma": f"{value} {length}^(-2 gamma) {time}^(-1/2)",
            "mean_sigma": f"{value} {time}^(-1/2)",
        }.get(name.removesuffix("_x").removesuffix("_y"), "1")

    @property
    def comparable(self) -> list[str]:
        """The estimates that refits should agree on: gamma sets sigma's units."""
        return [name for name in self.names if name not in ("sigma", "unresolved")]

    @cached_property
    def verdicts(self) -> list[str]:
        """What the checks found wrong, in plain words."""
        return verdicts.of(self)

    @cached_property
    def description(self) -> list[str]:
        """Sentences on the data and on what was done to them."""
        reduced, truncation = self.reduced, self.truncation
        places, shares = reduced.places, reduced.projection.shares
        where = " x ".join(map(str, places.shape)) + (" cells" if places.gridded else " places")
        scale, unit = (1e3, " km") if reduced.length_unit and max(places.lengths) > 1e4 else (1, "")
        sides = " x ".join(f"{side / scale:.5g}" for side in places.lengths)
        first = f"{reduced.name}: {len(reduced.times):,} frames {reduced.span}, on {where}"
        lines = [
            first + (f", {1 - shares.mean():.1%} unobserved." if shares.min() < 1 else "."),
            f"The box is {sides}{unit or ' m' * bool(reduced.length_unit)}.",
            f"Removed: {reduced.terms}.",
            "Fitted: {} x {} modes".format(*truncation.modes)
            + (
                ", as a closed system."
                if truncation.carried == truncation.modes
                else ", predicted from {} x {}.".format(*truncation.carried)
            ),
        ]
        if reduced.even_times is not reduced.times:
            lines.append("Months count as equal steps of 30.44 days.")
        return [*lines, *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """What `pyspde fit --json` prints."""
        mean, units = self.domain_mean, {"damping": "damping", "sigma": "mean_sigma"}
        more = {
            "domain_mean": mean
            and {
                name: {
                    "value": value,
                    "stderr": mean.stderr(name),
                    "units": self.units(units[name]),
                }
                for name, value in mean.values.items()
            },
            "modes": self.truncation.modes,
            "frames": len(self.reduced.times),
            "lengths": self.reduced.places.lengths,
            "distortion": self.reduced.distortion,
            "removed": str(self.reduced.terms),
            **self.checks,
            "verdicts": self.verdicts,
            "notes": self.description,
        }
        return as_dict(self, self.units, more)

    def save(self, file: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """For `pyspde.load_fit` and `pyspde forecast`."""
        save_fit(self, file, overwrite=overwrite)

    def __repr__(self) -> str:
        return as_text(self)
