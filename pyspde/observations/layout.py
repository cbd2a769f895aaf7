"""What it takes to put results back on the input's own grid, without the input.

The layout's names all start with ``input_``, and it has no attributes of its own, so that it can
be merged into another Dataset.
"""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pyspde import checks
from pyspde.arrays import Mask
from pyspde.errors import InputError

from .clock import Clock
from .field import Field
from .plane import Plane

# Others, such as valid ranges and packing, would be false of a result.
_KEPT_ATTRIBUTES = ("standard_name", "long_name", "units", "axis")


def _described(array: xr.DataArray) -> dict[str, str]:
    return {key: str(array.attrs[key]) for key in _KEPT_ATTRIBUTES if key in array.attrs}


def describe(field: Field, plane: Plane, clock: Clock, land: Mask) -> xr.Dataset:
    """`input_place` holds, for each cell of the output, its index in a frame, or -1."""
    axes = (plane.x, plane.y)
    names = [str(axis.source.name) for axis in axes]
    place = np.where(land, -1, np.arange(land.size).reshape(land.shape))
    variables: dict[str, Any] = {}
    if len(plane.shape) == 2:
        renamed = dict(zip(plane.dimensions, names, strict=True))
        dimensions, inner = names, ["input_column", "input_row"]
        for number, (role, axis) in enumerate(zip("xy", axes, strict=True)):
            index = plane.indices[number].ravel()
            own = axis.source.values[index]
            # Longitudes across the seam stay unwrapped, as CF wants coordinates in order.
            positions = own if (np.diff(own) > 0).all() else axis.positions
            if np.median(np.diff(index)) < 0:
                positions, place = positions[::-1], np.flip(place, number)
            variables[f"input_{role}"] = (inner[number], positions)
    else:
        renamed, dimensions = {}, list(plane.dimensions)
        inner = [f"input_axis{number}" for number in range(len(dimensions))]
        lines = [np.unique(index) for index in plane.indices]
        block = np.full(plane.x.source.shape, -1)
        block[plane.indices] = place
        place = block[np.ix_(*lines)]
        for role, axis in zip("xy", axes, strict=True):
            variables[f"input_{role}"] = (inner, axis.source.values[np.ix_(*lines)])
        if len(lines) == 1 and dimensions[0] in field.values.coords and dimensions[0] not in names:
            labels = field.values[dimensions[0]].values[lines[0]]
            storable = [str(label) for label in labels] if labels.dtype == object else labels
            variables["input_label"] = (inner, storable)
    mapping = str(field.values.attrs.get("grid_mapping"))
    if mapping in field.dataset.variables:
        variables["input_mapping"] = ((), 0, dict(field.dataset[mapping].attrs))
    description = {
        "name": str(field.values.name),
        "attributes": _described(field.values),
        "dimensions": dimensions,
        "order": [
            renamed.get(str(name), name) if name in plane.dimensions else clock.name
            for name in field.values.dims
        ],
        "x": [names[0], _described(plane.x.source)],
        "y": [names[1], _described(plane.y.source)],
        "mapping": mapping,
        "shape": plane.shape if plane.gridded else [land.size],
        "clock": asdict(clock),
    }
    variables["input_place"] = (inner, place.astype(np.int32), {"layout": json.dumps(description)})
    return xr.Dataset(variables)


def _description(layout: xr.Dataset) -> Any:
    return json.loads(layout["input_place"].attrs["layout"])


def clock_of(layout: xr.Dataset) -> Clock:
    """For the dates and the phases of the year of any times."""
    return Clock(**_description(layout)["clock"])


def axis_names(layout: xr.Dataset) -> list[str]:
    """Of the x and y coordinates in the input."""
    return [_description(layout)[role][0] for role in "xy"]


def on_input_grid(layout: xr.Dataset, values: ArrayLike, times: ArrayLike) -> xr.DataArray:
    """Values (time, x, y) or (time, place) on the input's coordinates; NaN under a fixed mask."""
    about, time = _description(layout), clock_of(layout).coordinate(times)
    values = checks.real_array("values", values)
    if values.shape != (shape := (time.size, *about["shape"])):
        raise InputError(f"The values have shape {values.shape}. Give them the shape {shape}.")
    place = layout["input_place"]
    outer = dict(zip(place.dims, about["dimensions"], strict=True))
    coordinates: dict[Any, Any] = {time.name: time.variable}
    for role in "xy":
        (name, attributes), stored = about[role], layout[f"input_{role}"]
        coordinates[name] = ([outer[inner] for inner in stored.dims], stored.values, attributes)
    if "input_label" in layout:
        coordinates[about["dimensions"][0]] = layout["input_label"].values
    if "input_mapping" in layout:
        coordinates[about["mapping"]] = ((), 0, layout["input_mapping"].attrs)
        about["attributes"]["grid_mapping"] = about["mapping"]
    placed = np.where(place.values < 0, np.nan, values.reshape(time.size, -1)[:, place.values])
    result = xr.DataArray(
        placed, coordinates, [time.name, *about["dimensions"]], about["name"], about["attributes"]
    )
    return result.transpose(*about["order"])
