"""Each scheme's law, against exact moments from the oracle."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import integrate, linalg

import oracles
import pyspde
from cases import TRUTH, gyre
from pyspde import noise
from pyspde.simulation.plan import Plan
from pyspde.simulation.run import PathRun
from pyspde.simulation.schemes import Scheme

ONE_GYRE, THROUGH_WALLS = pyspde.flows.cellular(), pyspde.flows.uniform((0.4, -0.3))
BY_TRANSFORMS = pyspde.flows.velocity(lambda x, y: 0.4, lambda x, y: -0.3)
TWO_TERMS = [[1, 1, 1.0], [3, 2, 0.5]]


def system_for(model, flow):
    velocities = {
        id(ONE_GYRE): None,
        id(THROUGH_WALLS): lambda x, y: (0.4, -0.3),
        id(BY_TRANSFORMS): lambda x, y: (0.4, -0.3),
    }
    return oracles.System(model.basis, velocities.get(id(flow), oracles.gyres((5, 4), TWO_TERMS)))


def exact_law(system, values, time):
    """By quadrature, so that the drift need not be stable."""
    drift, amplitudes = system.drift(**values), system.amplitudes(**values, gamma=1)

    def spread(s):
        moved = linalg.expm(s * drift) * amplitudes
        return moved @ moved.T

    return linalg.expm(time * drift), integrate.quad_vec(spread, 0, time, epsrel=1e-9)[0]


def schemes_law(plan):
    """The scheme's own propagator and covariance, free of Monte Carlo error.

    A step is linear in the state and the draws, so a regression on both recovers it exactly.
    """
    stepper, size = plan.stepper, plan.model.basis.size
    count = 2 * size * (plan.scheme.draws + 1)
    before = np.random.default_rng(0).normal(size=(count, size))
    after = np.empty((count, 1, size))
    stepper.advance(stepper.layout.spread(before), noise.streams(1, 0, count), 0, 1, after, None)
    draws = noise.normals(noise.streams(1, 0, count), plan.scheme.draws, stepper.layout.size)
    design = np.hstack([before, draws[..., stepper.layout.places].reshape(count, -1)])
    slopes = np.linalg.lstsq(design, after[:, 0])[0].T
    step, one = slopes[:, :size] / stepper.scales, slopes[:, size:] @ slopes[:, size:].T
    propagator, covariance = np.eye(size), np.zeros((size, size))
    for _ in range(plan.steps * plan.scheme.substeps):
        propagator, covariance = step @ propagator, step @ covariance @ step.T + one
    return propagator, covariance


def errors(law, exact, scales):
    """Relative to the modes' noise amplitudes for the mean, and to their spread."""
    spread = np.sqrt(exact[1].diagonal())
    size = max(1, np.abs(exact[0] * scales / scales[:, None]).max())
    mean = np.abs((law[0] - exact[0]) * scales / scales[:, None]).max() / size
    return mean, np.abs((law[1] - exact[1]) / np.outer(spread, spread)).max()


@pytest.mark.parametrize(
    "flow", [ONE_GYRE, pyspde.flows.sine_terms(TWO_TERMS), THROUGH_WALLS, BY_TRANSFORMS]
)
@pytest.mark.parametrize("diffusivity", [0.1, 1e-9])
@pytest.mark.parametrize(
    ("dt", "steps"), [(1e-7, 1000), (1e-4, 1000), (0.02, 100), (1, 3), (30, 1)]
)
def test_auto_meets_its_tolerance(flow, diffusivity, dt, steps):
    model, values = gyre(flow=flow), {**TRUTH, "diffusivity": diffusivity}
    system = system_for(model, flow)
    exact = exact_law(system, values, dt * steps)
    # With given noise, the dense transition is ruled out and the series must do.
    for driven in False, True:
        law = schemes_law(Plan(model, values, dt=dt, steps=steps, driven=driven))
        assert max(errors(law, exact, system.amplitudes(1, 1))) < 1e-4


