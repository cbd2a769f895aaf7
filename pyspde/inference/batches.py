"""A record's steps, sorted into batches that share their transition matrices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from ..hidden import Directions
from ..path import Path, step_groups

_CHUNK = 4096
_LEAST_NODES = 8


@dataclass
class Batch:
    """Steps of one block of modes, as columns of u / scales before and after.

    There may be fewer columns than `count`, with the same products. If the steps differ in length,
    results at the lengths `nodes` are interpolated with `weights`, (node, step).
    """

    block: int
    count: int
    before: Floats
    after: Floats
    nodes: Floats
    weights: Floats
    directions: Directions | None = None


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


def _compressed(frames: Floats, starts: Ints, modes: Ints) -> tuple[Floats, Floats] | None:
    """Twice as many columns as modes, with the same products as all the steps."""
    gram = np.zeros((2 * len(modes), 2 * len(modes)))
    for chunk in np.array_split(starts, len(starts) // _CHUNK + 1):
        before, after = (frames[chunk + lag].take(modes, axis=1) for lag in (0, 1))
        joined = np.hstack([before, after - before])
        gram += joined.T @ joined
    try:
        before, change = np.split(np.linalg.cholesky(gram), 2)
    except np.linalg.LinAlgError:
        return None
    return before, before + change


def batches(
    paths: Sequence[Path], blocks: Sequence[Ints], scales: Floats, turning: float, compress: bool
) -> list[Batch]:
    lengths, groups = step_groups([path.times for path in paths])
    frames = np.concatenate([p.coefficients for p in paths]) if paths[1:] else paths[0].coefficients
    # No step joins the end of one path to the start of the next.
    starts = np.delete(np.arange(len(frames)), np.cumsum([len(path) for path in paths]) - 1)
    result = []
    for steps, nodes, weights in bands(lengths, np.concatenate(groups), turning):
        for block, modes in enumerate(blocks):
            columns = None
            if compress and len(nodes) == 1 and len(steps) > 3 * len(modes):
                columns = _compressed(frames, starts[steps], modes)
            before, after = (
                np.ascontiguousarray(side / scales[modes, None])
                for side in columns or (frames[starts[steps] + lag][:, modes].T for lag in (0, 1))
            )
            result.append(Batch(block, len(steps), before, after, nodes, weights))
    return result
