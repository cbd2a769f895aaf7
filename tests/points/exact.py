"""Covariances under white noise, by formulas that share no code with the package."""

import numpy as np
from scipy.special import erfc


def on_line(times, x, diffusivity):
    """(time * point, time * point), from zero, at sigma = 1."""
    t, x = (part.ravel() for part in np.meshgrid(times, x, indexing="ij"))
    z = abs(x[:, None] - x)

    def integral(r):
        r = np.maximum(r, 1e-200) * diffusivity
        return np.sqrt(r / np.pi) * np.exp(-(z**2) / (4 * r)) - z / 2 * erfc(z / (2 * np.sqrt(r)))

    return (integral(t[:, None] + t) - integral(abs(t[:, None] - t))) / (2 * diffusivity)


def on_interval(times, x, diffusivity, boundary, length, damping=0.0, stationary=False):
    """By summing 200,000 modes. The constant one is left out."""
    k = np.arange(1, 200_001) * np.pi / length * (2 if boundary == "periodic" else 1)
    waves = {"dirichlet": [np.sin], "neumann": [np.cos], "periodic": [np.sin, np.cos]}[boundary]
    shapes = [wave(np.outer(x, k)) * np.sqrt(2 / length) for wave in waves]
    rates = diffusivity * k**2 + damping

    def block(s, t):
        shared = np.exp(-rates * abs(t - s)) - (0 if stationary else np.exp(-rates * (t + s)))
        return sum((shape * shared / (2 * rates)) @ shape.T for shape in shapes)

    return np.block([[block(s, t) for t in times] for s in times])


def draws(covariance, count, seed):
    return np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(covariance)), covariance, count, method="cholesky"
    )
