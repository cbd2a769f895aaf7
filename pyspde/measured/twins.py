"""The bias from estimating what is removed, which makes a field seem to forget sooner.

It is the change in a simulated record's score when the same is removed from that. One record is
enough, as nearly all of its noise cancels, and it rides through the filter beside the real one.
"""

from dataclasses import replace

import numpy as np

from pyspde.arrays import Floats
from pyspde.inference.robust import Maximum
from pyspde.inference.state_space import Series, System

_SEED = 1


def with_twins(series: Series, system: System, design: Floats) -> Series:
    """Two more copies: one simulated, and that less its regression on `design`, (frame, term)."""
    states, noise = np.random.default_rng(_SEED).standard_normal((2, *series.values[:, 0].shape))
    states[0] *= np.sqrt(system.prior)
    roots = [np.linalg.cholesky(step.covariance) for step in system.transitions]
    for frame, step in enumerate(system.steps, 1):
        ahead = system.transitions[step].propagator @ states[frame - 1]
        states[frame] = ahead + roots[step] @ states[frame]
    if not (states**2).mean() < 100 * system.prior.mean():
        return series  # The fitted equation grows, so it has no steady behaviour to compare.
    span = np.linalg.qr(design / abs(design).max(axis=0)).Q
    states, noise = (np.stack([a, a - span @ (span.T @ a)], axis=1) for a in (states, noise))
    values = np.sqrt(system.noise) * noise
    for frame, view in enumerate(series.views):
        seen = states[frame] if view.whole else states[frame] @ view.rows.T
        values[frame, :, : len(view.rows)] += seen
    return replace(series, values=np.concatenate([series.values, values], axis=1))


def score_bias(maximum: Maximum) -> Floats | None:
    totals = maximum.scores.sum(axis=0)
    return totals[2] - totals[1] if len(totals) > 1 else None
