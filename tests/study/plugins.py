"""A user's module of models and estimators. The environment tells them how to misbehave."""

import os
import signal
import time
from pathlib import Path

import threadpoolctl

import pyspde


def damped(basis, *, power=1.0):
    terms = {"diffusivity": lambda basis: -(basis.eigenvalues**power)}
    return pyspde.Model(basis, terms, gamma=0.0)


def last_value(model, path):
    """The path's fingerprint, as an estimate."""
    value = float(path.coefficients[-1, 0])
    if repr(value) == os.environ.get("FAIL_AT"):
        raise ValueError("no estimate for this one")
    if log := os.environ.get("CALL_LOG"):
        with Path(log).open("a") as file:
            print(os.getpid(), file=file)
    time.sleep(float(os.environ.get("SLEEP", 0)))
    if rank() == os.environ.get("EXIT_ON_RANK"):
        raise SystemExit(3)
    if rank() == os.environ.get("KILL_RANK"):
        os.kill(os.getpid(), signal.SIGKILL)
    return dict.fromkeys(model.parameters, (value, 1.0))


def blas_threads(model, path):
    most = max(
        pool["num_threads"]
        for pool in threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    )
    return dict.fromkeys(model.parameters, float(most))


def rank():
    names = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
    return next((os.environ[name] for name in names if name in os.environ), "0")
