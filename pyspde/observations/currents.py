"""A measured current, as a flow in a record's frame and units."""

import math
import re
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import cftime
import numpy as np
import xarray as xr

from pyspde import checks
from pyspde.arrays import Floats
from pyspde.errors import InputError
lazy from pyspde import flows
lazy from pyspde.flows import Flow

from . import names, sources, units
from .clock import span
from .field import Field, locate
from .options import Options, Remarks, remarking
from .plane import Plane, flatten
from .record import Record

_MOST_CELLS = 256
_LEAST_CELLS = 8
_STANDARD = {"u": r"eastward|(^|_)x_(velocity|wind)", "v": r"northward|(^|_)y_(velocity|wind)"}
_USUAL = r"(water_)?{}(o|gos|vel|10|wnd|_?curr(ent)?)?"


def read_current(
    data: sources.Source,
    record: Record,
    *,
    u: str | None = None,
    v: str | None = None,
    velocity_units: str | None = None,
    steady: bool = False,
    **options: Any,
) -> tuple[Flow, list[str]]:
    """A gridded current over the record's box, and notes on how it was made.

    If its frames cover the record's times, the flow follows them, to as long again after the
    record, and its time 0 is the record's first frame. Otherwise, or if `steady`, it is their mean.
    `u` and `v` name the components along x and y. The other keywords are those of `open_record`.
    """
    checks.instance("record", record, Record)
    checks.flag("steady", steady)
    if not all(isinstance(each, str | None) for each in (u, v, velocity_units)):
        raise InputError("u, v and velocity_units are names. Give them as text, in quotes.")
    chosen, components = Options.of(options), []
    with ExitStack() as files, remarking() as remarks:
        for role, name in (("u", u), ("v", v)):
            dataset, left = sources.load(
                data, replace(chosen, variable=name), Remarks(), files, is_current=True
            )
            if name is None:
                name = _component(role, dataset)
            left = replace(left, variable=name)
            field = locate(dataset, left, remarks, timed=False)
            components.append(_Component(field, left, record, files, velocity_units, steady))
        if components[0].name == components[1].name:
            raise InputError(f"Both components are {name}. Give --u and --v different variables.")
    first = components[0]
    x, y = (
        (np.arange(count) + 0.5) * (length / count)
        for count, length in zip(first.cells, record.lengths, strict=True)
    )
    if not np.array_equal(first.times, components[1].times):
        raise InputError(
            f"{first.name} and {components[1].name} have different times. Interpolate one to "
            "those of the other, or take their means with steady = true."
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
    each = [flows.velocity(*parts, x=x, y=y) for parts in zip(along_x, along_y, strict=True)]
    return flows.frames(first.times, each) if each[1:] else each[0], notes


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
    """One component's `frames`, or its mean as one. Each has its own grid, as they may differ."""

    def __init__(
        self,
        field: Field,
        options: Options,
        record: Record,
        files: ExitStack,
        stated: str | None,
        steady: bool,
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
        self.times: Floats = np.zeros(1)
        if len(current.times) > 1 and not steady and (covering := _covering(record, current)):
            chosen, self.times = covering
            frames, moments = _frames(current, chosen), current.times[chosen]
            self.period = f"in {len(moments):,} frames {span(current.clock, moments)}"
        else:
            if len(current.times) > 1:
                current, self.period = _during(record, current, field, options, files)
            frames = _mean(current)
        self.frames = frames.reshape(-1, *self.plane.shape) * _factor(current, record, stated)
        within = [
            (ours.bounds[0] * ratio <= its.positions) & (its.positions <= ours.bounds[1] * ratio)
            for ours, its, ratio in zip(
                (self.target.x, self.target.y),
                (self.plane.x, self.plane.y),
                self.ratios,
                strict=True,
            )
        ]
        gaps = np.isnan(self.frames[0][np.ix_(*within)])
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
        values = np.nan_to_num(self.frames)
        axes = zip((self.target.x, self.target.y), (self.plane.x, self.plane.y), strict=True)
        for (ours, its), ratio, positions in zip(axes, self.ratios, (x, y), strict=True):
            wanted = (ours.bounds[0] + positions / ours.scale) * ratio
            spikes = np.eye(len(its.positions))
            weights = np.array([np.interp(wanted, its.positions, spike) for spike in spikes])
            values = np.tensordot(values, weights, (1, 0))
        return values


def _extent(plane: Plane) -> str:
    return " and ".join(
        f"{axis.source.name} {axis.bounds[0]:g} to {axis.bounds[1]:g}"
        for axis in (plane.x, plane.y)
    )


def _covering(record: Record, current: Record) -> tuple[slice, Floats] | None:
    """The current's frames that serve the record, and their times on its clock."""
    ours, its = record.clock, current.clock
    if bool(ours.calendar) != bool(its.calendar) or ours.time_unit != its.time_unit:
        return None
    if ours.calendar:
        # By the calendar's own fields, as a model's calendar may not be the record's.
        first = str(current.time_coordinate(current.times[:1]).values[0]).replace("T", " ")[:19]
        origin = cftime.num2date(0, f"seconds since {first}", ours.calendar)
        times = (
            current.times + float(cftime.date2num(origin, ours.units, ours.calendar)) - ours.start
        )
    else:
        times = current.times + its.start * its.scale - ours.start * ours.scale
    # A frame stands for the half step to either side of it, as a daily mean does.
    margins, end = 0.52 * np.diff(times), record.times[-1]
    if times[0] > margins[0] or times[-1] < end - margins[-1]:
        return None
    start = max(int(times.searchsorted(0, "right")) - 1, 0)
    chosen = slice(start, max(int(times.searchsorted(2 * end)) + 1, start + 2))
    own = times[chosen].copy()
    own[0], own[-1] = min(own[0], 0), max(own[-1], end)
    return (chosen, own) if len(own) > 1 else None


def _frames(current: Record, chosen: slice) -> Floats:
    count = len(current.times[chosen])
    checks.fits_in_memory(
        48 * count * math.prod(current.shape[1:]),
        f"A current of {count:,} frames",
        "Keep fewer with its `every` option, or take its mean with steady = true.",
    )
    kept = []
    for part, values in current.chunks():
        kept.append(values[max(chosen.start - part.start, 0) : chosen.stop - part.start].copy())
        if part.stop >= chosen.stop:
            break
    frames = np.concatenate(kept)
    # A gap in water that is measured at other times is not still.
    counts = np.isfinite(frames).sum(axis=0)
    return np.where(
        np.isnan(frames), np.nansum(frames, 0) / np.where(counts, counts, np.nan), frames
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
