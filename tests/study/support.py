"""Small studies, and ways to run them in other processes."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from pyspde import InputError, Study
from pyspde.study import load

ROOT = Path(__file__).parents[2]
PYSPDE = [sys.executable, "-m", "pyspde"]
PATIENCE = 90

STUDY = """\
seed = 1
replications = 7

[model]
name = "advection_diffusion"
lengths = [5, 5]
modes = [4, 3]
gamma = 0.5
flow = { name = "cellular", r = 1, s = 1 }

[parameters]
diffusivity = 0.1
advection = 0.1
sigma = 1.0

[simulate]
dt = 0.01
steps = 200
scheme = "euler"

[estimate]
method = "ito"
"""
SWEEP = '[sweep]\n"simulate.steps" = [20, 200, 20000]\n'
OWN_ESTIMATOR = {'"ito"': '"plugins:last_value"'}


def write_study(folder, changes=None, extra="", name="study.toml"):
    """The study above, with some of its text replaced, and the user's module beside it."""
    text = STUDY
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    shutil.copy(Path(__file__).with_name("plugins.py"), folder)
    path = folder / name
    path.write_text(text + extra, encoding="utf-8")
    return path


def replications(count):
    return {"replications = 7": f"replications = {count}"}


def outputs(folder):
    return {name: (folder / name).read_bytes() for name in ("results.nc", "summary.csv")}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def reference(study):
    """The files of an unbroken run on one thread."""
    folder = study.with_suffix(".reference")
    Study.from_toml(study).run(folder, threads=1)
    return outputs(folder)


def finished(folder):
    try:
        return load(folder).finished
    except InputError:
        return 0


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


@contextlib.contextmanager
def started(command, cwd=None, **environment):
    """A process which, with its children, does not outlive the block."""
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()
                process.kill()


def ended(process, patience=PATIENCE):
    stdout, stderr = process.communicate(timeout=patience)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def call(command, cwd=None, patience=PATIENCE, **environment):
    with started(command, cwd, **environment) as process:
        return ended(process, patience)


def succeeds(command, **options):
    result = call(command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_command(study, out, *options):
    return [*PYSPDE, "run", study, "--out", out, *options]


def unavailable(reason):
    if os.environ.get("PYSPDE_TEST_CLUSTER") == "required":
        pytest.fail(reason)
    pytest.skip(reason)


@dataclass
class Mpi:
    mpirun: str
    slurm_type: str
    environment: dict = field(default_factory=dict)

    def command(self, ranks, command):
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        return ["env", *settings, self.mpirun, "-n", ranks, *command]


def find_mpi(name):
    if name == "mpich":
        if not (mpirun := shutil.which("mpirun", path=Path(sys.executable).parent)):
            unavailable("MPICH is not in this environment: install the `mpi` extra")
        return Mpi(mpirun, "pmi2")
    if not (mpirun := shutil.which("mpirun.openmpi")):
        unavailable("Open MPI is not installed: Debian's openmpi-bin has it")
    environment = {
        "MPI4PY_LIBMPI": "libmpi.so.40",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    return Mpi(mpirun, "pmix", environment)
