"""Reading the box's values, a few frames at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError

from .plane import Plane
from .sources import reading

_VALUES_PER_CHUNK = 1 << 21
_USUAL_FILLS = np.array([99, 99.9, 99.99, 999, 999.9, 9999, 99999, 32767, 32768, 1e20, 1e30, 1e36])


@dataclass(frozen=True)
class Window:
    """The smallest block of the file that holds the box."""

    plane: Plane
    time_dimension: str | None

    @property
    def frames_per_chunk(self) -> int:
        cells = math.prod(int(np.ptp(index)) + 1 for index in self.plane.indices)
        return max(_VALUES_PER_CHUNK // cells, 1)

    def read(self, array: xr.DataArray, frames: Ints) -> Floats:
        """A new array of (time, x, y) or (time, place); time has length 1 if `array` lacks it."""
        pairs = list(zip(self.plane.dimensions, self.plane.indices, strict=True))
        variable = array.variable.isel({d: slice(i.min(), i.max() + 1) for d, i in pairs})
        if self.time_dimension in variable.dims:
            consecutive = (np.diff(frames) == 1).all()
            chosen = slice(frames[0], frames[-1] + 1) if consecutive else frames
            variable = variable.isel({self.time_dimension: chosen})
        with reading(array.name):
            block = variable.compute().transpose(..., *self.plane.dimensions).values
        block = block.reshape(-1, *block.shape[-len(pairs) :])
        offsets: list[Any] = [index - index.min() for _, index in pairs]
        values = block[:, *offsets]
        return np.ascontiguousarray(values, np.float64)


def blank_gaps(values: Floats, array: xr.DataArray, missing: Floats) -> None:
    low, high = array.encoding.get("valid", (-np.inf, np.inf))
    values[(values < low) | (values > high) | np.isinf(values)] = np.nan
    for fill in missing:
        values[np.abs(values - fill) <= 1e-7 * abs(fill)] = np.nan


def refuse_undeclared_fill(values: Floats, name: str) -> None:
    """An extreme such as -999, far from all other values, is no measurement."""
    for extreme in (np.fmin.reduce(values, None), np.fmax.reduce(values, None)):
        if np.isclose(abs(extreme), _USUAL_FILLS, rtol=1e-7).any() or abs(extreme) > 1e33:
            rest = values[np.isfinite(values) & (values != extreme)]
            if rest.size and np.abs(rest - extreme).min() > 2 * np.ptp(rest) > 0:
                raise InputError(
                    f"{name} holds {extreme:.8g}, far from its other values ({rest.min():g} to "
                    f"{rest.max():g}). If it marks gaps, give --missing={extreme:.8g}; if it is "
                    "measured, give --missing=nan."
                )
