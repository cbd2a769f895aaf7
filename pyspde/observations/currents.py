"""A measured current, as a flow in a record's frame and units."""

import math
import re
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pyspde.arrays import Floats
from pyspde.errors import InputError

from . import names, sources, units
from .clock import span
from .field import Field, locate
from .options import Options, Remarks, remarking
from .plane import Plane, flatten
from .record import Record

if TYPE_CHECKING:
    from pyspde.flows import Flow

_MOST_CELLS = 256
_LEAST_CELLS = 8
_STANDARD = {"u": r"eastward|(^|_)x_(velocity|wind)", "v": r"northward|(^|_)y_(velocity|wind)"}
_USUAL = r"(water_)?{}(o|gos|vel|10|wnd|_?curr(ent)?)?"


def read_current(
    source: sources.Source,
    record: Record,
    *,
    u: str | None = None,
    v: str | None = None,
    velocity_units: str | None = None,
    **options: Any,
) -> tuple[Flow, list[str]]:
    """The time mean of a gridded current over the record's box, and notes on how it was made.

    `u` and `v` name the components along x and y. The other keywords are those of `open_record`.
    """
    from pyspde import flows

    chosen, components = Options.of(options), []
    with ExitStack() as files, remarking() as remarks:
        for role, name in (("u", u), ("v", v)):
            dataset, left = sources.load(source, replace(chosen, variable=name), Remarks(), files)
            if name is None:
                name = _component(role, dataset)
            left = replace(left, variable=name)
            field = locate(dataset, left, remarks, timed=False)
            components.append(_Component(field, left, record, files, velocity_units))
        if components[0].name == components[1].name:
            raise InputError(f"Both components are {name}. Give --u and --v different variables.")
    first = components[0]
    x, y = (
        (np.arange(count) + 0.5) * (length / count)
        for count, length in zip(first.cells, record.lengths, strict=True)
    )
    along_x, along_y = (component.at(x, y) for component in components)
    plane = record.plane
    # A parcel must cross a degree of longitude on the plane as fast as it does on the sphere.
    along_x /= plane.stretch(plane.y.bounds[0] + y / plane.y.scale)
    notes = [f"The current is {first.name} and {components[1].name}, {first.period}."]
    if first.land:
        notes.append(
            f"The current is zero on the {first.land:.1%} of the box where it has no data."
        )
    return flows.velocity(along_x, along_y, x=x, y=y), notes


def _component(role: str, dataset: xr.Dataset) -> str:
    maps = {str(name): array for name, array in dataset.data_vars.items() if array.ndim > 1}
    found = [
        name
        for name, array in maps.items()
        if re.search(_STANDARD[role], str(array.attrs.get("standard_name", "")))
        or re.fullmatch(_USUAL.format(role), name, re.IGNORECASE)
    ]
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which of {names.listing(maps)} is the current along "
            f"{'x' if role == 'u' else 'y'}. Name the components with --u and --v."
        )
    return found[0]


