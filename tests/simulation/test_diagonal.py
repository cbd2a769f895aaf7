import numpy as np
import pytest
from scipy import integrate

import pyspde
from pyspde import InputError, models, profiles
from pyspde.simulation.plan import Plan
from pyspde.sums import Sums, Windows
from spectral_support import UNIT, fractional_from_rest, heat, squares


def frames(model, values, count, **settings):
    run = Plan(model, values, **settings).run("frames", 1, 0, count)
    list(run.slices())
    return run.kept().coefficients


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "periodic"])
@pytest.mark.parametrize("modes", [(7,), (3, 4), (2, 3, 2)])
def test_the_fractional_laplacian_has_its_exact_variance(boundary, modes):
    basis = pyspde.Basis([2.0, 3.0, 2.5][: len(modes)], modes, boundary)
    model, count = models.heat(basis, power=1.5, gamma=0.5, reaction=True), 20_000
    ends = frames(model, {**UNIT, "reaction": 0.4}, count, dt=0.3, steps=2)[:, -1]
    rates = basis.eigenvalues**1.5 - 0.4
    variances = (1 - np.exp(-1.2 * rates)) / (2 * rates * basis.eigenvalues)
    assert ends.var(0) == pytest.approx(variances, rel=4 * (2 / count) ** 0.5)


@pytest.mark.parametrize("modes", [1, 8, 13, 70, 600])
@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("diffusivity", [0.01, profiles.polynomial([0.01, 0.01])])
def test_streamed_sums_are_those_of_the_path(modes, every, diffusivity):
    model = heat(modes)
    plan = Plan(model, {**UNIT, "diffusivity": diffusivity}, dt=1e-3, steps=300, every=every)
    summing, storing = plan.run(Windows(7), 1, 4, 2), plan.run("path", 1, 5, 1)
    list(summing.slices()), list(storing.slices())
    path = storing.path(0)
    before, change = path.coefficients[:-1], np.diff(path.coefficients, axis=0)
    products = np.stack([before**2, before * change, change**2], axis=1)
    expected = np.add.reduceat(products, np.arange(0, len(products), 7))
    assert summing.kept().products[1] == pytest.approx(expected, rel=1e-8, abs=1e-14)
    stored = Sums.of(model, [path], path.times[::7])
    assert stored.products[0] == pytest.approx(expected, rel=1e-8, abs=1e-14)
    assert stored.times == pytest.approx(summing.kept().times)
    assert (summing.streams[1] == storing.streams[0]).all()


@pytest.mark.parametrize("dt", [0.002, 0.5])
def test_varying_parameters_meet_the_tolerance_at_any_step(dt):
    diffusivity, sigma = profiles.sinusoid(1, 0.8, 0.7), lambda t: 1 + t
    model, steps, nu = heat(6), round(1 / dt), squares(6)
    plan = Plan(model, {"diffusivity": diffusivity, "sigma": sigma}, dt=dt, steps=steps)
    change, spread = (part[0, :, :6] for part in plan.stepper._coefficients(0, steps))
    variance = np.zeros(6)
    for own, added in zip(change, spread * plan.stepper.scales, strict=True):
        variance = variance * (1 + own) ** 2 + added**2
    exact = integrate.solve_ivp(
        lambda t, v: sigma(t) ** 2 - 2 * diffusivity(t) * nu * v,
        (0, 1),
        0 * nu,
        rtol=1e-9,
        atol=0 * nu + 1e-14,
    )
    assert variance == pytest.approx(exact.y[:, -1], rel=1e-4)
    calm = {"diffusivity": diffusivity, "sigma": 0}
    path = pyspde.simulate(model, calm, dt=dt, steps=steps, seed=1, initial=np.ones(6))
    decay = np.exp(-nu * integrate.quad(diffusivity, 0, 1)[0])
    assert path.coefficients[-1] == pytest.approx(decay, rel=1e-4, abs=0)


