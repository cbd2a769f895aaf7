"""The MLE and its relatives. Reference values are theory, from the formulas in docs/survey.md."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import pyspde
from pyspde import InputError, estimate, models, profiles, theory
from spectral_support import SIGMA, UNIT, Study, heat, sampled, squares

HALF = {"diffusivity": 1.0, "sigma": 0.5}
NU = squares(20)


def test_the_modified_mle_is_formula_2_8():
    model = heat(20, gamma=0.5)
    path = sampled(model, NU, 0.5 / NU**0.5, np.linspace(0, 1, 501))
    u, weights = path.coefficients[:-1], NU**0.7 * NU**0.25
    gram = weights @ (NU * (u**2).sum(0)) / 500
    fit = estimate(
        model, path, method="modified", alpha=0.7, rho=-0.25, form="published", known={"sigma": 0.5}
    )["diffusivity"]
    assert fit.value == pytest.approx(
        -weights @ (u * np.diff(path.coefficients, axis=0)).sum(0) / gram
    )
    assert fit.stderr == pytest.approx(
        0.5 * np.sqrt(weights**2 @ ((u**2).sum(0) / NU) / 500) / gram
    )
    assert estimate(model, path, method="modified").estimates == pytest.approx(
        estimate(model, path).estimates
    )


@pytest.mark.parametrize(("rho", "sd"), [(-1, 0.0264), (-0.5, 0.0301)])
@pytest.mark.parametrize("form", ["corrected", "ito_formula"])
def test_limit_variances(rho, sd, form):
    model = heat(20, gamma=0.5)
    assert theory.limit_variance(model, HALF, duration=1, rho=rho) ** 0.5 == pytest.approx(
        sd, abs=5e-5
    )
    options = {"method": "modified", "rho": rho, "form": form, "known": {"sigma": 0.5}}
    Study(model, HALF, 2000, 4000, **options).has_mean(1).has_sd(sd).covers()


def test_weights_that_break_condition_2_9_do_not_converge():
    model = heat(20, gamma=0.5)
    study = Study(model, HALF, 2000, 4000, method="energy", form="published", known={"sigma": 0.5})
    # The reference is itself a Monte Carlo mean of 2000 paths, with sd 0.81.
    study.has_mean(1.33, rounding=2 * 0.81 / 2000**0.5)


@pytest.mark.parametrize(
    ("steps", "ito", "sd"), [(1000, 0.886, 0.0267), (100, 0.407, 0.0389), (10, 0.062, 0.105)]
)
def test_the_time_step_biases_ito_sums_and_not_the_default(steps, ito, sd):
    model, known = heat(20, gamma=0.5), {"sigma": 0.5}
    Study(model, HALF, 500, steps, method="ito", known=known).has_mean(ito, rounding=1e-3)
    study = Study(model, HALF, 500, steps, known=known).has_mean(1, rounding=sd**2).covers()
    assert study.has_sd(sd).case.predicted_sd()[0] == pytest.approx(sd, rel=0.01)


def test_the_corrected_modified_mle_holds_at_a_coarse_step_with_two_parameters():
    model, truth = heat(12, damping=True), {**UNIT, "damping": 3}
    study = Study(model, truth, 1000, 1000, 50, method="modified", alpha=0.3).covers()
    for column, sd in enumerate(study.case.predicted_sd()):
        study.has_sd(sd, column)


def test_closed_form_information_is_that_of_the_dense_route():
    basis, values = pyspde.Basis((2, 3), (4, 3)), {"diffusivity": 0.3, "gamma": 0.7, "sigma": 2}
    flowing = models.advection_diffusion(basis, flow=pyspde.flows.cellular(), gamma=None)
    for initial in None, "stationary", np.arange(11.0):
        settings = {"dt": 0.2, "steps": 30, "initial": initial}
        dense = theory.information(
            flowing, values | {"advection": 0}, known=["advection"], **settings
        )
        closed = theory.information(models.heat(basis, gamma=None), values, **settings)
        assert closed.matrix == pytest.approx(dense.matrix, rel=1e-4)


def test_example_ii_is_not_identified_by_modes_or_small_noise():
    truth, known = {**UNIT, "reaction": 0.5}, {"diffusivity": 1.0}
    everything = theory.information(heat(20_000, reaction=True), truth, duration=1, known=known)
    assert everything.matrix[0, 0] == pytest.approx(0.69, abs=0.005)
    Study(heat(10, reaction=True), truth, 1000, 5000, known=known).has_sd(1.49)
    first, second = (
        Study(heat(5, reaction=True), truth | {"sigma": sigma}, 3, 500, known=known).values[0]
        for sigma in (1, 0.01)
    )
    assert first == pytest.approx(second)


def test_small_noise():
    start = {"initial": 1 / np.arange(1, 6)}
    study = Study(heat(5), {**UNIT, "sigma": 0.01}, 2000, 2000, simulate=start)
    assert study.has_mean(1).covers().has_sd(0.00641).case.predicted_sd()[0] == pytest.approx(
        0.00641, rel=0.01
    )


@pytest.mark.parametrize(
    ("modes", "power", "initial", "expected"),
    [
        ((30,), 1, None, ("time",)),
        ((30,), 1, np.sin, ("time", "small noise")),
        ((30,), 0.5, None, ("modes", "time")),
        ((6, 6), 1, "stationary", ("modes", "time")),
        ((4, 4, 4), 2, None, ("time",)),
    ],
)
def test_condition_2_16(modes, power, initial, expected):
    model = models.heat(pyspde.Basis([3] * len(modes), modes), power=power, reaction=True)
    found = theory.regimes(model, {**UNIT, "reaction": -1}, initial=initial)
    assert found["reaction"] == expected
    assert found["diffusivity"][:2] == ("modes", "time")


def test_condition_2_16_for_terms_that_do_not_commute():
    drifting = models.advection_diffusion(pyspde.Basis(1, 20), drift=True)
    assert "modes" in theory.regimes(drifting, {**UNIT, "velocity_x": 1})["velocity_x"]
    assert theory.regimes(heat(9, reaction=np.cos), {**UNIT, "reaction": 1})["reaction"] == (
        "time",
    )


def test_the_energy_estimator_is_its_formula():
    model, nu = heat(10), squares(10)
    paths = [sampled(model, nu, 1, np.linspace(0, 1, 201), start=0.3, seed=s) for s in range(5)]
    u = np.array([path.coefficients for path in paths])
    dissipated = np.mean(integrate.trapezoid(u**2, dx=1 / 200, axis=1) @ nu)
    lost = np.mean((u[:, 0] ** 2 - u[:, -1] ** 2).sum(1))
    fit = estimate(model, paths, method="energy", form="published", known=SIGMA)
    assert fit.estimates[0] == pytest.approx((10 + lost) / (2 * dissipated))


@pytest.mark.parametrize("form", ["corrected", "published"])
def test_pooling_fifty_paths(form):
    pooled = {"simulate": {"paths": 50}, "known": SIGMA}
    study = Study(heat(10), UNIT, 400, 500, method="energy", form=form, **pooled)
    study.has_mean(1).has_sd(0.0223).covers()
    best = Study(heat(10), UNIT, 100, 500, **pooled)
    assert best.errors.mean() == pytest.approx(np.sqrt(2 / (50 * 385)), rel=0.02)


def test_trajectory_fitting_is_least_squares():
    model, nu, times = heat(6), squares(6), np.linspace(0, 2, 20_001)
    path = sampled(model, nu, 1, times, start=0.5)
    u = path.coefficients
    regressor = 2 * nu * integrate.cumulative_trapezoid(u**2, times, axis=0, initial=0)
    slope = np.sum(regressor * (0.25 + times[:, None] - u**2)) / np.sum(regressor**2)
    fit = estimate(model, path, method="trajectory", weights="plain", form="published", known=SIGMA)
    assert fit.estimates[0] == pytest.approx(slope, rel=1e-6)


@pytest.mark.slow
def test_trajectory_fitting_on_the_square():
    sides = np.arange(1, 14) ** 2
    lowest = np.sort(np.add.outer(sides, sides).ravel())[:100]
    model = models.diagonal(pyspde.Basis(1, 100, "dirichlet"), lowest)

    def study(**options):
        return Study(model, {"theta": 1, **SIGMA}, 500, 4000, 5, method="trajectory", **options)

    # The references are limits, which hold to about a tenth of the bias.
    study(weights="plain", form="published", known=SIGMA).has_mean(0.9821, rounding=0.0018)
    study(form="published", known=SIGMA).has_mean(0.9919, rounding=0.0008).has_sd(0.0081)
    study().has_mean(1).covers()


def test_trajectory_fitting_in_one_dimension_and_at_a_coarse_step():
    plain = {"weights": "plain", "form": "published", "known": SIGMA}
    Study(heat(20), UNIT, 1000, 2000, method="trajectory", **plain).has_mean(0.92, rounding=0.005)
    Study(heat(10), UNIT, 1000, 2000, 50, method="trajectory").has_mean(1).covers()


def test_the_conjugate_prior():
    drawn = {"diffusivity": profiles.gaussian(1, 0.2), **SIGMA}
    prior = {"diffusivity": stats.norm(1, 0.2)}
    study = Study(heat(5), drawn, 4000, 1000, method="bayes", prior=prior, known=SIGMA)
    assert study.case.names == ("diffusivity error",)
    study.has_mean(0).has_sd(0.0195**0.5).covers()


@pytest.mark.parametrize(
    "prior",
    [
        None,
        stats.norm(-0.5, 1),
        stats.gamma(0.5),
        stats.uniform(3, 1),
        stats.cauchy(1, 1e-3),
        stats.lognorm(0.01, scale=6),
        lambda x: np.exp(-abs(x - 1)),
    ],
)
def test_any_prior_against_quadrature(prior):
    model, nu = heat(2), squares(2)
    path = sampled(model, nu, 1, np.linspace(0, 1, 50_001))
    u = path.coefficients[:-1]
    gram = nu**2 @ (u**2).mean(0)
    moment = -nu @ (u * np.diff(path.coefficients, axis=0)).sum(0)
    density = getattr(prior, "pdf", prior) or (lambda x: 1)

    def integral(power, end=12):
        marks = [x for x in (0.99, 1, 1.01, 3, 4, 5.7, 6, 6.3) if x < end]
        return integrate.quad(
            lambda x: x**power * density(x) * np.exp(x * moment - x * x * gram / 2),
            0, end, points=marks or None, epsabs=0, limit=200,
        )[0]  # fmt: skip

    mean = integral(1) / integral(0)
    sd = np.sqrt(integral(2) / integral(0) - mean**2)
    options = {"method": "bayes", "prior": {"diffusivity": prior}, "known": SIGMA}
    found = estimate(model, path, **options)["diffusivity"]
    assert [found.value, found.stderr] == pytest.approx([mean, sd], abs=0.01 * sd)
    median = estimate(model, path, loss="absolute", **options).estimates[0]
    ends = found.credible_interval(0.9)
    shares = [integral(0, end) / integral(0) for end in (ends.low, median, ends.high)]
    assert shares == pytest.approx([0.05, 0.5, 0.95], abs=0.005)


def test_two_priors_against_importance_sampling():
    model = heat(6, damping=True)
    path = sampled(model, squares(6) + 0.5, 1, np.linspace(0, 3, 3001))
    free = models.diagonal(model.basis, {"diffusivity": squares(6), "damping": np.ones(6)})
    fit = estimate(free, path, known=SIGMA)
    draws = stats.multivariate_normal(fit.estimates, fit.covariance, seed=0).rvs(400_000)
    prior = {"diffusivity": stats.lognorm(0.2), "damping": stats.expon()}
    weights = prior["diffusivity"].pdf(draws[:, 0]) * prior["damping"].pdf(draws[:, 1])
    posterior = estimate(model, path, method="bayes", prior=prior, known=SIGMA)
    errors = np.sqrt(np.cov(draws.T, aweights=weights).diagonal())
    assert (abs(posterior.estimates - weights @ draws / weights.sum()) < 0.02 * errors).all()
    assert np.sqrt(posterior.covariance.diagonal()) == pytest.approx(errors, rel=0.02)


TEST = {"method": "likelihood_ratio", "null": 1, "alternative": 1.2, "known": SIGMA}


@pytest.mark.parametrize(
    ("modes", "duration", "threshold", "expected"),
    [
        (10, 1, "large_n", {"threshold": 1.2207, "size": 0.0417, "power": 0.8039}),
        (10, 1, "exact", {"threshold": 0.9903, "size": 0.05}),
        (40, 1, "large_n", {"size": 0.0491}),
        (3, 30, "large_t", {"threshold": 1.0440, "size": 0.0434}),
        (3, 30, "exact", {"threshold": 0.8544}),
    ],
)
def test_thresholds_under_continuous_observation(modes, duration, threshold, expected):
    path = sampled(heat(modes), squares(modes), 1, np.linspace(0, duration, 11))
    test = estimate(heat(modes), path, threshold=threshold, form="published", **TEST)
    assert {key: getattr(test, key) for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("diffusivity", "name"), [(1, "size"), (1.2, "power"), (1.1, "power")])
@pytest.mark.parametrize(("steps", "threshold"), [(1500, "large_n"), (5, "exact"), (5, "large_t")])
def test_studies_report_size_and_power(diffusivity, name, steps, threshold):
    start = {"initial": np.full(10, 0.2)} if steps == 5 else {}
    truth = {"diffusivity": diffusivity, **SIGMA}
    study = Study(heat(10), truth, 10_000, steps, simulate=start, threshold=threshold, **TEST)
    assert study.case.names == ("diffusivity", name)
    study.has_mean(study.case.truth[1], column=1)
    if (name, threshold) == ("size", "exact"):
        assert study.case.truth[1] == 0.05


def test_the_statistic_and_p_value_against_normal_densities():
    model, nu, start = heat(3), squares(3), np.array([1.0, -0.5, 0.2])
    path = sampled(model, nu, 1, np.arange(5) / 4, start=start)

    def log_ratio(u):
        def density(theta):
            kept = np.exp(-theta * nu / 4)
            spread = np.sqrt((1 - kept**2) / (2 * theta * nu))
            return stats.norm.logpdf(u[..., 1:, :], kept * u[..., :-1, :], spread).sum((-1, -2))

        return density(0.5) - density(1)

    test = estimate(model, path, **TEST | {"alternative": 0.5})
    assert test.statistic == pytest.approx(log_ratio(path.coefficients))
    others = np.tile(start, (200_000, 5, 1))
    for step, draws in enumerate(np.random.default_rng(1).standard_normal((4, 200_000, 3))):
        kept = np.exp(-nu / 4)
        others[:, step + 1] = kept * others[:, step] + np.sqrt((1 - kept**2) / (2 * nu)) * draws
    chances = [np.mean(log_ratio(others) >= x) for x in (test.statistic, test.threshold)]
    assert [test.pvalue, 0.05] == pytest.approx(chances, abs=4 * 0.5 / 200_000**0.5)
    assert f"p = {test.pvalue:.3g}" in repr(test)
    best = optimize.minimize_scalar(
        lambda x: -estimate(model, path, known={**SIGMA, "diffusivity": x}).log_likelihood,
        bounds=(0.01, 9),
    )
    assert test["diffusivity"].value == pytest.approx(best.x, abs=0.01)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (heat(4, reaction=np.cos), {"method": "trajectory"}, 'coupled. Use one of "likelihood"'),
        (heat(4, hurst=0.7), {"method": "ito"}, 'fractional. Use one of "likelihood"'),
        (heat(4, damping=True), {"method": "trajectory"}, "one parameter of the drift"),
        (heat(4, gamma=None), {"method": "modified"}, "cannot estimate gamma"),
        (heat(4), {"method": "modified", "alfa": 1}, "Did you mean 'alpha'"),
        (heat(4), {"method": "trajectory"}, "evenly spaced"),
        (heat(4), TEST | {"known": None}, "cannot estimate sigma"),
        (heat(4), TEST | {"alternative": 1}, "two different values"),
        (heat(4), {"method": "likelihood_ratio"}, "needs the option `null`"),
        (heat(4), {"method": "bayes", "prior": {"diffusivity": {"name": "normal"}}}, "'norm'"),
        (heat(4), {"method": "bayes", "prior": {"diffusivity": {"name": "gamma"}}}, "takes a, loc"),
        (heat(4), {"method": "bayes", "prior": {"diffusivity": stats.uniform(-2, 1)}}, "no value"),
        (heat(4), {"method": "bayes", "prior": {"diffusivity": lambda x: 0 * x}}, "Widen"),
        (heat(4), {"method": "local", "times": [3]}, "within it"),
        (heat(4), {"method": "local", "bandwidth": 1e-3}, "Give at least"),
        (heat(4), {"method": "filter", "process": 1}, "profiles.gaussian"),
    ],
)
def test_what_does_not_apply_is_refused(model, options, words):
    path = sampled(model, squares(4), 1, np.linspace(0, 1, 30) ** 1.2)
    with pytest.raises(InputError, match=words):
        estimate(model, path, **options)
