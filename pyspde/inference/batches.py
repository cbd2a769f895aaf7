"""A record's steps, sorted into batches that share their transition matrices."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Ints
from ..hidden import Directions
from ..path import Frames, Path, step_groups
from ..transition import product, square_root

_CHUNK = 4096
_LEAST_NODES = 8


@dataclass
class Batch:
    """Steps of one block of modes, as columns of u / scales before and after.

    There may be fewer columns than `count`, with the same products, and `before` leaves out last
    columns that are zero. If the steps differ in length, results at the lengths `nodes` are
    interpolated with `weights`, (node, step). `Frames` give a stack, with a row for each.
    """

    block: int
    count: int
    before: Floats
    after: Floats
    nodes: Floats
    weights: Floats
    directions: Directions | None = None

    def of_rows(self, rows: Ints) -> Batch:
        if self.before.ndim == 2 or len(rows) == len(self.before):
            return self
        return replace(self, before=self.before[rows], after=self.after[rows])

    def residuals(self, propagator: Floats) -> Floats:
        residuals = self.after.copy()
        residuals[..., : self.before.shape[-1]] -= product(propagator, self.before)
        return residuals


def bands(lengths: Floats, groups: Ints, turning: float) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Steps, nodes and weights. Many lengths within an octave share a few Chebyshev nodes."""
    octaves = np.floor(np.log2(lengths / lengths[0])).astype(int)
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        low, high = lengths[members[[0, -1]]]
        # A flow makes the transition oscillate with the length of the step.
        count = _LEAST_NODES + math.ceil(min(turning * (high - low), 56))
        if len(members) <= count:
            for group in members:
                yield np.flatnonzero(groups == group), lengths[[group]], np.ones((1, 1))
            continue
        steps = np.flatnonzero(octaves[groups] == octave)
        nodes = np.polynomial.chebyshev.chebpts2(count)
        places = 2 * np.log(lengths[groups[steps]] / low) / np.log(high / low) - 1
        at_nodes, at_steps = (
            np.polynomial.chebyshev.chebvander(points, count - 1) for points in (nodes, places)
        )
        weights = np.linalg.solve(at_nodes.T, at_steps.T).astype(float, copy=False)
        yield steps, low * (high / low) ** ((nodes + 1) / 2), weights


def _compressed(frames: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """Twice as many columns as modes, with the same products as all the steps."""
    size = frames.shape[-1]
    gram = np.zeros((*frames.shape[:-2], 2 * size, 2 * size))
    for chunk in np.array_split(starts, len(starts) // _CHUNK + 1):
        before, after = (frames.take(chunk + lag, axis=-2) for lag in (0, 1))
        joined = np.concatenate([before, after - before], axis=-1)
        gram += joined.mT @ joined
    root = square_root(gram)
    for own, matrix in zip(*(np.array(a, ndmin=3, copy=None) for a in (root, gram)), strict=True):
        if np.isnan(own[0, 0]) and np.isfinite(matrix).all():
            own[:] = _singular_root(matrix)
    root[..., size:, :] += root[..., :size, :]
    return root[..., :size, :size], root[..., size:, :]


def _singular_root(gram: Floats) -> Floats:
    """Lower triangular, like Cholesky's."""
    scales = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    sizes, vectors = np.linalg.eigh(gram / scales / scales[:, None])
    return np.asarray(np.linalg.qr((vectors * np.sqrt(sizes.clip(0))).T, mode="r") * scales).T


def batches(
    paths: Sequence[Path | Frames],
    blocks: Sequence[Ints],
    scales: Floats,
    turning: float,
    compress: bool,
) -> list[Batch]:
    lengths, groups = step_groups([path.times for path in paths])
    stored = [path.coefficients for path in paths]
    frames = np.concatenate(stored, axis=-2) if paths[1:] else stored[0]
    # No step joins the end of one path to the start of the next.
    ends = np.cumsum([len(path.times) for path in paths])
    starts = np.delete(np.arange(ends[-1]), ends - 1)
    parts, result = list(bands(lengths, np.concatenate(groups), turning)), []
    for block, modes in enumerate(blocks):
        own = frames.take(modes, axis=-1)
        for steps, nodes, weights in parts:
            if compress and len(nodes) == 1 and len(steps) > 3 * len(modes):
                sides: Iterable[Floats] = _compressed(own, starts[steps])
            else:
                sides = (own.take(starts[steps] + lag, axis=-2).mT for lag in (0, 1))
            before, after = (np.divide(s, scales[..., modes, None], order="C") for s in sides)
            result.append(Batch(block, len(steps), before, after, nodes, weights))
    return result
