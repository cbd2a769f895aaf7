"""Models that many tests share."""

import os
import pathlib

import numpy as np
import pytest

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0}
BUMP = pyspde.initial.bump((1.25, 3.0), 1.25, oversample=1)


def gyre(modes=(6, 5), gamma=1, lengths=(5, 4), normalization="l2", **options):
    basis = pyspde.Basis(lengths, modes, normalization=normalization)
    options.setdefault("flow", pyspde.flows.cellular(1, 1))
    return pyspde.models.advection_diffusion(basis, gamma=gamma, **options)


def slides(modes=20):
    return gyre((modes, modes), 2, (5, 5), "mean")


def z_scores(fit, truth):
    return np.array([(fit[name].value - truth[name]) / fit[name].stderr for name in fit.names])


def real_record(name):
    """Real records are not ours to distribute; PYSPDE_DATA names a folder that holds them."""
    beside = pathlib.Path(__file__).parents[2] / "shared" / "data"
    path = pathlib.Path(os.environ.get("PYSPDE_DATA", beside)) / name
    if not path.exists():
        pytest.skip(f"{name} is not in the folder that PYSPDE_DATA names")
    return path


def assert_refused(result, *words):
    assert result.exit_code == 2
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    for word in words:
        assert word in line
