"""The places in the box, as positions on a plane whose origin is the box's corner."""

import math
import re
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError

from . import names, units
from .field import Field
from .options import Options, Remarks, items

TOLERANCE = 0.02
"""The share of a cell by which a position may miss an even grid, as rounded ones do."""
MOST_CELLS = 30_000_000

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """x or y in the file's own numbers. Longitudes are unwrapped, to ascend across the box."""

    source: xr.DataArray
    positions: Floats
    bounds: Bounds
    scale: float

    @property
    def length(self) -> float:
        return (self.bounds[1] - self.bounds[0]) * self.scale

    def in_frame(self, even: bool) -> Floats:
        if even:
            return (np.arange(len(self.positions)) + 0.5) * (self.length / len(self.positions))
        return np.clip((self.positions - self.bounds[0]) * self.scale, 0, self.length)


@dataclass(frozen=True)
class Plane:
    x: Axis
    y: Axis
    dimensions: tuple[str, ...]
    indices: tuple[Ints, ...]
    """Along each dimension, for each place. They broadcast to (x, y) or to (place,)."""
    spherical: bool
    length_unit: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(index.shape for index in self.indices))

    @property
    def gridded(self) -> bool:
        return len(self.shape) == 2 and _is_even(self.x.positions) and _is_even(self.y.positions)

    def stretch(self, latitudes: Floats) -> Floats:
        """True east-west distances over those on the plane."""
        if not self.spherical:
            return np.ones_like(latitudes)
        return np.asarray(np.cos(np.radians(latitudes)) * self.y.scale / self.x.scale)

    @property
    def distortion(self) -> float:
        extremes = np.clip([*self.y.bounds, np.clip(0, *self.y.bounds)], -90, 90)
        return float(np.abs(self.stretch(extremes) - 1).max())


def flatten(field: Field, options: Options, remarks: Remarks) -> Plane:
    x, y = (
        _positions("x", field.x, options.dx, options),
        _positions("y", field.y, options.dy, options),
    )
    scales = [_scale("x", x, "y"), _scale("y", y, "x")]
    if len({scale if isinstance(scale, str) else "length" for scale in scales}) > 1:
        raise InputError(
            f"{x.name} and {y.name} are not in the same kind of units. "
            "Give --space-units, such as km or degrees."
        )
    spherical = scales[0] == "degrees"
    box: list[Bounds | None] = [None, None]
    if options.box is not None:
        x0, x1, y0, y1 = (checks.number("--box", edge) for edge in items("--box", options.box, 4))
        if spherical:
            box[0] = (x0, x1 if x1 >= x0 else x0 + (x1 - x0) % 360)
        box = [box[0] or (min(x0, x1), max(x0, x1)), (min(y0, y1), max(y0, y1))]
    if spherical and abs(y).max() > 90.001:
        raise InputError(
            f"{y.name} reaches {float(abs(y).max()):g}, which is no latitude. "
            "Check --x and --y, or give --space-units."
        )

    rectilinear = x.ndim == y.ndim == 1 and x.dims != y.dims
    if not rectilinear:
        x, y = xr.broadcast(x, y)
    along = [_unwrapped(x.values, box[0]) if spherical else x.values, y.values]
    inside = [_inside(*pair) for pair in zip(along, box, strict=True)]
    if rectilinear:
        lines = [
            np.flatnonzero(keep)[_ascending(axis, positions[keep], wraps)]
            for axis, positions, keep, wraps in zip(
                (x, y), along, inside, (spherical, False), strict=True
            )
        ]
        dimensions, indices = (*x.dims, *y.dims), np.ix_(*lines)
        along = [positions[line] for positions, line in zip(along, lines, strict=True)]
    else:
        dimensions, indices = x.dims, np.nonzero(inside[0] & inside[1])
        along = [positions[indices] for positions in along]
    if any(len(np.unique(positions)) < 2 for positions in along):
        extent = " and ".join(f"{a.name} {float(a.min()):g} to {float(a.max()):g}" for a in (x, y))
        raise InputError(
            f"There are fewer than two positions along x or y in the box. The file covers "
            f"{extent}. Give a field in two dimensions, and --box X0 X1 Y0 Y1 within it."
        )
    bounds = [
        _edges(p) if rectilinear else b or _margin(p) for p, b in zip(along, box, strict=True)
    ]

    sizes = [1.0 if isinstance(scale, str) else scale for scale in scales]
    if spherical:
        middle = sum(bounds[1]) / 2
        sizes = [units.METRES_PER_DEGREE * math.cos(math.radians(middle)), units.METRES_PER_DEGREE]
    plane = Plane(
        Axis(x, along[0], bounds[0], sizes[0]),
        Axis(y, along[1], bounds[1], sizes[1]),
        tuple(map(str, dimensions)),
        tuple(indices),
        spherical,
        None if scales[0] == "unknown" else "m",
    )
    if (cells := math.prod(plane.shape)) > MOST_CELLS:
        raise InputError(
            f"A frame of {cells:,} cells is past the limit of {MOST_CELLS:,}. Give a smaller --box."
        )
    if spherical:
        remarks.notes.append(
            f"Longitude and latitude become metres at latitude {middle:.4g}. East-west distances "
            f"are off by up to {plane.distortion:.1%} across the box."
        )
    elif plane.length_unit is None:
        remarks.notes.append(
            "Positions have no known unit and are used as they are (--space-units)."
        )
    if rectilinear and not plane.gridded:
        remarks.notes.append("The grid is not evenly spaced, so each cell is taken as a station.")
    return plane


