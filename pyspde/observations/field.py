"""One variable of a dataset, and which of its dimensions are x, y and time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pyspde import checks
from pyspde.errors import InputError

from . import names
from .options import Options, Remarks


@dataclass(frozen=True)
class Field:
    dataset: xr.Dataset
    values: xr.DataArray
    x: xr.DataArray
    y: xr.DataArray
    time: xr.DataArray | None
    """A dimension that has no coordinate has NaN for its values."""


def locate(dataset: xr.Dataset, options: Options, remarks: Remarks, *, timed: bool) -> Field:
    """A field that need not be `timed` may have no time axis."""
    name = names.field_name(_ranks(dataset), options, remarks)
    values = dataset[name]
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(f"{name} holds no real numbers. Choose another --variable.")
    if values.ndim < 1 + timed:
        raise InputError(f"{name} is not a field in space and time. Choose another --variable.")
    found = {role: _coordinate(dataset, values, role, options) for role in names.ROLES}
    used = {dimension for axis in found.values() if axis is not None for dimension in axis.dims}
    spare = [str(dimension) for dimension in values.dims if dimension not in used]
    chosen = {names.find("--select", key, spare): value for key, value in options.select.items()}
    spare = [each for each in spare if each not in chosen and values.sizes[each] > 1]
    x, y, time = found.values()
    if x is None or y is None or (time is None and spare):
        raise _unknown_axes(values, found, spare, options)
    if time is None and timed:
        raise InputError(f"{name} has no time axis. Give a file with several frames.")
    if time is not None and (time.ndim != 1 or time.dims[0] in (*x.dims, *y.dims)):
        raise InputError(
            f"The times in {time.name} are not an axis apart from {x.name} and {y.name}. "
            "Give --x, --y and --time separate axes; if the places move, bin them on a grid."
        )
    if x.name == y.name:
        raise InputError(f"--x and --y are both {x.name}. Give each its own.")
    for dimension in spare:
        labels = dataset[dimension].values
        remarks.doubts.append(
            f"{name} also varies along {dimension}, from {labels[0]} to {labels[-1]}. "
            f"Choose one value, as in --select {dimension}={labels[0]}."
        )
    indices = {dimension: 0 for dimension in values.dims if dimension not in used}
    indices |= {key: _index(dataset[key], value) for key, value in chosen.items()}
    dataset = dataset.isel(indices)
    return Field(dataset, dataset[name], x, y, time)


def _ranks(dataset: xr.Dataset) -> dict[str, int]:
    helpers = {
        name
        for variable in dataset.variables.values()
        for key in ("bounds", "climatology", "ancillary_variables")
        for name in str(variable.attrs.get(key, "")).split()
    }
    return {
        str(name): values.ndim
        * (values.ndim > 1 and values.dtype.kind in "biuf" and name not in helpers)
        * (not names.is_mask(name, values.attrs))
        for name, values in dataset.data_vars.items()
    }


def _coordinate(
    dataset: xr.Dataset, values: xr.DataArray, role: str, options: Options
) -> xr.DataArray | None:
    candidates = {
        str(name): dataset[name].reset_coords(drop=True)
        for name, variable in dataset.variables.items()
        if name != values.name and 0 < variable.ndim < 3 and set(variable.dims) <= set(values.dims)
    }
    for dimension, size in values.sizes.items():
        blank = xr.DataArray(np.broadcast_to(np.nan, size), dims=[dimension], name=dimension)
        candidates.setdefault(str(dimension), blank)
    given = getattr(options, role)
    if given is None:
        scores = {
            name: (score, name in values.dims)
            for name, axis in candidates.items()
            if (score := _evidence(role, axis))
        }
        likely = names.best(scores)
        if len(likely) != 1:
            return None
        name = likely[0]
    elif str(given).isdecimal() and given not in candidates:
        number = checks.integer(f"--{role}", int(given), least=0, most=values.ndim - 1)
        name = str(values.dims[number])
    else:
        name = names.find(f"--{role}", given, candidates)
    axis = candidates[name]
    if name not in dataset.variables:
        # A bare dimension takes the coordinate that runs along it.
        along = [c for c in candidates.values() if c.dims == axis.dims and c is not axis]
        along = [c for c in along if _evidence(role, c)]
        axis = along[0] if len(along) == 1 else axis
    if role != "time" and axis.ndim == 2:
        for dimension in axis.dims:
            line = axis.isel({dimension: 0}, drop=True)
            if axis.sizes[dimension] > 1 and (axis == line).all():
                return line
    return axis


def _evidence(role: str, axis: xr.DataArray) -> int:
    if role == "time" and axis.ndim != 1:
        return 0
    if role == "time" and (axis.dtype.kind == "M" or hasattr(axis.values.flat[0], "calendar")):
        return 3
    return names.evidence(role, axis.name, axis.attrs)


def _unknown_axes(
    values: xr.DataArray, found: dict[str, xr.DataArray | None], spare: list[str], options: Options
) -> InputError:
    def label(dimension: object) -> str:
        return str(dimension).removeprefix("axis")

    unknown = [role for role, axis in found.items() if axis is None]
    if len(spare) < len(unknown) and all(str(name).startswith("axis") for name in values.dims):
        return InputError(
            f"{values.name} has shape {values.shape}. Give an array with axes for x, y and time, "
            "or for stations and time beside vectors named x and y."
        )
    free = iter(map(label, reversed(spare)))
    example = " ".join(f"--{role} {next(free, 'NAME')}" for role in unknown)
    axes = ", ".join(f"{label(name)} (length {size})" for name, size in values.sizes.items())
    message = (
        f"Cannot tell where {values.name} has {' and '.join(unknown)}; its axes are {axes}. "
        f"Name them, as in {example}."
    )
    if not any(name in values.coords for name in spare):
        if "time" in unknown and options.dt is None and options.times is None:
            message += " Give the time step too, as in --dt 1 --time-units days."
        if unknown != ["time"] and options.dx is None:
            message += " If the file has no positions, give the cell size with --dx and --dy."
    return InputError(message)


def _index(axis: xr.DataArray, value: object) -> int:
    labels = axis.values
    matches = labels.astype(str) == str(value)
    if labels.dtype.kind in "iuf":
        matches |= np.isclose(labels, pd.to_numeric(value, errors="coerce"), rtol=1e-5, atol=0)
    if not matches.any():
        raise InputError(
            f"{axis.name} has no value {value}. Give --select one of "
            f"{names.listing(labels[:12])}{', ...' * (len(labels) > 12)}."
        )
    return int(matches.argmax())
