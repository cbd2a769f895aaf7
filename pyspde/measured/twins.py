"""The bias from estimating what is removed, which makes a field seem to forget sooner.

It is the change in a simulated record's score when the same is removed from that. Few records are
needed, as most of their noise cancels, and they ride through the filter beside the real one.
"""

import math
from dataclasses import replace

import numpy as np

from pyspde.arrays import Floats
from pyspde.inference.robust import Maximum
from pyspde.inference.state_space import Series, System, products

_SEED, _VALUES, _MOST_RECORDS = 1, 400_000, 40


def with_twins(series: Series, system: System, design: Floats) -> Series:
    """More copies: simulated ones, then those less their regression on `design`, (frame, term)."""
    # Long records need fewer, and can afford fewer.
    count = min(math.ceil(_VALUES / series.values.size), _MOST_RECORDS)
    shape, generator = (len(series), count, len(system.prior)), np.random.default_rng(_SEED)
    states = generator.standard_normal(shape)
    states[0] *= np.sqrt(system.prior)
    for number, transition in enumerate(system.transitions):
        frames = 1 + np.flatnonzero(system.steps == number)
        states[frames] = products(states[frames], np.linalg.cholesky(transition.covariance).T)
    for frame, step in enumerate(system.steps, 1):
        states[frame] += states[frame - 1] @ system.transitions[step].propagator.T
    if not (states**2).mean() < 100 * system.prior.mean():
        return series  # The fitted equation grows, so it has no steady behaviour to compare.
    span = np.linalg.qr(design / abs(design).max(axis=0)).Q

    def doubled(raw: Floats) -> Floats:
        return np.hstack([raw, raw - np.tensordot(span, np.tensordot(span.T, raw, 1), 1)])

    values = doubled(states)
    for frame, view in enumerate(series.views):
        if not view.whole:
            values[frame] = np.pad(
                values[frame] @ view.rows.T, [(0, 0), (0, shape[2] - len(view.rows))]
            )
    if system.noise:
        values += np.sqrt(system.noise) * doubled(generator.standard_normal(shape))
    return replace(series, values=np.hstack([series.values, values]))


def score_bias(maximum: Maximum) -> Floats | None:
    raw, removed = np.split(maximum.scores[:, 1:].sum(axis=0), 2)
    return (removed - raw).mean(axis=0) if len(raw) else None
