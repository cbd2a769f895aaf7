"""Time steps of nonlinear equations, against exact solutions and plain NumPy."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import pyspde
from pyspde import Basis, Model, grids, models, terms
from pyspde.simulation.plans import make_plan

LINE = Basis(np.pi, 32, "dirichlet")


def allen_cahn(basis, function=lambda u: u - u**3):
    return Model(basis, {"diffusivity": terms.laplacian, "rate": terms.pointwise(function)})


@pytest.mark.parametrize(("dt", "tolerance"), [(0.01, 1e-4), (1.0, 1e-4), (1.0, 1e-7)])
def test_burgers_follows_cole_hopf(dt, tolerance):
    def exact(x, t, viscosity=0.2):
        size = 0.9 * np.exp(-viscosity * t)
        return 2 * viscosity * size * np.sin(x) / (1 + size * np.cos(x))

    path = pyspde.simulate(
        models.burgers(Basis(np.pi, 64, "dirichlet")),
        {"viscosity": 0.2, "sigma": 0},
        dt=dt,
        duration=2,
        seed=1,
        initial=lambda x: exact(x, 0),
        tolerance=tolerance,
    )
    field = path.field()
    expected = exact(field.x.values, path.times[:, None])
    assert abs(field.values - expected).max() < 3 * tolerance * expected.max()


def test_navier_stokes_follows_taylor_green():
    basis = Basis((2 * np.pi, 2 * np.pi), (15, 15), "periodic")
    path = pyspde.simulate(
        models.navier_stokes(basis),
        {"viscosity": 0.1, "sigma": 0},
        dt=0.5,
        steps=4,
        seed=1,
        initial=lambda x, y: 2 * np.sin(x) * np.sin(y),
    )
    expected = np.outer(np.exp(-0.2 * path.times), path.coefficients[0])
    np.testing.assert_allclose(path.coefficients, expected, atol=1e-11)


def test_inviscid_flow_keeps_its_energy_and_enstrophy():
    basis = Basis((2 * np.pi, 2 * np.pi), (5, 5), "periodic")
    start = np.random.default_rng(1).normal(size=basis.size)
    path = pyspde.simulate(
        models.navier_stokes(basis),
        {"viscosity": 0, "sigma": 0},
        dt=5,
        steps=2,
        seed=1,
        initial=start,
    )
    assert np.linalg.norm(path.coefficients[-1] - start) > np.linalg.norm(start) / 2
    for weights in 1, 1 / basis.eigenvalues:
        totals = (path.coefficients**2 * weights).sum(axis=1)
        np.testing.assert_allclose(totals, totals[0], rtol=1e-4)


def test_a_function_of_python_matches_an_ode_solver():
    basis = Basis(3, 12, constant=True)
    axes = grids.centres(basis, [400])

    def slope(_, u):
        return -0.1 * basis.eigenvalues * u + 2 * grids.project(
            basis, np.tanh(grids.evaluate(basis, u, axes)), axes
        )

    path = pyspde.simulate(
        allen_cahn(basis, np.tanh),
        {"diffusivity": 0.1, "rate": 2, "sigma": 0},
        dt=0.25,
        steps=4,
        seed=1,
        initial=lambda x: 0.2 * np.cos(np.pi * x / 3) + 0.05,
    )
    expected = solve_ivp(slope, (0, 1), path.coefficients[0], rtol=1e-10, atol=1e-12).y[:, -1]
    assert np.linalg.norm(path.coefficients[-1] - expected) < 3e-4 * np.linalg.norm(expected)


def strong_order(model, values, scheme, initial, paths=8):
    errors = []
    for replication in range(paths):
        noise = pyspde.brownian_motion(
            model.basis, dt=2**-13, steps=2**12, seed=3, replication=replication
        )
        settings = {"duration": 0.5, "seed": replication, "noise": noise, "initial": initial}
        ends = [
            pyspde.simulate(model, values, dt=2**-power, scheme=name, **settings).coefficients[-1]
            for power, name in [(13, "heun"), *((power, scheme) for power in range(6, 10))]
        ]
        errors.append(((np.array(ends[1:]) - ends[0]) ** 2).sum(axis=1))
    return -np.polyfit(range(6, 10), np.log2(np.mean(errors, axis=0)) / 2, 1)[0]


SMOOTH = Basis(np.pi, 8, "dirichlet")
SLOW_SCHEMES = [pytest.param(name, marks=pytest.mark.slow) for name in ("exponential", "euler")]


@pytest.mark.filterwarnings("ignore::pyspde.ResolutionWarning")
@pytest.mark.parametrize("scheme", ["heun", *SLOW_SCHEMES])
@pytest.mark.parametrize(
    ("model", "order"),
    [
        (models.burgers(SMOOTH, gamma=0.5), 1),
        (models.multiplicative_heat(SMOOTH), 0.5),
        (models.logistic(Basis(np.pi, 8)), 1),
    ],
)
def test_strong_order_on_shared_noise(model, scheme, order):
    order = 0.5 if model.noise and scheme == "euler" else order
    values = dict.fromkeys(model.parameters, 1.0) | {model.parameters[0]: 0.2}
    # Over 32 paths each error is known to about 10%, and so the slope to about 0.06.
    measured = strong_order(model, values, scheme, np.sin, paths=32)
    print(f"{model} {scheme}: {measured:.2f}")
    assert measured == pytest.approx(order, abs=0.2)


def test_auto_follows_given_noise_through_its_own_sub_steps():
    model, values = models.burgers(LINE, gamma=1), {"viscosity": 0.1, "sigma": 1}
    noise = pyspde.brownian_motion(LINE, dt=1e-4, steps=5000, seed=2)
    settings = {"duration": 0.5, "seed": 1, "initial": np.sin}
    fine = pyspde.simulate(model, values, dt=1e-4, scheme="heun", noise=noise, **settings)
    coarse = pyspde.simulate(model, values, dt=0.05, noise=noise[::500], **settings)
    # What is left is the bridge's effect, of the order of dt times the rate of the drift.
    gap = np.linalg.norm(coarse.coefficients[-1] - fine.coefficients[-1])
    assert gap < 0.05 * np.linalg.norm(fine.coefficients[-1])


def frames(model, values, first, count, **settings):
    run = make_plan(model, values, **settings).run("frames", 5, first, count)
    list(run.slices())
    return run.kept().coefficients


def test_auto_gives_the_stationary_law_of_a_double_well_at_a_long_step():
    # One constant mode: du = (u - u**3) dt + dw, whose density is exp(u**2 - u**4 / 2).
    model = allen_cahn(Basis(1, 1, constant=True))
    values = {"diffusivity": 0, "rate": 1, "sigma": 1}
    squares = frames(model, values, 0, 400, dt=2.0, steps=30)[:, 5:, 0] ** 2
    u = np.linspace(-5, 5, 2001)
    expected = np.average(u**2, weights=np.exp(u**2 - u**4 / 2))
    assert abs(squares.mean() - expected) < 4 * squares.mean(axis=1).std() / 20


@pytest.mark.parametrize(
    "model",
    [
        models.burgers(LINE, gamma=0.5),
        allen_cahn(Basis((1, 2), (5, 6)), np.sin),
        models.logistic(Basis(2, 13)),
        models.multiplicative_heat(LINE, amplitude=np.cos),
    ],
)
def test_a_path_does_not_depend_on_its_batch_or_on_resuming(model):
    values = dict.fromkeys(model.parameters, 0.5)
    settings = {"dt": 0.02, "steps": 40, "every": 3, "initial": lambda x, *_: 1 + np.sin(x)}
    together = frames(model, values, 0, 11, **settings)
    alone = pyspde.simulate(model, values, seed=5, replication=9, **settings)
    assert np.array_equal(together[9], alone.coefficients)
    plan = make_plan(model, values, **settings)
    stopped, resumed = plan.run("frames", 5, 2, 3), plan.run("frames", 5, 2, 3)
    next(stopped.slices())
    resumed.restore(stopped.snapshot())
    list(resumed.slices())
    assert np.array_equal(resumed.kept().coefficients, together[2:5])


def test_a_blow_up_is_reported_with_its_time():
    # u' = u**2 from 2 ends at time 1/2.
    model = allen_cahn(Basis(1, 8, constant=True), lambda u: u * u)
    values = {"diffusivity": 1, "rate": 1, "sigma": 0}
    with pytest.raises(pyspde.NumericalError, match="blew up at time") as error:
        pyspde.simulate(model, values, dt=0.2, steps=5, seed=1, initial=lambda x: 2.0)
    assert float(re.search(r"time (\d\.\d+)", str(error.value))[1]) == pytest.approx(0.5, abs=1e-3)
    with pytest.raises(pyspde.NumericalError, match='scheme = "auto"'):
        pyspde.simulate(
            model, values, dt=0.2, steps=50, seed=1, initial=lambda x: 2.0, scheme="heun"
        )


def test_an_under_resolved_spectrum_is_reported():
    model, settings = models.burgers(LINE), {"dt": 0.1, "steps": 20, "seed": 1, "initial": np.sin}
    with pytest.warns(pyspde.ResolutionWarning):
        pyspde.simulate(model, {"viscosity": 0.003, "sigma": 0.001}, **settings)
    with np.testing.assert_no_warnings():
        pyspde.simulate(model, {"viscosity": 0.1, "sigma": 0.3}, **settings)


def test_an_error_in_a_users_function_reaches_the_caller():
    def function(u, t):
        if t.max() > 0.3:
            raise KeyboardInterrupt
        return -u

    values = {"diffusivity": 1, "rate": 1, "sigma": 1}
    with pytest.raises(KeyboardInterrupt):
        pyspde.simulate(allen_cahn(LINE, function), values, dt=0.1, steps=10, seed=1)


def test_parameters_may_vary_in_a_coupled_model():
    basis = Basis((2, 2), (6, 5))
    model = models.advection_diffusion(basis, flow=pyspde.flows.cellular())
    matrix, start = pyspde.flows.cellular().matrix(basis), 1 / basis.eigenvalues
    values = {"diffusivity": lambda t: 0.05 + 0.1 * t, "advection": np.cos, "sigma": 0}
    path = pyspde.simulate(model, values, dt=0.5, steps=2, seed=1, initial=start)

    def slope(t, u):
        return -(0.05 + 0.1 * t) * basis.eigenvalues * u - np.cos(t) * (matrix @ u)

    expected = solve_ivp(slope, (0, 1), start, rtol=1e-10, atol=1e-12).y[:, -1]
    assert np.linalg.norm(path.coefficients[-1] - expected) < 1e-3 * np.linalg.norm(expected)
