"""A known current, as its Galerkin matrices at a series of times."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pyspde import checks, operators
from pyspde.arrays import Floats
from pyspde.basis import Basis
from pyspde.flows import Flow

# A step is cut into a piece for each so many of the current's frames within it, up to a limit.
_FRAMES_PER_PIECE, _MOST_PIECES = 2, 4
# A function of time is sampled for so many steps after the record, for forecasts.
_STEPS_AHEAD = 24
_GAUSS = np.array([-1, 1]) / math.sqrt(12)


@dataclass(frozen=True, eq=False)
class Current:
    """`matrices` are (frame, mode, mode), and hold those of every smaller basis.

    It is linear between its `times`, and at its mean after them. As a term it is that mean.
    """

    basis: Basis
    times: Floats
    matrices: Floats

    @classmethod
    def of(
        cls, flow: Flow, basis: Basis, times: Floats, even_times: Floats, pool: Executor
    ) -> Current:
        """For a record at `times`, which its fit takes to be `even_times`."""
        flow.require_times(times[0], times[-1])
        later = times[-1] + np.median(np.diff(times)) * np.arange(1, _STEPS_AHEAD + 1)
        frames = np.arange(2 * (len(times) + _STEPS_AHEAD) - 1) / 2
        wanted = np.interp(frames, frames[::2], np.append(times, later))
        moments = flow.moments(wanted)
        checks.fits_in_memory(
            8 * basis.size**2 * (2 * len(moments) + 8 * len(times) * (len(moments) > 1)),
            f"A current of {len(moments):,} frames on {basis.size:,} modes",
            "Use fewer modes or frames, or take its mean with steady = true.",
        )
        matrices = pool.map(lambda m: operators.as_matrix(m[1].matrix(basis)).toarray(), moments)
        own = np.array([time for time, _ in moments])
        return cls(basis, own + np.interp(own, times, even_times - times), np.array(list(matrices)))

    @property
    def moves(self) -> bool:
        return len(self.times) > 1

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.matrices.mean(axis=0))

    def __call__(self, basis: Basis) -> Floats:
        return self._term(basis, self.mean)

    def _term(self, basis: Basis, matrix: Floats) -> Floats:
        inside = self.basis.locate(basis)
        return -matrix if basis == self.basis else -matrix[np.ix_(inside, inside)]

    def stages(self, basis: Basis, start: float, length: float) -> Iterator[tuple[float, Floats]]:
        """Lengths and steady terms whose steps, in turn, are the moving step to fourth order.

        Each piece is two halves, at its mean less and plus four times its first moment in time.
        """
        end = min(start + length, self.times[-1])
        inner = np.ptp(self.times.searchsorted([start + 1e-6 * length, end - 1e-6 * length]))
        pieces = min(int(inner) // _FRAMES_PER_PIECE + 1, _MOST_PIECES)
        for low, high in pairwise(np.linspace(start, end, pieces + 1)):
            first = max(int(self.times.searchsorted(low, "right")) - 1, 0)
            times = self.times[first : int(self.times.searchsorted(high)) + 1]
            edges = np.unique(np.clip([low, *times, high], low, high))
            widths = np.diff(edges)[:, None]
            nodes = (edges[:-1, None] + widths * (0.5 + _GAUSS)).ravel()
            hats = np.array([np.interp(nodes, times, unit) for unit in np.eye(len(times))])
            shares = hats * np.repeat(widths, 2) / (2 * (high - low))
            for sign in (-1, 1):
                weights = shares @ (1 + sign * 4 * ((nodes - low) / (high - low) - 0.5))
                matrix = np.tensordot(weights, self.matrices[first : first + len(times)], 1)
                yield (high - low) / 2, self._term(basis, matrix)
        if start + length - end > 1e-9 * length:
            yield start + length - end, self(basis)
