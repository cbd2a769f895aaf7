"""What a study will simulate, as its estimator is told before any data exist."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Design:
    """Each replication pools `paths` records of `frames` steps, each of length `step`.

    `parameters` and `settings` are the arguments of `simulate`. Estimates never read `parameters`:
    they choose routes and fill the summary. `complete` says that all simulated modes are observed.
    """

    parameters: Mapping[str, Any]
    settings: Mapping[str, Any]
    step: float
    frames: int
    complete: bool
    paths: int = 1

    @property
    def duration(self) -> float:
        return float(self.settings["dt"] * self.settings["steps"])

    @property
    def varying(self) -> list[str]:
        """The parameters that are functions of time."""
        return [name for name, value in self.parameters.items() if callable(value)]