class _Component:
    """One component's time mean. Each has its own grid, as models often stagger them."""

    def __init__(
        self, field: Field, options: Options, record: Record, files: ExitStack, stated: str | None
    ) -> None:
        self.name, self.target = str(field.values.name), record.plane
        whole = flatten(field, replace(options, box=None), Remarks())
        kinds = {(plane.spherical, plane.length_unit) for plane in (whole, self.target)}
        if len(whole.shape) != 2 or len(kinds) > 1:
            raise InputError(
                f"{self.name} is not on a grid with the record's kind of coordinates. Give both "
                "files longitudes and latitudes, or both the same plane coordinates."
            )
        # The current's numbers for one of the record's: km and m may be mixed.
        pairs = list(zip((self.target.x, self.target.y), (whole.x, whole.y), strict=True))
        self.ratios = [1 if whole.spherical else ours.scale / its.scale for ours, its in pairs]
        box, self.cells = [], []
        for (ours, its), ratio in zip(pairs, self.ratios, strict=True):
            step, (low, high) = np.median(np.diff(its.positions)), np.multiply(ours.bounds, ratio)
            box += [low - 1.5 * step, high + 1.5 * step]
            self.cells.append(min(max(math.ceil((high - low) / step), _LEAST_CELLS), _MOST_CELLS))
        try:
            self.plane = flatten(field, replace(options, box=box), Remarks())
            covered = self._covers()
        except InputError:
            covered = False
        if not covered:
            raise InputError(
                f"The current covers {_extent(whole)}, and the record's box is "
                f"{_extent(self.target)}. Give a wider current or a smaller --box."
            )
        if field.time is not None and field.time.size == 1:
            field = replace(field, time=None, values=field.values.squeeze(field.time.dims))
        options = replace(options, box=box)
        current = Record(field, options, Remarks(), files)
        self.period = "taken as steady from its one frame"
        if len(current.times) > 1:
            current, self.period = _during(record, current, field, options, files)
        self.mean = _mean(current).reshape(self.plane.shape) * _factor(current, record, stated)
        within = [
            (ours.bounds[0] * ratio <= its.positions) & (its.positions <= ours.bounds[1] * ratio)
            for ours, its, ratio in zip(
                (self.target.x, self.target.y),
                (self.plane.x, self.plane.y),
                self.ratios,
                strict=True,
            )
        ]
        gaps = np.isnan(self.mean[np.ix_(*within)])
        self.land = float(gaps.mean()) if gaps.size else 0.0

    def _covers(self) -> bool:
        pairs = zip((self.target.x, self.target.y), (self.plane.x, self.plane.y), strict=True)
        return all(
            its.bounds[0] <= ratio * ours.positions.min()
            and ratio * ours.positions.max() <= its.bounds[1]
            # A regional grid can reach both ends of the box round the back of the globe.
            and np.diff(its.positions).max() < 10 * np.median(np.diff(its.positions))
            for (ours, its), ratio in zip(pairs, self.ratios, strict=True)
        )

    def at(self, x: Floats, y: Floats) -> Floats:
        """Linear interpolation to positions in the record's frame, level past the last cell."""
        values = np.nan_to_num(self.mean)
        axes = zip((self.target.x, self.target.y), (self.plane.x, self.plane.y), strict=True)
        for (ours, its), ratio, positions in zip(axes, self.ratios, (x, y), strict=True):
            wanted = (ours.bounds[0] + positions / ours.scale) * ratio
            values = np.array([np.interp(wanted, its.positions, line) for line in values.T])
        return values


def _extent(plane: Plane) -> str:
    return " and ".join(
        f"{axis.source.name} {axis.bounds[0]:g} to {axis.bounds[1]:g}"
        for axis in (plane.x, plane.y)
    )


def _during(
    record: Record, current: Record, field: Field, options: Options, files: ExitStack
) -> tuple[Record, str]:
    """The current within the record's dates, if it has frames there and none were chosen."""
    remark = ""
    if record.clock.calendar and current.clock.calendar and not (options.period or options.frames):
        days = [str(date)[:10] for date in record.time_coordinate(record.times[[0, -1]]).values]
        try:
            current = Record(field, replace(options, period=days), Remarks(), files)
        except InputError:
            remark = ", none of them within the record's dates"
    frames = f"{len(current.times):,} frames {span(current.clock, current.times)}"
    return current, f"taken as steady: the mean of {frames}{remark}"


def _mean(current: Record) -> Floats:
    total, count = np.zeros((2, *current.shape[1:]))
    for _, values in current.chunks():
        total += np.nansum(values, axis=0)
        count += np.isfinite(values).sum(axis=0)
    return np.asarray(total / np.where(count, count, np.nan))


def _factor(current: Record, record: Record, given: str | None) -> float:
    stated = given or current.units
    in_si = record.length_unit and record.time_unit
    if not stated and not (record.length_unit or record.time_unit):
        return 1.0
    if (size := units.metres_per_second(stated or "")) is None:
        raise InputError(
            f"{current.name} has no known units of speed ({stated or 'none are stated'}). "
            "Give them, as in --velocity-units m/s."
        )
    if not in_si:
        raise InputError(
            f"The current is in {stated}, and the record's positions or times have no units. "
            "Give the record --space-units and --time-units."
        )
    return size
