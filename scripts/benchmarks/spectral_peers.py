"""The survey's estimators as published, vectorised over replications, for the heat equation.

Each takes the number of modes, of steps and of replications, and returns the estimates. Diffusivity
and sigma are 1, and the record lasts for 1.
"""

from collections.abc import Callable, Iterator

import numba
import numpy as np
from scipy import fft, linalg, signal, stats

WINDOWS, BANDWIDTH = 100, 0.15


def generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(1))


@numba.njit(fastmath=True)
def _fused(rng, decay, spread, steps, sums):
    for totals in sums:
        u = np.zeros(len(decay))
        for _ in range(steps):
            for k in range(len(u)):
                change = decay[k] * u[k] + spread[k] * rng.standard_normal()
                totals[0, k] += u[k] * u[k]
                totals[1, k] += u[k] * change
                totals[2, k] += change * change
                u[k] += change


@numba.njit(fastmath=True)
def _two_loops(rng, decay, spread, steps, sums):
    draws = np.empty(len(decay))
    for totals in sums:
        u, uu, ud, dd = np.zeros(len(decay)), totals[0], totals[1], totals[2]
        for _ in range(steps):
            for k in range(len(u)):
                draws[k] = rng.standard_normal()
            for k in range(len(u)):
                change = decay[k] * u[k] + spread[k] * draws[k]
                uu[k] += u[k] * u[k]
                ud[k] += u[k] * change
                dd[k] += change * change
                u[k] += change


def eigenvalues(modes: int) -> np.ndarray:
    return np.arange(1.0, modes + 1) ** 2


