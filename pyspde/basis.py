"""Eigenfunctions of the Laplacian on an interval, a rectangle or a box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import checks
from .arrays import Floats, Ints
from .errors import InputError

AXES = ("x", "y", "z")
MOST_MODES = 2**24


@dataclass(frozen=True, init=False)
class Basis:
    """The first `modes` eigenfunctions along each side of [0, L1] x ..., ordered by eigenvalue.

    `boundary` is "neumann" (cosines, indices from 0), "dirichlet" (sines, from 1) or "periodic"
    (index 0 is constant, 2k - 1 is the k-th cosine and 2k the k-th sine). The functions are
    orthonormal for the integral ("l2") or for the mean over the domain ("mean"). The constant mode
    is left out unless `constant` is true.
    """

    lengths: tuple[float, ...]
    modes: tuple[int, ...]
    boundary: str
    normalization: str
    constant: bool

    def __init__(
        self,
        lengths: float | Sequence[float],
        modes: int | Sequence[int],
        boundary: str = "neumann",
        normalization: str = "l2",
        constant: bool = False,
    ) -> None:
        self.__dict__.update(
            lengths=tuple(checks.positive("lengths", side) for side in checks.listed(lengths)),
            modes=tuple(checks.integer("modes", count) for count in checks.listed(modes)),
            boundary=checks.choice("boundary", boundary, ("neumann", "dirichlet", "periodic")),
            normalization=checks.choice("normalization", normalization, ("l2", "mean")),
            constant=checks.flag("constant", constant) and boundary != "dirichlet",
        )
        if not 1 <= len(self.lengths) == len(self.modes) <= 3:
            raise InputError(
                f"lengths = {lengths} and modes = {modes} do not match. "
                "Give one of each for every axis, on one to three axes."
            )
        if not 1 <= self.size <= MOST_MODES:
            raise InputError(
                f"modes = {modes} makes {self.size:,} modes. Give from 1 to {MOST_MODES:,} in all; "
                "the constant mode is not counted."
            )
        if not 1e-30 <= min(self.lengths) <= max(self.lengths) <= 1e30:
            raise InputError(f"lengths = {lengths} is out of range. Give from 1e-30 to 1e30.")

    @property
    def dimension(self) -> int:
        return len(self.modes)

    @property
    def size(self) -> int:
        return math.prod(self.modes) - self._left_out

    def __len__(self) -> int:
        return self.size

    @property
    def _left_out(self) -> int:
        return int(self.boundary != "dirichlet" and not self.constant)

    def wavenumbers(self, axis: int) -> Floats:
        index = np.arange(self.modes[axis]) + (self.boundary == "dirichlet")
        half_waves = (index + 1) // 2 * 2 if self.boundary == "periodic" else index
        return np.asarray(half_waves * (np.pi / self.lengths[axis]))

    @cached_property
    def _spectrum(self) -> Floats:
        squares = np.ix_(*(self.wavenumbers(axis) ** 2 for axis in range(self.dimension)))
        return np.ravel(sum(squares))

    @cached_property
    def places(self) -> Ints:
        """Each mode's position in the flattened array of shape `modes`."""
        # Rounding keeps equal eigenvalues in one order, whatever the unit of length.
        rounded = np.round(self._spectrum / (self._spectrum.max() or 1), 13)
        return np.argsort(rounded, kind="stable")[self._left_out :]

    @cached_property
    def eigenvalues(self) -> Floats:
        """Of minus the Laplacian."""
        values = self._spectrum[self.places]
        values.flags.writeable = False
        return values

    @property
    def indices(self) -> Ints:
        """(mode, axis): the (i, j) of each mode."""
        indices = np.stack(np.unravel_index(self.places, self.modes), axis=1)
        return indices + (self.boundary == "dirichlet")

    def with_modes(self, modes: Sequence[int]) -> Basis:
        return Basis(self.lengths, modes, self.boundary, self.normalization, self.constant)

    def contains(self, other: Basis) -> bool:
        """Whether each of the other's functions is one of ours, up to normalization."""
        return (
            (self.boundary, self.dimension) == (other.boundary, other.dimension)
            and np.allclose(self.lengths, other.lengths, rtol=1e-9, atol=0)
            and self.constant >= other.constant
            and all(ours >= theirs for ours, theirs in zip(self.modes, other.modes, strict=True))
        )

    def locate(self, other: Basis) -> Ints:
        """Where the modes of a smaller basis stand among ours."""
        if not self.contains(other):
            raise InputError(
                f"{other} is not part of {self}. "
                "Use the same lengths and boundary, and no more modes on any axis."
            )
        order = np.zeros(self.modes, np.int64)
        order.flat[self.places] = np.arange(self.size)
        return np.asarray(order[np.unravel_index(other.places, other.modes)])

    @property
    def height(self) -> float:
        """The root mean square of each function."""
        return 1.0 if self.normalization == "mean" else math.prod(self.lengths) ** -0.5

    def functions(self, axis: int, positions: Floats, derivative: int = 0) -> Floats:
        """(position, index): the factors along one axis, each of mean square 1."""
        wavenumbers = self.wavenumbers(axis)
        checks.fits_in_memory(
            24 * len(positions) * len(wavenumbers),
            f"A table of {len(wavenumbers):,} modes at {len(positions):,} positions",
            "Use fewer of either, or positions at cell centres.",
        )
        is_sine = np.full(wavenumbers.size, self.boundary == "dirichlet")
        if self.boundary == "periodic":
            is_sine[2::2] = True
        heights = np.where(wavenumbers > 0, math.sqrt(2), 1) * wavenumbers**derivative
        phases = np.outer(positions, wavenumbers) + (derivative - is_sine) * (np.pi / 2)
        return np.asarray(heights * np.cos(phases))

    def to_array(self, coefficients: Floats) -> Floats:
        """(..., mode) as (..., i, j), with zero for a mode that is left out."""
        array = np.zeros((*coefficients.shape[:-1], math.prod(self.modes)))
        array[..., self.places] = coefficients
        return array.reshape(*coefficients.shape[:-1], *self.modes)

    def from_array(self, array: Floats) -> Floats:
        return array.reshape(*array.shape[: -self.dimension], -1).take(self.places, axis=-1)