def test_a_random_parameter_has_its_law_and_drives_the_path():
    process = profiles.gaussian(1.5, 0.1, volatility=0.3, reversion=2, level=1)
    ends = process.samples(0.01, 51, 1, 0, 20_000)[:, -1]
    variance = 0.01 * np.exp(-2) + 0.09 / 4 * (1 - np.exp(-2))
    assert ends.mean() == pytest.approx(1 + 0.5 / np.e, abs=4 * (variance / 20_000) ** 0.5)
    assert ends.var() == pytest.approx(variance, rel=0.04)
    settings = {"dt": 0.01, "steps": 50, "seed": 3, "replication": 2}
    path = pyspde.simulate(heat(1), {"diffusivity": process, "sigma": 0}, initial=[1], **settings)
    assert -np.diff(np.log(path.coefficients[:, 0])) / 0.01 == pytest.approx(
        process.sample(**settings)
    )


@pytest.mark.parametrize("hurst", [0.1, 0.3, 0.7, 0.95])
def test_fractional_noise_is_exact_at_a_coarse_step(hurst):
    count = 20_000
    paths = frames(heat(3, hurst=hurst), UNIT, count, dt=0.4, steps=6)[:, 1:]
    for mode, rate in enumerate(squares(3)):
        root = np.linalg.cholesky(fractional_from_rest(hurst, rate, 0.4, 6))
        whitened = np.linalg.solve(root, paths[:, :, mode].T)
        assert np.cov(whitened) == pytest.approx(np.eye(6), abs=4 * (2 / count) ** 0.5)
    assert abs(np.corrcoef(paths[:, -1].T)[0, 1]) < 4 / count**0.5


def test_a_user_s_own_operator():
    operators = {"theta": [1, 2, 3], "shift": lambda basis: np.ones(basis.size)}
    model = models.diagonal(pyspde.Basis(1, 3, "dirichlet"), operators, amplitudes=[1, 0.1, 5])
    values = {"theta": 2, "shift": -1, "sigma": 0.5}
    settled = frames(model, values, 20_000, dt=1, steps=1, initial="stationary")[:, -1]
    assert settled.var(0) == pytest.approx([0.125, 0.0025 / 6, 0.625], rel=0.04)
    fit = pyspde.estimate(model, pyspde.simulate(model, values, dt=0.1, steps=20_000, seed=1))
    assert all(abs(fit[name].value - values[name]) < 3.5 * fit[name].stderr for name in values)


def test_a_reaction_that_varies_in_space():
    basis = pyspde.Basis((1, 2), (3, 2), "dirichlet")
    model = models.heat(basis, reaction=lambda x, y: x * np.exp(y))

    def entry(weight, length, i, j):
        waves = np.pi * np.array([i, j]) / length
        return integrate.quad(
            lambda x: 2 / length * weight(x) * np.sin(waves * x).prod(), 0, length
        )[0]

    expected = [
        [entry(lambda x: x, 1, i, k) * entry(np.exp, 2, j, m) for k, m in basis.indices]
        for i, j in basis.indices
    ]
    assert model.couplings["reaction"].toarray() == pytest.approx(np.array(expected), abs=1e-6)


def test_a_term_that_does_not_commute_is_estimated_among_hidden_modes():
    model, truth = heat(10, reaction=np.cos), {**UNIT, "reaction": 1.5}
    path = pyspde.simulate(model, truth, dt=0.02, steps=20_000, seed=1, modes=[24])
    fit = pyspde.estimate(model, path)
    assert all(abs(fit[name].value - truth[name]) < 3.5 * fit[name].stderr for name in truth)
    assert fit["reaction"].stderr < 0.1


@pytest.mark.parametrize(
    ("options", "changes", "settings", "words"),
    [
        ({"hurst": 1}, {}, {}, "between 0 and 1"),
        ({"hurst": 0.7, "reaction": np.cos}, {}, {}, "couples"),
        ({"hurst": 0.7}, {}, {"initial": "stationary"}, "run-in"),
        ({"power": 0}, {}, {}, "power"),
        ({}, {"diffusivity": lambda t: 0.5 - t}, {}, "falls to -0.5 at time 1"),
        ({}, {"diffusivity": lambda t: 1 if t < 1 else 2}, {}, "vectorize"),
        ({}, {"sigma": profiles.gaussian(1, 1)}, {}, "may be random"),
    ],
)
def test_bad_input(options, changes, settings, words):
    with pytest.raises(InputError, match=words):
        pyspde.simulate(heat(4, **options), UNIT | changes, dt=0.1, steps=10, seed=1, **settings)
