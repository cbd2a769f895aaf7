"""The slides' study through `Study.run`, beside the same work in Numba, NumPy and JAX."""

import tempfile
from functools import partial

import numpy as np
import peers
from timing import fastest

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.1, "sigma": 1.0}
BUMP = {"center": [1.25, 3.0], "radius": 1.25, "oversample": 1}
DT, STEPS = 1e-5, 50_000


def with_pyspde(modes: tuple[int, int], slides: bool, replications: int) -> np.ndarray:
    study = pyspde.Study(
        seed=1,
        replications=replications,
        model={
            "name": "advection_diffusion",
            "lengths": [5, 5],
            "modes": modes,
            "normalization": "mean",
            "gamma": 2,
            "flow": {"name": "cellular"},
        },
        parameters=TRUTH,
        simulate={"dt": DT, "steps": STEPS, "initial": {"name": "bump", **BUMP}}
        | ({"scheme": "euler"} if slides else {}),
        estimate={"method": "ito"} if slides else {},
    )
    with tempfile.TemporaryDirectory() as folder:
        return np.array(study.run(folder, threads=1).estimate[0])


def compare(modes: tuple[int, int], rounds: int) -> None:
    basis = pyspde.Basis((5, 5), modes, normalization="mean")
    model = pyspde.models.advection_diffusion(basis, flow=pyspde.flows.cellular(), gamma=2)
    start = pyspde.theory.moments(model, TRUTH, time=0, initial=pyspde.initial.bump(**BUMP)).mean
    problem = peers.Problem.of(model, TRUTH, start, DT, STEPS)
    # The vectorised peers take many replications at once, for a shorter run.
    short = peers.Problem.of(model, TRUTH, start, DT, STEPS // 25)
    jobs = {
        "pyspde, Euler and Ito": (partial(with_pyspde, modes, True, 100), 100 * STEPS),
        "pyspde, defaults": (partial(with_pyspde, modes, False, 100), 100 * STEPS),
        "Numba, one fused loop": (partial(peers.with_numba, problem, 12, 1, False), 12 * STEPS),
        "Numba, two loops": (partial(peers.with_numba, problem, 12, 1, True), 12 * STEPS),
        "NumPy and SciPy": (partial(peers.with_numpy, short, 32, 1), 32 * short.steps),
        "JAX, scan and vmap": (partial(peers.with_jax, short, 32, 1), 32 * short.steps),
    }
    timings = fastest({name: job for name, (job, _) in jobs.items()}, rounds)
    costs = {name: timings[name][0] / steps / basis.size for name, (_, steps) in jobs.items()}
    print(f"\n{modes[0]} x {modes[1]} modes      ns per mode-step  time / ours  mean estimates")
    for name, cost in costs.items():
        diffusivity, advection = timings[name][1].mean(axis=0)[:2]
        ratio = cost / costs["pyspde, Euler and Ito"]
        print(f"{name:24}{cost * 1e9:10.2f}{ratio:13.2f}  {diffusivity:.4f}, {advection:.3f}")


def main(rounds: int) -> None:
    for modes in (20, 20), (13, 27):
        compare(modes, rounds)