def transition(rates: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    change = np.expm1(-rates / steps)
    return change, np.sqrt(-change * (2 + change) / (2 * rates))


def with_numba(modes: int, steps: int, count: int, *, fused: bool) -> np.ndarray:
    """Exact steps, and Ito's formula in place of the exact likelihood."""
    nu, sums = eigenvalues(modes), np.zeros((count, 3, modes))
    (_fused if fused else _two_loops)(generator(), *transition(nu, steps), steps, sums)
    rise = 2 * sums[:, 1] + sums[:, 2]
    return (1 - rise) @ nu / (2 * (sums[:, 0] + rise / 2) @ nu**2 / steps)


def frames(
    modes: int, steps: int, count: int, diffusivity: Callable[[int], np.ndarray] | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each step's state and change, (replication, mode), in arrays that are used again."""
    rng, nu = generator(), eigenvalues(modes)
    u, change = np.zeros((2, count, modes))
    decay, spread = transition(nu, steps)
    for step in range(steps):
        if diffusivity:
            decay, spread = transition(diffusivity(step) * nu, steps)
        rng.standard_normal(out=change)
        change *= spread
        change += decay * u
        yield u, change
        u += change


def integrals(modes: int, steps: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of u u dt and u du, by Ito's formula."""
    squares = np.zeros((count, modes))
    for u, _ in frames(modes, steps, count):
        squares += u * u
    return (squares + u * u / 2) / steps, (u * u - 1) / 2


def modified(modes: int, steps: int, count: int) -> np.ndarray:
    squares, stochastic = integrals(modes, steps, count)
    weights = eigenvalues(modes) ** 0.5
    return -(stochastic @ weights) / (squares @ (weights * eigenvalues(modes)))


def energy(modes: int, steps: int, count: int) -> np.ndarray:
    """Pools ten paths."""
    squares, stochastic = (x.reshape(-1, 10, modes).sum(1) for x in integrals(modes, steps, count))
    return -stochastic.sum(1) / (squares @ eigenvalues(modes))


def _normal_equations(modes: int, steps: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    squares, stochastic = integrals(modes, steps, count)
    return squares @ eigenvalues(modes) ** 2, -stochastic @ eigenvalues(modes)


def conjugate(modes: int, steps: int, count: int) -> np.ndarray:
    information, moment = _normal_equations(modes, steps, count)
    return (moment + 25) / (information + 25)


def quadrature(modes: int, steps: int, count: int) -> np.ndarray:
    information, moment = (x[:, None] for x in _normal_equations(modes, steps, count))
    grid = (moment + np.linspace(-8, 8, 401) * information**0.5) / information
    logs = stats.gamma(4, scale=0.25).logpdf(grid) + grid * (moment - grid * information / 2)
    masses = np.exp(logs - logs.max(1, keepdims=True))
    return (masses * grid).sum(1) / masses.sum(1)


def ratio(modes: int, steps: int, count: int) -> np.ndarray:
    information, moment = _normal_equations(modes, steps, count)
    total = eigenvalues(modes).sum()
    threshold = -0.01 * total + 0.005 * modes + 1.645 * 0.44 * (total / 8) ** 0.5
    rejected = 0.2 * moment - 0.22 * information >= threshold
    return np.column_stack([moment / information, rejected])[:, 0]


def trajectory(modes: int, steps: int, count: int) -> np.ndarray:
    e, x, z = np.zeros((3, count, modes))
    for step, (u, _) in enumerate(frames(modes, steps, count)):
        e += u * u
        x += step * e
        z += e * e
    nu = eigenvalues(modes)
    return (x / steps - e * e / 2) @ nu**2 / (2 * z @ nu**3 / steps)


def curve(times: np.ndarray) -> np.ndarray:
    return 1 + times**2 / 2


def _windows(
    modes: int, steps: int, count: int, diffusivity: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """dY and S dt, (window, replication)."""
    nu, sums = eigenvalues(modes), np.zeros((2, WINDOWS, count))
    for step, (u, change) in enumerate(frames(modes, steps, count, diffusivity)):
        moved = nu * u
        sums[0, step * WINDOWS // steps] -= np.vecdot(moved, change)
        sums[1, step * WINDOWS // steps] += np.vecdot(moved, moved)
    return sums[0], sums[1] / steps


TIMES = (np.arange(WINDOWS) + 0.5) / WINDOWS
KERNEL = np.maximum(1 - ((TIMES - 0.5) / BANDWIDTH) ** 2, 0)


def local(modes: int, steps: int, count: int) -> np.ndarray:
    moments, information = _windows(modes, steps, count, lambda i: curve((i + 0.5) / steps))
    return KERNEL @ moments / (KERNEL @ information)


def sieve(modes: int, steps: int, count: int) -> np.ndarray:
    moments, information = _windows(modes, steps, count, lambda i: curve((i + 0.5) / steps))
    shapes = np.vander(TIMES - 0.5, 3, increasing=True)
    gram = np.einsum("wr,wi,wj->rij", information, shapes, shapes)
    return np.linalg.solve(gram, (moments.T @ shapes)[..., None])[:, 0, 0]


def kernel(modes: int, steps: int, count: int) -> np.ndarray:
    nu, sums = eigenvalues(modes), np.zeros((2, WINDOWS, count))
    cutoff = 0.5 / np.sqrt(2 * nu)
    for step, (u, change) in enumerate(
        frames(modes, steps, count, lambda i: curve((i + 0.5) / steps))
    ):
        inverse = 1 / np.where(abs(u) > cutoff, u, cutoff)
        sums[0, step * WINDOWS // steps] -= np.vecdot(inverse, change)
        sums[1, step * WINDOWS // steps] += (inverse * u) @ nu
    return KERNEL @ sums[0] / (KERNEL @ sums[1] / steps)


def filtered(modes: int, steps: int, count: int) -> np.ndarray:
    """The error at the end."""
    shocks = generator().standard_normal((steps, count, 1)) * (0.3 / steps**0.5)
    shocks[0] *= steps**0.5 / 3
    truth = 1 + signal.lfilter([1], [1, 2 / steps - 1], shocks, axis=0)
    mean, variance = np.ones(count), np.full(count, 0.01)
    for moment, information in zip(*_windows(modes, steps, count, truth.__getitem__), strict=True):
        variance = 1 / (1 / variance + information)
        mean += variance * (moment - mean * information)
        mean += 2 * (1 - mean) / WINDOWS
        variance += (0.09 - 4 * variance) / WINDOWS
    return mean - truth[-1, :, 0]


def fractional(modes: int, steps: int, count: int, hurst: float = 0.7) -> np.ndarray:
    """Davies and Harte's increments with no sub-steps, whitened by a Cholesky factor."""
    lags, nu, rng = np.arange(steps + 1.0), eigenvalues(modes), generator()
    powers = [abs(lags + shift) ** (2 * hurst) for shift in (-1, 0, 1)]
    covariances = (powers[0] - 2 * powers[1] + powers[2]) / 2 / steps ** (2 * hurst)
    roots = np.sqrt(fft.dct(covariances, 1) * steps)
    factor = linalg.cholesky(linalg.toeplitz(covariances[:-1]), lower=True)
    sums = np.zeros((2, count))
    for rate in nu:
        waves = rng.standard_normal((count, 2 * steps + 2)).view(complex) * roots
        decay = np.exp(-rate / steps)
        gain = (1 - decay) * steps / rate
        u = signal.lfilter([0, gain], [1, -decay], fft.irfft(waves)[:, : steps + 1])
        before, change = (
            linalg.solve_triangular(factor, x.T, lower=True, check_finite=False)
            for x in (u[:, :-1], np.diff(u))
        )
        sums += -rate * (before * change).sum(0), rate**2 * (before**2).sum(0) / steps
    return sums[0] / sums[1]
