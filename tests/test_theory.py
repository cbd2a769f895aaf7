import numpy as np
import pytest
from scipy import linalg

import oracles
from cases import BUMP, TRUTH, gyre, slides
from pyspde import theory
from pyspde.transition import transition

SLIDES = {"diffusivity": 0.1, "advection": 0.1, "sigma": 1.0}
# (modes, duration): standard deviations of diffusivity and advection, from a separate calculation.
PREDICTED = {
    (20, 1e-4): (0.0226, 0.464),
    (20, 5e-4): (0.0101, 0.208),
    (20, 2e-3): (0.00512, 0.105),
    (20, 5e-3): (0.00332, 0.0678),
    (20, 0.01): (0.00244, 0.0496),
    (20, 0.05): (0.00142, 0.0277),
    (20, 0.2): (0.00121, 0.0219),
    (20, 0.5): (0.00115, 0.0198),
    (20, 0.1): (0.00127, 0.0240),
    (20, 2): (0.000974, 0.0152),
    (20, 5): (0.000781, 0.0107),
    (5, 5e-3): (0.324, 2.27),
    (10, 5e-3): (0.0327, 0.292),
    (15, 5e-3): (0.00861, 0.122),
}


@pytest.mark.parametrize(("modes", "duration"), PREDICTED)
def test_predictions_for_the_slides_tables_to_three_digits(modes, duration):
    errors = theory.information(slides(modes), SLIDES, duration=duration, initial=BUMP).stderr
    assert tuple(float(f"{error:.3g}") for error in errors.values()) == PREDICTED[modes, duration]


@pytest.mark.parametrize("time", [0.01, 2, 5, 30])
def test_moments_equal_the_lyapunov_solution_at_any_time(time):
    model = gyre((20, 20), 0.5, (5, 5))
    start = np.random.default_rng(0).normal(size=399)
    exact = theory.moments(model, SLIDES, time=time, initial=start)
    propagator, covariance = oracles.System(model.basis).transition(time, **SLIDES, gamma=0.5)
    assert np.abs(exact.mean - propagator @ start).max() < 1e-11
    assert np.abs(exact.covariance - covariance).max() < 1e-11 * covariance.max()
    assert np.linalg.eigvalsh(exact.covariance).min() > 0


def test_large_banded_transitions_equal_dense_ones():
    model = gyre((30, 28))
    drift = model.coupling(TRUTH) + np.diag(model.diagonal(TRUTH))
    exact, propagator = (
        transition(type(model.coupling(TRUTH))(drift), 0.1),
        linalg.expm(0.1 * drift),
    )
    assert np.abs(exact.propagator - propagator).max() < 1e-13
    lyapunov = drift @ exact.covariance + exact.covariance @ drift.T
    assert np.abs(lyapunov - propagator @ propagator.T + np.eye(len(drift))).max() < 1e-12


def test_information_is_the_curvature_of_the_expected_log_likelihood():
    model, truth, dt, steps = gyre((4, 3), None), {**TRUTH, "gamma": 0.7}, 0.6, 11
    system, start = oracles.System(model.basis), np.linspace(-3, 3, 11)
    propagator, covariance = system.transition(dt, **truth)
    moment, total = np.outer(start, start), 0
    for _ in range(steps):
        total, moment = total + moment, propagator @ moment @ propagator.T + covariance

    def expected(point):
        other, noise = system.transition(dt, **dict(zip(model.parameters, point, strict=True)))
        squares = (other - propagator) @ total @ (other - propagator).T + steps * covariance
        return (
            -(np.trace(np.linalg.solve(noise, squares)) + steps * np.linalg.slogdet(noise)[1]) / 2
        )

    point, moves = np.array([truth[name] for name in model.parameters]), 1e-3 * np.eye(4)
    curvature = [
        [
            sum(s * t * expected(point + s * a + t * b) for s in (1, -1) for t in (1, -1))
            for a in moves
        ]
        for b in moves
    ]
    information = theory.information(model, truth, dt=dt, steps=steps, initial=start)
    assert information.matrix == pytest.approx(-np.array(curvature) / 4e-6, rel=1e-3, abs=1e-3)
