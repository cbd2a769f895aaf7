"""Values of a field at a few places along one axis, over time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import xarray as xr

from . import checks, fields
from .arrays import Floats
from .basis import AXES
from .errors import InputError
from .fields import ALIASED
from .multiplied import CellPath

WIDTH = "sensor_width"


@dataclass(frozen=True)
class Readings:
    """`values` are (replication, time, point), with NaN for gaps. Times and positions increase.

    Each value is a mean over `width`. A position of NaN is somewhere far from the walls. A
    simulation says whether its field is `aliased`, with modes without end, or has just the model's.
    """

    times: Floats
    positions: Floats
    values: Floats
    width: float = 0.0
    aliased: bool | None = None

    def field(self, row: int = 0) -> xr.DataArray:
        attrs: dict[str, Any] = {WIDTH: self.width}
        if self.aliased is not None:
            attrs[ALIASED] = int(self.aliased)
        places: dict[str, Any]
        if self.positions.ndim == 1:
            axis, places = "x", {"x": self.positions}
        else:
            axis = "point"
            places = {name: (axis, x) for name, x in zip(AXES, self.positions.T, strict=False)}
        coords = {"time": self.times, **places}
        return xr.DataArray(self.values[row], coords, ("time", axis), "u", attrs)

    @classmethod
    def of(cls, data: Any) -> Readings:
        """From a DataArray over time, x or both."""
        if isinstance(data, Readings):
            return data
        if isinstance(data, CellPath):
            data = data.field()
        if not fields.is_labelled(data):
            raise InputError(
                f"This method needs values at points, and cannot use a {type(data).__name__}. "
                "Give a DataArray over time and x, such as `simulate(..., points=99)` returns."
            )
        if data.dims != ("time", "x") or not _is_ordered(data):
            data = _arranged(data)
        stored, positions = (data.coords.variables[name].values for name in ("time", "x"))
        times = fields.seconds(stored)
        if positions.dtype.kind != "f" or len(positions) > 1:
            positions = fields.evened(checks.finite_array("x", positions), positions)
        for name, axis in ("time", times), ("x", positions):
            if (repeated := np.flatnonzero(np.diff(axis) <= 0)).size:
                raise InputError(
                    f"{name} = {axis[repeated[0]]:g} comes twice. Drop one, or average the two."
                )
        values = checks.real_array("The field", data.values)[None]
        width = checks.number(WIDTH, data.attrs.get(WIDTH, 0), least=0)
        aliased = bool(data.attrs[ALIASED]) if ALIASED in data.attrs else None
        return cls(times, positions.astype(float), values, width, aliased)


def _is_ordered(data: xr.DataArray) -> bool:
    axes = [data.coords.variables.get(name) for name in data.dims]
    return all(a is not None and a.size and a.to_index().is_monotonic_increasing for a in axes)


def _arranged(data: xr.DataArray) -> xr.DataArray:
    """Over time and x, either of which may have been one value or left unstated."""
    data = data.rename({n: str(n).lower() for n in data.coords if n != str(n).lower()})
    for name, unstated in ("time", 0.0), ("x", np.nan):
        if name in data.dims:
            continue
        if name in data.coords and data[name].ndim == 1:
            data = data.swap_dims({data[name].dims[0]: name})
        elif name in data.coords:
            data = data.expand_dims(name)
        elif len(set(data.dims) & {"time", "x"}) == data.ndim == 1:
            data = data.expand_dims({name: [unstated]})
    return fields.arranged(data, ("time", "x"))
