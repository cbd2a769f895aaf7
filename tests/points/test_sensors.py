"""A diffusivity that varies in space, and the filter for any sensors."""

import numpy as np
import pytest
from scipy import integrate, stats

import pyspde
from points import exact
from points.trials import Trials
from pyspde import Basis, InputError, estimate, models
from pyspde.models import diffusivity_profile

BASIS = Basis(np.pi, 8, "dirichlet")
MODEL = models.variable_diffusivity(BASIS)
TRUTH = {"diffusivity": 1, "diffusivity_1": 0.4, "sigma": 1}
# dy = F u dt + 0.02 dw, read every 0.02.
NOISE = 0.02 / np.sqrt(0.02)
SENSORS = {"dt": 0.02, "steps": 2500, "points": 3, "width": 0.4, "measurement_noise": NOISE}
FILTER = {"method": "sensors", "known": {"sigma": 1}, "measurement_noise": NOISE}


def test_the_matrix_is_the_integral():
    matrix = MODEL.couplings["diffusivity_1"].toarray()
    for k, m in (1, 2), (4, 3), (2, 2), (1, 4):
        integral = integrate.quad(
            lambda x, k=k, m=m: np.cos(x) * k * m * np.cos(k * x) * np.cos(m * x), 0, np.pi
        )[0]
        assert matrix[k - 1, m - 1] == pytest.approx(-2 / np.pi * integral, abs=1e-9)


def test_from_modes():
    trials = Trials(MODEL, TRUTH, 300, {"known": {"sigma": 1}}, dt=2e-4, steps=10_000)
    trials.assert_calibrated("diffusivity", sd=0.071)
    trials.assert_calibrated("diffusivity_1", sd=0.107)


@pytest.mark.slow
def test_from_noisy_sensors():
    trials = Trials(MODEL, TRUTH, 50, FILTER, replacement=False, **SENSORS)
    trials.assert_calibrated("diffusivity", sd=0.051)
    trials.assert_calibrated("diffusivity_1", sd=0.088)


def test_the_likelihood_is_that_of_the_exact_covariance():
    model, x = models.heat(Basis(2, 4), damping=True), np.array([0.2, 1.1])
    truth = {"diffusivity": 0.5, "damping": 1.0, "sigma": 0.8}
    u = pyspde.simulate(
        model,
        truth,
        dt=0.05,
        steps=40,
        points=x,
        seed=1,
        initial="stationary",
        measurement_noise=0.1,
    )
    u[[5, 6, 20], [0, 0, 1]] = np.nan
    u = u.drop_isel(time=[11, 12])
    known = {"diffusivity": 0.5, "damping": 1.0}
    fit = estimate(model, u, method="sensors", known=known, measurement_noise=0.1, offsets=False)
    blocks = exact.on_interval(0.05 * np.arange(1), x, 0.5, "neumann", 2, 1, True)
    k = np.arange(1, 200) * np.pi / 2
    shapes, rates = np.cos(np.outer(x, k)), 0.5 * k**2 + 1
    times = u.time.values
    covariance = np.block(
        [
            [
                blocks if s == t else shapes * np.exp(-rates * abs(s - t)) / (2 * rates) @ shapes.T
                for t in times
            ]
            for s in times
        ]
    )
    values = u.values.ravel()
    seen = np.isfinite(values)
    covariance = (fit["sigma"].value ** 2 * covariance + 0.01 * np.eye(len(values)))[seen][:, seen]
    whole = stats.multivariate_normal(cov=covariance).logpdf(values[seen])
    first = stats.multivariate_normal(cov=covariance[:2, :2]).logpdf(values[:2])
    assert fit.log_likelihood == pytest.approx(whole - first, abs=0.02)


def test_all_parameters_from_scattered_points_with_offsets():
    settings = {"points": [0.5, 1.2, 2.6], "measurement_noise": 0.1}
    u = pyspde.simulate(MODEL, TRUTH, dt=0.02, steps=2500, seed=1, **settings)
    fit = estimate(MODEL, u + np.array([20, 0, -3]), method="sensors")
    assert "mean was removed" in repr(fit)
    for name, true in (TRUTH | {"measurement_noise": 0.1}).items():
        assert abs(fit[name].value - true) < 3.5 * fit[name].stderr < 0.7 * true


def test_the_interval_of_a_noise_that_is_absent_stops_at_zero():
    model, truth = models.heat(BASIS), {"diffusivity": 1, "sigma": 1}
    u = pyspde.simulate(model, truth, dt=0.02, steps=200, seed=1, points=3)
    noise = estimate(model, u, method="sensors")["measurement_noise"]
    low, high = noise.confidence_interval(0.999)
    assert low == 0 <= noise.value < high < float(u.std())


def test_smoothing_shrinks_a_rich_basis():
    u = pyspde.simulate(MODEL, TRUTH, seed=1, **SENSORS | {"points": 5, "steps": 600})
    rich, x = models.variable_diffusivity(BASIS, shapes=3), np.linspace(0, np.pi, 30)
    rough, smooth = (estimate(rich, u, **FILTER, smoothing=weight) for weight in (0, 20))
    assert smooth["diffusivity_3"].stderr < rough["diffusivity_3"].stderr / 2
    values, errors = diffusivity_profile(rough, x)
    assert (abs(values - 1 - 0.4 * np.cos(x)) < 4 * errors).all()
    slopes = [np.diff(diffusivity_profile(fit, x)[0]) for fit in (rough, smooth)]
    assert np.sum(slopes[1] ** 2) < np.sum(slopes[0] ** 2)


def test_a_central_sensor_cannot_tell_left_from_right():
    u = pyspde.simulate(MODEL, TRUTH, seed=1, **SENSORS | {"points": 1})
    with pytest.raises(InputError, match=r"cannot identify diffusivity_1.*mirror image"):
        estimate(MODEL, u, **FILTER)


@pytest.mark.slow
def test_a_cycle_that_the_model_lacks_is_refused():
    u = pyspde.simulate(MODEL, TRUTH, seed=1, **SENSORS | {"steps": 300})
    with pytest.raises(InputError, match="do not follow this model"):
        estimate(MODEL, u + np.sin(10 * u.time), **FILTER, width=0.4)


def test_a_diffusivity_that_turns_negative_is_refused():
    with pytest.raises(InputError, match="diffusivity is positive"):
        pyspde.simulate(MODEL, TRUTH | {"diffusivity_1": 1.5}, seed=1, **SENSORS)
