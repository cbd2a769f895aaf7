import numpy as np
import pytest

import oracles
import pyspde
from cases import TRUTH, gyre, z_scores
from pyspde import InputError, Path
from pyspde.inference import scoring


def exact_record(model, times, seed=1, gamma=1, velocity=None, truth=TRUTH):
    system = oracles.System(model.basis, velocity)
    coefficients = system.sample(times, seed, **truth, gamma=gamma)
    return system, Path(model.basis, times, coefficients, complete=True)


def assert_is_the_maximum(fit, system, path, allowed, **fixed):
    start = {name: fit[name].value * 1.01 for name in fit.names}
    best = system.maximum_likelihood(path.times, path.coefficients, start, **fixed)
    assert fit.converged
    assert np.abs(z_scores(fit, best)).max() < allowed


@pytest.mark.parametrize("dt", [1e-3, 0.01, 0.3, 5])
def test_the_estimate_is_the_maximum_of_the_exact_likelihood(dt):
    model = gyre((5, 4))
    system, path = exact_record(model, dt * np.arange(2001))
    fit = pyspde.estimate(model, path)
    # At the smallest step, the first-order likelihood leaves out how the flow correlates noise.
    assert_is_the_maximum(fit, system, path, 0.1 if dt < 0.01 else 0.01, gamma=1)
    exact = system.log_likelihood(path.times, path.coefficients, **fit.parameters, gamma=1)
    assert fit.log_likelihood == pytest.approx(exact, abs=0.2 if dt < 0.01 else 1e-3)
    assert fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)


@pytest.mark.parametrize("dt", [1e-3, 0.3])
@pytest.mark.parametrize("known", [{}, {"sigma": 1.01}, {"advection": 0.4, "diffusivity": 0.1}])
def test_gamma_is_estimated_and_any_parameter_can_be_known(dt, known):
    model = gyre((5, 4), gamma=None)
    system, path = exact_record(model, dt * np.arange(2001), gamma=0.7)
    fit = pyspde.estimate(model, path, known=known)
    assert_is_the_maximum(fit, system, path, 0.1, **known)
    assert all((fit[name].value, fit[name].stderr) == (known[name], 0) for name in known)


@pytest.mark.parametrize("steps", ["few", "all different"])
@pytest.mark.slow
def test_uneven_steps(steps):
    model, generator = gyre((4, 3)), np.random.default_rng(0)
    gaps = (
        generator.choice([0.1, 0.2, 0.7], 300) if steps == "few" else generator.uniform(0.3, 2, 100)
    )
    system, path = exact_record(model, np.cumsum(gaps))
    fit = pyspde.estimate(model, path)
    assert_is_the_maximum(fit, system, path, 0.01, gamma=1)
    exact = system.log_likelihood(path.times, path.coefficients, **fit.parameters, gamma=1)
    assert fit.log_likelihood == pytest.approx(exact, abs=1e-3)


def test_missing_frames_are_longer_steps():
    model = gyre((4, 3))
    _, path = exact_record(model, 0.2 * np.arange(300))
    present = np.random.default_rng(0).random(300) > 0.3
    field = path.field()
    field[~present] = np.nan
    expected = pyspde.estimate(model, path[np.flatnonzero(present)]).parameters
    assert pyspde.estimate(model, field).parameters == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("dt", [1e-4, 0.3])
def test_pooled_paths_add_their_likelihoods(dt):
    model = gyre((4, 3))
    paths = [exact_record(model, dt * np.arange(300), seed)[1] for seed in range(3)]
    pooled = pyspde.estimate(model, paths)
    parts = [pyspde.estimate(model, path, known=pooled.parameters) for path in paths]
    assert pooled.log_likelihood == pytest.approx(sum(part.log_likelihood for part in parts))


def test_flow_through_the_walls():
    truth = {**TRUTH, "diffusivity": 0.3}
    model = gyre((5, 4), flow=pyspde.flows.uniform((0.6, -0.4)))
    system, path = exact_record(
        model, 0.3 * np.arange(1001), velocity=lambda x, y: (0.6, -0.4), truth=truth
    )
    assert_is_the_maximum(pyspde.estimate(model, path), system, path, 0.01, gamma=1)
    fit = pyspde.estimate(gyre((5, 4), flow=None, drift=True), path)
    assert np.abs(z_scores(fit, truth | {"velocity_x": 0.3, "velocity_y": -0.2})).max() < 4
    assert fit.test_no_advection().df == 2


