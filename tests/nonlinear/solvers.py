"""Solvers as users write them, in plain NumPy. Each gives a list of fields on its grid."""

import numpy as np
import xarray as xr
from scipy import fft


def _fields(step, state, frames, substeps, dt, axes, show=np.array):
    kept = [show(state)]
    for _ in range(frames):
        for _ in range(substeps):
            state = step(state)
        kept.append(show(state))
    coordinates = {"time": dt * np.arange(frames + 1), **dict(zip("xy", axes, strict=False))}
    return [xr.DataArray(run, coordinates) for run in np.stack(kept, axis=1)]


def burgers(runs, modes, frames, dt, substeps, gamma=0.5):
    """On [0, pi] from sin x, with viscosity 0.1 and sigma 1. Exponential Euler on sines."""
    generator, h, k = np.random.default_rng(1), dt / substeps, np.arange(1.0, modes + 1)
    x = (np.arange(2 * modes) + 0.5) * np.pi / (2 * modes)
    sines, cosines = (np.sqrt(2 / np.pi) * f(np.outer(k, x)) for f in (np.sin, np.cos))
    back, rates = cosines.T * k * np.pi / (2 * len(x)), 0.1 * k**2
    decay = np.exp(-rates * h)
    spread = k ** (-2 * gamma) * np.sqrt((1 - decay**2) / (2 * rates))

    def step(u):
        carried = (1 - decay) / rates * ((u @ sines) ** 2 @ back)
        return decay * u + carried + spread * generator.normal(size=u.shape)

    start = np.tile(np.sqrt(np.pi / 2) * (k == 1), (runs, 1))
    return _fields(step, start, frames, substeps, dt, [x], lambda u: u @ sines)


def navier_stokes(runs, points, frames, dt, substeps):
    """Vorticity on a torus of side 2 pi, with viscosity 0.1, sigma 10 and gamma 1.2."""
    generator, h = np.random.default_rng(1), dt / substeps
    kx, ky = np.ix_(fft.fftfreq(points, 1 / points), np.arange(points // 2 + 1))
    is_kept = (np.maximum(abs(kx), ky) < points / 3) & (abs(kx) + ky > 0)
    squares = np.where(is_kept, kx**2 + ky**2, 1)
    decay = np.exp(-0.1 * squares * h)
    spread = 10 * squares**-0.7 * np.sqrt((1 - decay**2) / (0.2 * squares)) * points / (2 * np.pi)

    def step(w):
        wx, wy, px, py = fft.irfft2([1j * k * f for f in (w, w / squares) for k in (kx, ky)])
        carried = (1 - decay) / (0.1 * squares) * fft.rfft2(px * wy - py * wx)
        shocks = spread * fft.rfft2(generator.normal(size=wx.shape))
        return is_kept * (decay * w + carried + shocks)

    x = np.arange(points) * 2 * np.pi / points
    start = np.zeros((runs, *squares.shape), complex)
    return _fields(step, start, frames, substeps, dt, [x, x], fft.irfft2)


def multiplicative_heat(runs, cells, frames, dt, substeps):
    """On [0, 1] from sin(pi x), with diffusivity 0.1 and sigma 0.25. Finite differences."""
    generator, h, x = np.random.default_rng(1), dt / substeps, np.linspace(0, 1, cells + 1)

    def step(u):
        shocks = 0.25 * np.sqrt(h * cells) * generator.normal(size=(runs, cells - 1))
        u[:, 1:-1] += 0.1 * h * cells**2 * np.diff(u, 2) + u[:, 1:-1] * shocks
        return u

    return _fields(step, np.tile(np.sin(np.pi * x), (runs, 1)), frames, substeps, dt, [x])


def allen_cahn(runs, cells, frames, dt, substeps):
    """On [0, 5], with diffusivity 0.1, rate 1 and white noise of sigma 0.5. Finite volumes."""
    generator, h, dx = np.random.default_rng(1), dt / substeps, 5 / cells

    def step(u):
        bent = np.diff(u, 2, prepend=u[:, :1], append=u[:, -1:]) / dx**2
        shocks = 0.5 * np.sqrt(h / dx) * generator.normal(size=u.shape)
        return u + h * (0.1 * bent + u - u * u * u) + shocks

    x = (np.arange(cells) + 0.5) * dx
    return _fields(step, np.zeros((runs, cells)), frames, substeps, dt, [x])


def bloom(runs, cells, frames, dt, substeps, growth, spectral=True):
    """On [0, 5]**2 in the cellular flow, by Euler-Maruyama on cosines or central differences.

    Diffusivity is 0.1, advection 0.5, capacity 2, sigma 0.2 and gamma 1.
    """
    generator, h, k = np.random.default_rng(1), dt / substeps, np.arange(cells) * np.pi / 5
    x = (np.arange(cells) + 0.5) * 5 / cells
    heights = np.sqrt(np.where(k > 0, 2, 1) / 5)
    cosines = heights * np.cos(np.outer(x, k))
    slope = -heights * k * np.sin(np.outer(x, k)) @ cosines.T * 5 / cells
    bend = -(k**2) * cosines @ cosines.T * 5 / cells
    if not spectral:
        padded = np.pad(np.eye(cells), [(1, 1), (0, 0)], "edge")
        slope = (padded[2:] - padded[:-2]) * cells / 10
        bend = np.diff(padded, 2, axis=0) * (cells / 5) ** 2
    amplitudes = 0.2 * np.sqrt(h) / np.maximum(k[:, None] ** 2 + k**2, k[1] ** 2)
    along_x = -2 * k[1] * np.outer(np.sin(k[1] * x), np.cos(k[1] * x))

    def step(u):
        carried = along_x * (slope @ u) - along_x.T * (u @ slope.T)
        drift = 0.1 * (bend @ u + u @ bend.T) - 0.5 * carried + growth * u * (1 - u / 2)
        shocks = cosines @ (amplitudes * generator.normal(size=u.shape)) @ cosines.T
        return u + h * drift + u * shocks

    start = 0.2 + np.exp(-2 * ((x[:, None] - 1.25) ** 2 + (x - 3) ** 2))
    return _fields(step, np.tile(start, (runs, 1, 1)), frames, substeps, dt, [x, x])


def geometric_heat(cells, frames, dt):
    """On [0, pi] from two sines, with diffusivity 1 and sigma 0.5. Finite differences."""
    generator, x = np.random.default_rng(1), np.linspace(0, np.pi, cells + 1)

    def step(u):
        shock = 0.5 * np.sqrt(dt) * generator.normal()
        u[:, 1:-1] += dt * np.diff(u, 2) / x[1] ** 2 + u[:, 1:-1] * shock
        return u

    return _fields(step, (np.sin(x) + np.sin(2 * x))[None], frames, 1, dt, [x])
