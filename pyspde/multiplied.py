"""Paths of nonlinear equations and of multiplicative noise, which know more than their values."""

from collections.abc import Sequence

import numpy as np
lazy import xarray as xr

from . import grids
from .arrays import Floats, Ints
from .basis import Basis
from .path import Path

# Of the largest value: what two transforms can leave of an exact zero.
_ROUNDING = 1e-13


def own_points(basis: Basis) -> list[Floats]:
    """A point for each mode: cell centres, or between Dirichlet walls, the inner nodes."""
    if basis.boundary != "dirichlet":
        return grids.centres(basis, basis.modes)
    sides = zip(basis.lengths, basis.modes, strict=True)
    return [np.linspace(0, length, count + 2)[1:-1] for length, count in sides]


class SpectralPath(Path):
    """From `simulate`, whose derivatives are exact: no fit need look for finite differences."""


class CellPath(SpectralPath):
    """A field that was simulated on `own_points`, which is where `field` gives it by default."""

    def field(self, cells: int | Sequence[int] | None = None) -> xr.DataArray:
        return self._field(own_points(self.basis)) if cells is None else super().field(cells)


class PositivePath(CellPath):
    """Non-negative on its own points. Between them, its modes may ripple below zero."""

    def field(self, cells: int | Sequence[int] | None = None) -> xr.DataArray:
        field = super().field(cells)
        for frame in field.values:
            frame[abs(frame) < _ROUNDING * frame.max()] = 0
        return field


class LogPath(Path):
    """Modes that keep their `signs`. `logs` of their sizes, (time, mode), cannot underflow."""

    def __init__(
        self, basis: Basis, times: Floats, logs: Floats, signs: Floats, *, complete: bool = False
    ) -> None:
        self.logs, self.signs = logs, signs
        with np.errstate(under="ignore"):
            super().__init__(basis, times, signs * np.exp(logs), complete=complete)

    def __getitem__(self, frames: slice | Sequence[int] | Ints) -> LogPath:
        times, logs = self.times[frames], self.logs[frames]
        return LogPath(self.basis, times, logs, self.signs, complete=self.complete)

    def on(self, basis: Basis) -> LogPath:
        modes = self.basis.locate(basis)
        logs = self.logs.take(modes, axis=1) + np.log(self.basis.height / basis.height)
        complete = self.complete and basis.modes == self.basis.modes
        return LogPath(basis, self.times, logs, self.signs[modes], complete=complete)