@pytest.mark.parametrize("method", ["ito", "likelihood"])
@pytest.mark.parametrize("dt", [1e-4, 0.3])
@pytest.mark.parametrize("complete", [True, False])
def test_results_do_not_depend_on_units(method, dt, complete):
    gamma = 1 if method == "ito" else None
    _, path = exact_record(gyre((8, 7)), dt * np.arange(400))
    fits = []
    for length, time, size in [(1, 1, 1), (1e6, 2.6e6, 1e-6), (1e-4, 1e-3, 1e9)]:
        model = gyre((8, 7), gamma, (5 * length, 4 * length))
        scaled = Path(model.basis, path.times * time, path.coefficients * size, complete=complete)
        fit = pyspde.estimate(model, scaled, method=method)
        power = 2 * fit["gamma"].value if gamma is None else 2
        factors = (
            [length**2 / time] * 2 + [1] * (gamma is None) + [size / time**0.5 / length**power]
        )
        fits.append([*(fit.estimates / factors), fit["advection"].stderr / factors[1]])
    assert fits[1] == pytest.approx(fits[0], rel=1e-5)
    assert fits[2] == pytest.approx(fits[0], rel=1e-5)


@pytest.mark.parametrize("advection", [0, 0.5])
def test_a_path_without_noise_gives_its_parameters(advection):
    model, values = gyre(), {**TRUTH, "advection": advection, "sigma": 0}
    start = np.random.default_rng(0).normal(size=29)
    path = pyspde.simulate(model, values, dt=0.1, steps=30, seed=0, initial=start, scheme="exact")
    assert pyspde.estimate(model, path).parameters == pytest.approx(values, abs=1e-8)


def test_a_fit_says_when_it_sits_on_a_bound():
    basis = pyspde.Basis(5, 6)
    growing = pyspde.Model(basis, {"growth": lambda basis: np.ones(basis.size)})
    path = pyspde.simulate(growing, {"growth": 0.2, "sigma": 1}, dt=0.1, steps=300, seed=0)
    fit = pyspde.estimate(pyspde.models.heat(basis), path)
    assert (fit.converged, fit.on_bound, fit["diffusivity"].value) == (True, ("diffusivity",), 0)
    assert "diffusivity is on its bound" in str(fit)


def test_a_fit_says_when_it_did_not_converge(monkeypatch):
    monkeypatch.setitem(scoring.maximise.__kwdefaults__, "evaluations", 1)
    fit = pyspde.estimate(gyre(), exact_record(gyre(), np.arange(300.0))[1])
    assert not fit.converged
    assert "DID NOT CONVERGE" in str(fit)


def test_the_test_for_no_advection_has_its_size_and_power():
    model = gyre((4, 3))

    def pvalue(advection, replication):
        values = {**TRUTH, "advection": advection}
        path = pyspde.simulate(model, values, dt=0.2, steps=300, seed=1, replication=replication)
        return pyspde.estimate(model, path).test_no_advection().pvalue

    rejected = np.mean([pvalue(0, replication) < 0.2 for replication in range(200)])
    assert abs(rejected - 0.2) < 3.5 * np.sqrt(0.2 * 0.8 / 200)
    assert pvalue(0.5, 0) < 1e-6


@pytest.mark.parametrize("method", ["ito", "likelihood"])
def test_what_the_data_cannot_identify_is_named(method):
    model = gyre((6, 1))
    path = pyspde.simulate(model, TRUTH, dt=0.1, steps=50, seed=1)
    with pytest.raises(InputError, match="cannot identify advection"):
        pyspde.estimate(model, path, method=method)
    with pytest.raises(InputError, match="do not change"):
        pyspde.estimate(gyre(), Path(gyre().basis, [0, 1, 2], np.ones((3, 29))), method=method)
    model = pyspde.models.heat(pyspde.Basis(1, 2), damping=True)
    path = pyspde.simulate(model, dict.fromkeys(model.parameters, 1), dt=0.01, steps=50, seed=1)
    with pytest.raises(InputError, match="diffusivity and damping separately"):
        pyspde.estimate(model, path, method=method)


def test_sums_over_long_steps_are_refused():
    (sums,) = pyspde.simulate_sums(gyre(), TRUTH, dt=0.5, checkpoints=[1000], seed=1)
    with pytest.raises(InputError, match="biased estimate"):
        pyspde.estimate(sums.model, sums)
