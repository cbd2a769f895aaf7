"""The slides' replication, Euler steps and Ito sums, written as well as each peer allows.

Each takes the same scaled problem and returns (replication, [diffusivity, advection]). States are
divided by their noise amplitude, and the advection matrix is a four-point stencil, as in pyspde.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numba
import numpy as np
from scipy import sparse

import pyspde

jax.config.update("jax_enable_x64", True)


@dataclass
class Problem:
    diagonal: np.ndarray
    coupling: sparse.csr_array
    bands: np.ndarray
    offsets: tuple[int, ...]
    start: np.ndarray
    rates: tuple[float, float]
    dt: float
    steps: int

    @classmethod
    def of(
        cls, model: pyspde.Model, values: dict[str, float], start: np.ndarray, dt: float, steps: int
    ) -> Problem:
        order = np.argsort(model.basis.places)
        scales = (values["sigma"] * model.spectrum(values) * np.sqrt(dt))[order]
        matrix = model.couplings["advection"].toarray()[np.ix_(order, order)]
        matrix *= scales / scales[:, None]
        width = model.basis.modes[1]
        offsets = (-width - 1, -width + 1, width - 1, width + 1)
        bands = [np.pad(np.diagonal(matrix, o), (max(-o, 0), max(o, 0))) for o in offsets]
        return cls(
            model.diagonals["diffusivity"][order],
            sparse.csr_array(matrix),
            np.array(bands),
            offsets,
            start[order] / scales,
            (dt * values["diffusivity"], dt * values["advection"]),
            dt,
            steps,
        )

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """From (replication, [xx, xy, x du, yy, y du, du du])."""
        gram, moment = sums[:, [[0, 1], [1, 3]]], sums[:, [2, 4], None]
        return np.linalg.solve(gram * self.dt, moment)[..., 0]


def with_numpy(problem: Problem, replications: int, seed: int) -> np.ndarray:
    generator = np.random.Generator(np.random.SFC64(seed))
    state = np.tile(problem.start[:, None], replications)
    sums, change, x = np.zeros((6, replications)), np.empty_like(state), np.empty_like(state)
    for _ in range(problem.steps):
        np.multiply(problem.diagonal[:, None], state, out=x)
        y = problem.coupling @ state
        generator.standard_normal(out=change)
        change += problem.rates[0] * x
        change += problem.rates[1] * y
        state += change
        pairs = (x, x), (x, y), (x, change), (y, y), (y, change), (change, change)
        for total, pair in zip(sums, pairs, strict=True):
            total += np.einsum("mr,mr->r", *pair)
    return problem.solve(sums.T)


@numba.njit(fastmath=True)
def _fused(ahead, inline, diagonal, bands, offsets, start, rates, steps):
    """One of the generators is None, and Numba compiles its branch away."""
    size, halo = len(start), offsets[3]
    state, following, z = np.zeros(size + 2 * halo), np.zeros(size + 2 * halo), np.empty(size)
    state[halo:-halo] = start
    xx = xy = xd = yy = yd = dd = 0.0
    for _ in range(steps):
        # Drawing ahead, and reading through slices, lets the second loop vectorise.
        if ahead is not None:
            for k in range(size):
                z[k] = ahead.standard_normal()
        u, new = state[halo:], following[halo:]
        a, b = state[halo + offsets[0] :], state[halo + offsets[1] :]
        c, d = state[halo + offsets[2] :], state[halo + offsets[3] :]
        for k in range(size):
            x = diagonal[k] * u[k]
            y = bands[0, k] * a[k] + bands[1, k] * b[k] + bands[2, k] * c[k] + bands[3, k] * d[k]
            noise = z[k] if inline is None else inline.standard_normal()
            change = noise + rates[0] * x + rates[1] * y
            new[k] = u[k] + change
            xx += x * x
            xy += x * y
            xd += x * change
            yy += y * y
            yd += y * change
            dd += change * change
        state, following = following, state
    return xx, xy, xd, yy, yd, dd


def with_numba(problem: Problem, replications: int, seed: int, vectorised: bool) -> np.ndarray:
    generator = np.random.Generator(np.random.SFC64(seed))
    generators = (generator, None) if vectorised else (None, generator)
    arguments = problem.diagonal, problem.bands, problem.offsets, problem.start, problem.rates
    sums = [_fused(*generators, *arguments, problem.steps) for _ in range(replications)]
    return problem.solve(np.array(sums))


@jax.jit(static_argnames=("offsets", "steps"))
def _scanned(keys, diagonal, bands, offsets, start, rates, steps):
    def step(carry, key):
        state, sums = carry
        x = diagonal * state
        y = sum(band * jnp.roll(state, -o) for band, o in zip(bands, offsets, strict=True))
        change = jax.random.normal(key, state.shape) + rates[0] * x + rates[1] * y
        products = [x @ x, x @ y, x @ change, y @ y, y @ change, change @ change]
        return (state + change, sums + jnp.array(products)), None

    def replicate(key):
        return jax.lax.scan(step, (start, jnp.zeros(6)), jax.random.split(key, steps))[0][1]

    return jax.vmap(replicate)(keys)


def with_jax(problem: Problem, replications: int, seed: int) -> np.ndarray:
    keys = jax.random.split(jax.random.key(seed), replications)
    arguments = problem.diagonal, problem.bands, problem.offsets, problem.start, problem.rates
    return problem.solve(np.asarray(_scanned(keys, *arguments, problem.steps)))
