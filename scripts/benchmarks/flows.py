"""Studies with default settings, for broad-band flows and short records, beside their best peer.

The peers take Euler steps and keep only Ito's sums.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from scipy import fft, sparse
from timing import fastest

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0}
type Product = Callable[[np.ndarray], np.ndarray]


def gyres(width: int) -> dict[str, Any]:
    amplitudes = np.random.default_rng(0).normal(size=(width, width))
    terms = [[r + 1, s + 1, a / (1 + r + s) ** 2] for (r, s), a in np.ndenumerate(amplitudes)]
    return {"name": "sine_terms", "terms": terms}


UNIFORM = {"name": "uniform", "velocity": [1, 0.5]}
# The flow, the modes on a side, dt, the steps and the replications.
CASES = {
    "9 gyres": [(gyres(3), 20, 1e-6, 20_000, 40), (gyres(3), 100, 1e-8, 10_000, 3)],
    "144 gyres": [(gyres(12), 20, 1e-6, 20_000, 20), (gyres(12), 256, 1e-9, 3000, 1)],
    "uniform": [(UNIFORM, 20, 1e-6, 20_000, 40), (UNIFORM, 128, 1e-8, 6000, 1)],
    "no flow": [(None, 5, 1e-6, 10, 10**6)],
    "one gyre": [(gyres(1), 5, 1e-6, 10, 3000)],
}


def with_pyspde(flow: Any, modes: int, dt: float, steps: int, count: int) -> None:
    model = {"name": "advection_diffusion", "lengths": [5, 5], "modes": [modes, modes]}
    study = pyspde.Study(
        seed=1,
        replications=count,
        model=model | ({"flow": flow} if flow else {}),
        parameters={k: v for k, v in TRUTH.items() if flow or k != "advection"},
        simulate={"dt": dt, "steps": steps},
    )
    with tempfile.TemporaryDirectory() as folder:
        study.run(folder, threads=1)


def by_fft(flow: Any, basis: pyspde.Basis) -> Product:
    modes, (waves, _) = basis.modes[0], max(flow["terms"])[:2]
    cells = fft.next_fast_len(modes + waves // 2 + 1, real=True)
    centres = (np.arange(cells) + 0.5) * 5 / cells
    u, v = pyspde.flows.sine_terms(flow["terms"]).velocity(basis, [centres, centres])
    slopes, options = -np.pi / 5 * np.arange(1, modes), {"norm": "ortho", "overwrite_x": True}

    def slope(state: np.ndarray) -> np.ndarray:
        along = fft.idst(state[..., 1:] * slopes, n=cells, **options)
        return fft.idct(along, n=cells, axis=-2, **options)

    def product(state: np.ndarray) -> np.ndarray:
        field = fft.dct(u * slope(state.mT).mT + v * slope(state), **options)[..., :modes]
        return fft.dct(field, axis=-2, **options)[:, :modes]

    return product


def by_dense_axes(flow: Any, basis: pyspde.Basis) -> Product:
    if flow is UNIFORM:
        line = pyspde.Basis(5, basis.modes[0], constant=True)
        slope = pyspde.flows.uniform(1).matrix(line).toarray()
        return lambda state: slope @ state + state @ (slope.T / 2)
    cells = basis.modes[0] + max(flow["terms"])[0] // 2 + 1
    centres = (np.arange(cells) + 0.5) * 5 / cells
    u, v = pyspde.flows.sine_terms(flow["terms"]).velocity(basis, [centres, centres])
    h, dh = (basis.functions(0, centres, order) / cells**0.5 for order in (0, 1))
    return lambda state: h.T @ (u * (dh @ state @ h.T) + v * (h @ state @ dh.T)) @ h


def with_numpy(product: Product | None, basis: pyspde.Basis, steps: int, count: int) -> None:
    generator, rates = np.random.Generator(np.random.SFC64(1)), basis.to_array(basis.eigenvalues)
    scales = 1 / np.maximum(rates, rates[0, 1])
    state, change = np.zeros((2, count, *basis.modes))
    sums = np.zeros((3, 3, count))
    for _ in range(steps):
        terms = [rates * state, *([product(state * scales) / scales] if product else [])]
        generator.standard_normal(out=change)
        for term in terms:
            change -= 1e-9 * term
        state += change
        series = [term.reshape(count, -1) for term in (*terms, change)]
        for i, j in zip(*np.triu_indices(len(series)), strict=True):
            sums[i, j] += np.vecdot(series[i], series[j])


@numba.njit(fastmath=True)
def _banded(generator, rates, bands, offsets, steps):
    size, halo = len(rates), np.abs(offsets).max()
    state, y, z = np.zeros(size + 2 * halo), np.empty(size), np.empty(size)
    xx = xy = xd = yy = yd = dd = 0.0
    for _ in range(steps):
        y[:] = 0
        for band, offset in zip(bands, offsets):  # noqa: B905
            shifted = state[halo + offset :]
            for k in range(size):
                y[k] += band[k] * shifted[k]
        for k in range(size):
            z[k] = generator.standard_normal()
        u = state[halo:]
        for k in range(size):
            x = rates[k] * u[k]
            change = z[k] - 1e-9 * (x + y[k])
            u[k] += change
            xx, xy, xd = xx + x * x, xy + x * y[k], xd + x * change
            yy, yd, dd = yy + y[k] * y[k], yd + y[k] * change, dd + change * change
    return xx, xy, xd, yy, yd, dd


def with_numba(flow: Any, basis: pyspde.Basis) -> Callable[[int, int], None] | None:
    """None where the matrix is too full to be stored."""
    make, *arguments = flow.values()
    matrix, order = getattr(pyspde.flows, make)(*arguments).matrix(basis), np.argsort(basis.places)
    if not sparse.issparse(matrix):
        return None
    # Transposed, so that each band is indexed by its rows.
    bands = sparse.dia_array(matrix[order][:, order].T)
    values = np.pad(bands.data, [(0, 0), (0, basis.size - bands.data.shape[1])])
    problem = basis.eigenvalues[order], values, -bands.offsets.astype(np.int64)
    generator = np.random.Generator(np.random.SFC64(1))
    _banded(generator, *problem, 1)
    return lambda steps, count: [_banded(generator, *problem, steps) for _ in range(count)]


def main(rounds: int) -> None:
    print("flow       modes  steps  ns per mode-step  time of the best peer over ours")
    for name, cases in CASES.items():
        for flow, modes, dt, steps, count in cases:
            basis = pyspde.Basis((5, 5), (modes, modes))
            # Peers take as many replications at once as stay in cache, for a shorter run.
            together = min(max(1, 2**14 // basis.size), count * steps // 10)
            short = min(steps, max(10, 10**7 // (together * basis.size)))
            ways = {"NumPy": flow and by_dense_axes(flow, basis)}
            if flow and flow is not UNIFORM:
                ways["SciPy's FFT"] = by_fft(flow, basis)
            peers = {way: partial(with_numpy, product, basis) for way, product in ways.items()}
            if compiled := flow and with_numba(flow, basis):
                peers["Numba"] = compiled
            jobs = {way: partial(peer, short, together) for way, peer in peers.items()}
            timings = fastest(
                jobs | {"": partial(with_pyspde, flow, modes, dt, steps, count)}, rounds
            )
            ours = timings.pop("")[0] / (steps * count)
            best = min(timings, key=lambda way: timings[way][0])
            ratio, cost = timings[best][0] / (short * together) / ours, ours / basis.size * 1e9
            print(f"{name:10}{modes:5}²{steps:7}{cost:18.1f}{ratio:8.2f} ({best})", flush=True)
