"""Initial states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import checks, fields, grids
from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError

__all__ = ["bump"]

# Cells along a side, by dimension, on which a function is projected unless its modes need more.
_CELLS = {1: 4096, 2: 400, 3: 64}


@dataclass(frozen=True)
class _Bump:
    center: tuple[float, ...]
    radius: float
    oversample: int | None

    def __call__(self, *mesh: Floats) -> Floats:
        if len(mesh) != len(self.center):
            raise InputError(f"center = {self.center} does not match the basis. Give one per axis.")
        squares = sum((x - middle) ** 2 for x, middle in zip(mesh, self.center, strict=True))
        return np.asarray((1 + np.cos(np.pi * np.minimum(np.sqrt(squares) / self.radius, 1))) / 2)


def bump(center: float | Sequence[float], radius: float, oversample: int | None = None) -> _Bump:
    """(1 + cos(pi R)) / 2 within R = distance / radius <= 1, and 0 beyond.

    It is projected by the midpoint rule on `oversample` cells per mode; by default, on enough cells
    to converge.
    """
    return _Bump(
        tuple(checks.number("center", value) for value in checks.listed(center)),
        checks.positive("radius", radius),
        None if oversample is None else checks.integer("oversample", oversample),
    )


def is_stationary(initial: object) -> bool:
    return isinstance(initial, str) and initial == "stationary"


def coefficients(basis: Basis, initial: Any, observed: Basis) -> Floats:
    """The mean of an initial state: None, a name, a function, a field or coefficients.

    Coefficients may be those of `observed`, a part of the basis; the other modes start at zero.
    """
    if isinstance(initial, str):
        checks.choice("initial", initial, ("zero", "stationary"))
        initial = None
    if initial is None:
        return np.zeros(basis.size)
    if callable(initial):
        enough = math.ceil(
            _CELLS[basis.dimension] / math.prod(basis.modes) ** (1 / basis.dimension)
        )
        oversample = getattr(initial, "oversample", None) or max(2, enough)
        # Sines and periodic functions lose a mode to aliasing on as many cells as modes.
        spare = int(oversample == 1 and basis.boundary != "neumann")
        cells = [oversample * count + spare for count in basis.modes]
        size = 64 * math.prod(cells)
        checks.fits_in_memory(size, f"Projecting on {cells} cells", "Lower oversample or modes.")
        axes = grids.centres(basis, cells)
        return grids.project(basis, fields.sample("initial", initial, axes), axes)
    if fields.is_labelled(initial):
        initial = fields.arranged(initial, AXES[: basis.dimension])
        axes = fields.positions(initial, basis.dimension)
        return grids.project(basis, checks.finite_array("initial", initial.values), axes)
    values = checks.finite_array("initial", initial)
    if values.shape == (basis.size,):
        return values.copy()
    if values.shape == (observed.size,):
        padded = np.zeros(basis.size)
        padded[basis.locate(observed)] = values
        return padded
    if values.ndim == basis.dimension > 1 and values.size:
        return grids.project(basis, values, grids.centres(basis, values.shape))
    raise InputError(
        f"initial has shape {values.shape}. Give {basis.size} coefficients, a function, a "
        "DataArray, or values (x, y) at cell centres."
    )
