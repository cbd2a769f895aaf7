"""The exact fit at a coarse step through `estimate`, beside dense SciPy."""

import resource

import numpy as np
from scipy import linalg, optimize
from timing import fastest

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0}
DT = 0.1


def problem(modes: int) -> tuple[pyspde.Model, pyspde.Path]:
    basis = pyspde.Basis((5, 5), (modes, modes))
    model = pyspde.models.advection_diffusion(basis, flow=pyspde.flows.cellular(), gamma=1)
    return model, pyspde.simulate(model, TRUTH, dt=DT, steps=1000, seed=1, progress=False)


def with_scipy(model: pyspde.Model, path: pyspde.Path) -> np.ndarray:
    """Van Loan's block exponential, and L-BFGS-B with finite differences from Ito's estimate."""
    eigenvalues, size = model.basis.eigenvalues, model.basis.size
    scaled = path.coefficients * eigenvalues
    coupling = model.couplings["advection"].toarray() * eigenvalues[:, None] / eigenvalues
    start = np.array(list(pyspde.estimate(model, path, method="ito").parameters.values()))

    def cost(point: np.ndarray) -> float:
        diffusivity, advection, sigma = point * start
        drift = advection * coupling - diffusivity * np.diag(eigenvalues)
        block = linalg.expm(DT * np.block([[-drift, np.eye(size)], [0 * drift, drift.T]]))
        propagator = block[size:, size:].T
        root = sigma * linalg.cholesky(propagator @ block[:size, size:], lower=True)
        residuals = scaled[1:] - scaled[:-1] @ propagator.T
        whitened = linalg.solve_triangular(root, residuals.T, lower=True)
        return float(np.mean(whitened**2) / 2 + np.mean(np.log(root.diagonal())))

    bounds = [(0, None), (None, None), (1e-3, None)]
    return optimize.minimize(cost, np.ones(3), method="L-BFGS-B", bounds=bounds).x * start


def with_pyspde(model: pyspde.Model, path: pyspde.Path) -> np.ndarray:
    # A new model, so that nothing is left over from an earlier round.
    model = pyspde.Model(model.basis, model.terms, gamma=1, nonnegative=model.nonnegative)
    return pyspde.estimate(model, path).estimates


def main(rounds: int) -> None:
    model, path = problem(20)
    truncated = pyspde.Path(path.basis, path.times, path.coefficients)
    timings = fastest(
        {
            "pyspde": lambda: with_pyspde(model, path),
            "pyspde, hidden modes": lambda: with_pyspde(model, truncated),
            "dense SciPy": lambda: with_scipy(model, path),
        },
        rounds,
    )
    print("\n20 x 20 modes, 1000 frames   seconds  time / ours  estimates")
    for name, (seconds, values) in timings.items():
        print(f"{name:26}{seconds:10.3f}{seconds / timings['pyspde'][0]:13.1f}  {values.round(4)}")

    model, path = problem(64)
    truncated = pyspde.Path(path.basis, path.times, path.coefficients)
    print("\n64 x 64 modes, 1000 frames   seconds      peak GB  estimates")
    for name, data in ("pyspde", path), ("pyspde, hidden modes", truncated):
        seconds, values = fastest({name: lambda data=data: with_pyspde(model, data)}, 1)[name]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name:26}{seconds:10.1f}{peak:13.2f}  {values.round(4)}")
