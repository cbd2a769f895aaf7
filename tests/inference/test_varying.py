import numpy as np
import pytest
from numpy.polynomial import legendre

import pyspde
from pyspde import InputError, estimate, profiles
from spectral_support import SIGMA, Study, heat, sampled, squares

MODEL, NU = heat(20, damping=True), squares(20)
KNOWN = {"damping": 2.0, **SIGMA}
TRUTH = {"diffusivity": profiles.polynomial([1, 0, 0.5]), **KNOWN}
WAVE = TRUTH | {"diffusivity": profiles.sinusoid(1, 0.5, 0.4)}
HIDDEN = profiles.gaussian(1, 0.1, volatility=0.3, reversion=2)
LEAST_SPREAD = 1 / np.sqrt(2 * (1.125 * 400 + 2))


@pytest.fixture(scope="module")
def record():
    """A path, its mid-step times, and dY and S dt for each step."""
    times = np.linspace(0, 1, 2001)
    middles = (times[1:] + times[:-1]) / 2
    path = sampled(MODEL, np.outer(1 + middles**2 / 2, NU) + 2, 1, times)
    u = path.coefficients[:-1]
    change = np.diff(path.coefficients, axis=0) + 2 * u / 2000
    return path, middles, change, -(u * change) @ NU, u**2 @ NU**2 / 2000


def test_published_forms_are_their_formulas(record):
    path, middles, change, moments, information = record
    options = {"known": KNOWN, "form": "published", "windows": 2000, "times": [0.5]}
    kernel = 0.75 * np.maximum(1 - ((middles - 0.5) / 0.15) ** 2, 0)
    local = estimate(MODEL, path, method="local", bandwidth=0.15, **options)["diffusivity(0.5)"]
    assert local.value == pytest.approx(kernel @ moments / (kernel @ information))
    assert local.stderr == pytest.approx(np.sqrt(kernel**2 @ information) / (kernel @ information))

    u = path.coefficients[:-1]
    inverses = 1 / np.where(abs(u) > 0.01, u, 0.01)
    fit = estimate(MODEL, path, method="kernel", bandwidth=0.15, cutoff=0.01, **options)
    assert fit.curve[0] == pytest.approx(-kernel @ (inverses * change).sum(1) / (0.15 * NU.sum()))

    shapes = legendre.legvander(2 * middles - 1, 2) * np.sqrt([1, 3, 5])
    inverse = np.linalg.inv(shapes.T @ (information[:, None] * shapes))
    tuning = estimate(MODEL, path, method="sieve", size=3, **options).tuning
    assert tuning["coefficients"] == pytest.approx(inverse @ shapes.T @ moments)
    assert tuning["coefficient_stderr"] == pytest.approx(np.sqrt(inverse.diagonal()))


def test_the_filter_is_the_kalman_bucy_filter(record):
    path, _, _, moments, information = record
    mean, variance = 1.0, 0.01
    for moment, weight in zip(moments, information, strict=True):
        variance = 1 / (1 / variance + weight)
        mean += variance * (moment - mean * weight)
        mean, variance = mean + (2 - 2 * mean) / 2000, variance + (0.09 - 4 * variance) / 2000
    fit = estimate(MODEL, path, method="filter", process=HIDDEN, known=KNOWN, form="published")
    assert [fit.curve[-1], fit.stderr[-1]] == pytest.approx([mean, variance**0.5], rel=2e-3)
    assert [fit.curve[0], fit.stderr[0]] == pytest.approx([1, 0.1])


@pytest.mark.parametrize(
    ("options", "mean", "sd"),
    [
        ({"method": "kernel", "cutoff": 0.1 * LEAST_SPREAD, "form": "published"}, 1.06, 0.27),
        ({"method": "kernel", "cutoff": 0.5 * LEAST_SPREAD, "form": "published"}, 0.789, None),
        ({"method": "kernel", "cutoff": 0.5 * LEAST_SPREAD}, 1.125, None),
        ({"method": "local", "form": "published"}, 1.125, 0.056),
        ({"method": "local"}, 1.125, 0.056),
    ],
)
def test_kernel_and_local_estimates_at_the_middle(options, mean, sd):
    study = Study(MODEL, TRUTH, 150, 20_000, known=KNOWN, bandwidth=0.15, times=[0.5], **options)
    # Smoothing adds 0.002, and Ito sums take off up to 0.008.
    study.has_mean(mean, rounding=0.006)
    if sd:
        study.has_sd(sd)
    if "form" not in options:
        study.covers()


def test_the_sieve_s_coefficients():
    paths = (pyspde.simulate(MODEL, TRUTH, dt=1e-3, steps=1000, seed=s) for s in range(150))
    fits = [estimate(MODEL, path, method="sieve", size=3, known=KNOWN, times=[0]) for path in paths]
    found = np.array([fit.tuning["coefficients"] for fit in fits])
    assert found.mean(0) == pytest.approx([1.167, 0.144, 0.037], abs=3.5 * 0.029 / 150**0.5)
    assert found.std(0) == pytest.approx([0.029] * 3, rel=3.5 / 300**0.5)


@pytest.mark.parametrize("method", ["local", "sieve", "kernel"])
def test_defaults_follow_a_wave_at_a_coarse_step(method):
    Study(MODEL, WAVE, 300, 200, method=method, known={"damping": 2}).covers()


def test_the_other_parameters_errors_widen_the_band():
    Study(MODEL, TRUTH | {"damping": 30}, 400, 400, method="local", bandwidth=0.5).covers()


def test_the_filter_has_its_predicted_error():
    truth = {"diffusivity": HIDDEN, **SIGMA}
    options = {"method": "filter", "process": HIDDEN}
    study = Study(heat(10), truth, 1000, 2000, known=SIGMA, times=[1], **options)
    study.has_mean(0).has_sd(0.0136**0.5).covers()
    Study(heat(30), truth, 300, 300, 3, **options).covers()


@pytest.mark.parametrize("method", ["local", "sieve"])
def test_uneven_and_pooled_records_in_any_unit(method):
    generator, paths = np.random.default_rng(0), []
    for seed in range(2):
        times = np.sort(generator.uniform(5, 6, 400))
        wave = WAVE["diffusivity"]((times[1:] + times[:-1]) / 2)
        paths.append(sampled(MODEL, np.outer(wave, NU) + 2, 1, times, seed=seed))
    fit = estimate(MODEL, paths, method=method, known={"damping": 2})
    # The band is pointwise, so Bonferroni's level makes it hold at all times together.
    low, high = fit.band(1 - 0.001 / len(fit.times))
    truth = WAVE["diffusivity"](fit.times)
    assert ((low < truth) & (truth < high)).all()
    assert np.median(fit.stderr) < 0.1
    assert len(repr(fit).splitlines()) < 20
    assert pyspde.simulate(MODEL, fit.parameters, dt=0.1, steps=2, seed=1).coefficients.any()
    slow = [pyspde.Path(p.basis, 1e6 * p.times, 1e-5 * p.coefficients) for p in paths]
    again = estimate(MODEL, slow, method=method, known={"damping": 2e-6})
    assert 1e6 * again.curve == pytest.approx(fit.curve, rel=1e-5)


def test_a_constant_method_refuses_a_varying_truth():
    with pytest.raises(InputError, match=r'varies in time.*"local"'):
        Study(MODEL, TRUTH, 1, 10)
