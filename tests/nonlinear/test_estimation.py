"""Estimators of nonlinear equations: against plain formulas, and by their coverage."""

import numpy as np
import pytest

import pyspde
from pyspde import Basis, Model, Path, flows, grids, models, terms
from pyspde.study.experiment import Experiment

pytestmark = pytest.mark.filterwarnings("ignore::pyspde.ResolutionWarning")
FLUID = {"viscosity": 0.1, "sigma": 1.0}
BLOOM = {"diffusivity": 0.1, "advection": 0.5, "growth": 1.0, "capacity": 2.0, "sigma": 0.5}


def burgers(modes, gamma=0.5):
    return models.burgers(Basis(np.pi, modes, "dirichlet"), gamma=gamma)


def allen_cahn(modes):
    own = {"diffusivity": terms.laplacian, "rate": terms.pointwise(lambda u: u - u**3)}
    return Model(Basis(5, modes, constant=True), own, nonnegative=["diffusivity"])


def assert_calibrated(model, values, count, estimate=None, **settings):
    """Errors in units of their standard errors have mean 0 and variance 1, within 3.5 of theirs."""
    case = Experiment(model, values, seed=1, simulate=settings, estimate=estimate or {})
    outcome = case.run(0, count)
    assert not outcome.failures
    scores = (outcome.estimate - case.truth) / outcome.stderr
    assert (abs(scores.mean(axis=0)) < 3.5 / np.sqrt(count) + 0.1).all()
    assert (abs(scores.std(axis=0) - 1) < 3.5 / np.sqrt(2 * count)).all()


@pytest.mark.parametrize(("alpha", "rho"), [(1, -1), (0.5, -0.25)])
def test_the_surveys_three_estimators_are_its_formula(alpha, rho):
    path = pyspde.simulate(burgers(24), FLUID, dt=1e-3, steps=300, seed=1, initial=np.sin)
    k, x = np.arange(1, 25), (np.arange(200) + 0.5) * np.pi / 200
    sines, cosines = (np.sqrt(2 / np.pi) * f(np.outer(k, x)) for f in (np.sin, np.cos))
    u, du = path.coefficients[:-1], np.diff(path.coefficients, axis=0)
    weights = (k ** (2.0 * alpha - 2 * rho))[:12]
    for method, modes in {"full_field": 24, "galerkin": 12, "linearized": 0}.items():
        own = u[:, :modes]
        term = (own @ sines[:modes]) * (own * k[:modes] @ cosines[:modes]) @ sines.T * np.pi / 200
        energies = 1e-3 * (u**2).sum(axis=0)[:12]
        divisor = weights @ (k[:12] ** 2 * energies)
        fit = pyspde.estimate(
            burgers(12), path, method=method, known={"sigma": 1}, alpha=alpha, rho=rho
        )
        expected = -weights @ (u * (du + 1e-3 * term)).sum(axis=0)[:12] / divisor
        assert fit["viscosity"].value == pytest.approx(expected, rel=1e-10)
        error = np.sqrt((weights / k[:12]) ** 2 @ energies) / divisor
        assert fit["viscosity"].stderr == pytest.approx(error, rel=1e-10)


def test_the_default_uses_all_the_modes_that_the_data_have():
    path = pyspde.simulate(
        burgers(48), FLUID, dt=5e-5, steps=4000, seed=2, initial=lambda x: 4 * np.sin(x)
    )
    full = pyspde.estimate(burgers(6), path, method="full_field")["viscosity"]
    truncated = pyspde.estimate(burgers(6), path, method="galerkin")["viscosity"]
    assert abs(truncated.value - full.value) > 0.5 * full.stderr
    for data in path, path.field():
        fit = pyspde.estimate(burgers(6), data)
        assert fit["viscosity"].value == pytest.approx(full.value, abs=0.05 * full.stderr)


def test_a_path_from_plain_numpy_is_fitted_through_gaps():
    basis, generator = Basis(5, 16, constant=True), np.random.default_rng(1)
    h = grids.evaluate(basis, np.eye(16), grids.centres(basis, [40]))
    u, frames = np.zeros(16), []
    for z in generator.normal(size=(60_000, 16)):
        field = u @ h
        drift = -0.1 * basis.eigenvalues * u + 2 * h @ (field - field**3) / 8
        frames.append(u := u + 5e-4 * drift + 0.5 * np.sqrt(5e-4) * z)
    kept = np.cumsum(generator.choice([100, 200, 300], 250))
    path = Path(basis, 5e-4 * kept, np.array(frames)[kept], complete=True)
    fit = pyspde.estimate(allen_cahn(16), path)
    for name, value in {"diffusivity": 0.1, "rate": 2, "sigma": 0.5}.items():
        assert abs(fit[name].value - value) < 3.5 * fit[name].stderr < 0.5 * value


