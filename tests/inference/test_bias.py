"""Long exact records from the oracle, on which Ito's sums fail and the default must not."""

import functools

import numpy as np
import pytest

import oracles
import pyspde
from cases import TRUTH, gyre, z_scores
from pyspde import InputError, Path

HIDDEN = {"diffusivity": 0.01, "advection": 1.0, "sigma": 1.0}


@functools.cache
def system(modes):
    return oracles.System(gyre((modes, modes), lengths=(5, 5)).basis)


def record(modes, dt, steps, truth, gamma):
    times = dt * np.arange(steps + 1)
    coefficients = system(modes).sample(times, 1, **truth, gamma=gamma)
    return Path(gyre((modes, modes), lengths=(5, 5)).basis, times, coefficients)


def assert_recovers(model, data, truth):
    fit = pyspde.estimate(model, data)
    assert fit.converged
    assert np.abs(z_scores(fit, truth)).max() < 3.5
    return fit


@pytest.mark.parametrize(
    ("dt", "steps", "limits"),
    [
        (0.001, 40_000, (0.0994, 0.496, 0.998)),
        (0.01, 10_000, (0.0938, 0.462, 0.979)),
        (0.1, 3000, (0.0576, 0.255, 0.834)),
        (1, 2000, (0.0100, 0.039, 0.499)),
    ],
)
def test_no_bias_from_the_time_step(dt, steps, limits):
    model, path = gyre((20, 20), lengths=(5, 5)), record(20, dt, steps, TRUTH, 1)
    ito = pyspde.estimate(model, path, method="ito")
    assert ito.estimates == pytest.approx(limits, rel=0.1)
    assert assert_recovers(model, path, TRUTH)["advection"].stderr < 0.01


@pytest.mark.parametrize(
    ("gamma", "modes", "limit"), [(1, 10, 0.550), (1, 20, 0.616), (2, 20, 0.076)]
)
@pytest.mark.parametrize(("dt", "steps"), [(1e-3, 10_000), (0.1, 1000)])
@pytest.mark.slow
def test_no_bias_from_hidden_modes(gamma, modes, limit, dt, steps):
    model = gyre((modes, modes), gamma, (5, 5))
    path = record(30, dt, steps, HIDDEN, gamma).on(model.basis)
    assert pyspde.estimate(model, path, method="ito")["advection"].value < limit + 0.15
    fit = assert_recovers(model, path, HIDDEN)
    assert fit["advection"].stderr < 0.03
    assert fit.equations < model.basis.size
    assert fit.aic < pyspde.estimate(model, path, known={"advection": 0}).aic


@pytest.mark.parametrize("dt", [1e-4, 0.05])
@pytest.mark.slow
def test_finer_modes_of_a_grid_serve_as_regressors(dt):
    model, path = gyre((10, 10), lengths=(5, 5)), record(30, dt, 2000, HIDDEN, 1)
    assert assert_recovers(model, path.field(), HIDDEN).equations == model.basis.size


@pytest.mark.parametrize("dt", [1e-3, 0.1])
@pytest.mark.slow
def test_hidden_modes_under_a_flow_through_the_walls(dt):
    truth = {"diffusivity": 0.2, "advection": 1.0, "sigma": 1.0}
    wide, times = gyre((24, 24)).basis, dt * np.arange(4001)
    samples = oracles.System(wide, lambda x, y: (0.5, 0.2)).sample(times, 1, **truth, gamma=0.5)
    model = gyre((12, 12), 0.5, flow=pyspde.flows.uniform((0.5, 0.2)))
    assert_recovers(model, Path(wide, times, samples).on(model.basis), truth)


def test_a_record_with_no_clean_equation_is_refused():
    model = gyre((3, 3), lengths=(5, 5))
    with pytest.raises(InputError, match=r"(?i)(hidden|unobserved) modes"):
        pyspde.estimate(model, record(20, 3, 2000, HIDDEN, 1).on(model.basis))
