"""Arrival forecasts, against first passages that are known."""

import sys

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import pyspde
from pyspde import Basis, Fit, flows, models
from study.support import find_mpi, succeeds

pytestmark = pytest.mark.filterwarnings("ignore::pyspde.ResolutionWarning")
POINT = Basis(1, 1, constant=True)


def test_the_chance_of_passage_is_that_of_geometric_brownian_motion():
    values, dt, sigma = {"diffusivity": 1, "growth": 1, "capacity": 1e12, "sigma": 0.5}, 0.01, 0.5
    forecast = pyspde.forecast_arrival(
        models.logistic(POINT),
        values,
        initial=[1.0],
        threshold=np.e,
        dt=dt,
        steps=200,
        seed=1,
        members=600,
    )
    t, drift = forecast.time.values[50::50], 1 - sigma**2 / 2
    spread = sigma * np.sqrt(t)
    # Looking only at frames is as if the barrier stood a little higher.
    barrier = 1 + 0.5826 * sigma * np.sqrt(dt)
    passed = norm.cdf((drift * t - barrier) / spread)
    passed += np.exp(2 * drift * barrier / sigma**2) * norm.cdf(-(drift * t + barrier) / spread)
    for name, chance in ("exceedance", norm.cdf((drift * t - 1) / spread)), ("arrived", passed):
        gaps = forecast[name].values[50::50, 0] - chance
        assert (abs(gaps) < 4 * np.sqrt(chance * (1 - chance) / 600)).all()


def test_bands_hold_the_uncertainty_of_the_parameters():
    model = models.logistic(POINT)
    known = {"diffusivity": 1.0, "capacity": 10.0, "sigma": 0.0}
    fit = Fit(model, "", ("growth",), np.ones(1), np.array([[0.04]]), known, 0, 0, True, 1)
    forecast = pyspde.forecast_arrival(
        model, fit, initial=[1.0], threshold=5, dt=0.05, steps=50, seed=1
    )
    growth = forecast.parameters.sel(parameter="growth").values
    assert abs(growth.std() - 0.2) < 4 * 0.2 / np.sqrt(400)
    expected = np.where(np.log(9) / growth <= 2.5, np.log(9) / growth, np.inf)
    np.testing.assert_allclose(forecast.member_arrival[:, 0], expected, rtol=1e-3)
    np.testing.assert_allclose(forecast.arrival[:, 0], np.sort(expected)[[9, 99, 189]], rtol=1e-3)
    assert np.isinf(forecast.arrival[-1, 0])
    assert pyspde.plots.arrival(forecast).axes[0].lines


@pytest.mark.full_size
def test_bands_cover_the_arrivals_of_fitted_blooms():
    model, count = models.logistic(Basis(6, 16)), 200
    truth = {"diffusivity": 0.1, "growth": 1, "capacity": 2, "sigma": 0.05}
    x, ranks = np.linspace(4.5, 6, 61)[1::2], []
    for seed in range(count):
        path = pyspde.simulate(
            model, truth, dt=0.025, steps=400, seed=seed, initial=lambda x: 0.02 + np.exp(-x * x)
        )
        level = pyspde.grids.evaluate(model.basis, path.coefficients, [x]).mean(axis=1)
        forecast = pyspde.forecast_arrival(
            model,
            pyspde.estimate(model, path[:101]),
            initial=path[:101],
            threshold=1,
            region=[4.5, 6],
            dt=0.1,
            steps=40,
            seed=count + seed,
            members=39,
            threads=1,
        )
        # Of 39 members, these are the second from each end, which hold 36 of the 40 ranks.
        low, _, high = forecast.arrival.values[:, 0]
        actual = np.interp(1, np.maximum.accumulate(level), path.times)
        ranks.append(int(actual > low) + int(actual > high))
    shares = np.bincount(ranks, minlength=3) / count
    print("Early, within, late:", shares)
    assert abs(shares[1] - 0.9) < 3 * np.sqrt(0.09 / count)


def test_a_wave_arrives_when_the_moving_flow_brings_it():
    # From time 1 at speed t, the crest of -cos x moves by (t**2 - 1) / 2.
    basis = Basis((2 * np.pi, 1), (9, 1), "periodic")
    model = models.advection_diffusion(
        basis, flow=flows.velocity(lambda x, y, t: t, lambda x, y: 0)
    )
    x = (np.arange(40) + 0.5) * np.pi / 20
    start = xr.DataArray(-np.cos(x)[:, None], {"x": x, "y": [0.5]}).assign_coords(time=1.0)
    regions = {
        "box": [5, 2 * np.pi, 0, 1],
        "function": lambda x, y: x > 5,
        "mask": start.x + 0 * start > 5,
    }
    forecast = pyspde.forecast_arrival(
        model,
        {"diffusivity": 0, "advection": 1, "sigma": 0},
        initial=start,
        threshold=0.5,
        dt=0.01,
        steps=150,
        seed=1,
        members=2,
        region=regions,
        statistic="max",
    )
    ahead = forecast.arrival_map.sel(quantile=0.5, x=slice(4.3, 6.2)).isel(y=0)
    np.testing.assert_allclose(ahead, np.sqrt(1 + 2 * (ahead.x - 4 * np.pi / 3)), rtol=1e-4)
    np.testing.assert_allclose(forecast.arrival, float(ahead.sel(x=5.06, method="nearest")))
    assert len(pyspde.plots.arrival(forecast).axes) == 4


SCRIPT = """
import sys, pyspde
model = pyspde.models.logistic(pyspde.Basis((5, 5), (8, 8)), flow=pyspde.flows.cellular())
truth = {"diffusivity": 0.1, "advection": 0.5, "growth": 1, "capacity": 2, "sigma": 0.2}
path = pyspde.simulate(model, truth, dt=0.01, steps=100, seed=1, initial=lambda x, y: 0.3 + 0.2 * x)
fit = pyspde.estimate(model, path, known={"capacity": 2})
forecast = pyspde.forecast_arrival(
    model, fit, initial=path, threshold=1.7, region=[0, 1, 0, 1], dt=0.1, steps=30, seed=2,
    members=7, threads=int(sys.argv[2]),
)
if forecast is None:
    assert "xarray" not in sys.modules
else:
    forecast.to_netcdf(sys.argv[1])
"""


def test_ranks_and_threads_change_no_bit(tmp_path):
    alone, shared = tmp_path / "alone.nc", tmp_path / "shared.nc"
    succeeds([sys.executable, "-c", SCRIPT, alone, 2])
    succeeds(find_mpi("mpich").command(3, [sys.executable, "-c", SCRIPT, shared, 1]))
    forecast = xr.load_dataset(alone)
    xr.testing.assert_identical(forecast, xr.load_dataset(shared))
    assert forecast.time[0] == 1
    assert len(np.unique(forecast.member_arrival)) > 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": [2, 3]}, "holds no point"),
        ({"region": [0, 1, 0, 1]}, r"Give a box \[x0, x1\]"),
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"statistic": "average"}, "Unknown statistic"),
    ],
)
def test_bad_input_is_named(change, message):
    settings = {"initial": None, "threshold": 1, "dt": 1, "steps": 2, "seed": 1} | change
    with pytest.raises(pyspde.InputError, match=message):
        pyspde.forecast_arrival(
            models.heat(Basis(1, 4)), {"diffusivity": 1, "sigma": 1}, **settings
        )
