"""Readings of sensors along one axis, from a table or any other source."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pyspde import checks
from pyspde.arrays import Floats
from pyspde.errors import InputError

from . import names, sources, tables, text, units
from .clock import timeline
from .frames import blank_gaps, refuse_undeclared_fill
from .options import Options, Remarks, remarking
from .sheet import Sheet, column_labels

_FOR_FIELDS = ("y", "box", "mask", "land", "dy")
_NUMBER = r"[-+\u2212]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
# "0.25", "x=0.25", "X0.25" as R writes it, and with a unit of length, "T_25cm".
_POSITION = rf"(?:[xX]\s*[=_]?\s*)?({_NUMBER})()|(?:.*?[\s_=@])?({_NUMBER})[\s_]*([^\W\d]+)"


@dataclass(frozen=True)
class SensorRecord:
    """`field` is over time and x, in seconds and metres if `time_unit` and `length_unit` say so.

    A length of 1 in the file is `scale` in the field.
    """

    field: xr.DataArray
    units: str | None
    length_unit: str | None
    time_unit: str | None
    scale: float
    notes: list[str]


def _is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in sources.TABLES


def _position(label: str) -> tuple[str, str] | None:
    """The number and the unit of length in a column's label."""
    parts = re.fullmatch(_POSITION, label)
    if not parts or (parts[4] and not units.metres(parts[4])):
        return None
    return parts[1] or parts[3], parts[4] or ""


def holds_sensors(data: Any, **keywords: Any) -> bool:
    """Whether a file or an xarray object plainly has one axis in space, or none."""
    options = Options.of(keywords)
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if options.y is not None or (path and not path.is_file()):
        return False
    if path and _is_table(path):
        labels = {name: {"units": unit} for name, unit in column_labels(path, options)}
        is_wide = sum(_position(name) is not None for name in labels) > len(labels) / 3
        is_narrow = is_wide or 0 < len(labels) <= 3
    elif (path and path.suffix.lower() in sources.NETCDF) or isinstance(
        data, xr.DataArray | xr.Dataset
    ):
        with ExitStack() as files:
            dataset, _ = sources.load(data, options, Remarks(), files)
            labels = {str(name): each.attrs for name, each in dataset.variables.items()}
            is_narrow = all(each.ndim <= 2 for each in dataset.data_vars.values())
        if not (is_narrow and any(names.evidence("x", *pair) for pair in labels.items())):
            return False
    else:
        return False
    roles = {role for role in "xy" for pair in labels.items() if names.evidence(role, *pair)}
    return "y" not in roles and (is_narrow or "x" in roles)


def read_sensors(
    data: sources.Source, *, positions: Sequence[float] | None = None, **keywords: Any
) -> SensorRecord:
    """A table has a row for each reading, or a row for each time and a column for each sensor.

    The columns' labels are then the sensors' positions, unless `positions` gives them. The other
    keywords are those of `open_record`.
    """
    options = Options.of(keywords)
    if given := [name for name in _FOR_FIELDS if getattr(options, name) is not None]:
        raise InputError(f"--{given[0]} applies to fields, and not to sensors on a line. Drop it.")
    with ExitStack() as files, remarking() as remarks:
        if _is_table(data):
            assert isinstance(data, str | os.PathLike)
            with sources.reading(data):
                sheet = Sheet(Path(data).expanduser(), options, is_narrow=True)
            field = _from_table(sheet, options, remarks, is_wide=positions is not None)
        else:
            dataset, options = sources.load(data, options, remarks, files)
            field = _from_dataset(dataset, options, remarks)
        if not field.size:
            raise InputError(f"{field.name} has no readings. Give a record that has.")
        time, x = field.dims
        clock_unit, times, frames = None, np.zeros(1), np.zeros(1, np.int64)
        if field.sizes[time] > 1:
            clock, times, frames = timeline(field[time], options, remarks)
            clock_unit = clock.time_unit
        values = np.array(field.values[frames], float)
        missing = checks.real_array("--missing", options.missing).ravel()
        blank_gaps(values, field, missing)
        if not missing.size:
            refuse_undeclared_fill(values, str(field.name))
        places, scale = _places(field[x], positions, options, remarks)
    return SensorRecord(
        xr.DataArray(values, {"time": times, "x": places * (scale or 1)}, attrs=field.attrs),
        str(field.attrs.get("units", "")) or None,
        "m" if scale else None,
        clock_unit,
        scale or 1.0,
        remarks.notes,
    )


def _places(
    axis: xr.DataArray, positions: Sequence[float] | None, options: Options, remarks: Remarks
) -> tuple[Floats, float | None]:
    """In the file's numbers, and the metres in one of them."""
    places, stated = checks.real_array("x", axis.values), str(axis.attrs.get("units", ""))
    if options.dx is not None:
        places = np.arange(axis.size, dtype=np.float64) * checks.positive("--dx", options.dx)
    if positions is not None:
        places = np.ravel(checks.finite_array("--positions", positions))
    if len(places) != axis.size or (len(places) > 1 and np.isnan(places).any()):
        raise InputError(
            f"The file has {axis.size} sensors and does not place them all. Give one position for "
            "each, in the file's order, as in --positions 0.1,0.25,0.4."
        )
    stated = options.space_units or stated
    is_degrees = names.in_degrees("x", axis.name, axis.attrs) and not options.space_units
    if is_degrees or units.compass(stated) is not None:
        raise InputError("The positions are in degrees. Give distances along the sensors' line.")
    if (scale := units.metres(stated)) is None:
        if options.space_units:
            raise InputError(f"--space-units is {stated!r}. Give a length, such as m or cm.")
        remarks.notes.append("Positions have no known unit and are used as they are.")
    return places, scale


