import numpy as np
import pytest
from scipy import linalg, stats

import pyspde
from points import exact
from pyspde import Basis, InputError, models
from pyspde.simulation.points import PointPlan

HEAT = {"diffusivity": 0.5, "sigma": 0.8}
UNEVEN = [0.03, 0.31, 0.32, 0.9, 1.7]


def sample(model, values, count=6000, **settings):
    """(replication, time, point)."""
    run = PointPlan(model, values, **settings).run("points", 1, 0, count)
    list(run.slices())
    return run.kept().values


def assert_has_covariance(values, covariance):
    """Whitening shows errors in the smallest increments as plainly as those in the variances."""
    values = values.reshape(len(values), -1)
    count, size = values.shape
    white = linalg.solve_triangular(linalg.cholesky(covariance, lower=True), values.T, lower=True)
    errors = (white @ white.T / count - np.eye(size)) * np.sqrt(count)
    assert np.sum(errors**2) / 2 < stats.chi2(size * (size + 1) / 2).isf(1e-4)
    assert abs(np.trace(errors)) < 4 * np.sqrt(2 * size)


@pytest.mark.parametrize(
    ("boundary", "points", "damping", "initial"),
    [
        ("dirichlet", 7, 0, None),
        ("dirichlet", [0.5, 0.75, 1.75], 3, "stationary"),
        ("dirichlet", UNEVEN, 0, "stationary"),
        ("neumann", [0, *UNEVEN, 2], 0, None),
        ("periodic", [0, *UNEVEN], 40, "stationary"),
        ("periodic", [0.4], 0, None),
        ("periodic", [0.4, 1.9], 0, None),
    ],
)
def test_covariance_on_an_interval(boundary, points, damping, initial):
    model = models.heat(Basis(2, 3, boundary), damping=True)
    values = sample(
        model, HEAT | {"damping": damping}, dt=0.02, steps=2, points=points, initial=initial
    )
    x = np.arange(1, 8) / 4 if points == 7 else points
    start = int(initial is None)
    times = 0.02 * np.arange(start, 3)
    covariance = exact.on_interval(times, x, 0.5, boundary, 2, damping, not start)
    assert_has_covariance(values[:, start:], 0.64 * covariance)


def test_covariance_on_a_lattice_that_takes_the_fft():
    model = models.heat(Basis(1, 3, "dirichlet"))
    values = sample(model, HEAT, 3000, dt=1e-5, steps=2, points=299)
    chosen = np.array([0, 1, 2, 149, 150, 298])
    covariance = exact.on_interval([1e-5, 2e-5], (chosen + 1) / 300, 0.5, "dirichlet", 1)
    assert_has_covariance(values[:, 1:, chosen], 0.64 * covariance)


def test_covariance_on_the_line():
    x = [-3, -2.99, -2.5, 0.2]
    values = sample(models.heat_on_line(), HEAT, dt=0.3, steps=3, points=x)
    assert_has_covariance(values[:, 1:], 0.64 * exact.on_line([0.3, 0.6, 0.9], x, 0.5))


def test_covariance_of_bibinger_and_trabs_with_a_varying_sigma():
    model = models.bibinger_trabs(Basis(1, 3, "dirichlet"))
    truth = {"diffusivity": 0.5, "advection": -0.9, "reaction": 2.0, "sigma": lambda t: 1 + 5 * t}
    values = sample(model, truth, dt=0.002, steps=100, every=50, points=4)
    x, k = np.arange(1, 5) / 5, np.pi * np.arange(1, 100_001)
    shapes = np.sqrt(2) * np.sin(np.outer(x, k)) * np.exp(-0.9 * x)[:, None]
    rates = 0.5 * (k**2 + 0.81) - 2

    def primitive(s):
        return (
            (1 + 5 * s) ** 2 / (2 * rates)
            - 10 * (1 + 5 * s) / (2 * rates) ** 2
            + 50 / (2 * rates) ** 3
        )

    def block(s, t):
        variance = primitive(min(s, t)) - primitive(0) * np.exp(-2 * rates * min(s, t))
        return (shapes * variance * np.exp(-rates * abs(t - s))) @ shapes.T

    times = [0.1, 0.2]
    assert_has_covariance(values[:, 1:], np.block([[block(s, t) for t in times] for s in times]))


