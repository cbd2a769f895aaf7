"""Measured-looking fields with known parameters, from the oracles alone."""

from functools import cache

import numpy as np
import xarray as xr

import oracles
import pyspde

LENGTHS = (6.0, 4.0)
TRUTH = {
    "diffusivity": 0.05,
    "damping": 0.15,
    "velocity_x": 0.3,
    "velocity_y": -0.15,
    "gamma": 0.6,
    "sigma": 0.2,
}


class Drifting(oracles.System):
    def __init__(self, modes, velocity):
        self.basis = pyspde.Basis(LENGTHS, modes)
        super().__init__(self.basis, velocity)

    def drift(self, diffusivity, damping, **_):
        return super().drift(diffusivity, 1) - damping * np.eye(self.basis.size)


@cache
def system(modes, velocity=None):
    return Drifting(modes, velocity or (lambda x, y: (TRUTH["velocity_x"], TRUTH["velocity_y"])))


def functions(basis, x, y):
    """(mode, ...) at positions that broadcast."""
    return np.array(
        [
            oracles.factor("neumann", LENGTHS[0], i, x)[0]
            * oracles.factor("neumann", LENGTHS[1], j, y)[0]
            for i, j in basis.indices
        ]
    )


def field(seed, frames=200, modes=(16, 12), cells=(30, 20), times=None, velocity=None, **changes):
    """With a domain mean that has damping 0.3 and sigma 0.1."""
    times = 0.5 * np.arange(frames) if times is None else times
    truth = system(modes, velocity)
    path = truth.sample(times, seed, **TRUTH | changes)
    x, y = ((np.arange(n) + 0.5) * side / n for n, side in zip(cells, LENGTHS, strict=True))
    mean = np.random.default_rng([seed, 1]).standard_normal(len(times)) * 0.1 / np.sqrt(0.6)
    for index, memory in enumerate(np.exp(-0.3 * np.diff(times)), 1):
        mean[index] = memory * mean[index - 1] + np.sqrt(1 - memory**2) * mean[index]
    values = np.tensordot(path, functions(truth.basis, x[:, None], y), 1) + mean[:, None, None]
    return xr.DataArray(values, {"time": times, "x": x, "y": y}, ("time", "x", "y"), "u")


def spoiled(clear, seed, noise=0.1, cloud=0.3):
    """With measurement noise, an island, and clouds about a tenth of the box across."""
    from scipy import ndimage

    generator = np.random.default_rng([seed, 2])
    width = clear.shape[1] / 20
    sky = ndimage.gaussian_filter(generator.standard_normal(clear.shape), (0, width, width))
    island = (clear.x - 4) ** 2 + (clear.y - 1.5) ** 2 < 0.4**2
    noisy = clear + noise * generator.standard_normal(clear.shape)
    return noisy.where(sky >= np.quantile(sky, cloud)).where(~island)


def stations(seed, count, frames=300, noise=0.05, modes=(9, 7)):
    """A long table of time, x, y and u."""
    import pandas as pd

    generator, times = np.random.default_rng([seed, 3]), 0.5 * np.arange(frames)
    x, y = (generator.uniform(0, side, count) for side in LENGTHS)
    truth = system(modes)
    values = truth.sample(times, seed, **TRUTH) @ functions(truth.basis, x, y)
    values += noise * generator.standard_normal(values.shape)
    columns = np.broadcast_arrays(times[:, None], x, y, values)
    return pd.DataFrame(dict(zip(("time", "x", "y", "u"), map(np.ravel, columns), strict=True)))
