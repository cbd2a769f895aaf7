"""Labelled arrays of values, read as coefficients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
lazy import xarray as xr

from . import checks, grids
from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError
from .path import COMPLETE, Path, describe

# The attribute by which values at points say that they hold modes without end.
ALIASED = "modes_without_end"


def is_labelled(data: object) -> bool:
    """Whether this is a DataArray, without importing xarray."""
    return hasattr(data, "dims") and hasattr(data, "dtype")


def arranged(field: xr.DataArray, names: Sequence[str]) -> xr.DataArray:
    """The field with exactly these dimensions, in this order and each ascending."""
    renamed = {dim: str(dim).lower() for dim in field.dims if dim != str(dim).lower()}
    field = field.rename(renamed)
    field = field.squeeze([d for d in field.dims if d not in names and field.sizes[d] == 1])
    if set(field.dims) != set(names):
        raise InputError(
            f"The field has dimensions {field.dims}, and needs {tuple(names)}. "
            "Use `rename` or `isel` to give it those."
        )
    for name in names:
        if name not in field.coords or not field.sizes[name]:
            raise InputError(f"The field has no {name} values. Give them with `assign_coords`.")
        if not field.indexes[name].is_monotonic_increasing:
            field = field.sortby(name)
    return field.transpose(*names)


def positions(field: xr.DataArray, dimension: int) -> list[Floats]:
    return [checks.finite_array(name, field[name].values) for name in AXES[:dimension]]


def sample(name: str, function: Callable[..., Any], axes: Sequence[Floats]) -> Floats:
    """A user's function of (x, y) on a grid."""
    mesh = np.meshgrid(*axes, indexing="ij")
    values = checks.finite_array(name, function(*mesh))
    if values.shape not in ((), mesh[0].shape):
        raise InputError(f"{name} returned shape {values.shape}. Return one value for each point.")
    return np.broadcast_to(values, mesh[0].shape)


def seconds(values: Any) -> Floats:
    """Numbers as they are; dates and durations in seconds from the first."""
    if values.dtype.kind in "MmO" and not isinstance(values[0], str):
        values = (values - values[0]).astype("timedelta64[ns]") / np.timedelta64(1, "s")
    return evened(checks.finite_array("time", values), values)


def evened(axis: Floats, stored: Any) -> Floats:
    """Evenly spaced, if only the rounding of the `stored` values says otherwise."""
    even = np.linspace(axis[0], axis[-1], len(axis))
    return even if np.abs(axis - even).max() <= 2 * np.spacing(np.abs(stored).max()) else axis


def read_path(field: xr.DataArray, basis: Basis, wanted: Basis) -> Path:
    """The field in the modes of `basis`, and in those of `wanted` as far as it has them."""
    if field.attrs.get(ALIASED):
        raise InputError(
            "These values at points hold modes without end, which the grid would mistake for the "
            'model\'s own. Use a method for points, such as "variation", "lattice" or "sensors".'
        )
    field = arranged(field, ("time", *AXES[: basis.dimension]))
    values, times = checks.real_array("The field", field.values), seconds(field["time"].values)
    if not np.isfinite(values).all():
        present = ~np.isnan(values).reshape(len(values), -1).all(axis=1)
        values, times = values[present], times[present]
        if not present.any() or not np.isfinite(values).all():
            raise InputError(
                "The field has missing or infinite values within frames, and its modes need every "
                "cell. Choose a region without gaps; whole frames may be missing."
            )
    axes = positions(field, basis.dimension)
    if field.attrs.get(COMPLETE) == describe(basis):
        return Path(basis, times, grids.project(basis, values, axes), complete=True)
    modes = np.minimum(wanted.modes, grids.resolved_modes(basis, axes))
    wide = basis.with_modes(np.maximum(modes, basis.modes).tolist())
    path = Path(wide, times, grids.project(wide, values, axes))
    if wide == basis:
        return path
    # Modes that hold only rounding error were cut from the field, and are not observations.
    precision = np.finfo(field.dtype if field.dtype.kind == "f" else np.float64).eps
    rounding = max(precision, 1e-14) * np.sqrt(np.mean(values**2))
    is_live = np.sqrt(np.mean(path.coefficients**2, axis=0)) * wide.height > rounding
    live = np.unravel_index(wide.places[is_live], wide.modes)
    counts = [index.max(initial=0) + 1 for index in live]
    return path.on(basis.with_modes(np.maximum(counts, basis.modes).tolist()))
