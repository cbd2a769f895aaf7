"""Estimators under one multiplicative Brownian motion, and under one for each mode."""

import numpy as np
import pytest
from scipy import stats

import pyspde
from pyspde import Basis, Path, models
from pyspde.study.experiment import Experiment

LINE = Basis(np.pi, 5, "dirichlet")
TRUTH = {"diffusivity": 1.0, "sigma": 0.5}
SETTINGS = {"dt": 0.1, "steps": 10, "initial": np.ones(5)}


def test_one_mode_gives_the_surveys_normal_estimate():
    model = models.geometric_heat(LINE)
    path = pyspde.simulate(model, TRUTH, seed=1, **SETTINGS)
    fit = pyspde.estimate(model, path, method="one_mode", mode=2, known={"sigma": 0.5})
    expected = -np.log(path.coefficients[-1, 2]) / 9 - 0.25 / 18
    assert fit["diffusivity"].value == pytest.approx(expected, rel=1e-9)
    assert fit["diffusivity"].stderr == pytest.approx(0.5 / 9)


@pytest.mark.parametrize(
    "form", [lambda p: p, lambda p: Path(p.basis, p.times, p.coefficients), Path.field]
)
def test_two_modes_are_exact_though_modes_underflow(form):
    model = models.geometric_heat(Basis(np.pi, 60, "dirichlet"))
    path = pyspde.simulate(model, TRUTH, dt=0.5, steps=2000, seed=1, initial=np.ones(60))
    assert not path.coefficients[-1].any()
    fit = pyspde.estimate(model, form(path))
    assert abs(fit["diffusivity"].value - 1) < 4 * fit["diffusivity"].stderr < 1e-7
    assert abs(fit["sigma"].value - 0.5) < 4 * fit["sigma"].stderr < 0.05


def test_a_start_in_one_mode_falls_back_on_its_likelihood():
    model = models.geometric_heat(LINE)
    path = pyspde.simulate(model, TRUTH, dt=0.1, steps=500, seed=1, initial=np.sin)
    estimate = pyspde.estimate(model, path)["diffusivity"]
    assert estimate.stderr == pytest.approx(0.5 / np.sqrt(50), rel=0.15)
    assert abs(estimate.value - 1) < 4 * estimate.stderr
    with pytest.raises(pyspde.InputError, match="Two modes"):
        pyspde.estimate(model, path, method="two_modes")


def test_the_bilinear_mle_and_bayes_estimator_are_the_closed_forms():
    model = models.bilinear(LINE, gamma=0.25)
    path = pyspde.simulate(model, TRUTH, seed=1, **SETTINGS)
    rates = LINE.eigenvalues
    variances = 0.25 / np.sqrt(rates)
    information = np.sum(rates**2 / variances)
    moment = -np.sum(rates / variances * (np.log(path.coefficients[-1]) + variances / 2))
    estimate = pyspde.estimate(model, path, known={"sigma": 0.5})["diffusivity"]
    assert (estimate.value, estimate.stderr) == pytest.approx(
        (moment / information, information**-0.5)
    )
    prior = {"diffusivity": stats.norm(0.9, 0.01)}
    posterior = pyspde.estimate(model, path, method="bayes", known={"sigma": 0.5}, prior=prior)
    assert posterior["diffusivity"].value == pytest.approx((moment + 9000) / (information + 1e4))


@pytest.mark.parametrize(
    ("model", "values", "method"),
    [
        (models.bilinear(LINE, gamma=None), TRUTH | {"gamma": 0.3}, "likelihood"),
        (models.geometric_heat(LINE), TRUTH, "one_mode"),
    ],
)
def test_intervals_cover(model, values, method):
    settings = SETTINGS | {"steps": 400, "modes": [9]}
    case = Experiment(model, values, seed=1, simulate=settings, estimate={"method": method})
    outcome = case.run(0, 2000)
    coverage = (abs(outcome.estimate - case.truth) < 1.96 * outcome.stderr).mean(axis=0)
    np.testing.assert_allclose(coverage, 0.95, atol=4 * np.sqrt(0.0475 / 2000))
    alone = pyspde.estimate(model, case.path(7), method=method)
    np.testing.assert_allclose(alone.estimates, outcome.estimate[7], rtol=1e-12)


def test_a_change_of_sign_is_refused():
    path = Path(LINE, [0, 1, 2], np.ones((3, 5)) * [[1], [0.5], [-0.1]])
    with pytest.raises(pyspde.InputError, match="changes sign"):
        pyspde.estimate(models.bilinear(LINE), path)
