"""Fits of modes, from a grid of values that say nothing of how they were made."""

import numpy as np
import pytest

from pyspde import Basis, InputError, Model, estimate, models, simulate

HEAT = {"diffusivity": 0.3, "sigma": 1.7}


def heat(modes, boundary="dirichlet"):
    return models.heat(Basis(1, modes, boundary))


def assert_right(fit):
    for name, true in HEAT.items():
        assert abs(fit[name].value - true) < 4 * fit[name].stderr


@pytest.mark.parametrize(
    ("boundary", "modes", "dt"),
    [("dirichlet", 11, 1e-6), ("neumann", 51, 1e-4), ("periodic", 95, 0.1)],
)
def test_only_values_that_hold_finer_detail_are_refused(boundary, modes, dt):
    model, record = heat(modes, boundary), {"dt": dt, "steps": 500}
    u = simulate(model, HEAT, points=(np.arange(100) + 0.5) / 100, seed=1, **record).drop_attrs()
    for method in "likelihood", "modified", "trajectory", "ito", "local", "kernel":
        with pytest.raises(InputError, match=r'finer than their grid.*"variation"'):
            estimate(model, u, method=method)
    assert_right(estimate(model, u, method="variation"))
    for seed in range(5):
        resolved = simulate(heat(99, boundary), HEAT, seed=seed, **record).field(100)
        assert_right(estimate(model, resolved.drop_attrs()))


def test_aliasing_too_slight_to_bias_is_let_be():
    u = simulate(heat(20), HEAT, dt=1e-3, steps=500, points=499, seed=1).drop_attrs()
    assert_right(estimate(heat(20), u))


@pytest.mark.parametrize("dt", [1e-5, 1e-4, 1e-3])
def test_coefficients_that_vary_do_not_pass_for_aliasing(dt):
    values = {"diffusivity": lambda t: 0.3 * np.exp(1.2 * np.sin(t / (100 * dt))), "sigma": 1.7}
    record = {"dt": dt, "steps": 1000, "seed": 1}
    resolved = simulate(heat(99), values, **record).field(100).drop_attrs()
    assert estimate(heat(20), resolved, method="sieve").converged
    with pytest.raises(InputError, match="finer than their grid"):
        estimate(
            heat(20), simulate(heat(20), values, points=99, **record).drop_attrs(), method="sieve"
        )


def test_finite_differences_do_not_pass_for_aliasing():
    def differences(basis):
        return -((200 * np.sin(np.sqrt(basis.eigenvalues) / 200)) ** 2)

    solver = Model(heat(99).basis, {"diffusivity": differences})
    u = simulate(solver, HEAT, dt=1e-4, steps=1000, seed=1).field(100)
    assert_right(estimate(heat(20), u.drop_attrs()))


@pytest.mark.parametrize("dt", [1e-4, 1e-2])
def test_two_axes(dt):
    def field(modes):
        path = simulate(model.on(Basis((1, 1), (modes,) * 2)), HEAT, dt=dt, steps=300, seed=1)
        return path.field(16).drop_attrs()

    model = models.heat(Basis((1, 1), (8, 8)))
    assert_right(estimate(model, field(16)))
    with pytest.raises(InputError, match="finer than their grid"):
        estimate(model, field(48))


def test_a_nonlinear_equation():
    model, values = models.burgers(Basis(1, 15, "dirichlet")), {"viscosity": 0.3, "sigma": 1}
    u = simulate(model, values, dt=1e-4, steps=300, seed=1, points=31).drop_attrs()
    with pytest.raises(InputError, match="finer than their grid"):
        estimate(model, u)


def test_a_thinned_simulation_is_refused_where_its_values_cannot_show_it():
    model = models.heat(Basis((1, 1), (8, 8)))
    path = simulate(model.on(Basis((1, 1), (48, 48))), HEAT, dt=1e-7, steps=30, seed=1)
    for field in path.field(16), path.field(48)[:, 1::3, 1::3]:
        with pytest.raises(InputError, match="finer than their grid"):
            estimate(model, field)
