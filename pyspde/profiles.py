"""Parameters that vary in time. Any function of an array of times serves as one too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.signal import lfilter

from . import checks, noise
from .arrays import Floats
from .errors import InputError

__all__ = ["gaussian", "interpolated", "polynomial", "sinusoid"]

# Its square is still a double.
_LARGEST = 1e150


def evaluate(
    name: str, profile: Callable[..., Any], times: Floats, least: float = -math.inf
) -> Floats:
    try:
        values = np.broadcast_to(checks.finite_array(name, profile(times)), np.shape(times))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be evaluated at an array of times ({error}). "
            "Write it with NumPy, or wrap it in numpy.vectorize."
        ) from error
    if values.min() < least:
        time = np.ravel(times)[values.argmin()]
        raise InputError(
            f"{name} falls to {values.min():g} at time {time:g}. Keep it at {least:g} or more."
        )
    return values


def _numbers(name: str, values: Sequence[float]) -> tuple[float, ...]:
    if not (numbers := tuple(checks.number(name, value) for value in checks.listed(values))):
        raise InputError(f"{name} is empty. Give at least one number.")
    return numbers


@dataclass(frozen=True)
class _Polynomial:
    coefficients: tuple[float, ...]

    def __call__(self, times: Floats) -> Floats:
        return np.asarray(np.polyval(self.coefficients[::-1], times))


def polynomial(coefficients: Sequence[float]) -> _Polynomial:
    """c0 + c1 t + c2 t**2 + ..."""
    return _Polynomial(_numbers("coefficients", coefficients))


@dataclass(frozen=True)
class _Sinusoid:
    mean: float
    amplitude: float
    period: float
    phase: float

    def __call__(self, times: Floats) -> Floats:
        return self.mean + self.amplitude * np.sin(2 * np.pi * times / self.period + self.phase)


def sinusoid(mean: float, amplitude: float, period: float, phase: float = 0.0) -> _Sinusoid:
    """mean + amplitude sin(2 pi t / period + phase)."""
    return _Sinusoid(
        checks.number("mean", mean),
        checks.number("amplitude", amplitude),
        checks.positive("period", period),
        checks.number("phase", phase),
    )


@dataclass(frozen=True)
class _Interpolated:
    times: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, times: Floats) -> Floats:
        return np.asarray(np.interp(times, self.times, self.values))


def interpolated(times: Sequence[float], values: Sequence[float]) -> _Interpolated:
    """Straight lines between the values, and constant beyond the first and last time."""
    profile = _Interpolated(_numbers("times", times), _numbers("values", values))
    if len(profile.times) != len(profile.values) or (np.diff(profile.times) <= 0).any():
        raise InputError(
            f"times = {times} do not match the values. Give increasing times, one each."
        )
    return profile


@dataclass(frozen=True)
class Gaussian:
    """See `gaussian`. As a function of time it gives its mean."""

    mean: float
    sd: float
    volatility: float
    reversion: float
    level: float

    def __call__(self, times: Floats) -> Floats:
        return self.level + (self.mean - self.level) * np.exp(-self.reversion * times)

    @property
    def is_constant(self) -> bool:
        return not (self.volatility or self.reversion)

    def step(self, dt: float) -> tuple[float, float]:
        """The share of a departure from `level` that is left after dt, and the variance added."""
        rate = 2 * self.reversion * dt
        kept = -math.expm1(-rate) / rate if rate else 1.0
        return math.exp(-rate / 2), self.volatility**2 * dt * kept

    def sample(self, *, dt: float, steps: int, seed: int, replication: int = 0) -> Floats:
        """The value during each step of `simulate` with the same arguments."""
        dt, steps = checks.positive("dt", dt), checks.integer("steps", steps)
        checks.fits_in_memory(24 * steps, f"steps = {steps:,} of a random parameter", "Use fewer.")
        seed = checks.integer("seed", seed, least=0)
        first = checks.integer("replication", replication, least=0, most=2**62 - 1)
        return np.broadcast_to(self.samples(dt, steps, seed, first, 1)[0], steps).copy()

    def samples(self, dt: float, steps: int, seed: int, first: int, count: int) -> Floats:
        """(replication, step), with one column if the value is constant."""
        streams = noise.streams(seed, first, count, noise.PARAMETERS)
        draws = noise.normals(streams, 1, 1 if self.is_constant else steps)[:, 0]
        decay, variance = self.step(dt)
        draws[:, 0] = self.mean - self.level + self.sd * draws[:, 0]
        draws[:, 1:] *= math.sqrt(variance)
        if not self.is_constant:
            draws = lfilter([1], [1, -decay], draws)
        return draws + self.level


def gaussian(
    mean: float,
    sd: float = 0.0,
    volatility: float = 0.0,
    reversion: float = 0.0,
    level: float | None = None,
) -> Gaussian:
    """A random value, drawn anew for each replication, which starts as N(mean, sd**2).

    It follows d value = reversion (level - value) dt + volatility dV, and is held over each step.
    `level` is `mean` unless given. It may turn negative.
    """
    return Gaussian(
        checks.number("mean", mean),
        checks.number("sd", sd, least=0, most=_LARGEST),
        checks.number("volatility", volatility, least=0, most=_LARGEST),
        checks.number("reversion", reversion, least=0),
        checks.number("level", mean if level is None else level),
    )


@dataclass(frozen=True)
class Value:
    """A random parameter at one time, as the target of an estimate."""

    time: float


def at(name: str, value: Any, time: float) -> float | Value:
    """A parameter's value at one time, whether it is constant, a function or random."""
    if isinstance(value, Gaussian):
        return Value(time)
    return float(evaluate(name, value, np.array([time]))[0] if callable(value) else value)
