"""A table with a row for each measurement, as a grid or as stations."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError

from . import names, text
from .options import Options, Remarks
from .plane import TOLERANCE
from .sheet import Sheet

MOST_VALUES = 100_000_000
_LEAST_SHARE_OF_GRID = 0.25


def read(
    path: Path, options: Options, remarks: Remarks, *, is_current: bool
) -> tuple[xr.Dataset, Options]:
    """A current has several fields, and need have no times."""
    sheet = Sheet(path, options)
    selected = [select(sheet, *pair) for pair in options.select.items()]
    (x,), (y,), time = _roles(sheet, options, optional=["time"] * is_current)
    others = [name for name in sheet.units if name not in (x, y, *time, *selected)]
    masks = [
        name
        for name in others
        if sheet.is_numeric(name)
        and (names.is_mask(name, {}) or name.casefold() == str(options.mask).casefold())
    ]
    ranks = {name: int(sheet.is_numeric(name) and name not in masks) for name in others}
    wanted = options.variable and sheet.find("--variable", options.variable)
    variables = [name for name, rank in ranks.items() if rank]
    if wanted or not (is_current and variables):
        variables = [names.field_name(ranks, replace(options, variable=wanted), remarks)]
    variable = variables[0]

    for name in (x, y, *time):
        unplaced = ~sheet.filled(name)
        sheet.refuse(
            unplaced & sheet.filled(variable),
            name,
            "leaves a value unplaced. Correct or drop the row",
        )
        sheet.cells = sheet.cells[~unplaced]
    moments = times(sheet, time, options) if time else np.zeros(len(sheet.cells))
    frame, distinct = pd.factorize(moments, sort=True)
    clock = time[0] if time else "time"
    dimensions, shape, positions, place = _places(sheet.numbers(x), sheet.numbers(y), x, y)
    if len(distinct) * np.prod(shape) > MOST_VALUES:
        raise InputError(
            f"{len(distinct):,} times at {np.prod(shape):,} places are past the limit of "
            f"{MOST_VALUES:,} values for a table. Check --x, --y and --time; if the places move, "
            "bin them on a grid."
        )

    def described(name: str) -> dict[str, str]:
        return {"units": sheet.units[name]} if sheet.units.get(name) else {}

    dataset = xr.Dataset(
        coords={
            clock: (clock, distinct, described(clock)),
            x: (dimensions[-1], positions[0], described(x)),
            y: (dimensions[0], positions[1], described(y)),
        }
    )
    for name in {*variables, *masks}:
        table = np.full((len(distinct), np.prod(shape)), np.nan)
        sheet.scatter(name, table, frame, place, "or tell them apart with --select COLUMN=VALUE")
        dataset[name] = ((clock, *dimensions), table.reshape(-1, *shape), described(name))
    return dataset, replace(options, variable=variable, x=x, y=y, time=clock, select={})


def select(sheet: Sheet, wanted: str, value: object) -> str:
    name = sheet.find("--select", wanted)
    keep = sheet.words(name) == str(value)
    if sheet.is_numeric(name):
        keep |= sheet.numbers(name) == pd.to_numeric(value, errors="coerce")
    if not keep.any():
        examples = names.listing(sheet.texts[name][:8])
        raise InputError(f"No row has {name} = {value}. Give --select a value such as {examples}.")
    sheet.cells = sheet.cells[keep]
    return name


def columns_of(sheet: Sheet, role: str, options: Options) -> list[str]:
    """The column of x, y or time, if it can be told. Time may be split over several."""
    if (given := getattr(options, role)) is not None:
        parts = str(given).split(",") if role == "time" else [given]
        return [sheet.find(f"--{role}", part) for part in parts]
    columns = {name.lower(): name for name in sheet.units}
    scores = {n: names.evidence(role, n, {"units": unit}) for n, unit in sheet.units.items()}
    found = names.best({name: score for name, score in scores.items() if score})
    if (
        role == "time"
        and {"date", "time"} <= set(columns)
        and not sheet.is_numeric(columns["time"])
    ):
        return [columns["date"], columns["time"]]
    if role == "time" and {"year", "month"} <= set(columns) and max(scores.values()) < 2:
        calendar = ("year", "month", "day", "hour", "minute", "second")
        return [columns[part] for part in calendar if part in columns]
    return found if len(found) == 1 else []


def _roles(sheet: Sheet, options: Options, optional: list[str]) -> list[list[str]]:
    roles = {role: found for role in names.ROLES if (found := columns_of(sheet, role, options))}
    used = [name for parts in roles.values() for name in parts]
    if unknown := [role for role in names.ROLES if role not in (*roles, *optional)]:
        spare = iter(sorted(set(sheet.units) - set(used) - {options.variable}))
        example = " ".join(
            f"--{role} {','.join(roles.get(role) or [next(spare, 'NAME')])}" for role in names.ROLES
        )
        hint = " If they are sensors on a line, give --positions." * (unknown == ["x", "y"])
        raise InputError(
            f"Cannot tell which of the columns {names.listing(sheet.units)} hold "
            f"{' and '.join(unknown)}. Name them, as in {example}.{hint}"
        )
    if len(set(used)) < len(used):
        raise InputError("--x, --y and --time name the same column twice. Give three columns.")
    return [roles.get(role, []) for role in names.ROLES]


def times(sheet: Sheet, columns: list[str], options: Options) -> NDArray[Any]:
    numeric = options.date_format is None and all(map(sheet.is_numeric, columns))
    if numeric and len(columns) == 1:
        return sheet.numbers(columns[0])
    if numeric:
        parts = {"day": 1} | {name.lower(): sheet.numbers(name) for name in columns}
        try:
            return np.asarray(pd.to_datetime(pd.DataFrame(parts)), "datetime64[us]")
        except ValueError:
            raise InputError(
                f"The columns {names.listing(columns)} do not make dates. Give --time one column, "
                "or valid ones named year, month, day, hour, minute and second."
            ) from None
    written = sheet.words(columns[0])
    for name in columns[1:]:
        written = written + " " + sheet.words(name)
    rows, distinct = pd.factorize(written)
    return np.asarray(text.dates(distinct, options.date_format)[rows])


def _places(
    x: Floats, y: Floats, x_name: str, y_name: str
) -> tuple[list[str], list[int], list[Floats], Ints]:
    """Dimensions, shape, positions along x and y, and each row's index among the places."""
    (along_x, column), (along_y, row) = _lines(x), _lines(y)
    cells = len(along_x) * len(along_y)
    station, stations = pd.factorize(column * len(along_y) + row, sort=True)
    if min(len(along_x), len(along_y)) < len(stations) >= _LEAST_SHARE_OF_GRID * cells:
        shape = [len(along_y), len(along_x)]
        return [y_name, x_name], shape, [along_x, along_y], row * len(along_x) + column
    positions = [along_x[stations // len(along_y)], along_y[stations % len(along_y)]]
    return ["station"], [len(stations)], positions, station


def _lines(positions: Floats) -> tuple[Floats, Ints]:
    """The distinct positions and each row's index, with any whole line of a grid put back."""
    index, distinct = pd.factorize(positions, sort=True)
    if len(distinct) > 2:
        gaps = np.diff(distinct)
        steps = gaps / np.median(gaps)
        whole = np.rint(steps).astype(int)
        regular = whole.min() == 1 and np.abs(steps - whole).max() < TOLERANCE
        if regular and whole.sum() < 1.5 * len(distinct):
            numbers = np.r_[0, whole.cumsum()]
            return np.interp(np.arange(numbers[-1] + 1), numbers, distinct), numbers[index]
    return distinct, index
