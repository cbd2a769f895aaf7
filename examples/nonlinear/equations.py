"""What the study files beside this one name."""

import numpy as np

import pyspde
from pyspde import terms


def allen_cahn(basis, gamma=0.0):
    """du = [diffusivity Lap(u) + rate (u - u**3)] dt + noise."""
    drift = {"diffusivity": terms.laplacian, "rate": terms.pointwise(lambda u: u - u**3)}
    return pyspde.Model(basis, drift, gamma=gamma, nonnegative=["diffusivity"])


def swaying(x, y, t):
    """The stream function of one gyre that turns into two, and back."""
    one, two = np.sin(np.pi * x / 5), np.sin(2 * np.pi * x / 5)
    return (2 * one * np.cos(2 * t) + two * np.sin(2 * t)) * np.sin(np.pi * y / 5)


def patch(x, y):
    return 0.2 + np.exp(-2 * ((x - 1.25) ** 2 + (y - 3) ** 2))


def wave(x):
    return np.sin(x)
