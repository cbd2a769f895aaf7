"""`pyspde.fit` beside dense SciPy, on made records like the Pacific SST and the Sydney radar."""

import numpy as np
import xarray as xr
from scipy import fft, linalg, ndimage, optimize
from timing import fastest

import pyspde

NAMES = ("diffusivity", "damping", "velocity_x", "velocity_y", "gamma", "sigma")
# (cells, modes, frames, truth), with lengths in cells and times in frames.
RECORDS = {
    "SST": ((48, 16), (18, 6), 300, (1.3, 0.06, -1.2, 0.1, 0.5, 0.02)),
    "radar": ((28, 40), (10, 14), 10, (0.25, 0.01, 0.75, 2.2, 0.1, 0.2)),
}


def model_of(cells: tuple[int, int], modes: tuple[int, int]) -> pyspde.Model:
    basis = pyspde.Basis(cells, modes, normalization="mean")
    return pyspde.models.advection_diffusion(basis, gamma=None, damping=True, drift=True)


def record(
    cells: tuple[int, int], modes: tuple[int, int], frames: int, truth: tuple[float, ...]
) -> xr.DataArray:
    model, values = (
        model_of(cells, (modes[0] + 6, modes[1] + 6)),
        dict(zip(NAMES, truth, strict=True)),
    )
    path = pyspde.simulate(model, values, dt=1, steps=frames + 19, seed=1, progress=False)
    return path[20:].field(cells)


def with_scipy(field: xr.DataArray, modes: tuple[int, int]) -> np.ndarray:
    """The closed system: Van Loan's exponential, and L-BFGS-B with finite differences."""
    model = model_of(field.shape[1:], modes)
    eigenvalues, size = model.basis.eigenvalues, model.basis.size
    tables = fft.dctn(field.values, axes=(1, 2), norm="ortho") / np.sqrt(field[0].size)
    path, typical = tables[:, *model.basis.indices.T], np.median(eigenvalues)
    slopes = [model.couplings[name].toarray() for name in NAMES[2:4]]

    def cost(point: np.ndarray) -> float:
        drift = point[2] * slopes[0] + point[3] * slopes[1]
        drift -= np.diag(point[0] * eigenvalues + point[1])
        noise = np.diag((eigenvalues / typical) ** (-2 * point[4]))
        block = linalg.expm(np.block([[-drift, noise], [0 * drift, drift.T]]))
        propagator = block[size:, size:].T
        root = linalg.cholesky(propagator @ block[:size, size:], lower=True)
        whitened = linalg.solve_triangular(
            root, (path[1:] - path[:-1] @ propagator.T).T, lower=True
        )
        return float(np.log(np.mean(whitened**2)) / 2 + np.mean(np.log(root.diagonal())))

    bounds = [(0, 3), (0, 3), (-4, 4), (-4, 4), (0, 2)]
    return optimize.minimize(cost, [0.5, 0.1, 0, 0, 0.5], method="L-BFGS-B", bounds=bounds).x


def with_pyspde(field: xr.DataArray, modes: tuple[int, int], **options: object) -> np.ndarray:
    return pyspde.fit(field, modes=modes, **options).estimates[:5]


def compare(name: str, rounds: int) -> None:
    field, modes = record(*RECORDS[name]), RECORDS[name][1]
    same = {"closed": True, "remove": "none", "checks": False, "measurement_noise": False}
    jobs = {
        "pyspde, the same model": lambda: with_pyspde(field, modes, **same),
        "pyspde, no checks": lambda: with_pyspde(field, modes, checks=False),
        "pyspde, defaults": lambda: with_pyspde(field, modes),
        "dense SciPy": lambda: with_scipy(field, modes),
    }
    timings = fastest(jobs, rounds)
    print(f"\n{name:24}   seconds  SciPy / this  estimates")
    for job, (seconds, values) in timings.items():
        print(
            f"{job:24}{seconds:10.2f}{timings['dense SciPy'][0] / seconds:14.1f}  {values.round(3)}"
        )


def cloudy(frames: int) -> xr.DataArray:
    field = record((60, 40), (17, 12), frames, (5, 0.08, 1.5, -0.7, 0.6, 0.01))
    sky, noise = np.random.default_rng(1).standard_normal((2, *field.shape))
    sky = ndimage.gaussian_filter(sky, (0, 3, 3))
    return (field + 0.1 * noise).where(sky > np.quantile(sky, 0.3))


def main(rounds: int) -> None:
    for name in RECORDS:
        compare(name, rounds)
    print("\n203 modes, 30% cloud       seconds  estimates")
    for frames in 500, 1000:
        field = cloudy(frames)
        seconds, values = fastest({"": lambda f=field: with_pyspde(f, (17, 12))}, 1)[""]
        print(f"{frames:5} frames{seconds:22.1f}  {values.round(3)}")