@pytest.mark.parametrize("dt", [1e-3, 5, 30])
@pytest.mark.parametrize(("advection", "scheme"), [(0, "auto"), (0.5, "exact")])
def test_exact_schemes_are_exact(dt, advection, scheme):
    model, values = gyre(), {**TRUTH, "advection": advection}
    system = oracles.System(model.basis)
    law = schemes_law(Plan(model, values, dt=dt, steps=2, scheme=scheme))
    exact = system.transition(2 * dt, **values, gamma=1)
    assert max(errors(law, exact, system.amplitudes(1, 1))) < 1e-10


@pytest.mark.parametrize(
    ("name", "order", "draws"),
    [("euler", 1, 1), ("exponential", 1, 1), ("series", 2, 1), ("series", 3, 2), ("series", 4, 2)],
)
def test_weak_orders(name, order, draws):
    model = gyre()
    system = oracles.System(model.basis)
    exact, measured = system.transition(0.5, **TRUTH, gamma=1), []
    for substeps in 16, 32:
        plan = Plan(model, TRUTH, dt=0.5, steps=1)
        plan.scheme = Scheme(name, 1e-6, substeps, order, draws)
        measured.append(errors(schemes_law(plan), exact, system.amplitudes(1, 1)))
    assert np.log2(np.divide(*measured)) == pytest.approx([order, order], abs=0.1)


def test_strong_order_on_a_shared_brownian_path():
    model, distances = gyre(), np.zeros(3)
    for seed in range(20):
        motion = pyspde.brownian_motion(model.basis, dt=2**-10, steps=1024, seed=seed)
        ends = [
            pyspde.simulate(
                model, TRUTH, dt=dt, duration=1, seed=0, noise=motion, scheme=scheme
            ).coefficients[-1]
            for dt, scheme in [(1, "auto"), (2**-5, "euler"), (2**-6, "euler"), (2**-7, "euler")]
        ]
        distances += ((np.array(ends[1:]) - ends[0]) ** 2).sum(axis=1)
    assert -np.diff(np.log2(distances)) / 2 == pytest.approx([1, 1], abs=0.15)


def test_sub_steps_follow_the_given_increments():
    """With almost no drift the path is the noise, however the step is divided."""
    model = gyre((30, 2), gamma=0, flow=None)
    motion = pyspde.brownian_motion(model.basis.with_modes((40, 3)), dt=1, steps=3000, seed=1)
    values = {"diffusivity": 0.02, "sigma": 1}
    path = pyspde.simulate(model, values, dt=1, steps=3000, seed=2, noise=motion)
    rates = 0.02 * model.basis.eigenvalues
    innovations = path.coefficients[1:] - np.exp(-rates) * path.coefficients[:-1]
    increments = np.diff(motion.on(model.basis).coefficients, axis=0)
    # The innovation is the integral of exp(-rate (1 - s)) dW(s).
    slopes, variances = -np.expm1(-rates) / rates, -np.expm1(-2 * rates) / (2 * rates)
    rest = (innovations - slopes * increments).var(axis=0) / (variances - slopes**2)
    assert np.abs(rest[rates > 0.5] - 1).max() < 4.5 * np.sqrt(2 / 3000)
    assert np.abs(innovations - slopes * increments)[:, 0].max() < 0.02


@pytest.mark.parametrize(("initial", "dt"), [("stationary", 0.3), ("given", 1e-3), ("given", 30)])
def test_sample_moments(initial, dt):
    model, count = gyre((4, 3)), 40_000
    system, start = oracles.System(model.basis), np.linspace(-2, 2, 11)
    propagator, covariance = system.transition(2 * dt, **TRUTH, gamma=1)
    if initial == "stationary":
        start, covariance = 0 * start, system.stationary(**TRUTH, gamma=1)
    plan = Plan(model, TRUTH, dt=dt, steps=2, initial=start if initial == "given" else initial)
    run = PathRun(plan, 3, 0, count)
    list(run.slices())
    z = np.linalg.solve(np.linalg.cholesky(covariance), (run.frames[:, -1] - propagator @ start).T)
    assert np.abs(z.mean(axis=1)).max() * np.sqrt(count) < 4.5
    deviations = (z @ z.T / count - np.eye(11)) / np.sqrt((1 + np.eye(11)) / count)
    assert np.abs(deviations).max() < 4.5


