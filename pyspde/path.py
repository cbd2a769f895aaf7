"""A field's coefficients at a series of times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
lazy import xarray as xr

from . import checks, grids
from .arrays import Floats, Ints
from .basis import AXES, Basis
from .errors import InputError

# The attribute by which a simulated field says that it has these modes and no others.
COMPLETE = "complete_in_modes"
# That by which any path's field gives its modes, which a coarser grid would fold.
MODES = "made_of_modes"


class Path:
    """`coefficients` are (time, mode). Times increase, and need not be evenly spaced.

    A frame that is all NaN is a missing observation, and is left out. `complete` says that the
    field has no modes beyond the basis; otherwise estimators allow for hidden ones.
    """

    def __init__(
        self, basis: Basis, times: ArrayLike, coefficients: ArrayLike, *, complete: bool = False
    ) -> None:
        checks.instance("basis", basis, Basis)
        self.basis = basis
        self.complete = checks.flag("complete", complete)
        self.times = checks.finite_array("times", times)
        self.coefficients = checks.real_array("coefficients", coefficients)
        if self.times.ndim != 1 or self.coefficients.shape != (self.times.size, basis.size):
            raise InputError(
                f"coefficients has shape {self.coefficients.shape}, for {self.times.size} times "
                f"and {basis.size} modes. Give one row for each time and one column for each mode."
            )
        if (late := np.flatnonzero(np.diff(self.times) <= 0)).size:
            raise InputError(
                f"times do not increase after {self.times[late[0]]:g}. "
                "Sort them, and remove repeated ones."
            )
        if not np.isfinite(self.coefficients).all():
            present = ~np.isnan(self.coefficients).all(axis=1)
            self.times = self.times[present]
            self.coefficients = checks.finite_array("coefficients", self.coefficients[present])

    def __repr__(self) -> str:
        return f"Path({len(self.times)} frames of {self.basis.size} modes)"

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, frames: slice | Sequence[int] | Ints) -> Path:
        """Some of the frames: `path[::10]`, or `path[-1:]` for the last."""
        if not isinstance(frames, slice) and np.ndim(frames) != 1:
            raise InputError(f"path[{frames!r:.80}] is no path. Give a slice, such as path[-1:].")
        times, coefficients = self.times[frames], self.coefficients[frames]
        return type(self)(self.basis, times, coefficients, complete=self.complete)

    def on(self, basis: Basis) -> Path:
        """The same record, in the modes and normalization of a basis that is part of ours."""
        checks.instance("basis", basis, Basis)
        if basis == self.basis:
            return self
        coefficients = self.coefficients.take(self.basis.locate(basis), axis=1)
        coefficients *= self.basis.height / basis.height
        complete = self.complete and basis.modes == self.basis.modes
        return Path(basis, self.times, coefficients, complete=complete)

    def field(self, cells: int | Sequence[int] | None = None) -> xr.DataArray:
        """Values (time, x, y) at cell centres; by default, two cells for each mode."""
        counts = [2 * count for count in self.basis.modes]
        if cells is not None:
            counts = [checks.integer("cells", count, most=10**8) for count in checks.listed(cells)]
            counts *= self.basis.dimension if len(counts) == 1 else 1
            if len(counts) != self.basis.dimension:
                raise InputError(f"cells = {cells} does not match the basis. Give one per axis.")
        return self._field(grids.centres(self.basis, counts))

    def _field(self, axes: Sequence[Floats]) -> xr.DataArray:
        counts = [len(axis) for axis in axes]
        checks.fits_in_memory(
            24 * len(self) * math.prod(counts),
            f"A field of {len(self):,} frames on {counts} cells",
            "Use fewer cells, or keep fewer frames with `every`.",
        )
        # A grid too coarse for the modes aliases them, and the field is then no longer complete.
        resolved = np.all(np.array(grids.resolved_modes(self.basis, axes)) >= self.basis.modes)
        return xr.DataArray(
            grids.evaluate(self.basis, self.coefficients, axes),
            coords={"time": self.times, **dict(zip(AXES, axes, strict=False))},
            dims=("time", *AXES[: len(axes)]),
            name="u",
            attrs={MODES: list(self.basis.modes)}
            | ({COMPLETE: describe(self.basis)} if self.complete and resolved else {}),
        )


@dataclass(frozen=True)
class Frames:
    """Many paths at the same times: `coefficients` are (replication, time, mode).

    Each `paths` consecutive rows are pooled into one estimate.
    """

    times: Floats
    coefficients: Floats
    complete: bool
    paths: int = 1

    def pooled(self, paths: int) -> Frames:
        return replace(self, paths=paths)


def describe(basis: Basis) -> str:
    sides = " x ".join(f"{length:.9g}" for length in basis.lengths)
    return f"{' x '.join(map(str, basis.modes))} {basis.boundary} modes on {sides}"


def step_groups(records: Sequence[Floats]) -> tuple[Floats, list[Ints]]:
    """The distinct time steps, up to rounding, and for each record which one each step is."""
    steps = np.concatenate([np.diff(times) for times in records])
    rounding = 4 * np.spacing(max(np.abs(times).max() for times in records))
    distinct, groups = np.unique(steps, return_inverse=True)
    gaps = np.diff(distinct, prepend=distinct[0])
    groups = np.cumsum(gaps > np.maximum(rounding, 1e-10 * distinct))[groups]
    lengths = np.bincount(groups, steps) / np.bincount(groups)
    return lengths, np.split(groups, np.cumsum([len(times) - 1 for times in records])[:-1])