def _positions(role: str, axis: xr.DataArray, step: float | None, options: Options) -> xr.DataArray:
    attributes, values = dict(axis.attrs), axis.values
    if values.dtype.kind not in "iuf":
        raise InputError(f"{axis.name} does not hold numbers. Give --{role} one that does.")
    name = re.sub(r"^axis\d+$", role, str(axis.name))
    if step is not None and axis.ndim == 1:
        ranks = np.arange(axis.size) if np.isnan(values).any() else values.argsort().argsort()
        values = (ranks + 0.5) * checks.positive(f"--d{role}", step)
        name, attributes = role, {}
    elif np.isnan(values).all():
        raise InputError(
            f"The file has no positions along {role}. Give the cell size with --dx and --dy, "
            "and --space-units if it has any."
        )
    if (given := options.space_units) is not None:
        if units.metres(given) is None and (units.compass(given) is None or step is not None):
            raise InputError(
                f"--space-units is {given!r}. Give a length such as m or km, or degrees if the "
                "file has longitudes and latitudes."
            )
        degrees = "degrees_east" if role == "x" else "degrees_north"
        attributes["units"] = given if units.metres(given) else degrees
    return xr.DataArray(values.astype(float), dims=axis.dims, name=name, attrs=attributes)


def _scale(role: str, axis: xr.DataArray, other_role: str) -> float | str:
    """Metres in a unit, "degrees" or "unknown"."""
    stated = str(axis.attrs.get("units", ""))
    if size := units.metres(stated):
        return size
    if names.in_degrees(other_role, axis.name, axis.attrs):
        raise InputError(
            f"{axis.name} is given as {role}, but x is longitude and y latitude. Swap --x and --y."
        )
    if units.compass(stated) is not None:
        return "degrees"
    named = names.in_degrees(role, axis.name, axis.attrs) and not stated.lower().startswith("rad")
    return "degrees" if named else "unknown"


def _slack(positions: Floats) -> float:
    """What single precision may have lost, but far less than a cell."""
    extent = np.nanmax(positions) - np.nanmin(positions)
    return float(
        min(4e-7 * np.nanmax(np.abs(positions)) + 1e-6 * extent, 0.01 * extent / len(positions))
    )


def _unwrapped(longitudes: Floats, box: Bounds | None) -> Floats:
    if box:
        west = box[0] - _slack(longitudes)
    else:
        # The box starts east of the widest gap, unless the file's own start is as good.
        distinct = np.unique(longitudes[np.isfinite(longitudes)])
        gaps = np.diff(distinct, append=distinct[0] + 360)
        whole_circle = gaps.max() <= 1.5 * max(gaps[-1], np.median(gaps))
        start = 0 if whole_circle else (gaps.argmax() + 1) % len(gaps)
        west = distinct[start] - _slack(longitudes)
    return np.asarray(longitudes - 360 * np.floor((longitudes - west) / 360))


def _inside(
    positions: Floats, box: Bounds | None
) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    (low, high), slack = box or (-np.inf, np.inf), _slack(positions)
    return (low - slack <= positions) & (positions <= high + slack)


def _ascending(axis: xr.DataArray, positions: Floats, wraps: bool) -> Ints:
    """Some global grids hold their first meridian again at the end. It is kept once."""
    _, order = np.unique(positions.round(4) if wraps else positions, return_index=True)
    if len(np.unique(axis)) < axis.size:
        raise InputError(f"{axis.name} holds a position twice. Correct it, or give --dx and --dy.")
    return order


def _is_even(positions: Floats) -> bool:
    even, step = np.linspace(positions[0], positions[-1], len(positions), retstep=True)
    return bool(np.abs(positions - even).max() < TOLERANCE * step)


def _edges(centres: Floats) -> Bounds:
    steps = np.diff(centres)
    first, last = (steps.mean(),) * 2 if _is_even(centres) else steps[[0, -1]]
    return float(centres[0] - first / 2), float(centres[-1] + last / 2)


def _margin(positions: Floats) -> Bounds:
    """Half the spacing that as many stations would have on a square grid, each side."""
    margin = np.ptp(positions) / max(math.sqrt(len(positions)) - 1, 1) / 2
    return float(positions.min() - margin), float(positions.max() + margin)