def finite_differences(drift, cells, chosen, dt):
    """The stationary covariance at two times of du = drift u dt + white noise."""
    stationary = linalg.solve_continuous_lyapunov(drift, -cells * np.eye(cells - 1))
    later = linalg.expm(dt * drift) @ stationary
    now, later = (part[np.ix_(chosen, chosen)] for part in (stationary, later))
    return np.block([[now, later.T], [later, now]])


@pytest.mark.parametrize("varies", [False, True])
def test_covariance_with_terms_that_couple_the_modes(varies):
    basis, cells, chosen = Basis(1, 3, "dirichlet"), 200, np.array([39, 41, 99, 169])
    slope = np.diff(np.eye(cells + 1), axis=0)[:, 1:-1] * cells
    middles = (np.arange(cells) + 0.5) / cells
    drift = -slope.T * (0.5 + 0.3 * varies * np.cos(np.pi * middles)) @ slope
    if varies:
        model, truth = models.variable_diffusivity(basis), {"diffusivity_1": 0.3}
    else:
        model = models.advection_diffusion(basis, gamma=0, drift=True)
        truth = {"velocity_x": 2}
        drift -= 2 * (np.eye(cells - 1, k=1) - np.eye(cells - 1, k=-1)) * cells / 2
    settings = {"dt": 0.05, "steps": 1, "points": (chosen + 1) / cells, "initial": "stationary"}
    values = sample(model, HEAT | truth, 4000, **settings)
    assert_has_covariance(values, 0.64 * finite_differences(drift, cells, chosen, 0.05))


def test_covariance_of_the_damped_wave():
    model, inertia, x = models.damped_wave(Basis(np.pi, 3, "dirichlet")), 0.05, np.array([1, 2.0])
    truth = {"diffusivity": 1, "inertia": inertia, "sigma": 1}
    values = sample(model, truth, 3000, dt=0.2, steps=1, points=x, initial="stationary")
    k = np.arange(1, 100_001)
    root = np.sqrt(1 - 4 * inertia * k**2 + 0j)
    slow, fast = (-1 + root) / (2 * inertia), (-1 - root) / (2 * inertia)
    shapes = np.sin(np.outer(x, k)) * np.sqrt(2 / np.pi)
    now, later = (
        (shapes * ((fast * np.exp(slow * t) - slow * np.exp(fast * t)) / (fast - slow)).real)
        @ (shapes / (2 * k**2)).T
        for t in (0, 0.2)
    )
    assert_has_covariance(values, np.block([[now, later], [later, now]]))


def test_covariance_of_wide_and_noisy_sensors():
    model, x = models.heat(Basis(2, 3, "dirichlet", "mean")), np.array([0.3, 0.5, 1.4])
    settings = {"dt": 0.01, "steps": 2, "width": 0.4, "measurement_noise": 0.03}
    values = sample(model, HEAT, points=x, **settings)
    k = np.arange(1, 5001) * np.pi / 2
    shapes = (np.cos(np.outer(x - 0.2, k)) - np.cos(np.outer(x + 0.2, k))) / (0.4 * k) * np.sqrt(2)

    def block(s, t):
        return (
            shapes
            * (np.exp(-(k**2) * abs(t - s) / 2) - np.exp(-(k**2) * (t + s) / 2))
            / k**2
            @ shapes.T
        )

    times = [0, 0.01, 0.02]
    covariance = 0.64 * np.block([[block(s, t) for t in times] for s in times])
    assert_has_covariance(values, covariance + 0.03**2 * np.eye(9))


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "periodic"])
def test_an_initial_function_decays(boundary):
    wave = np.cos if boundary == "neumann" else np.sin
    phase = 0.7 * (boundary == "periodic")
    model, x = models.heat(Basis(2, 3, boundary)), np.array(UNEVEN)
    settings = {"dt": 0.01, "steps": 2, "points": x, "seed": 1}
    u = pyspde.simulate(
        model, HEAT | {"sigma": 0}, initial=lambda x: wave(3 * np.pi * x + phase), **settings
    )
    decay = np.exp(-0.5 * 9 * np.pi**2 * u.time.values)
    np.testing.assert_allclose(u, np.outer(decay, wave(3 * np.pi * x + phase)), atol=1e-9)


