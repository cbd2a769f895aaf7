"""Default settings at every size and through each interface. Give it `--cores 2`."""

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial

import psutil
from timing import fastest

import pyspde

TRUTH = {"diffusivity": 0.1, "advection": 0.1, "sigma": 1.0}
SIZES = (5, 5), (7, 3), (20, 20), (13, 27), (64, 64), (100, 37), (128, 128), (256, 256), (512, 512)
PROGRAMS = pathlib.Path(sys.executable).parent
STUDY = """seed = 1
replications = {count}
[model]
name = "advection_diffusion"
lengths = [5, 5]
modes = {modes}
flow = {{ name = "cellular" }}
[parameters]
diffusivity = 0.1
advection = 0.1
sigma = 1.0
[simulate]
dt = {dt}
steps = {steps}
"""


def small_step(modes: tuple[int, int]) -> float:
    return 1e-6 * min(1, (64 / max(modes)) ** 2)


def written(folder: str, modes: tuple[int, int], steps: int, count: int) -> pathlib.Path:
    file = pathlib.Path(folder) / "study.toml"
    file.write_text(
        STUDY.format(modes=json.dumps(modes), dt=small_step(modes), steps=steps, count=count)
    )
    return file


def in_python(modes: tuple[int, int], steps: int, count: int, threads: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = pyspde.Study.from_toml(written(folder, modes, steps, count)).run(
            f"{folder}/out", threads=threads
        )
        assert not results.failures(), results.failures()


def in_shell(modes: tuple[int, int], steps: int, count: int, ranks: int = 0) -> float:
    """Returns the peak memory of the process that it starts, in MB."""
    launcher = [shutil.which("mpirun", path=PROGRAMS) or "mpirun", "-n", str(ranks)] * (ranks > 0)
    with tempfile.TemporaryDirectory() as folder:
        words = ["run", written(folder, modes, steps, count), "--out", f"{folder}/out"]
        command, peak = [*launcher, PROGRAMS / "pyspde", *words], 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            time.sleep(0.05)
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
        assert not process.returncode
    return peak / 1e6


def by_size(rounds: int) -> None:
    print("modes        ns per mode-step  over 20 x 20")
    jobs, work = {}, {}
    for modes in SIZES:
        size = modes[0] * modes[1] - 1
        steps = min(50_000, int(1e9 / size))
        count = max(1, int(2e8 / size / steps))
        jobs[modes], work[modes] = partial(in_python, modes, steps, count), size * steps * count
    costs = {modes: seconds / work[modes] for modes, (seconds, _) in fastest(jobs, rounds).items()}
    for modes, cost in costs.items():
        print(f"{modes!s:12}{cost * 1e9:17.2f}{cost / costs[20, 20]:14.2f}")


def one_path(modes: tuple[int, int], dt: float, steps: int, every: int, threads: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    model = pyspde.models.advection_diffusion(
        pyspde.Basis((5, 5), modes), flow=pyspde.flows.cellular()
    )
    pyspde.simulate(model, TRUTH, dt=dt, steps=steps, every=every, seed=1, progress=False)
    del os.environ["OMP_NUM_THREADS"]


def by_threads(rounds: int) -> None:
    print("\none path                              one core, s  speed-up on two")
    cases = {
        "128 x 128, small steps": partial(one_path, (128, 128), 1e-7, 100_000, 1000),
        "256 x 256, small steps": partial(one_path, (256, 256), 1e-8, 30_000, 1000),
        "256 x 256, dt = 0.01": partial(one_path, (256, 256), 0.01, 600, 1),
        "512 x 512, small steps": partial(one_path, (512, 512), 1e-9, 15_000, 1000),
        "256 x 256, a study of one replication": partial(in_python, (256, 256), 30_000, 1),
    }
    for name, job in cases.items():
        (one, _), (two, _) = fastest({str(n): partial(job, n) for n in (1, 2)}, rounds).values()
        print(f"{name:38}{one:11.2f}{one / two:17.2f}")


def by_interface() -> None:
    print("\nmodes, steps, replications      Python, s  shell, s  mpirun, s  shell, MB")
    for size in [
        ((20, 20), 10, 1),
        ((20, 20), 50_000, 10),
        ((20, 20), 500_000, 10),
        ((20, 20), 50_000, 100),
        ((64, 63), 50_000, 10),
        ((5, 5), 10**8, 1),
        ((5, 5), 10, 1000),
    ]:
        jobs = {
            "Python": partial(in_python, *size, 2),
            "shell": partial(in_shell, *size),
            "mpirun": partial(in_shell, *size, 2),
        }
        (python, _), (shell, memory), (mpi, _) = fastest(jobs, 1).values()
        print(f"{size!s:32}{python:9.2f}{shell:10.2f}{mpi:11.2f}{memory:11.0f}")


def start_up() -> None:
    for words in [sys.executable, "-c", "import pyspde"], [PROGRAMS / "pyspde", "--help"]:
        start = time.perf_counter()
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        print(f"{words[-1]:16}{time.perf_counter() - start:.2f} s")


def main(rounds: int) -> None:
    start_up()
    by_size(rounds)
    by_threads(rounds)
    by_interface()
