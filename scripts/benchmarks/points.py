"""Values at points and their estimates, beside the same replacement method in NumPy and SciPy."""

from functools import partial

import numpy as np
from scipy import fft, optimize, signal, special
from timing import fastest

import pyspde

TRUTH = {"diffusivity": 0.5, "advection": -0.4, "reaction": 0.3, "sigma": 1.0}
# (steps, cells, dt)
SIZES = [(10_000, 100, 1e-4), (100_000, 100, 1e-5), (10_000, 1000, 1e-4), (1000, 10, 1e-3)]


def sample(steps: int, cells: int, dt: float) -> np.ndarray:
    """(node, time). The same cut-off, NumPy's fastest generator, and one recursion a mode."""
    diffusivity, ratio = TRUTH["diffusivity"], TRUTH["advection"] / TRUTH["diffusivity"]
    shift = ratio**2 / 4 - TRUTH["reaction"] / diffusivity
    random = np.random.Generator(np.random.SFC64(1))
    modes = np.arange(1, np.ceil(np.sqrt(10 / (diffusivity * dt)) / np.pi) + 1).astype(int)
    rates = diffusivity * ((np.pi * modes) ** 2 + shift)
    turned = modes % (2 * cells)
    own, signs = np.minimum(turned, 2 * cells - turned), np.sign(cells - turned)
    root, angles = np.sqrt(shift + 0j), np.pi * np.arange(1, cells) / cells
    whole = np.sinh(root / cells) / (np.cosh(root / cells) - np.cos(angles)) / root
    left = whole.real / (4 * diffusivity * cells) - np.bincount(own, 0.5 / rates, cells + 1)[1:-1]
    classes = random.standard_normal((cells - 1, steps))
    classes *= np.sqrt(left)[:, None]
    spreads = signs * np.sqrt(-np.expm1(-2 * rates * dt) / (2 * rates))
    for row, spread, decay in zip(own, spreads, np.exp(-rates * dt), strict=True):
        if 0 < row < cells:
            classes[row - 1] += signal.lfilter([spread], [1, -decay], random.standard_normal(steps))
    values = fft.dst(classes, 1, axis=0, overwrite_x=True)
    values *= np.exp(ratio * angles / (2 * np.pi))[:, None] * TRUTH["sigma"] / np.sqrt(2)
    return values


def with_scipy(steps: int, cells: int, dt: float) -> np.ndarray:
    """The same sums, at two lags, and the closed forms. It gives no standard errors."""
    values, x = sample(steps, cells, dt), np.arange(1, cells) / cells
    sums = {}
    for lag in 1, 2:
        changes = values[:, lag:] - values[:, :-lag]
        doubles = changes[1:] - changes[:-1]
        changes *= changes
        sums[lag] = changes.sum(axis=1), np.vecdot(doubles, doubles)
        if lag == 1:
            sums["quarticity"] = np.vecdot(changes, changes)
    singles, doubles = sums[1]
    ratio, level = np.polyfit(x, np.log(singles / (steps - 1)), 1)
    correlation = 1 - np.mean(doubles / (singles[1:] + singles[:-1]))

    def misfit(q: float) -> float:
        return np.exp(-(q**2)) - np.sqrt(np.pi) * q * special.erfc(q) - max(correlation, 1e-4)

    diffusivity = (2 * cells * optimize.brentq(misfit, 0, 10)) ** -2 / dt
    sigma = np.sqrt(np.exp(level) * np.sqrt(np.pi * diffusivity / dt))
    return np.array([diffusivity, ratio * diffusivity, sigma])


def with_pyspde(model: pyspde.Model, steps: int, cells: int, dt: float) -> np.ndarray:
    """With standard errors and the tests of scaling."""
    u = pyspde.simulate(model, TRUTH, dt=dt, steps=steps, points=cells - 1, seed=1, progress=False)
    return pyspde.estimate(model, u, method="double_increments").estimates


def new_model() -> pyspde.Model:
    return pyspde.models.bibinger_trabs(pyspde.Basis(1, 1, "dirichlet"))


def main(rounds: int) -> None:
    print("steps x cells   NumPy ms  pyspde ms  ratio  with a new model  estimates by each")
    for size in SIZES:
        jobs = {
            "theirs": partial(with_scipy, *size),
            "ours": partial(with_pyspde, new_model(), *size),
            "new": lambda size=size: with_pyspde(new_model(), *size),
        }
        (theirs, other), (ours, own), (new, _) = fastest(jobs, 5 * rounds).values()
        print(
            f"{size[0]:7} x {size[1]:<5}{1e3 * theirs:9.1f}{1e3 * ours:11.1f}{theirs / ours:7.1f}"
            f"{theirs / new:18.1f}  {other.round(3)} {own.round(3)}"
        )
