"""Random streams: one for each seed and replication, whoever computes it."""

import numpy as np

from ._kernels import LANES, STREAM_SIZE, kernels
from .arrays import Floats, Ints

# Purposes with streams of their own, independent of the steps' noise.
PARAMETERS, FRACTIONAL, STRIPS = (1,), (2,), (100,)


def streams(seed: int, first: int, count: int, purpose: tuple[int, ...] = ()) -> Ints:
    """Generator states, (replication, word), for `count` replications from `first`."""
    key = (
        np.random.SeedSequence(seed, spawn_key=purpose).generate_state(3, np.uint64).view(np.int64)
    )
    states = np.zeros((count, STREAM_SIZE), np.int64)
    kernels.seed(key, first, states.T)
    return states


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def normals(states: Ints, rows: int, size: int) -> Floats:
    """Standard normals, (replication, row, size). Advances `states`."""
    draws = np.empty((len(states), rows * padded(size)))
    kernels.normals(states.T, draws.T)
    return draws.reshape(len(states), rows, -1)[..., :size]
