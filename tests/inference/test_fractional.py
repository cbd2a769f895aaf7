import numpy as np
import pytest
from scipy import linalg, optimize, stats

import pyspde
from pyspde import fractional
from pyspde.inference.toeplitz import Whitener
from spectral_support import SIGMA, UNIT, Study, fractional_from_rest, heat, squares


@pytest.mark.parametrize("hurst", [0.05, 0.4, 0.9])
@pytest.mark.parametrize("count", [1, 5, 1500])
def test_fast_whitening_is_a_dense_solve(hurst, count):
    covariances = fractional.covariances(hurst, np.array([0.3]), count)[0]
    u = np.random.default_rng(0).standard_normal(count + 1).cumsum()
    root = np.linalg.cholesky(linalg.toeplitz(covariances))
    before, change = (np.linalg.solve(root, side) for side in (u[:-1], np.diff(u)))
    whitener = Whitener(covariances)
    expected = [before @ before, before @ change, change @ change]
    assert whitener.products(u[None])[:, 0] == pytest.approx(expected, rel=1e-8)
    assert whitener.log_det == pytest.approx(2 * np.log(root.diagonal()).sum(), abs=1e-3)


@pytest.mark.parametrize("hurst", [0.2, 0.8])
def test_the_fit_maximises_the_gaussian_density(hurst):
    nu, count, generator = squares(3), 40, np.random.default_rng(0)
    laws = [fractional_from_rest(hurst, rate, 0.2, count) for rate in nu]
    u = np.array([np.linalg.cholesky(law) @ generator.standard_normal(count) for law in laws])

    def density(theta):
        laws = (fractional_from_rest(hurst, theta * rate, 0.2, count) for rate in nu)
        return sum(map(stats.multivariate_normal.logpdf, u, [None] * 3, laws, strict=True))

    model = heat(3, hurst=hurst)
    path = pyspde.Path(model.basis, 0.2 * np.arange(count + 1), np.pad(u.T, [(1, 0), (0, 0)]))
    fit = pyspde.estimate(model, path, known=SIGMA)
    best = optimize.minimize_scalar(lambda x: -density(x), bounds=(0.2, 3), options={"xatol": 1e-3})
    curvature = -(density(best.x + 0.02) + density(best.x - 0.02) + 2 * best.fun) / 0.02**2
    assert fit.estimates[0] == pytest.approx(best.x, abs=2e-3)
    assert fit["diffusivity"].stderr == pytest.approx(curvature**-0.5, rel=0.02)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.parametrize("hurst", [0.3, 0.7, 0.9])
def test_the_error_does_not_depend_on_the_hurst_index(hurst):
    Study(heat(10, hurst=hurst), UNIT, 300, 2000, known=SIGMA).has_mean(1).has_sd(0.072).covers()


@pytest.mark.parametrize("hurst", [0.3, 0.8])
def test_no_bias_at_a_coarse_step(hurst):
    Study(heat(6, hurst=hurst), UNIT, 150, 600, 60).has_mean(1).has_mean(1, column=1).covers()
