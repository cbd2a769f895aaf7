import numpy as np
import pytest
import xarray as xr
from scipy import linalg

import pyspde
from points.trials import Trials
from pyspde import Basis, InputError, estimate, models

LOCAL = {"method": "local_measurements"}
TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1}
ROD, HEAT = models.heat(Basis(1, 4, "dirichlet")), {"diffusivity": 0.5, "sigma": 0.8}


def gyre(modes, gamma=1):
    basis = Basis((5, 4), modes)
    return models.advection_diffusion(basis, gamma=gamma, flow=pyspde.flows.cellular())


def assert_near(fit, truth, precision):
    for name, true in truth.items():
        assert abs(fit[name].value - true) < 3.5 * fit[name].stderr < precision * abs(true), name


@pytest.fixture(scope="module")
def path():
    return pyspde.simulate(gyre((64, 48)), TRUTH, dt=4e-3, steps=800, seed=1)


def test_one_axis():
    model = models.advection_diffusion(Basis(1, 96, "dirichlet"), gamma=0, drift=True)
    truth = {"diffusivity": 0.1, "velocity_x": 1, "sigma": 1}
    trials = Trials(model, truth, 80, LOCAL, dt=1e-3, steps=600)
    for name in truth:
        trials.assert_calibrated(name)


def test_values_at_points_under_white_noise():
    trials = Trials(ROD, HEAT, 100, LOCAL, dt=1e-4, steps=1000, points=199)
    for name in HEAT:
        trials.assert_calibrated(name)


@pytest.mark.parametrize("gamma", [0, 1])
def test_two_axes_with_hidden_modes(gamma):
    trials = Trials(gyre((32, 26), gamma), TRUTH, 60, LOCAL, dt=0.01, steps=300, modes=[36, 30])
    for name in TRUTH:
        trials.assert_calibrated(name)


def test_a_grid_agrees_with_its_modes(path):
    model, options = gyre((8, 8)), {"radius": 0.7, "region": [[0.1, 4.9], [0.1, 3.9]], **LOCAL}
    of_modes, of_grid = (estimate(model, data, **options) for data in (path, path.field()))
    assert_near(of_modes, TRUTH, 0.5)
    assert of_grid.parameters == pytest.approx(of_modes.parameters, rel=2e-3)


@pytest.mark.parametrize("cells", [400, 2000])
def test_a_grid_finer_than_the_fields_modes_does_not_shrink_the_kernels(cells):
    model = models.heat(Basis(1, 100, "dirichlet"))
    u = pyspde.simulate(model, HEAT, dt=4e-6, steps=1500, seed=1).field(cells).drop_attrs()
    assert_near(estimate(model, u.astype(np.float32), **LOCAL), HEAT, 0.3)


def test_a_patch_with_gaps_and_an_offset_needs_no_walls(path):
    field = path.field((64, 48)).sel(x=slice(0.3, 4), y=slice(0.5, 3.8)).drop_attrs() + 300
    field[:, :3, :3] = field[100:110, 20, 20] = np.nan
    assert_near(estimate(gyre((8, 8)), field, **LOCAL), TRUTH, 0.7)


def test_enormous_values_are_refused(path):
    with pytest.raises(InputError, match="too large"):
        estimate(gyre((8, 8)), path[:50].field() * 1e200, **LOCAL)


def test_disjoint_kernels_cost_precision(path):
    model = gyre((8, 8))
    close, apart = (estimate(model, path, radius=0.5, spacing=s, **LOCAL) for s in (0.5, 1))
    assert_near(apart, TRUTH, 0.7)
    assert apart["diffusivity"].stderr > 1.3 * close["diffusivity"].stderr


def test_finite_differences_with_other_walls():
    """Robin walls, and a diffusivity that varies, which no basis here describes."""
    cells, dt, random = 400, 2e-4, np.random.default_rng(0)
    slope = np.diff(np.eye(cells), axis=0) * cells
    x = (np.arange(cells) + 0.5) / cells
    drift = -slope.T * (0.1 + 0.04 * np.cos(np.pi * (x[:-1] + 0.5 / cells))) @ slope
    drift[[0, -1], [0, -1]] -= 300
    rates, shapes = linalg.eigh(drift)
    spread = np.sqrt(cells * np.expm1(2 * rates * dt) / (2 * rates))
    modes = np.zeros((4000, cells))
    for step in range(1, len(modes)):
        modes[step] = np.exp(rates * dt) * modes[step - 1] + spread * random.normal(size=cells)
    u = xr.DataArray(modes @ shapes.T, {"time": dt * np.arange(4000), "x": x})
    fit = estimate(models.variable_diffusivity(Basis(1, 4)), u, **LOCAL)
    assert_near(fit, {"diffusivity": 0.1, "diffusivity_1": 0.04, "sigma": 1}, 0.35)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"dt": 1e-6, "steps": 3000}, {}, "change with the lag"),
        ({"dt": 1.0}, {}, "too coarse in time"),
        ({"steps": 20}, {}, "40 or more frames"),
        ({}, {"radius": 0.01}, "for these data to resolve it"),
        ({"points": np.linspace(0.3, 0.9, 50) ** 2}, {}, "even grid"),
    ],
)
def test_refusals(settings, options, message):
    u = pyspde.simulate(ROD, HEAT, **{"dt": 1e-4, "steps": 200, "points": 99, "seed": 1} | settings)
    with pytest.raises(InputError, match=message):
        estimate(ROD, u, **LOCAL, **options)
