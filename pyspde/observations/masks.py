"""Land masks: finding one, and learning which of its values are land."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pyspde import checks
from pyspde.arrays import Floats, Ints, Mask
from pyspde.errors import InputError

from . import names, sources
from .field import Field, locate
from .frames import Window
from .options import Options, Remarks
from .plane import TOLERANCE

_WATER = "sea|ocean|water"


@dataclass(frozen=True)
class Land:
    array: xr.DataArray
    rule: Callable[[Floats], Mask]

    def read(self, window: Window, frames: Ints) -> Mask:
        return self.rule(window.read(self.array, frames))


def find_land(
    field: Field, window: Window, frames: Ints, options: Options, remarks: Remarks, files: ExitStack
) -> Land | None:
    array = _source(field, window, options, files)
    if array is None and options.land is not None:
        raise InputError(
            "--land is a value of the mask, and there is no mask. Name one with --mask, or give "
            "the field's own mark for land with --missing."
        )
    if array is None:
        return None
    array = _aligned(array, field, window)
    rule = _rule(array, options)
    if rule is None:
        flags = window.read(array, frames[:1])[0]
        seen = np.isfinite(window.read(field.values, frames[:1])[0])
        # With data under one value of the mask alone, the field's own gaps already show the land.
        if options.mask is None and 1 in (len(np.unique(flags[seen])), len(np.unique(flags))):
            return None
        raise InputError(
            f"The mask {array.name} does not say which of its values "
            f"({names.listing(f'{flag:g}' for flag in np.unique(flags)[:6])}) is land. "
            "Give it, as in --land 1 or --land 0, or give --mask none."
        )
    land = Land(array, rule)
    covered = land.read(window, frames[:1])
    if covered.all():
        raise InputError(
            f"The mask {array.name} covers the whole box. Check --box and --land, or --mask."
        )
    if covered.any():
        remarks.notes.append(
            f"The mask {array.name} marks {covered.mean():.1%} of the box as land, which is left "
            "out (--mask none keeps it)."
        )
    return land


def _source(
    field: Field, window: Window, options: Options, files: ExitStack
) -> xr.DataArray | None:
    given, dataset = options.mask, field.dataset
    if given is False or (isinstance(given, str) and given.lower() == "none"):
        return None
    if given is None:
        found = [
            name
            for name, variable in dataset.variables.items()
            if name != field.values.name and variable.ndim and variable.dtype.kind in "biuf"
            if names.is_mask(name, variable.attrs)
        ]
        if len(found) > 1:
            raise InputError(
                f"The file holds several masks: {names.listing(found)}. "
                f"Choose one, as in --mask {found[0]}, or give --mask none."
            )
        return dataset[found[0]] if found else None
    if isinstance(given, str | os.PathLike):
        path, variable = os.fspath(given), None
        if not Path(path).is_file():
            path, _, variable = path.rpartition(":")
        if not path:
            return dataset[names.find("--mask", variable, dataset.variables)]
        return _from_file(Path(path), variable, files)
    array = given if isinstance(given, xr.DataArray) else xr.DataArray(_numbers(given))
    # True hides a cell, as in NumPy's masked arrays.
    return array.rename(array.name or ("land" if array.dtype == bool else "array"))


def _numbers(mask: ArrayLike) -> NDArray[Any]:
    """As they are, as booleans say which value is land."""
    checks.real_array("--mask", mask)
    return np.asarray(mask)


def _from_file(path: Path, variable: str | None, files: ExitStack) -> xr.DataArray:
    options = Options(variable=variable or ("field" if path.suffix == ".npy" else None))
    dataset, options = sources.load(path, options, Remarks(), files)
    maps = [name for name, array in dataset.data_vars.items() if array.ndim > 1]
    likely = [name for name in maps if names.is_mask(name, dataset[name].attrs)] or maps
    if options.variable is None and len(likely) != 1:
        raise InputError(f"{path} holds {names.listing(maps)}. Choose one: --mask {path}:NAME.")
    name = names.find("--mask", options.variable or likely[0], dataset.data_vars)
    array = dataset[name].squeeze(drop=True)
    if path.suffix == ".npy":
        return xr.DataArray(array.values, name=path.stem)
    return array


def _aligned(mask: xr.DataArray, field: Field, window: Window) -> xr.DataArray:
    """The mask on the field's own dimensions."""
    mask = mask.squeeze(drop=True)
    plane, values = window.plane, field.values
    dimensions = [dimension for dimension in values.dims if dimension in plane.dimensions]
    shared = set(dimensions) <= set(mask.dims) <= set(values.dims) and all(
        size == values.sizes[name] and np.array_equal(mask[name], values[name])
        for name, size in mask.sizes.items()
    )
    if shared:
        return mask
    if mask.ndim == len(plane.shape) == 2 and all(name in mask.coords for name in mask.dims):
        own = locate(mask.to_dataset(), Options(variable=str(mask.name)), Remarks(), timed=False)
        picks = {}
        for theirs, axis, needed in zip(
            (own.x, own.y), (plane.x, plane.y), plane.indices, strict=True
        ):
            distances = np.abs(axis.source.values[:, None] - theirs.values)
            if plane.spherical and axis is plane.x:
                distances = np.abs((distances + 180) % 360 - 180)
            if distances.min(axis=1)[needed].max() > TOLERANCE * np.diff(axis.positions).min():
                break
            picks[theirs.dims[0]] = xr.Variable(axis.source.dims, distances.argmin(axis=1))
        else:
            picked = mask.variable.compute().isel(picks)
            return xr.DataArray(picked, name=mask.name, attrs=mask.attrs)
    elif not any(name in mask.coords for name in mask.dims):
        for order in (dimensions, values.dims):
            if mask.shape == tuple(values.sizes[name] for name in order):
                return xr.DataArray(mask.values, dims=order, name=mask.name, attrs=mask.attrs)
    raise InputError(
        f"The mask {mask.name}, of shape {mask.shape}, is not on the grid of {values.name}, of "
        f"shape {values.shape}. Give --mask one that is, or --mask none."
    )


def _rule(mask: xr.DataArray, options: Options) -> Callable[[Floats], Mask] | None:
    def equals(value: float) -> Callable[[Floats], Mask]:
        return lambda flags: np.asarray(flags == value)

    if options.land is not None:
        return equals(checks.number("--land", options.land))
    attributes = mask.attrs
    meanings = str(attributes.get("flag_meanings", "")).lower().split()
    for key in ("flag_values", "flag_masks"):
        codes = np.atleast_1d(attributes.get(key, []))
        if "land" in meanings and len(codes) == len(meanings):
            code = int(codes[meanings.index("land")])
            if key == "flag_values":
                return equals(code)
            return lambda flags: np.nan_to_num(flags).astype(int) & code != 0
    prose = "; ".join(value for value in attributes.values() if isinstance(value, str)).lower()
    stated = re.findall(r"(?<![\w=:.])(-?\d+) *(?:=|:|is|for|over) *land\b", prose)
    stated += re.findall(r"\bland *[=:] *(-?\d+)\b(?! *[=:])", prose)
    if len(set(stated)) == 1:
        return equals(int(stated[0]))
    label = str(attributes.get("standard_name", mask.name)).lower()
    land, water = "land" in label or label == "sftlf", bool(re.search(_WATER, label))
    if land == water:
        return None
    half = 50 if attributes.get("units") in ("%", "percent") else 0.5
    return lambda flags: (np.abs(flags) >= half) == land
