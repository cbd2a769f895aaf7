"""Burgers, Navier-Stokes and logistic growth in JAX and in py-pde, sharing no code with pyspde.

The JAX loops take pyspde's scheme on its modes, so that equal steps give equal accuracy. They keep
running sums for the plain Ito estimator, which is less work than pyspde's default fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy.fft import next_fast_len
from scipy.special import exprel

jax.config.update("jax_enable_x64", True)
SIDE = 2 * np.pi


@dataclass(frozen=True)
class Problem:
    """On [0, 2 pi] along each axis. The noise of mode k has the amplitude sigma |k|**(-2 gamma)."""

    name: str
    modes: tuple[int, ...]
    values: dict[str, float]
    gamma: float
    initial: Callable
    dt: float
    steps: int
    every: int
    replications: int

    @property
    def points(self) -> int:
        """The smallest quick grid that does not alias a product."""
        top = self.modes[0] - 1
        return 2 * next_fast_len(-(-(3 * top // 2 + 1) // 2), real=True)


def _weights(rates: np.ndarray, dt: float) -> list[np.ndarray]:
    z = rates * dt
    slope = np.where(abs(z) < 1e-5, 0.5 + z / 6, (exprel(z) - 1) / np.where(z == 0, 1, z))
    return [np.exp(z), dt * exprel(z), dt * slope, np.sqrt(dt * exprel(2 * z))]


def _loop(problem: Problem, start, step, sums) -> Callable:
    """A jitted function of a key: the last states, and the sums over frames."""

    def frame(carry, key):
        before, totals = carry
        keys = jax.random.split(key, problem.every)
        after, drift = step(before, keys[0])
        after, _ = jax.lax.scan(lambda u, key: (step(u, key)[0], None), after, keys[1:])
        return (after, jax.tree.map(jnp.add, totals, sums(before, after, drift))), None

    @jax.jit
    def run(key):
        u = jnp.broadcast_to(start, (problem.replications, *start.shape))
        totals = jax.tree.map(jnp.zeros_like, sums(u, u, u))
        keys = jax.random.split(key, problem.steps // problem.every)
        return jax.lax.scan(frame, (u, totals), keys)[0]

    return run


def _fluid(problem: Problem, squares, amplitudes, start, term, noise, evaluate):
    decay, weight, slope, spread = _weights(-problem.values["viscosity"] * squares, problem.dt)
    spread, length = spread * amplitudes * problem.values["sigma"], problem.dt * problem.every
    weights = np.where(amplitudes > 0, squares / np.where(amplitudes > 0, amplitudes, 1) ** 2, 0)
    if np.iscomplexobj(start):
        # The half spectrum holds its first column twice.
        weights = weights * np.where(np.arange(weights.shape[-1]) == 0, 0.5, 1)
    axes = tuple(range(1, start.ndim + 1))

    def step(u, key):
        first = term(u)
        guess = decay * u + weight * first + spread * noise(key, u.shape)
        return guess + slope * (term(guess) - first), first

    def sums(u, after, drift):
        moment = weights * jnp.real(jnp.conj(u) * (length * drift - (after - u)))
        return moment.sum(axes), (length * weights * squares * abs(u) ** 2).sum(axes)

    run = _loop(problem, jnp.asarray(start), step, sums)

    def study(seed: int):
        last, (moment, gram) = run(jax.random.key(seed))
        return np.asarray(moment / gram), lambda x: evaluate(np.asarray(last[0]), x)

    return study


def _complex_normals(key, shape):
    return jax.lax.complex(*jax.random.normal(key, (2, *shape)))


def burgers_by_fft(problem: Problem) -> Callable:
    n, k = problem.points, np.arange(problem.modes[0] // 2 + 1)
    start = np.fft.rfft(problem.initial(np.arange(n) * SIDE / n), norm="forward")[: len(k)]
    amplitudes = np.append(0, k[1:] ** (-2.0 * problem.gamma)) / np.sqrt(2 * SIDE)

    def term(u):
        values = jnp.fft.irfft(u, n) * n
        return jnp.fft.rfft(values * values)[:, : len(k)] * (-0.5j * k / n)

    def evaluate(u, x):
        return 2 * (np.exp(1j * np.outer(x, k)) @ u).real

    return _fluid(problem, k**2.0, amplitudes, start, term, _complex_normals, evaluate)


def burgers_by_matrices(problem: Problem) -> Callable:
    n, k = problem.points, np.repeat(np.arange(1, problem.modes[0] // 2 + 1), 2)
    phases, x = np.arange(len(k)) % 2 * np.pi / 2, np.arange(n) * SIDE / n

    def functions(x):
        return np.cos(np.outer(k, x) - phases[:, None]) / np.sqrt(np.pi)

    forth = functions(x)
    back = (-k[:, None] * np.sin(np.outer(k, x) - phases[:, None])).T * np.sqrt(np.pi) / n
    return _fluid(
        problem,
        k**2.0,
        k ** (-2.0 * problem.gamma),
        forth @ problem.initial(x) * SIDE / n,
        lambda u: (u @ forth) ** 2 @ back,
        jax.random.normal,
        lambda u, x: u @ functions(x),
    )


def navier_stokes_by_fft(problem: Problem) -> Callable:
    n, top = problem.points, problem.modes[0] // 2
    kx, ky = np.ix_(np.r_[: top + 1, -top:0], np.arange(top + 1))
    squares = kx**2.0 + ky**2
    safe = np.where(squares > 0, squares, np.inf)
    amplitudes = safe**-problem.gamma * np.sqrt(squares) / (SIDE * np.sqrt(2))

    # One axis at a time, so that the columns of zeros are not transformed.
    def forth(modes):
        gap = jnp.zeros((*modes.shape[:-2], n - 2 * top - 1, top + 1), complex)
        padded = jnp.concatenate([modes[..., : top + 1, :], gap, modes[..., top + 1 :, :]], -2)
        return jnp.fft.irfft(jnp.fft.ifft(padded, axis=-2), n)

    def back(values):
        modes = jnp.fft.fft(jnp.fft.rfft(values)[..., : top + 1], axis=-2)
        return jnp.concatenate([modes[..., : top + 1, :], modes[..., -top:, :]], -2)

    def term(w):
        u, v = forth(1j * n * ky / safe * w), forth(-1j * n * kx / safe * w)
        return (kx**2 - ky**2) * back(u * v) + kx * ky * back(v * v - u * u)

    def noise(key, shape):
        z = _complex_normals(key, shape)
        return z.at[:, top + 1 :, 0].set(jnp.conj(z[:, top:0:-1, 0]))

    def evaluate(w, x):
        halves = np.where(ky == 0, 1, 2) * w
        return (np.exp(1j * np.outer(x, kx)) @ halves @ np.exp(1j * np.outer(ky, x))).real

    x = np.arange(n) * SIDE / n
    start = np.asarray(back(problem.initial(*np.meshgrid(x, x, indexing="ij")))) / n**2
    return _fluid(problem, squares, amplitudes, start, term, noise, evaluate)


def _gyre(x, y):
    return -np.sin(x / 2) * np.cos(y / 2), np.cos(x / 2) * np.sin(y / 2)


def logistic_by_matrices(problem: Problem) -> Callable:
    """Cosine transforms as matrices, which in JAX beat its own DCT at these sizes."""
    count, values = problem.modes[0], problem.values
    k = np.arange(count) / 2
    heights = np.where(k > 0, np.sqrt(2), 1) / np.sqrt(SIDE)

    def functions(x):
        return heights * np.cos(np.outer(x, k))

    cells, x = ((np.arange(n) + 0.5) * SIDE / n for n in (count, problem.points))
    coarse, fine, slopes = functions(cells), functions(x), -heights * k * np.sin(np.outer(x, k))
    along_x, along_y = (values["advection"] * v for v in _gyre(*np.ix_(x, x)))
    squares = k[:, None] ** 2 + k**2
    amplitudes = np.maximum(squares, k[1] ** 2) ** -problem.gamma
    rates = values["growth"] - values["diffusivity"] * squares
    decay, weight, slope, spread = _weights(rates, problem.dt)
    spread = values["sigma"] * amplitudes * spread / np.sqrt(1 + decay**2)
    variance = coarse**2 @ spread**2 @ (coarse**2).T

    at_cells, steep = _gyre(*np.ix_(cells, cells)), -heights * k * np.sin(np.outer(cells, k))
    unit = np.outer(coarse.sum(0), coarse.sum(0)) / amplitudes

    def term(u):
        half = u @ fine.T
        drift = along_x * (slopes @ half) + along_y * (fine @ (u @ slopes.T))
        drift += values["growth"] / values["capacity"] * (fine @ half) ** 2
        return fine.T @ drift @ fine * -((SIDE / len(x)) ** 2)

    def multiplied(u, z):
        factor = jnp.exp(coarse @ (spread * z) @ coarse.T - variance / 2)
        field = jnp.maximum(coarse @ u @ coarse.T, 0) * factor
        return coarse.T @ field @ coarse * (SIDE / count) ** 2

    def step(u, key):
        z = jax.random.normal(key, (2, *u.shape))
        first = term(u := multiplied(u, z[0]))
        guess = decay * u + weight * first
        return multiplied(guess + slope * (term(guess) - first), z[1]), first

    def sums(u, after, drift):
        """The change per head, on the four terms per head, which need no finer grid."""
        half, length = u @ coarse.T, problem.dt * problem.every
        field, bent = coarse @ half, coarse @ (-squares * u) @ coarse.T
        carried = at_cells[0] * (steep @ half) + at_cells[1] * (coarse @ (u @ steep.T))
        change = coarse @ after @ coarse.T - field
        parts = jnp.stack([bent / field, -carried / field, -field, change / field], 1)
        parts = coarse.T @ parts @ coarse / amplitudes
        terms = jnp.concatenate([parts[:, :3], jnp.broadcast_to(unit, parts[:, :1].shape)], 1)
        gram = jnp.einsum("raij,rbij->rab", terms, terms)
        return jnp.einsum("raij,rij->ra", terms, parts[:, 3]), length * gram

    start = problem.initial(*np.meshgrid(cells, cells, indexing="ij"))
    run = _loop(problem, jnp.asarray(coarse.T @ start @ coarse * (SIDE / count) ** 2), step, sums)

    def study(seed: int):
        last, (moment, gram) = run(jax.random.key(seed))
        estimates = np.linalg.solve(gram, moment[..., None])[:, 0, 0]
        return estimates, lambda x: functions(x) @ last[0] @ functions(x).T

    return study


def in_jax(problem: Problem) -> dict[str, Callable]:
    """Matrices for Burgers cost the square of the modes, and are tried only where they may win."""
    matrices = {"JAX, matrices": burgers_by_matrices} if problem.modes[0] < 256 else {}
    return {
        "burgers": {"JAX, FFT": burgers_by_fft, **matrices},
        "navier_stokes": {"JAX, FFT": navier_stokes_by_fft},
        "logistic": {"JAX, matrices": logistic_by_matrices},
    }[problem.name]


def with_py_pde(problem: Problem, finer: int) -> Callable:
    """One path by finite differences and Euler steps, with white noise and no estimator.

    The grid has `finer` times the points on each axis, and the step is shorter by its square.
    """
    import pde

    values, count = problem.values, finer * problem.points
    is_periodic = problem.name != "logistic"
    grid = pde.CartesianGrid([(0, SIDE)] * len(problem.modes), count, periodic=is_periodic)
    mesh = np.moveaxis(grid.cell_coords, -1, 0)
    noise, backend, stiffest = 1e-4 * values["sigma"] ** 2, "numba", next(iter(values.values()))
    if problem.name == "burgers":
        equation = pde.PDE(
            {"u": "viscosity * laplace(u) - u * d_dx(u)"}, consts=values, noise=noise
        )
    elif problem.name == "logistic":
        flow = {n: pde.ScalarField(grid, v) for n, v in zip(("a", "b"), _gyre(*mesh), strict=True)}
        drift = "diffusivity * laplace(u) - advection * (a * d_dx(u) + b * d_dy(u))"
        drift += " + growth * u * (1 - u / capacity)"
        equation = pde.PDE({"u": drift}, consts=values | flow, noise=noise)
    else:
        # Its own Poisson solver is far slower than an FFT, and Numba has none.
        kx, ky = np.ix_(np.fft.fftfreq(count, 1 / count), np.arange(count // 2 + 1))
        inverse = 1 / np.where(kx**2 + ky**2, kx**2 + ky**2, np.inf)

        def stream(w):
            return np.fft.irfft2(inverse * np.fft.rfft2(w))

        drift = "viscosity * laplace(u) - d_dy(stream(u)) * d_dx(u) + d_dx(stream(u)) * d_dy(u)"
        equation = pde.PDE({"u": drift}, consts=values, user_funcs={"stream": stream}, noise=noise)
        backend = "numpy"
    dt = min(problem.dt / finer**2, 0.2 * (SIDE / count) ** 2 / stiffest)
    start = pde.ScalarField(grid, problem.initial(*mesh))
    stepper = pde.solvers.EulerSolver(equation, backend=backend).make_stepper(start, dt)

    def path(duration: float):
        stepper(state := start.copy(), 0, duration)
        return grid.axes_coords[0], state.data

    return path
