"""The filter, the smoother and the forecast against one dense Gaussian of all measurements."""

import numpy as np
import pytest
from scipy import linalg, stats

import pyspde
from measured import synthetic
from measured.synthetic import TRUTH
from pyspde.measured.equation import Dynamics

MODES, NOISE = (4, 3), 0.2
KNOWN = TRUTH | {"measurement_noise": NOISE}


class Dense:
    """States at all times, from the stated prior."""

    def __init__(self, times, duration):
        self.system = system = synthetic.system(MODES)
        rates = TRUTH["diffusivity"] * system.eigenvalues + TRUTH["damping"] + 1 / duration
        blocks = [[np.diag(system.amplitudes(**TRUTH) ** 2 / (2 * rates))]]
        for dt in np.diff(times):
            propagator, noise = system.transition(dt, **TRUTH)
            row = [propagator @ block for block in blocks[-1]]
            blocks.append([*row, row[-1] @ propagator.T + noise])
        count = len(times)
        self.covariance = np.block(
            [
                [blocks[i][j] if j <= i else blocks[j][i].T for j in range(count)]
                for i in range(count)
            ]
        )

    def observe(self, field):
        """Contrasts within each frame, which do not hold the domain mean, and their design."""
        values, designs = [], []
        functions = synthetic.functions(self.system.basis, field.x.values[:, None], field.y.values)
        for frame in field.values:
            seen = np.isfinite(frame)
            contrasts = linalg.null_space(np.ones((1, seen.sum()))).T
            values.append(contrasts @ frame[seen])
            designs.append(contrasts @ functions[:, seen].T)
        return values, designs, functions


def cloudy(times):
    field = synthetic.field(3, modes=MODES, cells=(8, 6), times=times)
    return synthetic.spoiled(field, 3, NOISE)


def fitted(field, **known):
    return pyspde.fit(field, modes=MODES, closed=True, remove="none", checks=False, known=known)


@pytest.mark.parametrize("times", [0.5 * np.arange(9), np.cumsum(np.linspace(0.3, 0.55, 14))])
def test_likelihood_differences_are_those_of_the_dense_gaussian(times):
    field = cloudy(times)
    dense = Dense(times, np.ptp(times))
    values, designs, _ = dense.observe(field)
    design, first = linalg.block_diag(*designs), len(values[0])

    def expected(scale):
        signal, all_values = scale**2 * design @ dense.covariance @ design.T, np.concatenate(values)
        covariance = signal + NOISE**2 * np.eye(len(signal))
        start = stats.multivariate_normal.logpdf(values[0], cov=covariance[:first, :first])
        return stats.multivariate_normal.logpdf(all_values, cov=covariance) - start

    found = [fitted(field, **KNOWN | {"sigma": s * TRUTH["sigma"]}).log_likelihood for s in (1, 2)]
    assert found[1] - found[0] == pytest.approx(expected(2) - expected(1), abs=1e-5)


def test_filled_fields_are_the_dense_conditional_law():
    times = 0.5 * np.arange(9)
    field, dense = cloudy(times), Dense(times, 4)
    values, designs, functions = dense.observe(field)
    design = linalg.block_diag(*designs)
    cross = design @ dense.covariance
    gain = np.linalg.solve(cross @ design.T + NOISE**2 * np.eye(len(design)), cross).T
    means, covariance = (
        (gain @ np.concatenate(values)).reshape(9, -1),
        dense.covariance - gain @ cross,
    )

    fit = fitted(field, **KNOWN)
    filled = pyspde.fill(fit)
    for frame in 0, 4, 8:
        seen = np.isfinite(field.values[frame])
        centred = functions - functions[:, seen].mean(axis=1)[:, None, None]
        own = covariance[11 * frame :, 11 * frame :][:11, :11]
        mean = np.tensordot(means[frame], centred, 1) + field.values[frame][seen].mean()
        variance = np.einsum("axy,ab,bxy->xy", centred, own, centred) + NOISE**2 / seen.sum()
        sea = field.notnull().any("time").values
        np.testing.assert_allclose(filled["mean"][frame].values[sea], mean[sea], atol=1e-8)
        found = filled.sd[frame].values[sea] ** 2 - fit.unresolved_variance
        np.testing.assert_allclose(found, variance[sea], rtol=1e-6)


def test_the_steady_state_changes_nothing(monkeypatch):
    field = synthetic.spoiled(synthetic.field(1, 80, MODES, (12, 8)), 1, NOISE, cloud=0)
    quick = fitted(field, **KNOWN).log_likelihood
    monkeypatch.setattr("pyspde.inference.state_space._STEADY", -1)
    assert quick == pytest.approx(fitted(field, **KNOWN).log_likelihood, abs=1e-6)


@pytest.mark.parametrize("dt", [1e-3, 0.5, 30])
def test_the_kronecker_transition_is_the_lyapunov_solution(dt):
    fit = fitted(cloudy(np.arange(5.0)), **KNOWN)
    dynamics = Dynamics(fit.model, np.arange(11), np.arange(2.0), 1)
    found, expected = (
        dynamics.transition(TRUTH, dt),
        synthetic.system(MODES).transition(dt, **TRUTH),
    )
    np.testing.assert_allclose(found.propagator, expected[0], atol=1e-13)
    np.testing.assert_allclose(found.covariance, expected[1], atol=1e-10 * expected[1].max())
    carried = expected[0] @ expected[1] @ expected[0].T
    np.testing.assert_allclose(found.carried(expected[1]), carried, atol=1e-13)
