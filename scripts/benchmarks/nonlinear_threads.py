"""One large nonlinear path, and one fit with twins, on one core and on all. Give --cores 2."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import fastest

import pyspde
from pyspde import Basis, models

SIDE = 2 * np.pi
FLUID = {"viscosity": 0.1, "sigma": 1.0}
BLOOM = {"diffusivity": 0.1, "advection": 0.5, "growth": 1.0, "capacity": 2.0, "sigma": 0.1}


def start(x, y):
    return 2 + np.sin(x) * np.sin(y) + np.cos(2 * x + y) / 2


def fluid(*modes: int, gamma: float = 1.0) -> pyspde.Model:
    return models.navier_stokes(Basis((SIDE, SIDE), modes, "periodic"), gamma=gamma)


def bloom(*modes: int) -> pyspde.Model:
    return models.logistic(Basis((SIDE, SIDE), modes), flow=pyspde.flows.cellular())


def path(model: pyspde.Model, values: dict[str, float]) -> np.ndarray:
    steps = 20_000_000 // model.basis.size
    settings = {"steps": steps, "every": steps // 10, "initial": start, "progress": False}
    return pyspde.simulate(model, values, dt=1e-5, seed=1, **settings).coefficients


def on_threads(threads: int, job: Callable[[], np.ndarray]) -> np.ndarray:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    return job()


def main(rounds: int) -> None:
    coarse, forced = fluid(21, 21, gamma=1.2), FLUID | {"sigma": 10.0}
    seen = pyspde.simulate(coarse, forced, dt=2e-3, steps=1000, modes=[41, 41], seed=1)
    jobs = {
        "Navier-Stokes, 171 x 171": partial(path, fluid(171, 171), FLUID),
        "Navier-Stokes, 341 x 341": partial(path, fluid(341, 341), FLUID),
        "Navier-Stokes, 301 x 97": partial(path, fluid(301, 97), FLUID),
        "Logistic, 200 x 150": partial(path, bloom(200, 150), BLOOM),
        "A fit of 21 x 21 of 41 x 41": lambda: pyspde.estimate(coarse, seen).estimates,
    }
    cores = len(os.sched_getaffinity(0))
    print(f"{'':28}{'one core, s':>12}{f'speed-up on {cores}':>15}  same bits")
    for name, job in jobs.items():
        timings = fastest({str(n): partial(on_threads, n, job) for n in (1, cores)}, rounds)
        (alone, first), (shared, second) = timings["1"], timings[str(cores)]
        print(f"{name:28}{alone:12.1f}{alone / shared:15.2f}  {np.array_equal(first, second)}")
