"""Example studies through Python, the shell and mpirun, at each SIMD level. Give `--cores 2`."""

import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
from functools import partial

from timing import fastest

import pyspde

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
PROGRAMS = pathlib.Path(sys.executable).parent
# One for each way of stepping and of fitting.
STUDIES = """demo spectral/modified spectral/bayes spectral/trajectory
spectral/varying spectral/filter spectral/fractional nonlinear/burgers
nonlinear/navier_stokes nonlinear/logistic nonlinear/moving_flow nonlinear/bilinear
points/double-increments points/lattice points/local-2d
points/profile-from-sensors"""
SECONDS = 4


def in_python(file: pathlib.Path, count: int, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pyspde.Study.from_toml(file, replications=count).run(folder, threads=threads)


def in_shell(file: pathlib.Path, count: int, ranks: int = 0, **variables: str) -> None:
    launcher = [shutil.which("mpirun", path=PROGRAMS) or "mpirun", "-n", str(ranks)] * (ranks > 0)
    with tempfile.TemporaryDirectory() as folder:
        words = ["run", file, "--out", folder, "--replications", str(count), "--threads", "1"]
        command, environment = [*launcher, PROGRAMS / "pyspde", *words], os.environ | variables
        subprocess.run(command, env=environment, input="", capture_output=True, check=True)


def replications(file: pathlib.Path) -> int:
    """As many as take about `SECONDS` on one thread, beyond the set-up."""

    def seconds(count: int) -> float:
        return fastest({"": partial(in_python, file, count, 1)}, 1)[""][0]

    count, least = 8, seconds(2)
    while (extra := seconds(count) - least) < SECONDS / 8:
        count *= 4
    return 2 * max(1, round((count - 2) * SECONDS / extra / 2))


def narrower_levels() -> list[str]:
    levels, runs = [], partial(subprocess.run, [PROGRAMS / "pyspde", "info"], capture_output=True)
    for level in "baseline", "avx2", "avx512":
        levels += [level] * (not runs(env=os.environ | {"PYSPDE_SIMD": level}).returncode)
    return levels[:-1]


def main(rounds: int) -> None:
    levels = narrower_levels()
    print("Seconds from Python on one thread, then speed-ups: by two threads from Python, and over")
    print("the shell on one thread, by two ranks and by each narrower SIMD level.")
    print(f"{'study':30}replications  Python   shell threads   ranks", *levels)
    for name in STUDIES.split():
        file = EXAMPLES / f"{name}.toml"
        count = replications(file)
        jobs = {f"{n} threads": partial(in_python, file, count, n) for n in (1, 2)}
        jobs |= {f"{n} ranks": partial(in_shell, file, count, n) for n in (0, 2)}
        jobs |= {level: partial(in_shell, file, count, PYSPDE_SIMD=level) for level in levels}
        python, threads, shell, *others = (s for s, _ in fastest(jobs, rounds).values())
        figures = python, shell, python / threads, *(shell / seconds for seconds in others)
        print(f"{name:30}{count:12}", *(f"{figure:7.2f}" for figure in figures), flush=True)
