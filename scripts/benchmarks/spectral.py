"""The survey's spectral methods through `Study.run`, beside Numba and NumPy."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import spectral_peers as peers
from timing import fastest

import pyspde

CURVE = {"name": "polynomial", "coefficients": [1, 0, 0.5]}
HIDDEN = {"name": "gaussian", "mean": 1, "sd": 0.1, "volatility": 0.3, "reversion": 2}
MIDDLE = {"times": [0.5]}
NORMAL = {"diffusivity": {"name": "norm", "loc": 1, "scale": 0.2}}
GAMMA = {"diffusivity": {"name": "gamma", "a": 4, "scale": 0.25}}
# Each method's [estimate] table, what else differs in its study, and its peer.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any], Callable[..., np.ndarray]]] = {
    "modified": ({"method": "modified", "alpha": 0.5}, {}, peers.modified),
    "energy": ({"method": "energy"}, {"paths": 10}, peers.energy),
    "trajectory": ({"method": "trajectory"}, {}, peers.trajectory),
    "bayes, normal": ({"method": "bayes", "prior": NORMAL}, {}, peers.conjugate),
    "bayes, gamma": ({"method": "bayes", "prior": GAMMA}, {}, peers.quadrature),
    "likelihood_ratio": (
        {"method": "likelihood_ratio", "null": 1, "alternative": 1.2},
        {},
        peers.ratio,
    ),
    "local": ({"method": "local", "bandwidth": 0.15, **MIDDLE}, {"truth": CURVE}, peers.local),
    "sieve": ({"method": "sieve", "size": 3, **MIDDLE}, {"truth": CURVE}, peers.sieve),
    "kernel": ({"method": "kernel", "bandwidth": 0.15, **MIDDLE}, {"truth": CURVE}, peers.kernel),
    "filter": (
        {"method": "filter", "process": HIDDEN, "times": [1]},
        {"truth": HIDDEN},
        peers.filtered,
    ),
    "fractional": ({}, {"hurst": 0.7}, peers.fractional),
}


def with_pyspde(
    modes: int,
    steps: int,
    count: int,
    estimate: dict[str, Any],
    truth: Any = 1,
    paths: int = 1,
    hurst: float = 0.5,
) -> np.ndarray:
    basis = {"lengths": [np.pi], "modes": [modes], "boundary": "dirichlet"}
    study = pyspde.Study(
        seed=1,
        replications=count // paths,
        model={"name": "heat", "hurst": hurst, **basis},
        parameters={"diffusivity": truth, "sigma": 1},
        simulate={"dt": 1 / steps, "steps": steps, "paths": paths},
        estimate=estimate,
    )
    with tempfile.TemporaryDirectory() as folder:
        return np.array(study.run(folder, threads=1).estimate[0, :, 0])


def heat(modes: int, steps: int, count: int, rounds: int) -> None:
    jobs = {
        "pyspde, defaults": (partial(with_pyspde, modes, steps, estimate={}), count),
        "Numba, one fused loop": (partial(peers.with_numba, modes, steps, fused=True), count // 8),
        "Numba, two loops": (partial(peers.with_numba, modes, steps, fused=False), count // 8),
    }
    timings = fastest({name: partial(job, size) for name, (job, size) in jobs.items()}, rounds)
    costs = {name: timings[name][0] / size / steps / modes for name, (_, size) in jobs.items()}
    print(f"\n{modes:6} modes            ns per mode-step  time / ours  mean estimate")
    for name, cost in costs.items():
        ratio = cost / costs["pyspde, defaults"]
        print(f"{name:24}{cost * 1e9:16.2f}{ratio:13.1f}{timings[name][1].mean():15.4f}")


def methods(modes: int, steps: int, count: int, rounds: int) -> None:
    print(f"\n{modes} modes, {steps} steps   ns per mode-step  NumPy / ours  mean estimates")
    for name, (estimate, changes, peer) in METHODS.items():
        size = modes, steps, count // (5 if "hurst" in changes else 1)
        jobs = {
            "ours": partial(with_pyspde, *size, estimate | {"known": {"sigma": 1}}, **changes),
            "peer": partial(peer, *size),
        }
        (ours, values), (theirs, others) = fastest(jobs, rounds).values()
        cost = ours / np.prod(size) * 1e9
        print(
            f"{name:24}{cost:14.2f}{theirs / ours:14.1f}  {values.mean():.3f}, {others.mean():.3f}"
        )


def main(rounds: int) -> None:
    heat(20, 4000, 4000, rounds)
    heat(20_000, 4000, 8, rounds)
    methods(10, 4000, 1000, rounds)
    methods(100, 4000, 100, rounds)