def test_a_logistic_path_from_plain_numpy_is_fitted():
    model = models.logistic(Basis(5, 12))
    basis, generator = model.basis, np.random.default_rng(1)
    h = grids.evaluate(basis, np.eye(12), grids.centres(basis, [12]))
    laplacian = h.T * -basis.eigenvalues @ h * 5 / 12
    amplitudes = 0.5 / np.maximum(basis.eigenvalues, basis.eigenvalues[1]) ** 0.5
    u, frames = np.full(12, 0.2), []
    for shock in generator.normal(size=(40_000, 12)) * amplitudes @ h * np.sqrt(5e-4):
        frames.append(u := u + 5e-4 * (0.1 * laplacian @ u + u * (1 - u / 2)) + u * shock)
    path = Path(basis, 0.02 * np.arange(1000), np.array(frames[::40]) @ h.T * 5 / 12, complete=True)
    model = models.logistic(basis, gamma=None)
    truth = {"diffusivity": 0.1, "growth": 1, "capacity": 2, "gamma": 0.5, "sigma": 0.5}
    for known in {}, {"capacity": 2}, {"growth": 1, "gamma": 0.5, "sigma": 0.5}:
        fit = pyspde.estimate(model, path, known=known)
        for name in fit.names:
            assert abs(fit[name].value - truth[name]) < 3.5 * fit[name].stderr < truth[name]


def test_small_steps_are_calibrated():
    assert_calibrated(burgers(32), FLUID, 200, dt=2e-4, steps=1000, initial=np.sin)


@pytest.mark.slow
def test_hidden_modes_and_long_steps_are_calibrated():
    values = {"viscosity": 0.1, "sigma": 0.5}
    assert_calibrated(burgers(12, gamma=0), values, 64, dt=0.05, steps=200, modes=[36])


def test_example_five_is_calibrated():
    model = models.multiplicative_heat(Basis(1, 15, "dirichlet"))
    settings = {"dt": 2e-3, "steps": 250, "initial": lambda x: np.sin(np.pi * x), "modes": [47]}
    assert_calibrated(model, {"diffusivity": 0.1, "sigma": 0.25}, 64, **settings)


def test_a_fit_does_not_depend_on_its_batch_or_on_units():
    settings = {"dt": 0.02, "steps": 200, "modes": [24]}
    values = {"diffusivity": 0.1, "rate": 1, "sigma": 0.5}
    case = Experiment(allen_cahn(12), values, seed=1, simulate=settings, estimate={})
    together, path = case.run(0, 9), case.path(5)
    assert np.array_equal(together.estimate[5], case.run(5, 1).estimate[0])
    assert np.array_equal(together.estimate[5], pyspde.estimate(case.model, path).estimates)
    hours = pyspde.estimate(case.model, Path(path.basis, 3600 * path.times, path.coefficients))
    np.testing.assert_allclose(hours.estimates * [3600, 3600, 60], together.estimate[5], rtol=1e-5)


def test_a_blow_up_is_a_recorded_failure():
    own = {"diffusivity": terms.laplacian, "rate": terms.pointwise(lambda u: u**3)}
    values = {"diffusivity": 1, "rate": 1, "sigma": 0.7}
    settings = {"dt": 0.01, "steps": 200}
    case = Experiment(
        Model(Basis(1, 4, constant=True), own), values, seed=1, simulate=settings, estimate={}
    )
    outcome = case.run(0, 24)
    blown = [row for row, why in outcome.failures.items() if "blew up at time" in why]
    assert 0 < len(blown) < 24
    assert np.isnan(outcome.estimate[:, 0]).sum() == len(outcome.failures)


def test_what_does_not_apply_is_refused_by_name():
    model = models.logistic(Basis((5, 5), (4, 4)), flow=flows.cellular())
    path = pyspde.simulate(model, BLOOM, dt=0.1, steps=5, seed=1, initial=lambda x, y: 1.0)
    with pytest.raises(pyspde.InputError, match=r'this one is multiplicative.*"likelihood"'):
        pyspde.estimate(model, path, method="ito")
    path = pyspde.simulate(burgers(8), FLUID, dt=0.01, steps=5, seed=1, modes=[16])
    with pytest.raises(pyspde.InputError, match="needs the modes beyond"):
        pyspde.estimate(burgers(8), path, method="full_field")
    with pytest.raises(pyspde.InputError, match="do not change"):
        pyspde.estimate(burgers(8), Path(path.basis, path.times, 0 * path.coefficients))


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (allen_cahn(12), {"diffusivity": 0.1, "rate": 2, "sigma": 0.5}),
        (models.navier_stokes(Basis((6, 7), (5, 6), "periodic")), FLUID),
    ],
)
def test_running_sums_give_the_fit_of_the_path(model, values):
    settings = {"dt": 5e-4, "steps": 900, "every": 3, "paths": 2}
    case = Experiment(model, values, seed=1, simulate=settings, estimate={})
    assert case.keeps == "tally"
    outcome, fit = case.run(0, 5), pyspde.estimate(model, case.path(3))
    np.testing.assert_allclose(outcome.estimate[3], fit.estimates, rtol=1e-7)
    assert np.array_equal(outcome.estimate[3], case.run(3, 1).estimate[0])