@pytest.mark.parametrize("dt", [4e-3, 2])
def test_without_noise_the_path_is_the_matrix_exponential(dt):
    model, values = (
        gyre((14, 14), lengths=(5, 5)),
        {"diffusivity": 0.01, "advection": 1, "sigma": 0},
    )
    initial = pyspde.initial.bump((1.25, 3), 1.25)
    path = pyspde.simulate(model, values, dt=dt, duration=2, seed=0, initial=initial)
    exact = linalg.expm(2 * oracles.System(model.basis).drift(**values)) @ path.coefficients[0]
    assert np.linalg.norm(path.coefficients[-1] - exact) < 1e-4 * np.linalg.norm(exact)


@pytest.mark.parametrize("flow", [ONE_GYRE, pyspde.flows.sine_terms(TWO_TERMS), BY_TRANSFORMS])
@pytest.mark.parametrize("modes", [(2, 1), (3, 3), (13, 7), (16, 16)])
def test_euler_is_the_plain_recursion(flow, modes):
    model, dt = gyre(modes, flow=flow), 1e-3
    system = system_for(model, flow)
    motion = pyspde.brownian_motion(model.basis, dt=dt, steps=50, seed=1)
    path = pyspde.simulate(model, TRUTH, dt=dt, steps=50, seed=0, noise=motion, scheme="euler")
    state = np.zeros(model.basis.size)
    for increment in np.diff(motion.coefficients, axis=0):
        state += dt * system.drift(**TRUTH) @ state + system.amplitudes(1, 1) * increment
    assert path.coefficients[-1] == pytest.approx(state, rel=1e-9)


@pytest.mark.parametrize("dt", [0.05, 1.0])
def test_noise_is_scaled_for_unequal_sides_and_any_grid(dt):
    model = pyspde.models.heat(pyspde.Basis((7, 2), (6, 3)), gamma=0.5)
    values = {"diffusivity": 0.1, "sigma": 1}
    run = PathRun(Plan(model, values, dt=dt, steps=round(600 / dt), every=10**6), 1, 0, 2000)
    list(run.slices())
    ratios = (run.frames[:, -1] ** 2).mean(axis=0) * (2 * 0.1 * model.basis.eigenvalues**2)
    assert np.abs(ratios - 1).max() < 4.5 * np.sqrt(2 / 2000)
    path = pyspde.simulate(model, values, dt=dt, steps=200, seed=1)
    coarse, fine = (pyspde.estimate(model, path.field(cells)) for cells in [(28, 8), (56, 40)])
    assert coarse.parameters == pytest.approx(fine.parameters, rel=1e-9)


@pytest.mark.parametrize("kind", ["stencil", "transforms", "operator"])
@pytest.mark.parametrize("scheme", ["auto", "euler"])
def test_a_step_that_shares_its_products_gives_the_sums_of_the_path(kind, scheme):
    flow = pyspde.flows.sine_terms(TWO_TERMS) if kind == "stencil" else BY_TRANSFORMS
    model = pyspde.models.advection_diffusion(pyspde.Basis((5, 4), (33, 30)), flow=flow, drift=True)
    if kind == "operator":
        model = model.changed(terms=model.terms | {"advection": lambda b: 2 * flow.matrix(b)})
    values, settings = TRUTH | {"velocity_x": 1, "velocity_y": -2}, {"dt": 1e-9, "scheme": scheme}
    assert Plan(model, values, steps=30, **settings).by_terms
    u = pyspde.simulate(model, values, steps=30, seed=1, **settings).coefficients
    _, sums = pyspde.simulate_sums(model, values, checkpoints=[11, 30], seed=1, **settings)
    series = [u[:-1], *((term @ u[:-1].T).T for term in model.couplings.values()), np.diff(u.T).T]
    for (i, first), (j, second) in combinations_with_replacement(enumerate(series), 2):
        scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        assert (abs(sums.product(i, j)[0, 0] - (first * second).sum(0)) <= 1e-10 * scale).all()
