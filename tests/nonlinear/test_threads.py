"""Threads share a large path, or a fit's twins, and change no bit."""

import numpy as np
import pytest

import pyspde
from pyspde import Basis, Model, cores, flows, models, terms

TORUS = Basis((6, 5), (115, 99), "periodic")


def reaction(basis, function, **others):
    drift = {"diffusivity": terms.laplacian, "rate": terms.pointwise(function)}
    return Model(basis, drift, gamma=1, **others)


def start(x, y, *_):
    return 1 + np.cos(np.pi * x / 3) * np.cos(2 * np.pi * y / 5) / 2


def by_threads(monkeypatch, work):
    monkeypatch.setattr(cores.Pace, "choose", lambda _, most: most)
    for threads in 1, 3:
        with cores.path_threads.set(lambda threads=threads: threads):
            yield work()


@pytest.mark.parametrize(
    "model",
    [
        models.navier_stokes(TORUS),
        models.logistic(Basis((6, 5), (100, 107)), flow=flows.cellular()),
        reaction(TORUS, np.sin, noise=terms.multiplicative(np.tanh)),
        reaction(Basis((6, 5, 1), (17, 20, 13)), lambda u: u - u**3),
    ],
    ids=["additive", "positive", "python", "three axes"],
)
def test_a_path(model, monkeypatch):
    values = dict.fromkeys(model.parameters, 0.1)
    one, three = by_threads(
        monkeypatch, lambda: pyspde.simulate(model, values, dt=1e-3, steps=3, seed=1, initial=start)
    )
    assert np.array_equal(one.coefficients, three.coefficients)


def test_an_error_in_a_function_stops_all_threads(monkeypatch):
    def fails_later(u, t):
        return u / (1 if t.max() == 0 else {}["late"])

    model = reaction(TORUS, fails_later)
    with cores.path_threads.set(lambda: 3), pytest.raises(KeyError, match="late"):
        pyspde.simulate(model, dict.fromkeys(model.parameters, 1), dt=1e-3, steps=3, seed=1)


def test_a_fit(monkeypatch):
    monkeypatch.setattr("pyspde.inference.nonlinear.stretches._LONG_SECONDS", 0)
    model = models.navier_stokes(Basis((6, 6), (7, 7), "periodic"))
    values = {"viscosity": 1, "sigma": 3}
    path = pyspde.simulate(model, values, dt=0.01, steps=100, seed=1, modes=[13, 13])
    one, three = by_threads(monkeypatch, lambda: pyspde.estimate(model, path))
    assert np.array_equal(one.estimates, three.estimates)
    assert np.array_equal(one.covariance, three.covariance)