def test_advection_carries_an_initial_bump_downstream():
    model = models.bibinger_trabs(Basis(10, 3, "dirichlet"))
    truth = {"diffusivity": 0.5, "advection": 2, "reaction": 0.3, "sigma": 0}
    u = pyspde.simulate(
        model, truth, dt=0.5, steps=1, seed=1, points=9, initial=lambda x: np.exp(-2 * (x - 4) ** 2)
    )
    expected = np.exp(0.15 - (u.x - 5) ** 2 / 1.5) / np.sqrt(3)
    np.testing.assert_allclose(u[1], expected, atol=1e-6)


def test_coloured_noise_gives_the_paths_own_values():
    model = models.advection_diffusion(Basis((2, 3), (4, 5)), flow=pyspde.flows.cellular())
    truth, settings = HEAT | {"advection": 1}, {"dt": 0.1, "steps": 5, "seed": 3}
    field = pyspde.simulate(model, truth, **settings).field(4)
    u = pyspde.simulate(model, truth, points=[[0.25, 1.125], [1.75, 0.375]], **settings)
    np.testing.assert_allclose(u, field.sel(x=u.x, y=u.y), atol=1e-12)


def test_bits_do_not_depend_on_the_batch_or_on_resuming():
    model = models.heat(Basis(1, 3, "dirichlet"))
    for points in 30, UNEVEN[:4]:
        plan = PointPlan(model, HEAT, dt=1e-4, steps=900, points=points, measurement_noise=0.1)
        whole, part, rest = (plan.run("points", 5, *rows) for rows in [(0, 3), (2, 1), (2, 1)])
        list(whole.slices())
        next(part.slices())
        assert 0 < part.done < 900
        rest.restore(part.snapshot())
        list(rest.slices())
        np.testing.assert_array_equal(rest.kept().values[0], whole.kept().values[2])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (models.heat(Basis(1, 3)), {"points": [0.5, 1.5]}, "outside the domain"),
        (models.heat(Basis(1, 3)), {"points": [0.5, 0.5]}, "twice"),
        (models.heat(Basis(1, 3)), {"points": [0.1], "width": 0.5}, "outside the domain"),
        (models.heat(Basis(1, 3)), {"width": 0.5}, "Give `points` too"),
        (models.heat(Basis(1, 3)), {"pionts": 5}, "Did you mean 'points'"),
        (models.heat(Basis(1, 3)), {"points": 5, "dt": 1e-16}, "the limit"),
        (models.heat(Basis(1, 3)), {"points": 10**6, "steps": 10**8}, "GB"),
        (models.heat(Basis(1, 3), power=0.8), {"points": 5}, "replacement = false"),
        (models.heat(Basis((1, 1), (3, 3))), {"points": [[0.5, 0.5]]}, "only on one axis"),
        (models.heat_on_line(), {}, "observed at points"),
        (models.heat_on_line(), {"points": 3, "initial": "stationary"}, "without damping"),
    ],
)
def test_refusals(model, settings, message):
    with pytest.raises(InputError, match=message):
        pyspde.simulate(model, HEAT, **{"dt": 0.01, "steps": 5, "seed": 1} | settings)
