"""Slow, plain versions of what pyspde does. They share none of its code, only its mode order."""

import numpy as np
from scipy import linalg, optimize


def factor(boundary, length, index, x):
    """One axis's eigenfunction, of mean square 1, and its derivative."""
    if boundary == "periodic":
        k, is_sine = 2 * np.pi * ((index + 1) // 2) / length, index > 0 and index % 2 == 0
    else:
        k, is_sine = np.pi * index / length, boundary == "dirichlet"
    height = np.sqrt(2) if index else 1.0
    if is_sine:
        return height * np.sin(k * x), height * k * np.cos(k * x)
    return height * np.cos(k * x), -height * k * np.sin(k * x)


def advection_matrix(basis, velocity, points=96):
    """(v . grad h_j, h_k) on a rectangle, by Gauss quadrature of the definition."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    x, y = np.meshgrid(*((nodes + 1) * side / 2 for side in basis.lengths), indexing="ij")
    u, v = velocity(x, y)
    values, slopes = [], []
    for i, j in basis.indices:
        f, df = factor(basis.boundary, basis.lengths[0], i, x)
        g, dg = factor(basis.boundary, basis.lengths[1], j, y)
        values.append((f * g * np.outer(weights, weights) / 4).ravel())
        slopes.append((u * df * g + v * f * dg).ravel())
    return np.array(values) @ np.array(slopes).T


def gyres(lengths, terms=((1, 1, 1.0),)):
    def velocity(x, y):
        u = v = 0
        for r, s, amplitude in terms:
            a, b = np.pi * r / lengths[0], np.pi * s / lengths[1]
            u = u - 2 * amplitude * b * np.sin(a * x) * np.cos(b * y)
            v = v + 2 * amplitude * a * np.cos(a * x) * np.sin(b * y)
        return u, v

    return velocity


class System:
    """dU = -(diffusivity Lambda + advection A) U dt + sigma Lambda^-gamma dW, for Neumann walls."""

    def __init__(self, basis, velocity=None):
        self.eigenvalues = ((np.pi * basis.indices / basis.lengths) ** 2).sum(axis=1)
        points = 2 * max(basis.modes) + 30
        self.matrix = advection_matrix(basis, velocity or gyres(basis.lengths), points)

    def drift(self, diffusivity, advection, **_):
        return -diffusivity * np.diag(self.eigenvalues) - advection * self.matrix

    def amplitudes(self, sigma, gamma, **_):
        return sigma * self.eigenvalues**-gamma

    def stationary(self, **values):
        scales = self.eigenvalues ** -values["gamma"]
        drift = self.drift(**values) * scales / scales[:, None]
        unit = linalg.solve_continuous_lyapunov(drift, -np.eye(len(scales)))
        return values["sigma"] ** 2 * unit * np.outer(scales, scales)

    def transition(self, dt, **values):
        """For a stable drift, from the Lyapunov equation."""
        propagator, settled = linalg.expm(dt * self.drift(**values)), self.stationary(**values)
        return propagator, settled - propagator @ settled @ propagator.T

    def sample(self, times, seed, **values):
        """An exact path from the stationary law."""
        generator, size = np.random.default_rng(seed), len(self.eigenvalues)
        path = generator.standard_normal((len(times), size))
        path[0] = np.linalg.cholesky(self.stationary(**values)) @ path[0]
        cache = {}
        for index, dt in enumerate(np.diff(times).round(12), 1):
            if dt not in cache:
                propagator, covariance = self.transition(dt, **values)
                cache[dt] = propagator, np.linalg.cholesky(covariance)
            path[index] = cache[dt][0] @ path[index - 1] + cache[dt][1] @ path[index]
        return path

    def log_likelihood(self, times, path, **values):
        steps, total = np.diff(times).round(12), 0.0
        for dt in np.unique(steps):
            starts = np.flatnonzero(steps == dt)
            propagator, covariance = self.transition(dt, **values)
            residuals = path[starts + 1] - path[starts] @ propagator.T
            total -= np.sum(residuals.T * np.linalg.solve(covariance, residuals.T)) / 2
            total -= len(starts) * np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
        return total

    def maximum_likelihood(self, times, path, start, **fixed):
        def cost(point):
            values = {name: start[name] * x for name, x in zip(start, point, strict=True)}
            return -self.log_likelihood(times, path, **values, **fixed)

        options = {"xatol": 1e-6, "fatol": 1e-7}
        best = optimize.minimize(cost, np.ones(len(start)), method="Nelder-Mead", options=options)
        return {name: start[name] * x for name, x in zip(start, best.x, strict=True)}

    def ito(self, dt, path, gamma):
        """The slides' closed forms, symbol by symbol: values, then standard errors."""
        weights, u, du = self.eigenvalues ** (2 * gamma), path[:-1], np.diff(path, axis=0)
        diffused, advected = self.eigenvalues * u, u @ self.matrix.T
        i1, j121, j022 = (
            dt * np.sum(weights * a * b)
            for a, b in [(diffused, diffused), (diffused, advected), (advected, advected)]
        )
        j1, j2 = np.sum(weights * diffused * du), np.sum(weights * advected * du)
        delta = i1 * j022 - j121**2
        sigma = np.sqrt(np.sum(weights * du**2) / (du.size * dt))
        values = [-(j022 * j1 - j121 * j2) / delta, (j121 * j1 - i1 * j2) / delta, sigma]
        return values, sigma * np.sqrt([j022 / delta, i1 / delta, 1 / (2 * du.size)])
