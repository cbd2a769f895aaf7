"""Which modes are fitted, and which others are carried to keep hidden modes away from them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.basis import Basis
from pyspde.errors import InputError
from pyspde.inference.state_space import Series

from .current import Current
from .equation import Dynamics, FieldModel, field_model
from .places import Places
from .projection import ALIASED, Projection
from .reduction import WIDEST_MARGIN
from .settings import Settings
from .views import as_series, inner_first

# A filter over moving gaps costs the cube of the modes at every frame.
_NARROW_MARGIN = 2
# Power that falls by this factor from one mode to the next has ended, but for rounding.
_CLIFF = 1e-5
# A smaller share of gaps aliases too little to be told from measurement noise.
_FEW_GAPS = 0.03


@dataclass(frozen=True)
class Truncation:
    """Counts along each axis. Gaps alias the modes from `carried` to `outer` into the others."""

    places: Places
    modes: Sequence[int]
    carried: Sequence[int]
    outer: Sequence[int]

    @cached_property
    def fitted(self) -> Basis:
        return self.places.basis(self.modes)

    @cached_property
    def wide(self) -> Basis:
        return self.places.basis(self.carried)

    @cached_property
    def order(self) -> Ints:
        return inner_first(self.wide, self.fitted)

    def series(
        self, projections: Sequence[Projection], times: Floats, pool: Executor
    ) -> list[Series]:
        return as_series(
            projections, times, self.fitted, self.wide, self.places.basis(self.outer), pool
        )

    def model(self, settings: Settings, current: Current | None) -> FieldModel:
        aliased = self.outer != self.carried
        return field_model(self.fitted, settings, current, aliased=aliased).on(self.wide)

    def dynamics(self, model: FieldModel, times: Floats) -> Dynamics:
        return Dynamics(model, self.order, times, self.places.size)

    def shrunk(self, share: float, projection: Projection, settings: Settings) -> Truncation:
        modes = [max(int(share * count + 0.5), min(count, 2)) for count in self.modes]
        carried = np.add(modes, 0 if settings.closed else _margin(projection))
        carried = np.minimum(carried, self.carried)
        outer = np.minimum(carried + _aliased(self.places, projection, settings), self.outer)
        return Truncation(self.places, modes, carried.tolist(), outer.tolist())


def _margin(projection: Projection) -> int:
    return _NARROW_MARGIN if projection.has_moving_gaps else WIDEST_MARGIN


def _aliased(places: Places, projection: Projection, settings: Settings) -> int:
    return ALIASED * (places.gridded and not settings.closed and projection.gaps > _FEW_GAPS)


def _extent(projection: Projection) -> list[int]:
    """How many modes along each axis hold anything, as a smoothed or simulated field may end."""
    if not projection.is_whole:
        return list(projection.sums.shape[1:])
    power = (np.diff(projection.sums[projection.shares > 0], axis=0) ** 2).sum(axis=0)
    extent = []
    for axis in 1, 0:
        beyond = np.maximum.accumulate(power.max(axis=axis)[::-1])[::-1]
        extent.append(1 + int(np.argmax(np.append(beyond[1:] < _CLIFF * beyond[:-1], True))))
    return extent


def outside_squares(
    projection: Projection, series: Series, fitted_only: bool
) -> tuple[Floats, Ints]:
    """What each frame's mean and modes leave of its mean square, and how many values they take."""
    ranks = np.array([len(v.modes) if fitted_only else len(v.rows) for v in series.views])
    inside = (series.values[:, 0] ** 2 * (np.arange(series.values.shape[2]) < ranks[:, None])).sum(
        1
    )
    outside = projection.squares - projection.shares * projection.means**2 - inside
    return np.maximum(outside, 0), ranks + (projection.shares > 0)


def _margin_is_noise(projection: Projection, series: Series, places: int) -> bool:
    """Whether the carried modes hold no more than the white noise that is beyond them."""
    (wide, wide_ranks), (narrow, ranks) = (
        outside_squares(projection, series, fitted_only) for fitted_only in (False, True)
    )
    within, beyond = (wide_ranks - ranks).sum(), (projection.shares * places - wide_ranks).sum()
    if min(within, beyond) < 1000:
        return False
    floor = wide.sum() / beyond + 1e-12 * projection.squares.sum() / within
    return bool((narrow - wide).sum() / within < 1.15 * floor)


def choose(
    places: Places,
    projections: Sequence[Projection],
    times: Floats,
    modes: Sequence[int],
    settings: Settings,
    pool: Executor,
) -> tuple[Truncation, list[Series], list[str]]:
    """The truncation nearest to `modes` that the record supports, its series, and notes."""
    projection = projections[0]
    extent, notes = _extent(projection), []
    if (np.array(modes) > extent).any():
        modes = np.minimum(modes, extent).tolist()
        if modes[0] * modes[1] < 3:
            raise InputError("The field hardly varies from place to place. Choose a larger --box.")
        notes.append(f"The field has nothing beyond {modes[0]} x {modes[1]} modes.")
    carried = np.minimum(np.add(modes, 0 if settings.closed else _margin(projection)), extent)
    if places.gridded and not settings.closed:
        # The finest modes of a grid are moved by finer ones that it cannot show.
        room = np.where(np.equal(extent, places.shape), np.subtract(extent, _NARROW_MARGIN), modes)
        if (fewer := np.minimum(modes, np.maximum(room, 2)).tolist()) != list(modes):
            modes = fewer
            notes.append(
                f"The grid's finest modes only serve to predict the first {modes[0]} x {modes[1]}."
            )
    outer = carried
    if aliased := _aliased(places, projection, settings):
        outer = np.minimum(carried + aliased, places.shape)
    truncation = Truncation(places, modes, carried.tolist(), outer.tolist())
    series = truncation.series(projections, times, pool)
    if _margin_is_noise(projection, series[0], places.size):
        truncation = Truncation(places, modes, modes, modes)
        series = truncation.series(projections, times, pool)
    return truncation, series, notes
