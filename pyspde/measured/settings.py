"""What a user may choose about a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from pyspde import checks
from pyspde.errors import InputError
from pyspde.observations.options import READING
from pyspde.study.settings import Table, arguments, plain

MOST_MODES = 1600
REMOVABLE = ("auto", "none", "mean", "seasonal", "trend")


class _Keywords:
    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """None stands for the default. The reading options are left to their reader."""
        given = {k: plain(v) for k, v in keywords.items() if v is not None and k not in READING}
        if cls is SensorSettings and (foreign := [key for key in given if key in _FIELDS_ONLY]):
            raise InputError(
                f"--{foreign[0].replace('_', '-')} applies to fields, not to sensors. Drop it."
            )
        return cls(**arguments(cls, given, others=READING))


@dataclass(frozen=True, kw_only=True)
class Settings(_Keywords):
    """For a field: the keywords of `fit`, and the keys of a model file."""

    modes: Any = None
    """How many along x and y. By default about 110 in all, in the shape of the box."""
    anisotropic: bool = False
    """Fit `diffusivity_x` and `diffusivity_y` in place of `diffusivity`."""
    damping: bool = True
    drift: bool = True
    """Fit a uniform `velocity_x` and `velocity_y`."""
    noise_range: bool = False
    """Give the noise the amplitude sigma (eigenvalue + noise_range**-2)**-gamma."""
    measurement_noise: bool | None = None
    """Fit white noise in each measurement. By default, if there are gaps or it is evident."""
    known: Table | None = None
    """Parameters held at given values, in the units of the results."""
    remove: Any = "auto"
    """From each place: "mean", "seasonal", "trend" or a list of them, "none", or "auto"."""
    debias: bool = True
    """Undo the bias that comes from estimating what is removed."""
    closed: bool = False
    """The field has no modes beyond those fitted."""
    holdout: int | None = None
    """How many frames at the end test the forecasts. By default a quarter."""
    checks: bool = True
    """Refit with other modes and frames, and test forecasts."""

    def __post_init__(self) -> None:
        if self.holdout is not None:
            checks.integer("holdout", self.holdout, least=0)
        if self.modes is not None:
            modes = [checks.integer("modes", count) for count in checks.listed(self.modes)]
            if len(modes) != 2 or not 3 <= modes[0] * modes[1] <= MOST_MODES:
                raise InputError(
                    f"modes = {modes} will not do. Give two numbers, along x and y, whose product "
                    f"is from 3 to {MOST_MODES:,}."
                )
        if len(self.removed) > 1 and {"auto", "none"} & self.removed:
            raise InputError(f"remove = {self.remove} contradicts itself. Give auto or none alone.")

    @property
    def removed(self) -> set[str]:
        names = checks.listed(self.remove) or ["none"]
        return {checks.choice("thing to remove", name, REMOVABLE) for name in names}


@dataclass(frozen=True, kw_only=True)
class SensorSettings(_Keywords):
    """The same for sensors on a line. Lengths are in the file's numbers."""

    method: str | None = None
    equation: str = "heat"
    walls: Any = None
    boundary: str = "dirichlet"
    positions: Any = None
    width: float | None = None
    shapes: int = 1
    damping: bool = False
    drift: bool = False
    measurement_noise: bool | None = None
    known: Table | None = None


_OF_FIELDS, _OF_SENSORS = ({key.name for key in fields(own)} for own in (Settings, SensorSettings))
_FIELDS_ONLY, SENSORS_ONLY = {*_OF_FIELDS, "current"} - _OF_SENSORS, _OF_SENSORS - _OF_FIELDS
