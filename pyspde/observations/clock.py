"""A record's times, and the way back from them to the file's own dates or numbers."""

import re
from dataclasses import dataclass, replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError

from . import text, units
from .options import Options, Remarks, items

MOST_FRAMES = 10_000_000
_CALENDARS = {"360": "360_day", "365": "365_day", "gregorian": "standard"}
_PACKED_DATES = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class Clock:
    """The record's time t is `start + t / scale` in `units`. Dates have a calendar."""

    name: str
    units: str
    calendar: str
    start: float
    scale: float

    @property
    def time_unit(self) -> str | None:
        return "s" if self.calendar or units.seconds(self.units) else None

    def _dates(self, times: ArrayLike) -> NDArray[Any]:
        # Rounding to microseconds would leave dates just short of midnight.
        seconds = np.round(self.start + np.asarray(times, float), 5)
        try:
            return np.asarray(cftime.num2date(seconds, self.units, self.calendar))
        except OverflowError:
            raise InputError(
                f"A time of {abs(seconds).max():g} s is past any date. Check --dt and --time-units."
            ) from None

    def _seconds(self, dates: Any) -> Floats:
        return np.asarray(cftime.date2num(dates, self.units, self.calendar) - self.start, float)

    def coordinate(self, times: ArrayLike) -> xr.DataArray:
        """Times of the record, or later ones, as the file's own dates or numbers."""
        times = np.atleast_1d(checks.finite_array("times", times))
        values: NDArray[Any] = self.start + times / self.scale
        attributes = {"axis": "T"} | ({"units": self.units} if self.units else {})
        if self.calendar:
            values, attributes = self._dates(times), {"axis": "T", "standard_name": "time"}
            usual = self.calendar in ("standard", "proleptic_gregorian")
            if usual and all(1678 <= date.year < 2262 for date in values):
                values = np.array([date.isoformat() for date in values], "datetime64[ns]")
        return xr.Dataset(coords={self.name: (self.name, values, attributes)})[self.name]

    def months_after(self, times: Floats, counts: Ints) -> Floats:
        """The last time's day in later months, or their ends if the times are at ends of months."""
        recent, dates = self._dates(times[-3:]), []
        date = recent[-1]
        day = 31 if all(each.day == each.daysinmonth for each in recent) else date.day
        for months in (counts + date.month - 1).tolist():
            first = date.replace(year=date.year + months // 12, month=months % 12 + 1, day=1)
            dates.append(first.replace(day=min(day, first.daysinmonth)))
        return self._seconds(dates)

    def phase(self, times: ArrayLike) -> Floats | None:
        """The fraction of the calendar year that has passed at each time; None without dates."""
        if not self.calendar:
            return None
        times = checks.finite_array("times", times)
        first, last = self._dates([times.min(), times.max()])
        new_years = self._seconds(
            [
                cftime.datetime(year, 1, 1, calendar=self.calendar)
                for year in range(first.year, last.year + 2)
            ]
        )
        return np.asarray(np.interp(times, new_years, np.arange(len(new_years))) % 1)


def timeline(axis: xr.DataArray, options: Options, remarks: Remarks) -> tuple[Clock, Floats, Ints]:
    """The clock, the chosen times from zero, and the index of each in the file."""
    if axis.size > MOST_FRAMES:
        raise InputError(
            f"{axis.size:,} frames are past the limit of {MOST_FRAMES:,}. Cut the file."
        )
    clock, times = _decode(axis, options, remarks)
    order = np.argsort(times, kind="stable")
    times = times[order]
    kept = np.arange(len(times))
    if options.period is not None:
        kept = kept[_within(clock, times, options.period)]
    if options.frames is not None:
        ends = items("--frames", options.frames, 2)
        ends = [e if e is None else checks.integer("--frames", e, least=-MOST_FRAMES) for e in ends]
        kept = kept[slice(*ends)]
    kept = kept[:: checks.integer("--every", options.every)]
    if not len(kept):
        raise InputError(
            f"No frame is chosen: the file has {len(times):,}, {span(clock, times)}. "
            "Widen --period or --frames."
        )
    times = times[kept]
    if (repeats := np.diff(times) == 0).any():
        raise InputError(
            f"The time {clock.coordinate(times[1:][repeats][0]).to_index()[0]} comes twice. "
            "Drop one frame, or give the true times with --times or --dt."
        )
    if len(times) > 1 and not 1e-30 <= np.diff(times).min() <= np.ptp(times) <= 1e30:
        raise InputError(
            "The time steps are out of range. Give from 1e-30 to 1e30, in other units."
        )
    return replace(clock, start=clock.start + times[0] / clock.scale), times - times[0], order[kept]


def span(clock: Clock, times: Floats) -> str:
    first, last = (
        str(end).removesuffix(" 00:00:00") for end in clock.coordinate(times[[0, -1]]).to_index()
    )
    return f"at {first}" if len(times) == 1 else f"from {first} to {last}"


def _within(clock: Clock, times: Floats, period: object) -> slice:
    kind = str if clock.calendar else float
    ends = items("--period", period, 2)
    try:
        index = clock.coordinate(times).to_index()
        if not clock.calendar:
            index = pd.Index([float(f"{time:.14g}") for time in index])
        elif not all(end is None or re.match(r"\d{4}", str(end)) for end in ends):
            raise ValueError
        within: slice = index.slice_indexer(*(e if e is None else kind(e) for e in ends))
    except ValueError, TypeError, KeyError:
        form = "dates such as 1982-01-31, 1982-01 or 1982" if clock.calendar else "numbers"
        raise InputError(
            f"--period is {ends[0]} to {ends[1]}, and the file runs {span(clock, times)}. "
            f"Give two {form}."
        ) from None
    return within


def _decode(axis: xr.DataArray, options: Options, remarks: Remarks) -> tuple[Clock, Floats]:
    name = re.sub(r"^axis\d+$", "time", str(axis.name))
    values, stated = axis.values, str(axis.attrs.get("units", "")).strip()
    calendar = str(options.calendar or axis.attrs.get("calendar", "standard")).strip().lower()
    calendar = _CALENDARS.get(calendar, calendar)
    if options.dt is not None and options.times is not None:
        raise InputError("--dt and --times both set the times. Give one.")
    if options.dt is not None:
        ordered = values.dtype.kind in "iufM" and not pd.isna(values).any()
        ranks = values.argsort(kind="stable").argsort() if ordered else np.arange(len(values))
        values, stated = ranks * checks.positive("--dt", options.dt), ""
        remarks.notes.append(f"The frames are taken to be evenly spaced, at dt = {options.dt:g}.")
    elif options.times is not None:
        values, stated = np.asarray(items("--times", options.times, len(values))), ""
        if isinstance(options.times, np.ndarray | xr.DataArray):
            values = np.asarray(options.times)
    if pd.isna(values).any():
        raise InputError(
            f"{axis.name} does not give every frame a time. Give the step, as in --dt 1 "
            "--time-units days, or each time with --times."
        )
    stated = options.time_units or stated
    if values.dtype.kind in "iuf" and not stated and options.dt is None:
        values = _unpacked(values, remarks)
    if values.dtype.kind == "O" and hasattr(values[0], "calendar"):
        clock = Clock(name, f"seconds since {values[0].isoformat(' ')}", values[0].calendar, 0, 1)
        return clock, clock._seconds(values)
    if values.dtype.kind in "OSU":
        written = text.cleaned(values.astype(str))
        numeric = options.date_format is None and text.are_numbers(written, ".").all()
        values = text.numbers(written, ".") if numeric else text.dates(written, options.date_format)
    if values.dtype.kind == "M":
        origin = values.min().astype("datetime64[s]")
        clock = Clock(name, f"seconds since {origin}", "proleptic_gregorian", 0, 1)
        return clock, (values - origin) / np.timedelta64(1, "s")
    if values.dtype.kind == "m":
        values, stated = values.astype("timedelta64[ns]") / np.timedelta64(1, "s"), "seconds"
    if values.dtype == np.float32:  # Its 0.1 stands for 0.1.
        values = values.astype(str).astype(float)
    numbers = checks.finite_array(name, values)
    if parts := re.fullmatch(r"(.+?)\s+since\s+(.+)", stated, re.IGNORECASE):
        return _dated(name, numbers, parts[1].lower(), parts[2], calendar)
    if (scale := units.seconds(stated)) is None:
        if options.time_units:
            raise InputError(
                f"--time-units is {stated!r}. Give a unit such as days, or 'days since 2008-01-01'."
            )
        if name.lower() == "date" and options.dt is None and 1e4 < numbers[0] < 1e5:
            raise InputError(
                f"The date {numbers[0]:g} looks like a spreadsheet's count of days. If it is, give "
                "--time-units 'days since 1899-12-30'; if not, give its own --time-units."
            )
        remarks.notes.append("Times have no known unit and are used as they are (--time-units).")
    return Clock(name, stated, "", 0, scale or 1), numbers * (scale or 1)


def _unpacked(values: NDArray[Any], remarks: Remarks) -> NDArray[Any]:
    """Dates such as 20080131, which would be unevenly spaced as numbers."""
    if not (spelling := _PACKED_DATES.get(len(f"{values[0]:.15g}"))):
        return values
    digits = pd.Series([f"{value:.15g}" for value in values])
    if digits.str.fullmatch(rf"(1[89]|2[01])\d{{{len(digits[0]) - 2}}}").all():
        dates = pd.to_datetime(digits, format=spelling, errors="coerce")
        if dates.notna().all():
            remarks.notes.append(f"Times such as {digits[0]} are read as dates, {spelling}.")
            return np.asarray(dates)
    return values


def _dated(name: str, counts: Floats, step: str, epoch: str, calendar: str) -> tuple[Clock, Floats]:
    months = {"month": 1, "year": 12}.get(step.removeprefix("calendar ").removesuffix("s"))
    # CF's month is a twelfth of a mean year, which is seldom what the file's author meant.
    if months and not step.startswith("calendar ") and calendar != "360_day":
        date = pd.to_datetime(epoch, errors="coerce")
        raise InputError(
            f"The time units '{step} since {epoch}' are ambiguous, as {step} differ in length. "
            f"Give --time-units 'calendar {step} since "
            f"{'YYYY-MM-DD' if pd.isna(date) else date.date()}' to count by the calendar, or the "
            f"step with --dt, as in --dt 1 --time-units {step}."
        )
    try:
        origin = cftime.num2date(0, f"seconds since {epoch}", calendar)
        clock = Clock(name, f"seconds since {origin.isoformat(' ')}", origin.calendar, 0, 1)
        if months:
            passed = counts * months + origin.month - 1
            edges = np.unique(np.r_[np.floor(passed), np.floor(passed) + 1]).astype(int).tolist()
            firsts = [
                origin.replace(year=origin.year + edge // 12, month=edge % 12 + 1, day=1)
                for edge in edges
            ]
            seconds = np.interp(passed, edges, clock._seconds(firsts)) + (origin.day - 1) * 86400
        elif scale := units.seconds(step):
            seconds = counts * scale
        else:
            raise ValueError(f"{step} is not a unit of time")
        clock._dates([seconds.min(), seconds.max()])
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"Cannot read times in '{step} since {epoch}', calendar {calendar}: {error}. Give "
            "--time-units, as in 'days since 2008-01-01', --calendar, or the step with --dt."
        ) from None
    return clock, seconds
