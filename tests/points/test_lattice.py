import numpy as np
import pytest
from scipy import linalg

import pyspde
from points.trials import Trials
from pyspde import Basis, InputError, estimate, models

BASIS, UNIT = Basis(np.pi, 4, "dirichlet"), {"diffusivity": 1, "sigma": 1}
HEAT, WAVE = models.heat(BASIS), models.damped_wave(BASIS)
LATTICE = {"method": "lattice"}
RECORD = {"dt": 0.1, "steps": 1000, "points": 3, "initial": "stationary"}


def test_the_published_check():
    trials = Trials(HEAT, UNIT, 200, LATTICE, **RECORD)
    trials.assert_calibrated("diffusivity", sd=0.067)
    trials.assert_calibrated("sigma", sd=0.049 / 2)


def test_it_is_near_the_exact_likelihoods_maximum():
    from scipy.optimize import minimize

    u = pyspde.simulate(HEAT, UNIT, seed=1, **RECORD | {"points": 1, "steps": 600})
    k, lags = np.arange(1, 4000, 2), 0.1 * np.arange(601)

    def cost(point):
        rates = point[0] * k**2
        column = point[1] ** 2 / np.pi * np.exp(-np.outer(lags, rates)) @ (1 / rates)
        root = linalg.cholesky(linalg.toeplitz(column), lower=True)
        white = linalg.solve_triangular(root, u.values[:, 0], lower=True)
        return white @ white / 2 + np.log(root.diagonal()).sum()

    fit = estimate(HEAT, u + 20, **LATTICE)
    best = minimize(cost, [1, 1], method="Nelder-Mead", options={"xatol": 3e-3, "fatol": 1e-2}).x
    assert (abs(fit.estimates - best) < 0.4 * np.sqrt(fit.covariance.diagonal())).all()


@pytest.mark.slow
def test_the_parabolic_test_has_its_size_and_power():
    null = Trials(WAVE, UNIT | {"inertia": 0}, 100, LATTICE, **RECORD)
    assert not null.failures
    assert np.mean(null["inertia"][0] == 0) == pytest.approx(0.5, abs=0.175)
    assert null["rejects_parabolic"][0].mean() < 0.05 + 3.5 * 0.0218
    waves = Trials(WAVE, UNIT | {"inertia": 0.02}, 40, LATTICE, **RECORD)
    waves.assert_calibrated("inertia")
    assert waves["rejects_parabolic"][0].mean() == pytest.approx(0.77, abs=0.23)


def test_a_fit_reports_the_test():
    u = pyspde.simulate(WAVE, UNIT | {"inertia": 0.1}, seed=1, **RECORD)
    fit = estimate(WAVE, u, **LATTICE)
    assert list(fit) == ["diffusivity", "inertia", "sigma"]
    assert fit.tests["parabolic"].pvalue < 1e-6
    assert "parabolic: p =" in repr(fit)
    with pytest.raises(InputError, match="do not follow this model"):
        estimate(HEAT, u, **LATTICE)


@pytest.mark.parametrize(
    "change", [lambda u: u[:, :2], lambda u: u.where(u < 1), lambda u: u.drop_isel(time=5)]
)
def test_other_sensors_are_sent_to_the_filter(change):
    u = pyspde.simulate(HEAT, UNIT, seed=1, **RECORD)
    with pytest.raises(InputError, match='method = "sensors"'):
        estimate(HEAT, change(u), **LATTICE)
