"""A part of the domain that a user names, as weights on a grid."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
lazy import xarray as xr

from . import checks, fields
from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError


def weights_of(region: Any, basis: Basis, axes: Sequence[Floats]) -> Floats:
    """For the flattened grid, with a sum of 1. None is the whole domain."""
    if region is None:
        region = [end for length in basis.lengths for end in (0, length)]
    if callable(region):
        weights = fields.sample("region", region, axes)
    elif fields.is_labelled(region):
        weights = _mask(region, axes)
    else:
        weights = _box(checks.finite_array("region", region), basis, axes)
    if weights.min() < 0 or not weights.any():
        sides = " x ".join(f"[0, {length:g}]" for length in basis.lengths)
        raise InputError(
            f"The region holds no point of the grid on {sides}, or has negative weights. "
            "Give it in the basis's frame, or use more modes."
        )
    return np.ravel(weights / weights.sum())


def _mask(region: xr.DataArray, axes: Sequence[Floats]) -> Floats:
    """The nearest cell's value, and zero beyond the mask's own cells."""
    names = AXES[: len(axes)]
    region = fields.arranged(region, names)
    nearest = region.sel(dict(zip(names, axes, strict=True)), method="nearest")
    weights = np.nan_to_num(checks.real_array("region", nearest.values))
    for given, wanted in zip(fields.positions(region, len(axes)), np.ix_(*axes), strict=True):
        reach = np.diff(given).max() / 2 if len(given) > 1 else np.inf
        weights = weights * ((given[0] - reach <= wanted) & (wanted <= given[-1] + reach))
    return weights


def _box(ends: Floats, basis: Basis, axes: Sequence[Floats]) -> Floats:
    """Each point's share is its cell's overlap with the box."""
    if ends.shape != (2 * basis.dimension,) or (ends[::2] >= ends[1::2]).any():
        example = ", ".join(f"{axis}0, {axis}1" for axis in AXES[: basis.dimension])
        raise InputError(
            f"region has shape {ends.shape}, or its ends are out of order. Give a box [{example}], "
            "a DataArray mask, or a function of position."
        )
    overlaps = []
    for points, length, (low, high) in zip(axes, basis.lengths, ends.reshape(-1, 2), strict=True):
        edges = np.concatenate([[0], (points[1:] + points[:-1]) / 2, [length]])
        overlaps.append(np.diff(np.clip(edges, low, high)))
    return np.asarray(reduce(np.multiply.outer, overlaps))
