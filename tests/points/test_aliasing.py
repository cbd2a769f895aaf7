"""The default fit on a grid of values that say nothing of how they were made."""

import numpy as np
import pytest

from pyspde import Basis, InputError, estimate, models, simulate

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
    for method in "likelihood", "modified", "trajectory":
        with pytest.raises(InputError, match=r'finer than their grid.*"variation"'):
            estimate(model, u, method=method)
    assert_right(estimate(model, u, method="variation"))
    for seed in range(5):
        resolved = simulate(heat(99, boundary), HEAT, seed=seed, **record).field(100)
        assert_right(estimate(model, resolved.drop_attrs()))


def test_aliasing_too_slight_to_bias_is_let_be():
    u = simulate(heat(20), HEAT, dt=1e-3, steps=500, points=499, seed=1).drop_attrs()
    assert_right(estimate(heat(20), u))