def _from_dataset(dataset: xr.Dataset, options: Options, remarks: Remarks) -> xr.DataArray:
    ranks = {str(name): each.ndim for name, each in dataset.data_vars.items()}
    field = dataset[names.field_name(ranks, options, remarks)]
    axes = []
    for role in "time", "x":
        scores = {str(n): names.evidence(role, n, c.attrs) for n, c in field.coords.items()}
        found = names.best({name: score for name, score in scores.items() if score})
        if (given := getattr(options, role)) is not None:
            found = [names.find(f"--{role}", given, field.coords)]
        if len(found) != 1 or field[found[0]].ndim > 1:
            raise InputError(f"Cannot tell where {field.name} has {role}. Name it with --{role}.")
        axis = field[found[0]]
        field = (
            field.swap_dims({axis.dims[0]: axis.name}) if axis.ndim else field.expand_dims(found)
        )
        axes.append(axis.name)
    if options.select:
        raise InputError("--select applies to tables of sensors. Save one series to a file.")
    field = field.squeeze([d for d in field.dims if d not in axes and field.sizes[d] == 1])
    if field.ndim != 2:
        raise InputError(f"{field.name} has the axes {field.dims}. Give one over time and x alone.")
    return field.transpose(*axes)


def _from_table(sheet: Sheet, options: Options, remarks: Remarks, *, is_wide: bool) -> xr.DataArray:
    selected = [tables.select(sheet, *pair) for pair in options.select.items()]
    time, x = (tables.columns_of(sheet, role, options) for role in ("time", "x"))
    others = [name for name in sheet.units if name not in (*time, *x, *selected)]
    if not (time or x or options.dt or options.times is not None):
        raise InputError(
            f"Cannot tell which of the columns {names.listing(sheet.units)} hold time and x. Name "
            "them with --time and --x, or give the step with --dt."
        )
    numeric = [name for name in others if sheet.is_numeric(name)]
    wanted = options.variable and sheet.find("--variable", options.variable)
    if x or wanted or (len(numeric) == 1 and not is_wide and not _position(numeric[0])):
        ranks = {name: int(name in numeric) for name in others}
        columns = [names.field_name(ranks, replace(options, variable=wanted), remarks)]
    else:
        # A sensor that never reported still has its place among the positions.
        columns = [name for name in others if name in numeric or not sheet.filled(name).any()]
        if not is_wide and any(map(_position, columns)):
            remarks.notes += [f"The column {n} is left out." for n in columns if not _position(n)]
            columns = list(filter(_position, columns))
    if not columns:
        raise InputError(f"{sheet.path} has no column of readings. Name one with --variable.")
    for name in (*time, *x):
        unplaced, is_read = ~sheet.filled(name), np.any([sheet.filled(c) for c in columns], axis=0)
        sheet.refuse(unplaced & is_read, name, "leaves a value unplaced. Correct or drop the row")
        sheet.cells = sheet.cells[~unplaced]

    rows = len(sheet.cells)
    written = tables.times(sheet, time, options) if time else np.arange(rows) * (not x)
    times, frame = np.unique(written, return_inverse=True)
    if x:
        places, place = np.unique(sheet.numbers(x[0]), return_inverse=True)
        length_unit, value_unit = sheet.units[x[0]], sheet.units[columns[0]]
    else:
        places, length_unit, value_unit = _labelled_places(sheet, columns)
    if len(times) * len(places) > tables.MOST_VALUES:
        raise InputError(
            f"{len(times):,} times at {len(places):,} places are past the limit of "
            f"{tables.MOST_VALUES:,} values for a table. Check --x and --time."
        )
    table = np.full((len(times), len(places)), np.nan)
    for number, name in enumerate(columns):
        remedy = "name the columns that tell them apart with --time, --x or --y, or use "
        where = place if x else np.full(rows, number)
        sheet.scatter(name, table, frame, where, remedy + "--select COLUMN=VALUE")
    time_name, x_name = time[0] if time else "time", x[0] if x else "x"
    coords = {
        time_name: (time_name, times, {"units": sheet.units.get(time_name, "")}),
        x_name: (x_name, places, {"units": length_unit}),
    }
    return xr.DataArray(table, coords, tuple(coords), columns[0], {"units": value_unit})


def _labelled_places(sheet: Sheet, columns: Sequence[str]) -> tuple[Floats, str, str]:
    """Positions, or NaN; their unit; and that of the values."""
    labels = [_position(name) or ("", "") for name in columns]
    written = text.cleaned(number.replace(",", ".") for number, _ in labels)
    places, stated = text.numbers(written, "."), {sheet.units[name] for name in columns}
    if len(stated) > 1:
        raise InputError(f"The sensors' units differ: {names.listing(sorted(stated))}. Use one.")
    value_unit, own = stated.pop(), [unit for _, unit in labels]
    if not any(own) and units.metres(value_unit) and not np.isnan(places).any():
        return places, value_unit, ""
    if len(set(own)) > 1:
        if not all(own):
            raise InputError("Only some columns give their position's unit. Give it in all.")
        return places * [units.metres(unit) for unit in own], "m", value_unit
    return places, own[0], value_unit
