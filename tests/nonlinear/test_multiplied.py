"""Simulation under multiplicative noise."""

import numpy as np
import pytest
from scipy import fft

import pyspde
from pyspde import Basis, flows, grids, models
from pyspde.simulation.plans import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::pyspde.ResolutionWarning")
BOX = Basis((5, 5), (24, 20))
BUMP = pyspde.initial.bump((1.25, 3), 0.6)


def frames(model, values, count, **settings):
    run = make_plan(model, values, **settings).run("frames", 7, 0, count)
    list(run.slices())
    return run.kept().coefficients


def assert_mean(samples, expected, allowance=0.0):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (abs(samples.mean(axis=0) - expected) <= 4 * error + allowance * abs(expected)).all()


def test_one_brownian_motion_scales_the_whole_field():
    basis = Basis(np.pi, 40, "dirichlet")
    noise = pyspde.brownian_motion(basis, dt=0.1, steps=30, seed=1)
    start = (-1.0) ** np.arange(40)
    path = pyspde.simulate(
        models.geometric_heat(basis),
        {"diffusivity": 1, "sigma": 0.5},
        dt=0.1,
        steps=30,
        seed=1,
        initial=start,
        noise=noise,
    )
    logs = -np.outer(path.times, basis.eigenvalues + 0.125) + 0.5 * noise.coefficients[:, :1]
    np.testing.assert_allclose(path.logs, logs, atol=1e-11)
    np.testing.assert_allclose(path.coefficients, start * np.exp(logs), rtol=1e-10, atol=1e-300)
    assert path.coefficients[-1, -1] == 0
    assert np.array_equal(path[::3].on(basis.with_modes([5])).logs, path.logs[::3, :5])


def test_bilinear_modes_are_independent_and_log_normal():
    basis = Basis(np.pi, 3, "dirichlet")
    model = models.bilinear(basis, gamma=0.5)
    values = {"diffusivity": 0.3, "sigma": 0.8}
    logs = frames(model, values, 4000, dt=0.25, steps=8, every=3, initial=np.ones(3))[:, -1]
    spread = 0.8 / np.arange(1, 4)
    draws = (logs + 2 * (0.3 * basis.eigenvalues + spread**2 / 2)) / (spread * np.sqrt(2))
    assert_mean(draws, np.zeros(3))
    assert_mean(draws[:, :, None] * draws[:, None], np.eye(3))


def test_example_five_takes_the_variance_matched_step():
    cells, dt, theta = 32, 1e-3, 0.1
    basis = Basis(1, cells - 1, "dirichlet")
    noise = pyspde.brownian_motion(basis, dt=dt, steps=20, seed=1)
    path = pyspde.simulate(
        models.multiplicative_heat(basis, amplitude=np.cos),
        {"diffusivity": theta, "sigma": 0.25},
        dt=dt,
        steps=20,
        seed=1,
        initial=lambda x: np.sin(np.pi * x),
        scheme="exponential",
        noise=noise,
    )

    def sine(values):
        return fft.dst(values, 1, norm="ortho")

    x = np.arange(1, cells) / cells
    rates, u = 4 * theta * cells**2 * np.sin(np.pi * x / 2) ** 2, np.sin(np.pi * x)
    for z in sine(np.diff(noise.coefficients, axis=0) / np.sqrt(dt)):
        spread = np.sqrt(-np.expm1(-2 * rates * dt) / (2 * rates) * cells)
        u = sine(np.exp(-rates * dt) * sine(u) + spread * sine(0.25 * np.cos(u) * z))
    np.testing.assert_allclose(path.field().x, x)
    np.testing.assert_allclose(path.field()[-1], u, atol=1e-12)


def test_example_five_has_the_spatial_variation_of_the_continuum():
    basis = Basis(1, 255, "dirichlet")
    values = {"diffusivity": 0.1, "sigma": 0.25}
    last = frames(
        models.multiplicative_heat(basis),
        values,
        64,
        dt=0.1,
        steps=1,
        initial=lambda x: np.sin(np.pi * x),
    )[:, -1]
    u = fft.dst(last, 1, norm="ortho")[:, 63:192] * 16
    # Second differences leave out the smooth part, and have twice the variance of the first.
    ratios = (np.diff(u, 2) ** 2).sum(1) * 256 * 0.1 / (0.25**2 * (u[:, 1:-1] ** 2).sum(1))
    assert_mean(ratios, 1.0, allowance=0.01)


@pytest.mark.parametrize("sigma", [0, 1])
def test_a_sharp_concentration_stays_non_negative(sigma):
    model = models.concentration(BOX, flow=flows.cellular())
    values = {"diffusivity": 0.002, "advection": 1, "sigma": sigma}
    path = pyspde.simulate(model, values, dt=0.25, steps=8, seed=1, initial=BUMP)
    field = path.field()
    assert field.shape == (9, 24, 20)
    assert field.min() == 0
    if not sigma:
        mass = 0.6**2 * (np.pi / 2 - 2 / np.pi)
        np.testing.assert_allclose(field.mean(("x", "y")) * 25, mass, rtol=1e-5)
        np.testing.assert_allclose(path.coefficients[:, 0], path.coefficients[0, 0], rtol=1e-11)


def test_ito_noise_leaves_the_mean_and_gives_the_second_moment():
    from scipy.linalg import expm

    basis = Basis(2, 7, constant=True)
    model, values = models.concentration(basis, gamma=0.5), {"diffusivity": 0.2, "sigma": 1.2}
    start = np.array([2, 0.5, 0.2, 0, 0, 0, 0])
    last = frames(model, values, 8000, dt=0.5, steps=1, initial=start)[:, -1]
    assert_mean(last, start * np.exp(-0.1 * basis.eigenvalues))
    # On the cells, C = E u u' follows C' = A C + C A' + Q * C, with Q the noise's covariance.
    h = grids.evaluate(basis, np.eye(7), grids.centres(basis, [7])).T
    drift = np.kron(h @ np.diag(-0.2 * basis.eigenvalues) @ np.linalg.inv(h), np.eye(7))
    swapped = drift.reshape(7, 7, 7, 7).transpose(1, 0, 3, 2).reshape(49, 49)
    noise = h * 1.2**2 / np.maximum(basis.eigenvalues, basis.eigenvalues[1]) @ h.T
    moments = expm((drift + swapped + np.diag(noise.ravel())) / 2) @ np.kron(h @ start, h @ start)
    assert_mean((last @ h.T) ** 2, moments.reshape(7, 7).diagonal())


def test_logistic_growth_follows_its_curve():
    values = {"diffusivity": 0.1, "growth": 2, "capacity": 3, "sigma": 0}
    path = pyspde.simulate(
        models.logistic(Basis((1, 2), (4, 3))),
        values,
        dt=1,
        steps=4,
        seed=1,
        initial=lambda x, y: 0.1,
    )
    expected = 3 / (1 + 29 * np.exp(-2 * path.times))
    np.testing.assert_allclose(path.field()[:, 1, 2], expected, rtol=5e-4)


@pytest.mark.parametrize(
    ("model", "initial", "message"),
    [
        (models.concentration(BOX), lambda x, y: np.cos(x), "not negative"),
        (models.concentration(BOX), "stationary", "discard a run-in"),
        (models.bilinear(BOX), None, "stays there"),
    ],
)
def test_starts_that_cannot_serve_are_refused(model, initial, message):
    with pytest.raises(pyspde.InputError, match=message):
        pyspde.simulate(
            model, {"diffusivity": 1, "sigma": 1}, dt=1, steps=1, seed=1, initial=initial
        )
