"""The settings of the survey's checks, and samplers that share no code with the package."""

import numpy as np
import pytest
from scipy import integrate, linalg

import pyspde
from pyspde.study.experiment import Experiment

UNIT = {"diffusivity": 1.0, "sigma": 1.0}
SIGMA = {"sigma": 1.0}


def heat(modes, **options):
    return pyspde.models.heat(pyspde.Basis(np.pi, modes, "dirichlet"), **options)


def sampled(model, rates, amplitudes, times, *, start=0.0, seed=0):
    """An exact path. `rates` may have a row for each step."""
    generator, rows = np.random.default_rng(seed), [start + np.zeros(model.basis.size)]
    rates = np.broadcast_to(rates, (len(times) - 1, model.basis.size))
    for step, rate in zip(np.diff(times), rates, strict=True):
        kept = np.exp(-rate * step)
        spread = amplitudes * np.sqrt((1 - kept**2) / (2 * rate))
        rows.append(kept * rows[-1] + spread * generator.standard_normal(len(rate)))
    return pyspde.Path(model.basis, times, rows)


def squares(modes):
    return np.arange(1.0, modes + 1) ** 2


class Study:
    """Replications of one case, with checks whose tolerances are 3.5 Monte Carlo errors."""

    def __init__(self, model, truth, count, steps, duration=1.0, simulate=(), **estimate):
        settings = {"dt": duration / steps, "steps": steps, **dict(simulate)}
        self.case = Experiment(model, truth, seed=1, simulate=settings, estimate=estimate)
        self.outcome, self.count = self.case.run(0, count), count
        assert not self.outcome.failures
        self.values, self.errors = self.outcome.estimate.T, self.outcome.stderr.T

    def has_mean(self, mean, column=0, rounding=0.0):
        margin = 3.5 * self.values[column].std() / self.count**0.5 + rounding
        assert self.values[column].mean() == pytest.approx(mean, abs=margin)
        return self

    def has_sd(self, sd, column=0):
        values = self.values[column] - self.values[column].mean()
        error = np.std(values**2) / (2 * values.std() * self.count**0.5)
        assert values.std() == pytest.approx(sd, abs=3.5 * error)
        return self

    def covers(self, *columns):
        for column in columns or range(len(self.values)):
            misses = abs(self.values[column] - self.case.truth[column]) > 1.96 * self.errors[column]
            assert misses.mean() == pytest.approx(0.05, abs=3.5 * (0.0475 / self.count) ** 0.5)
        return self


def stationary_fractional(hurst, rate, times):
    """The stationary fractional Ornstein-Uhlenbeck autocovariance, from its spectrum."""
    from math import gamma

    def spectrum(w):
        return w ** (1 - 2 * hurst) / (rate**2 + w**2)

    def at(time):
        if not time:
            return np.pi / (2 * rate ** (2 * hurst) * np.sin(np.pi * hurst))
        near = integrate.quad(
            lambda w: np.cos(w * time) / (rate**2 + w**2), 0, 1, weight="alg",
            wvar=(1 - 2 * hurst, 0), epsabs=1e-13,
        )  # fmt: skip
        return (
            near[0] + integrate.quad(spectrum, 1, np.inf, weight="cos", wvar=time, epsabs=1e-12)[0]
        )

    factor = gamma(2 * hurst + 1) * np.sin(np.pi * hurst) / np.pi
    return factor * np.array([at(time) for time in times])


def fractional_from_rest(hurst, rate, step, count):
    """The covariance of u(step), ..., u(count step), where u = Y - exp(-rate t) Y(0)."""
    times = step * np.arange(count + 1)
    shift = np.eye(count + 1)
    shift[:, 0] -= np.exp(-rate * times)
    return (shift @ linalg.toeplitz(stationary_fractional(hurst, rate, times)) @ shift.T)[1:, 1:]
