"""The equation of Bibinger and Trabs, whose theta_1 = 0.4 is an advection of -0.4."""

import numpy as np
import pytest
import xarray as xr

import pyspde
from points import exact
from points.trials import Trials
from pyspde import Basis, InputError, estimate, models

MODEL = models.bibinger_trabs(Basis(1, 4, "dirichlet"))
DRIFT = {"diffusivity": 0.5, "advection": -0.4}
TRUTH = DRIFT | {"reaction": 0.3, "sigma": pyspde.profiles.polynomial([1, 0.25])}
RECORD = {"dt": 1e-3, "steps": 2000}


@pytest.mark.parametrize(("points", "sd"), [([0.5], 0.112), (9, 0.037)])
def test_integrated_volatility(points, sd):
    method = {"method": "realized_volatility", "known": DRIFT}
    trials = Trials(MODEL, TRUTH, 250, method, points=points, **RECORD)
    assert trials["integrated_volatility"][2] == pytest.approx(19 / 6)
    trials.assert_calibrated("integrated_volatility", sd=sd)


def test_the_formulas_are_the_published_ones():
    u = pyspde.simulate(MODEL, TRUTH, points=[0.3, 0.4, 0.7], seed=1, **RECORD)
    squares = (u.diff("time") ** 2).sum("time").values
    fit = estimate(MODEL, u.isel(x=1), method="realized_volatility", known=DRIFT)
    expected = np.sqrt(np.pi * 0.5e-3) * np.exp(0.8 * 0.4) * squares[1]
    assert fit["integrated_volatility"].value == pytest.approx(expected)
    slope = np.polyfit(u.x, np.log(squares), 1)[0]
    assert estimate(MODEL, u, method="log_linear")["advection_ratio"].value == pytest.approx(slope)


def test_uneven_steps_count_by_their_length():
    times = np.r_[np.arange(0, 1, 1e-3), np.arange(1, 2.001, 4e-3)]
    u = pyspde.simulate(MODEL, TRUTH, points=9, seed=1, **RECORD).sel(time=times, method="nearest")
    fit = estimate(MODEL, u, method="realized_volatility", known=DRIFT)["integrated_volatility"]
    assert abs(fit.value - 19 / 6) < 3.5 * fit.stderr < 0.3


def test_log_linear():
    trials = Trials(MODEL, TRUTH, 200, {"method": "log_linear"}, points=9, **RECORD)
    trials.assert_calibrated("advection_ratio", sd=0.045)
    trials.assert_calibrated("scaled_volatility")


@pytest.mark.parametrize(("points", "steps"), [(9, 2000), (199, 200)])
def test_double_increments_separate_three_parameters(points, steps):
    method = {"method": "double_increments"}
    trials = Trials(MODEL, TRUTH, 120, method, points=points, dt=1e-3, steps=steps)
    assert trials.case.names == ("diffusivity", "advection", "sigma")
    for name in trials.case.names:
        trials.assert_calibrated(name)


def test_double_increments_need_places_much_closer_than_the_walls():
    rod = models.heat(MODEL.basis)
    u = pyspde.simulate(
        rod, {"diffusivity": 0.5, "sigma": 1}, dt=1.4e-3, steps=10**5, points=2, seed=1
    )
    with pytest.raises(InputError, match=r"too coarse in space.*Add places"):
        estimate(rod, u, method="double_increments")


def test_the_mean_of_a_squared_double_increment():
    from scipy.special import erfc

    u = pyspde.simulate(MODEL, TRUTH | {"sigma": 1}, dt=1e-4, steps=10_000, points=99, seed=1)
    squares = (u.diff("time").diff("x") ** 2).mean("time")
    r = 0.01 / np.sqrt(1e-4 * 0.5)
    psi = (
        2 / np.sqrt(np.pi * 0.5) * (1 - np.exp(-(r**2) / 4) + r * np.sqrt(np.pi) / 2 * erfc(r / 2))
    )
    ratios = squares / (0.01 * np.exp(-0.8 * (squares.x - 0.005)) * psi)
    assert float(ratios.mean()) == pytest.approx(1, abs=4 * np.sqrt(3.5 / 1e6))


def test_double_increments_on_draws_from_the_exact_covariance():
    times, x = 1 + 1e-3 * np.arange(41), np.arange(25) * 0.02
    scores = []
    for values in exact.draws(0.64 * exact.on_line(times, x, 0.5), 80, 1):
        u = xr.DataArray(values.reshape(41, 25), {"time": times, "x": x})
        fit = estimate(models.heat_on_line(), u, method="double_increments")
        scores.append(
            [(fit[n].value - t) / fit[n].stderr for n, t in zip(fit, (0.5, 0.8), strict=True)]
        )
    assert abs(np.mean(scores, axis=0)).max() < 0.45
    assert np.std(scores, axis=0) == pytest.approx(1, abs=0.28)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (9, {"method": "realized_volatility"}, r"only sigma\*\*2 / sqrt\(diffusivity\)"),
        ([0.5], {"method": "log_linear"}, "One place"),
        ([0.5], {"method": "double_increments"}, "One place"),
        ([0.1, 0.9], {"method": "double_increments"}, "move independently"),
        (9, {"method": "variation"}, "Give advection in `known`"),
        (9, {}, "double_increments"),
    ],
)
def test_refusals(points, options, message):
    u = pyspde.simulate(MODEL, TRUTH, points=points, seed=1, dt=1e-5, steps=500)
    with pytest.raises(InputError, match=message):
        estimate(MODEL, u, **options)
