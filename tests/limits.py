"""Asks for more than each stated limit, with little memory and time. Prints what gets through."""

import resource
import signal

import numpy as np
import xarray as xr

import pyspde
from pyspde import Basis, Path, Study, estimate, flows, models, profiles, simulate, theory

GIGABYTES, SECONDS = 3, 10
UNIT = {"diffusivity": 1.0, "sigma": 1.0}
FLOWING = UNIT | {"advection": 1.0}
LINE = models.heat(Basis(1, 8, "dirichlet"))
SHORT = {"dt": 0.1, "steps": 10, "seed": 1}
TABLES = {
    "seed": 1,
    "replications": 1,
    "model": {"name": "heat", "lengths": [1], "modes": [8]},
    "parameters": UNIT,
    "simulate": {"dt": 0.1, "steps": 10},
}


def gyre(side):
    return models.advection_diffusion(Basis((5, 5), (side, side)), flow=flows.cellular())


def record(frames, cells):
    """It takes no memory until it is read."""
    values = np.broadcast_to(np.float32(1), (frames, cells, cells))
    coordinates = {"time": np.arange(frames), "x": np.arange(cells), "y": np.arange(cells)}
    return xr.DataArray(values, coordinates)


def coarse_fit(model):
    frames = np.random.default_rng(0).standard_normal((9, model.basis.size))
    return estimate(model, Path(model.basis, np.arange(9), frames, complete=True))


def by(method, **options):
    return estimate(LINE, simulate(LINE, UNIT, **SHORT), method=method, **options)


def study(**tables):
    return Study(**TABLES | tables)


REQUESTS = {
    "modes": lambda: Basis((1, 1), (5000, 5000)),
    "a model's memory": lambda: simulate(gyre(4000), FLOWING, **SHORT),
    "steps": lambda: simulate(LINE, UNIT, dt=1, steps=10**14, every=10**14, seed=1),
    "sub-steps": lambda: simulate(gyre(120), FLOWING, dt=1e9, steps=10**4, every=10**4, seed=1),
    "a path's memory": lambda: simulate(LINE, UNIT, dt=1, steps=10**8, seed=1),
    "a field's memory": lambda: simulate(gyre(4), FLOWING, **SHORT).field(10**5),
    "given noise": lambda: pyspde.brownian_motion(LINE.basis, dt=1, steps=10**9, seed=1),
    "the exact scheme": lambda: simulate(gyre(120), FLOWING, scheme="exact", **SHORT),
    "a stationary start": lambda: simulate(gyre(120), FLOWING, initial="stationary", **SHORT),
    "the exact likelihood": lambda: coarse_fit(gyre(120)),
    "exact moments": lambda: theory.moments(gyre(120), FLOWING, time=1),
    "exact information": lambda: theory.information(gyre(120), FLOWING, duration=1),
    "half-waves": lambda: flows.cellular(10**6, 1),
    "a varying reaction": lambda: models.heat(Basis(1, 10**5), reaction=np.cos).couplings,
    "fractional noise": lambda: simulate(
        models.heat(LINE.basis, hurst=0.7), UNIT, dt=1, steps=10**8, every=10**8, seed=1
    ),
    "a random parameter": lambda: simulate(
        LINE,
        UNIT | {"diffusivity": profiles.gaussian(1, volatility=1)},
        dt=1, steps=10**9, every=10**9, seed=1,
    ),
    "windows": lambda: by("local", windows=10**4),
    "a sieve's size": lambda: by("sieve", size=1000),
    "times of a curve": lambda: by("local", times=np.linspace(0, 1, 10**4)),
    "points": lambda: simulate(LINE, UNIT, points=10**8, **SHORT),
    "values at points": lambda: simulate(LINE, UNIT, points=10**4, dt=1, steps=10**6, seed=1),
    "modes at points": lambda: simulate(LINE, UNIT, points=[0.123], dt=1e-16, steps=10, seed=1),
    "a nonlinear grid": lambda: simulate(
        models.navier_stokes(Basis((1, 1), (4000, 4000), "periodic")), UNIT, **SHORT
    ),
    "replications": lambda: study(replications=2**31),
    "cases": lambda: study(sweep={"seed": [*range(400)], "parameters.sigma": [*range(1, 400)]}),
    "pooled paths": lambda: study(simulate={"dt": 1, "steps": 1, "paths": 10**7}),
    "cells": lambda: pyspde.fit(record(3, 6000)),
    "frames": lambda: pyspde.fit(record(10**7 + 1, 4)),
    "fitted modes": lambda: pyspde.fit(record(3, 200), modes=(50, 50)),
}  # fmt: skip


def too_slow(number, frame):
    raise TimeoutError


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (GIGABYTES << 30, GIGABYTES << 30))
    # Processor time, which other jobs on the machine do not use up.
    signal.signal(signal.SIGPROF, too_slow)
    for name, request in REQUESTS.items():
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            request()
            print(name, "was accepted")
        except pyspde.InputError:
            pass
        except (TimeoutError, MemoryError) as error:
            print(name, repr(error))
    print(len(REQUESTS), "asked")
