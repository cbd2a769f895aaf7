"""A record reduced to what a likelihood needs. Its size follows the modes, not the file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.basis import Basis

from .places import Places, zero_gaps

# Gaps mix so many further modes along each axis into the projected ones; finer ones act as noise.
ALIASED = 8
WHOLE = -1


@dataclass(frozen=True)
class Projection:
    """`sums` are `Places.sums` of the anomalies, with 0 in gaps, and `squares` of their squares.

    `patterns` says which of `masks` each frame has, or WHOLE for a full grid. Those are
    `Places.sums` of 1 where measured, on enough modes for a `gram`.
    """

    sums: Floats
    squares: Floats
    patterns: Ints
    masks: Floats

    def __getitem__(self, frames: Ints) -> Projection:
        return Projection(
            self.sums[frames], self.squares[frames], self.patterns[frames], self.masks
        )

    @cached_property
    def shares(self) -> Floats:
        """The share of all places that each frame has."""
        return np.append(self.masks[:, 0, 0], 1)[self.patterns]

    @property
    def is_whole(self) -> bool:
        return bool((self.patterns[self.shares > 0] == WHOLE).all())

    @property
    def gaps(self) -> float:
        """Their share of the frames that have any measurement."""
        return float(1 - self.shares[self.shares > 0].mean())

    @property
    def has_moving_gaps(self) -> bool:
        return len(self.masks) > 1 + len(self.patterns) / 20

    @property
    def means(self) -> Floats:
        """Of each frame's measured anomalies."""
        return self.sums[:, 0, 0] / np.where(self.shares > 0, self.shares, 1)

    def mode_means(self, frame: int, basis: Basis) -> Floats:
        """Each mode's mean over a frame's measured places."""
        if self.patterns[frame] == WHOLE or not self.shares[frame]:
            return np.zeros(basis.size)
        return within(basis, self.masks[self.patterns[frame]] / self.shares[frame])


class Projector:
    """Takes a record's anomalies, a chunk at a time."""

    def __init__(self, places: Places, modes: Sequence[int], frames: int) -> None:
        checks.fits_in_memory(
            # The likelihood holds a copy for each parameter.
            8 * 30 * frames * modes[0] * modes[1],
            f"A fit of {frames:,} frames",
            "Use fewer --modes, or choose frames with --period or --every.",
        )
        self.places, self.modes = places, modes
        self.sums, self.squares = np.zeros((frames, *modes)), np.zeros(frames)
        self.patterns = np.full(frames, WHOLE)
        self._mask_modes = [2 * count - 1 + ALIASED for count in modes]
        self._numbers: dict[bytes, int] = {}
        self._masks: list[Floats] = []

    def add(self, frames: slice, anomalies: Floats) -> None:
        present = zero_gaps(anomalies)
        self.sums[frames] = self.places.sums(anomalies, self.modes)
        self.squares[frames] = np.einsum("tp,tp->t", anomalies, anomalies) / self.places.size
        new = []
        for row in np.flatnonzero(~(present.all(axis=1) & self.places.gridded)):
            key = hashlib.sha256(np.packbits(present[row] > 0).tobytes()).digest()
            if key not in self._numbers:
                self._numbers[key] = len(self._numbers)
                new.append(row)
            self.patterns[frames.start + row] = self._numbers[key]
        if new:
            self._masks += list(self.places.sums(present[new], self._mask_modes))

    def result(self) -> Projection:
        masks = np.array(self._masks).reshape(-1, *self._mask_modes)
        return Projection(self.sums, self.squares, self.patterns, masks)


def within(basis: Basis, tables: Floats) -> Floats:
    return basis.from_array(tables[..., : basis.modes[0], : basis.modes[1]])
