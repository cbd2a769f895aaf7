"""Power variations in space and in time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ... import checks
from ...arrays import Floats
from ...errors import InputError
from ...model import Model
from .matching import LEAST_INCREMENTS, Equations, Matching
from .moments import Moment, Record


class SpatialVariation(Matching):
    """diffusivity = dx sum(sigma**2) / (2 sum(du**2)), along x at one instant or at several."""

    name = "spatial_variation"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.require_identified("sigma**2 / diffusivity", "variation")
        self.require_no_ratio()

    def equations(self, record: Record, point: Floats | None) -> Equations:
        return self.spatial(record, point)


class TemporalVariation(Matching):
    """diffusivity = 3 dt sum(sigma**4) / (pi sum(du**4)), along time at one place or at several.

    `power` = 2 uses squares instead, whose error is 12% smaller.
    """

    name = "temporal_variation"

    def __init__(self, model: Model, known: Mapping[str, float], *, power: int = 4) -> None:
        super().__init__(model, known)
        if checks.integer("power", power) not in (2, 4):
            raise InputError(f"power = {power} is not 2 or 4. Give one of them.")
        self.power = power
        if self.name == TemporalVariation.name:
            self.require_identified("sigma**4 / diffusivity", "variation")
        self.require_no_ratio()

    def equations(self, record: Record, point: Floats | None) -> Equations:
        short, long = self.temporal(record, point)
        return Equations([replace(short, power=self.power)], [(short, long)])


class Variation(TemporalVariation):
    """Both variations, from a grid of places and times, or a list of a profile and a series."""

    name = "variation"

    def equations(self, record: Record, point: Floats | None) -> Equations:
        grid, both = record.grid, Equations()
        parts = []
        if grid.time.size > LEAST_INCREMENTS:
            parts.append(super().equations(record, point))
        if grid.space.size > 4 and grid.space.size * max(grid.time.size - 1, 1) > LEAST_INCREMENTS:
            parts.append(self.spatial(record, point))
        for part in parts:
            both.moments += part.moments
            both.tests += part.tests
        return both

    def require_moments(self, moments: Sequence[Moment]) -> None:
        if len({bool(moment.increment.lag) for moment in moments}) < max(self.free.sum(), 1):
            raise InputError(
                "Increments in space identify sigma**2 / diffusivity, and those in time "
                f"sigma**4 / diffusivity. For both parameters, give over {LEAST_INCREMENTS} times "
                "at 5 or more places, or a list of a profile and a series; or give one in `known`."
            )
