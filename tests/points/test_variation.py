"""Power variations. The figures are those of the published checks."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import linalg

import pyspde
from points import exact
from points.trials import Trials
from pyspde import Basis, InputError, estimate, models

HEAT = {"diffusivity": 0.5, "sigma": 0.8}
SIGMA = {"sigma": 0.8}
LINE, ROD = models.heat_on_line(), models.heat(Basis(1, 4, "dirichlet"))
SPATIAL, TEMPORAL = (
    {"method": f"{name}_variation", "known": SIGMA} for name in ("spatial", "temporal")
)


def profile(x, seed):
    values = exact.draws(0.64 * exact.on_line([1.0], x, 0.5), 1, seed)[0]
    return xr.DataArray(values, {"x": x})


def series(times, seed):
    values = exact.draws(0.64 * exact.on_line(times, [0.0], 0.5), 1, seed)[0]
    return xr.DataArray(values, {"time": times})


@pytest.fixture(scope="module")
def grid():
    return pyspde.simulate(ROD, HEAT, dt=1e-4, steps=1500, points=49, seed=2)


def test_the_spatial_estimators_are_the_surveys():
    u = profile(np.linspace(0, 1, 501), 1)
    squares = float((u.diff("x") ** 2).sum())
    fit = estimate(LINE, u, **SPATIAL)["diffusivity"]
    assert fit.value == pytest.approx(0.64 / (2 * squares))
    assert fit.stderr / fit.value == pytest.approx(np.sqrt(2 / 500), rel=1e-3)
    fit = estimate(LINE, u, method="spatial_variation", known={"diffusivity": 0.5})
    assert fit["sigma"].value ** 2 == pytest.approx(squares)


def test_the_temporal_estimators_are_the_surveys():
    u = series(np.linspace(0.5, 1.5, 501), 1)
    fourths = float((u.diff("time") ** 4).sum())
    fit = estimate(LINE, u, **TEMPORAL)["diffusivity"]
    assert fit.value == pytest.approx(3 * 0.8**4 / (np.pi * fourths))
    assert fit.stderr / fit.value == pytest.approx(np.sqrt(12.1359 / 500), rel=1e-3)
    fit = estimate(LINE, u, method="temporal_variation", known={"diffusivity": 0.5})
    assert fit["sigma"].value ** 2 == pytest.approx(np.sqrt(0.5 * np.pi * fourths / 3))


def test_on_the_line():
    points = {"start": 0, "stop": 1, "count": 1001}
    in_space = Trials(LINE, HEAT, 250, SPATIAL, dt=1, steps=1, points=points)
    in_space.assert_calibrated("diffusivity", sd=0.0224, mean=0.5015)
    in_time = Trials(LINE, HEAT, 250, TEMPORAL, dt=1e-3, steps=1000, points=[0.0])
    in_time.assert_calibrated("diffusivity", sd=0.0551, mean=0.506)
    assert in_time.case.predicted_sd() == pytest.approx([0.0551], rel=2e-3)


@pytest.mark.parametrize(
    ("modes", "points", "dt", "steps", "method", "truncated"),
    [(50, [0.5], 1e-3, 1000, TEMPORAL, 0.710), (500, 499, 1, 1, SPATIAL, 0.652)],
)
def test_truncation_biases_and_replacement_does_not(modes, points, dt, steps, method, truncated):
    model, settings = models.heat(Basis(1, modes, "dirichlet")), {"dt": dt, "steps": steps}
    Trials(model, HEAT, 150, method, points=points, **settings).assert_calibrated("diffusivity")
    printed = []
    for seed in range(60):
        u = pyspde.simulate(model, HEAT, points=points, replacement=False, seed=seed, **settings)
        u = u.values
        in_time = 3 * 0.8**4 / (np.pi * np.sum(np.diff(u[:, 0]) ** 4))
        printed.append(in_time if steps > 1 else 0.32 / np.sum(np.diff(u[1]) ** 2))
    assert np.mean(printed) == pytest.approx(truncated, abs=4 * np.std(printed) / 60**0.5 + 0.01)


@pytest.mark.parametrize("axis", ["x", "time"])
def test_uneven_grids_from_the_exact_covariance(axis):
    nodes = np.sort(np.random.default_rng(0).uniform(0.5, 1.5, 600))
    covariance = exact.on_line(*((nodes, [0.0]) if axis == "time" else ([1.0], nodes)), 0.5)
    method = SPATIAL if axis == "x" else TEMPORAL
    scores = []
    for values in exact.draws(0.64 * covariance, 100, 1):
        fit = estimate(LINE, xr.DataArray(values, {axis: nodes}), **method)["diffusivity"]
        scores.append((fit.value - 0.5) / fit.stderr)
    assert abs(np.mean(scores)) < 0.35
    assert np.std(scores) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("boundary", "points", "method"),
    [
        ("dirichlet", 99, {"method": "variation"}),
        ("neumann", {"start": 0, "stop": 1, "count": 51}, TEMPORAL),
        ("periodic", np.random.default_rng(0).uniform(size=30), SPATIAL),
    ],
)
def test_many_places_and_times_are_pooled(boundary, points, method):
    model = models.heat(Basis(1, 4, boundary))
    trials = Trials(model, HEAT, 150, method, dt=1e-3, steps=400, points=points)
    for name in trials.case.names:
        trials.assert_calibrated(name)


def test_the_standard_error_of_a_grid_is_that_of_its_exact_covariance():
    times, x = 1 + 1e-3 * np.arange(31), np.sort(np.random.default_rng(1).uniform(0, 0.3, 12))
    covariance = 0.64 * exact.on_line(times, x, 0.5)
    changes = np.kron(np.diff(np.eye(31), axis=0), np.eye(12))
    of_changes = changes @ covariance @ changes.T
    expected = 2 * np.sqrt(2) * linalg.norm(of_changes) / np.trace(of_changes)
    u = xr.DataArray(exact.draws(covariance, 1, 1).reshape(31, 12), {"time": times, "x": x})
    fit = estimate(LINE, u, method="temporal_variation", known={"diffusivity": 0.5}, power=2)
    assert 4 * fit["sigma"].stderr / fit["sigma"].value == pytest.approx(expected, rel=0.03)


def test_a_profile_and_a_series_give_both_parameters():
    along, during = profile(np.linspace(0, 1, 501), 3), series(np.linspace(0.5, 1.5, 501), 4)
    ratio = 2 * float((along.diff("x") ** 2).sum())
    product = np.pi * float((during.diff("time") ** 4).sum()) / 3
    fit = estimate(LINE, [along, during], method="variation")
    expected = {"diffusivity": product / ratio**2, "sigma": np.sqrt(product / ratio)}
    assert fit.parameters == pytest.approx(expected)
    relative = fit["diffusivity"].stderr / fit["diffusivity"].value
    assert relative == pytest.approx(np.sqrt((12.1359 + 8) / 500), rel=2e-3)


@pytest.mark.parametrize("method", ["spatial", "temporal"])
@pytest.mark.slow
def test_multiplicative_noise(method):
    model, truth = models.multiplicative_heat(Basis(1, 511, "dirichlet")), {"sigma": 0.25}
    dt, in_space = 2 / 512**2 / 0.1, method == "spatial"
    trials = Trials(
        model,
        truth | {"diffusivity": 0.1},
        64,
        {"method": f"{method}_variation", "known": truth},
        dt=dt,
        steps=400 if in_space else 2400,
        every=400 if in_space else 4,
        initial=lambda x: np.sin(np.pi * x),
        points={"start": 0.25, "stop": 0.75, "count": 257} if in_space else [0.5],
    )
    sd, mean = (0.0092, 0.1008) if in_space else (0.0159, 0.104)
    trials.assert_calibrated("diffusivity", sd=sd, mean=mean)


def test_the_multiplicative_estimator_is_the_surveys():
    x = np.linspace(0, 1, 801)
    u = np.exp(2 * profile(x, 5))
    model = models.multiplicative_heat(Basis(1, 8, "neumann"))
    fit = estimate(model, u, method="spatial_variation", known={"diffusivity": 0.5})["sigma"]
    levels = u.values[:-1] ** 2
    assert fit.value**2 == pytest.approx(800 * np.sum(np.diff(u) ** 2) / levels.sum())
    assert 2 * fit.stderr / fit.value == pytest.approx(
        np.sqrt(2 * np.sum(levels**2)) / levels.sum(), rel=1e-3
    )


def test_a_large_smooth_part_does_not_bias():
    x = np.linspace(0, 1, 401)
    fit = estimate(LINE, profile(x, 6) + 20 * np.sin(3 * x), **SPATIAL)["diffusivity"]
    assert abs(fit.value - 0.5) < 3.5 * fit.stderr < 0.2


def test_a_smooth_part_too_faint_for_neighbouring_lags_does_not_bias():
    """It adds one standard error to the sum of squared first differences."""
    x, scores = np.linspace(0, 1, 1001), []
    for steps in np.random.default_rng(0).normal(0, 0.8 / 1000**0.5, (100, 1001)):
        u = xr.DataArray(steps.cumsum() + 2.4 * np.sin(np.pi * x), {"x": x})
        fit = estimate(LINE, u, **SPATIAL)["diffusivity"]
        scores.append((fit.value - 0.5) / fit.stderr)
    assert abs(np.mean(scores)) < 0.35


def test_layout_units_and_dates_change_nothing(grid):
    fit = estimate(ROD, grid, method="variation")
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(1501), "min")
    other = xr.DataArray(
        1e-6 * grid.values.T[::-1], {"X": 1e3 * grid.x.values[::-1], "Time": dates}
    )
    scaled = estimate(models.heat(Basis(1e3, 4, "dirichlet")), other, method="variation")
    assert scaled["diffusivity"].value == pytest.approx(fit["diffusivity"].value * 1e6 / 6e5, 1e-5)
    assert scaled["sigma"].value == pytest.approx(fit["sigma"].value * 1e-6 * 600**-0.5, 1e-5)
    assert scaled["sigma"].stderr / scaled["sigma"].value == pytest.approx(
        fit["sigma"].stderr / fit["sigma"].value, rel=0.02
    )


def test_gaps_are_skipped(grid):
    gappy = grid.where(np.random.default_rng(0).uniform(size=grid.shape) > 0.2)
    gappy[:, 7] = np.nan
    gappy = gappy.drop_isel(time=range(600, 900))
    whole, fit = (estimate(ROD, u, method="variation")["diffusivity"] for u in (grid, gappy))
    assert whole.stderr < fit.stderr < 2 * whole.stderr
    assert abs(fit.value - 0.5) < 3.5 * fit.stderr


@pytest.mark.parametrize("method", [SPATIAL, TEMPORAL, {"method": "double_increments"}])
def test_data_off_the_scaling_law_are_refused(grid, method):
    coloured = models.heat(Basis(1, 200, "dirichlet"), gamma=0.5)
    smooth = pyspde.simulate(coloured, HEAT, dt=1e-4, steps=500, points=49, seed=1)
    with pytest.raises(InputError, match="too smooth"):
        estimate(ROD, smooth, **method)
    with pytest.raises(InputError, match="too coarse or too noisy"):
        estimate(ROD, grid + np.random.default_rng(0).normal(0, 0.05, grid.shape), **method)


def test_steps_longer_than_the_fields_memory_are_refused():
    u = pyspde.simulate(ROD, HEAT, dt=1, steps=500, points=[0.5], seed=1)
    with pytest.raises(InputError, match="too coarse"):
        estimate(ROD, u, **TEMPORAL)


def test_a_slight_misfit_widens_the_interval():
    u = pyspde.simulate(ROD, HEAT, dt=1e-4, steps=8000, points=49, seed=1, measurement_noise=0.01)
    fit = estimate(ROD, u, **TEMPORAL)
    low, high = fit["diffusivity"].confidence_interval(0.99)
    assert "widened" in repr(fit)
    assert fit["diffusivity"].value < 0.48
    assert low < 0.5 < high


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"method": "spatial_variation"}, r"only sigma\*\*2 / diffusivity.*`known`"),
        (None, {"method": "temporal_variation"}, r"only sigma\*\*4 / diffusivity.*`known`"),
        (None, {}, "method for points"),
        (lambda u: u.isel(time=-1), {"method": "variation"}, "For both parameters"),
        (lambda u: u.isel(time=-1), TEMPORAL, "0 usable increments in time"),
        (lambda u: u.isel(x=3), SPATIAL, "0 usable increments in space"),
        (lambda u: u.assign_coords(x=u.x + 1), SPATIAL, "walls are at 0 and 1"),
        (lambda u: u.where(u.x != u.x[4], 1), TEMPORAL, "x = 0.1 never change"),
        (lambda u: u.where(u < 0, np.inf), TEMPORAL, "infinite"),
        (lambda u: u[[1, 1, 2]], SPATIAL, "comes twice"),
        (lambda u: u * 0, SPATIAL, "flat"),
        (lambda u: u.values, SPATIAL, "Give a DataArray"),
    ],
)
def test_refusals(grid, change, options, message):
    with pytest.raises(InputError, match=message):
        estimate(ROD, change(grid) if change else grid, **options)
