"""Local measurements beside the spectral MLE, on a gyre with 256 x 256 modes."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0}
MODES, STEPS = 256, 200
# At the first step the MLE needs only sums. At the second it needs the dense transition.
STEP_LENGTHS = (1e-5, 2e-4)


def gyre(modes: int) -> pyspde.Model:
    basis = pyspde.Basis((5, 5), (modes, modes))
    return pyspde.models.advection_diffusion(basis, flow=pyspde.flows.cellular(1, 1), gamma=1)


def fits(model: pyspde.Model, path: pyspde.Path) -> dict[str, Callable[[], pyspde.Fit]]:
    local = partial(pyspde.estimate, model, method="local_measurements")
    return {
        "MLE, all modes": partial(pyspde.estimate, model, path),
        "MLE, 32 x 32 modes": partial(pyspde.estimate, gyre(32), path),
        "local, from modes": partial(local, path),
        "local, from the grid": partial(local, path.field(MODES)),
        "local, a quarter of it": partial(local, path.field(MODES), region=[[0, 2.5], [0, 2.5]]),
    }


def main(rounds: int) -> None:
    """Each round is another path."""
    model = gyre(MODES)
    for dt in STEP_LENGTHS:
        print(f"dt = {dt:g}: seconds, and rms error (mean standard error) of {', '.join(TRUTH)}")
        rows, refusals = defaultdict(list), {}
        for seed in range(rounds):
            path = pyspde.simulate(model, TRUTH, dt=dt, steps=STEPS, seed=seed, progress=False)
            for name, job in fits(model, path).items():
                start = time.process_time()
                try:
                    fit = job()
                except pyspde.InputError as error:
                    refusals[name] = error
                    continue
                seconds = time.process_time() - start
                errors = [(fit[n].value - true, fit[n].stderr) for n, true in TRUTH.items()]
                rows[name].append((seconds, errors))
        for name, row in rows.items():
            times, parts = zip(*row, strict=True)
            misses, stderrs = np.transpose(parts)
            cells = (
                f"{np.sqrt(np.mean(miss**2)):.2g} ({stderr.mean():.2g})"
                for miss, stderr in zip(misses, stderrs, strict=True)
            )
            print(f"  {name:24}{min(times):6.2f}  {'  '.join(cells)}  of {len(row)} paths")
        for name, refusal in refusals.items():
            print(f"  {name}: {refusal}")
