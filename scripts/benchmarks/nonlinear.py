"""Studies of nonlinear equations through `Study.run`, beside JAX and py-pde.

pyspde runs its default fit. "error" is that of a run without noise, against steps 8 times shorter.
BENCHMARK_ONLY=burgers,jax picks one model, and leaves out py-pde, which compiles slowly.
"""

import os
import tempfile
from dataclasses import replace
from functools import partial

import nonlinear_peers as peers
import numpy as np
from nonlinear_peers import SIDE, Problem
from timing import fastest

import pyspde

FLUID = {"viscosity": 0.1, "sigma": 1.0}
BLOOM = {"diffusivity": 0.1, "advection": 0.5, "growth": 1.0, "capacity": 2.0, "sigma": 0.1}


def wave(x):
    return np.sin(x)


def eddies(x, y):
    return 2 * np.sin(x) * np.sin(y) + np.cos(2 * x + y) + np.sin(x - 3 * y)


def patch(x, y):
    return 1 + 0.5 * np.cos(x / 2) * np.cos(y) + 0.3 * np.cos(3 * x / 2)


PROBLEMS = [
    Problem("burgers", (63,), FLUID, 0.5, wave, 1e-4, 10_000, 1, 32),
    Problem("burgers", (1023,), FLUID, 0.5, wave, 2e-7, 4000, 1, 8),
    Problem("navier_stokes", (21, 21), FLUID, 1.0, eddies, 5e-4, 2000, 1, 8),
    Problem("navier_stokes", (171, 171), FLUID, 1.0, eddies, 5e-6, 400, 1, 1),
    Problem("logistic", (16, 16), BLOOM, 1.0, patch, 1e-3, 4000, 1, 4),
    Problem("logistic", (128, 128), BLOOM, 1.0, patch, 1e-4, 500, 1, 1),
]


def model_table(problem: Problem) -> dict:
    table = {"name": problem.name, "lengths": [SIDE] * len(problem.modes), "modes": problem.modes}
    if problem.name == "logistic":
        return table | {"gamma": problem.gamma, "flow": pyspde.flows.cellular()}
    return table | {"gamma": problem.gamma, "boundary": "periodic"}


def with_pyspde(problem: Problem) -> np.ndarray:
    settings = {key: getattr(problem, key) for key in ("dt", "steps", "every", "initial")}
    study = pyspde.Study(
        seed=1,
        replications=problem.replications,
        model=model_table(problem),
        parameters=problem.values,
        simulate=settings | {"scheme": "heun"},
    )
    with tempfile.TemporaryDirectory() as folder:
        return np.array(study.run(folder, threads=1).estimate[0, :, 0])


def noiseless(problem: Problem, shorter: int):
    """The field at the end, as a function of positions along each axis."""
    table = model_table(problem)
    make = getattr(pyspde.models, table.pop("name"))
    basis = pyspde.Basis(*(table.pop(k, "neumann") for k in ("lengths", "modes", "boundary")))
    steps = problem.steps * shorter
    path = pyspde.simulate(
        make(basis, **table),
        problem.values,
        dt=problem.dt / shorter,
        steps=steps,
        every=steps,
        seed=1,
        initial=problem.initial,
        scheme="heun",
    )
    return lambda x: pyspde.grids.evaluate(path.basis, path.coefficients[-1], [x] * basis.dimension)


def errors(problem: Problem, with_py_pde: bool) -> dict[str, float]:
    quiet = replace(problem, values=problem.values | {"sigma": 0.0}, replications=1)
    quiet = replace(quiet, steps=quiet.steps // 10)
    exact, x = noiseless(quiet, 8), np.linspace(0, SIDE, 50)
    ends = {name: (x, make(quiet)(1)[1](x)) for name, make in peers.in_jax(problem).items()}
    ends["pyspde"] = x, noiseless(quiet, 1)(x)
    if with_py_pde:
        ends["py-pde"] = peers.with_py_pde(quiet, 2)(quiet.dt * quiet.steps)
    return {
        name: np.linalg.norm(field - exact(at)) / np.linalg.norm(exact(at))
        for name, (at, field) in ends.items()
    }


def compare(problem: Problem, rounds: int, with_py_pde: bool) -> None:
    jobs, shares = {}, {}
    for every in (1, 10):
        own = replace(problem, every=every)
        jobs["pyspde", every] = partial(with_pyspde, own)
        for name, make in peers.in_jax(problem).items():
            jobs[name, every] = partial(lambda study: study(1)[0], make(own))
    if with_py_pde:
        path = peers.with_py_pde(problem, 2)
        jobs["py-pde", 1] = partial(path, problem.dt * problem.steps / 10)
        shares["py-pde"] = 0.1 / problem.replications
    timings, error = fastest(jobs, max(rounds, 2)), errors(problem, with_py_pde)
    size = " x ".join(map(str, problem.modes))
    print(f"\n{problem.name}, {size} modes: ns per mode-step (time / ours), with a frame every")
    print(f"{'':16}{'step':>18}{'10 steps':>18}{'error':>10}{'estimate':>10}")
    work = np.prod(problem.modes) * problem.steps * problem.replications
    for name in dict.fromkeys(name for name, _ in jobs):
        line = f"{name:16}"
        for every in (1, 10):
            seconds = timings.get((name, every), timings[name, 1])[0] / shares.get(name, 1)
            line += f"{1e9 * seconds / work:10.1f} ({seconds / timings['pyspde', every][0]:5.1f})"
        mean = "" if name == "py-pde" else f"{timings[name, 1][1].mean():10.4f}"
        print(f"{line}{error[name]:10.1e}{mean}", flush=True)


def main(rounds: int) -> None:
    only = os.environ.get("BENCHMARK_ONLY", "").split(",")
    named = [problem for problem in PROBLEMS if problem.name in only]
    for problem in named or PROBLEMS:
        compare(problem, rounds, "jax" not in only)
