"""The kernel's step for a path large enough to share between threads."""

import copy

import numpy as np
from scipy import sparse

from .. import cores, noise
from .._kernels import kernels
from ..arrays import Floats, Ints, aligned_zeros
from ..model import Model
from ..operators import Operator
from ..stencil import Layout, is_one_group, pack_all
from .steppers import KernelStepper, Stepper

# With fewer modes, threads would spend their time waiting for each other.
_LEAST_MODES = 2**14
_STRIP, _BLOCK, _SPARE_COLUMNS = 4096, 4, 7


def strip_layout(layout: Layout, model: Model) -> Layout | None:
    """One with strips several times longer than the terms' reach, if there are at least two."""
    if layout.size < _LEAST_MODES - 1:
        return None
    terms = (sparse.coo_array(term) for term in model.couplings.values() if sparse.issparse(term))
    shifts = (layout.places[term.row] - layout.places[term.col] for term in terms)
    reach = max((int(abs(shift).max(initial=0)) for shift in shifts), default=0)
    strips = 2 * (layout.size // (2 * max(_STRIP, 4 * reach)))
    return layout.in_strips(strips) if strips else None


class StripStepper(KernelStepper):
    """Each strip has its own stream, so the path is not the one that a single stream would give."""

    # Of one run.
    vectors: Floats
    series: Floats
    pace: cores.Pace

    def share_products(self, gains: Floats) -> None:
        """Make steps from the sums' products, as `shortcuts` does, where that saves work."""
        if len(self.couplings) > 1 or (self.couplings and not is_one_group(self.indices)):
            shape = len(gains), self.layout.strips, self.length
            self.gains = self.layout.spread(gains).reshape(shape).swapaxes(0, 1).copy()

    def _pack(self, matrices: list[tuple[Operator, Ints]]) -> None:
        strips, self.length = self.layout.strips, self.layout.size // self.layout.strips
        by_strip: list[list[tuple[Ints, Ints, Floats]]] = [[] for _ in range(strips)]
        self.halo = 0
        for matrix, places in matrices:
            entries = sparse.coo_array(matrix)
            rows, columns = places[entries.row], places[entries.col]
            self.halo = max(self.halo, noise.padded(int(abs(rows - columns).max(initial=0))))
            order = np.argsort((rows // self.length).astype(np.uint16), kind="stable")
            ends = np.cumsum(np.bincount(rows // self.length, minlength=strips))
            for strip, own in enumerate(np.split(order, ends[:-1])):
                first = strip * self.length
                by_strip[strip].append((rows[own] - first, columns[own] - first, entries.data[own]))
        self.indices, self.values, _ = pack_all([m for own in by_strip for m in own], self.length)
        self.shape = strips, _BLOCK + _SPARE_COLUMNS, self.length + 2 * self.halo
        homes, within = np.divmod(self.places, self.length)
        self.sources = homes * self.shape[1] * self.shape[2] + self.halo + within + 1
        self.factors = self.scales[self.observed]
        self.gains = np.zeros((strips, 0, self.length))

    def for_run(self, seed: int, first: int, count: int) -> Stepper:
        run, strips = copy.copy(self), self.layout.strips
        own = [noise.streams(seed, first, count, (*noise.STRIPS, s)) for s in range(strips)]
        streams = np.stack(own, axis=1)
        draws = aligned_zeros(count * strips, len(self.weights[0]) * self.length)
        if self.noisy:
            kernels.normals(streams.reshape(count * strips, -1).T, draws.T)
        run.arrays = {"strip_streams": streams, "draws": draws.reshape(count, -1)}
        run.pace = cores.Pace()
        run.vectors = aligned_zeros(*self.shape)
        run.series = aligned_zeros(strips, self.length * _BLOCK * (len(self.couplings) + 2))
        return run

    def by_mode(self, sums: Floats) -> Floats:
        parts = sums.reshape(*sums.shape[:-2], self.layout.strips, self.pairs, self.length)
        return super().by_mode(parts.swapaxes(-3, -2).reshape(sums.shape))

    def _call(
        self,
        states: Floats,
        streams: Ints,
        frames: int,
        stride: int,
        kept: Floats,
        sums: Floats,
        given: Floats | None,
    ) -> None:
        strips = self.layout.strips
        for row, state in enumerate(states):
            kernels.advance_strips(
                self.pace.choose(strips),
                self.indices,
                self.values,
                len(self.couplings),
                self.weights.T,
                (self.gains if sums.size else self.gains[:, :0]).T,
                stride,
                self.noisy,
                frames,
                self.arrays["strip_streams"][row].T,
                self.arrays["draws"][row],
                state.reshape(strips, -1).T,
                self.vectors.T,
                self.series.T,
                sums[row].reshape(strips, sums.shape[1], self.length).T,
                self.sources,
                self.factors,
                kept[row].T,
            )
            self.pace.done(frames * stride)
