"""What a user may choose about a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pyspde import checks
from pyspde.errors import InputError
from pyspde.study.settings import Table, arguments, plain

MOST_MODES = 1600
REMOVABLE = ("auto", "none", "mean", "seasonal", "trend")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `fit` beside the reading options, and the keys of a model file."""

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

    @classmethod
    def of(cls, keywords: Mapping[str, Any], others: tuple[str, ...] = ()) -> Self:
        """None stands for the default. `others` are keys that belong elsewhere."""
        given = {key: value for key, value in plain(keywords).items() if value is not None}
        return cls(**arguments(cls, given, others=others))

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
