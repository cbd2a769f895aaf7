"""Kill a study at random, again and again, and compare its results with an unbroken run's.

    python scripts/soak.py --kills 100 --seed 1

Each launch has 1 to 4 ranks of 1 or 2 threads. SIGKILL goes to a worker, rank zero or the
launcher; one time in four the end of the journal or the checkpoint is then torn off.
"""

import argparse
import contextlib
import filecmp
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

# Costs differ 10,000 times. The longest replication takes seconds, and so is checkpointed.
STUDY = """
seed = 7
replications = {replications}
model = {{ name = "advection_diffusion", lengths = [5, 5], flow = {{ name = "cellular" }} }}
parameters = {{ diffusivity = 0.1, advection = 0.5, sigma = 1.0 }}
simulate = {{ dt = 1e-5, scheme = "euler" }}
estimate = {{ method = "ito" }}
sweep = {{ "model.modes" = [[4, 4], [12, 12]], "simulate.steps" = {steps} }}
"""
STUDIES = {
    "many": STUDY.format(replications=1000, steps=[200, 2000, 50_000]),
    "long": STUDY.format(replications=1, steps=[2000, 40_000_000]),
}
EXIT_SECONDS = 30


def launch(study: Path, out: Path, ranks: int, threads: int) -> psutil.Popen:
    command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "pyspde", "run", study]
    with study.with_suffix(".log").open("w") as log:
        return psutil.Popen(
            [*command, "--out", out, "--threads", str(threads)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def kill(job: psutil.Popen, victim: str) -> bool:
    """Whether there was such a process to kill. None of the job's may be left running."""
    family = job.children(recursive=True)
    targets, segments = {"launcher": job}, set()
    with contextlib.suppress(psutil.Error):
        for process in family:
            environment = process.environ()
            if rank := environment.get("PMI_RANK") or environment.get("OMPI_COMM_WORLD_RANK"):
                targets.setdefault("rank zero" if rank == "0" else "worker", process)
                segments.update(Path(mapping.path) for mapping in process.memory_maps())
    try:
        targets[victim].kill()
    except KeyError, psutil.NoSuchProcess:
        return False
    deadline = time.monotonic() + EXIT_SECONDS
    while running := [process for process in (job, *family) if is_running(process)]:
        if time.monotonic() > deadline:
            for process in running:
                process.kill()
            sys.exit(f"Error: {len(running)} processes outlived the {victim}.")
        time.sleep(0.05)
    job.wait()
    for segment in segments:  # A killed MPI job leaves its shared memory behind.
        if segment.parent == Path("/dev/shm"):
            segment.unlink(missing_ok=True)
    return True


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def tear(out: Path, chance: random.Random) -> bool:
    files = [path for path in sorted(out.glob("study.*")) if path.stat().st_size]
    if files:
        path = chance.choice(files)
        os.truncate(path, max(0, path.stat().st_size - chance.randint(1, 500)))
    return bool(files)


def finish(job: psutil.Popen, study: Path) -> None:
    if job.wait():
        sys.exit(f"Error: a run failed by itself:\n{study.with_suffix('.log').read_text()}")


def survive(study: Path, out: Path, chance: random.Random, tally: Counter, kills: int) -> None:
    """Run to the end, through kills for as long as more are wanted."""
    while True:
        ranks = chance.randint(1, 4)
        victim = chance.choice(["launcher", "rank zero", "worker"][: 2 + (ranks > 1)])
        job = launch(study, out, ranks, chance.randint(1, 2))
        try:
            job.wait(chance.uniform(0.3, 3.0 + 0.5 * ranks) if tally["kills"] < kills else None)
        except psutil.TimeoutExpired:
            if kill(job, victim):
                tally.update(["kills", victim])
                tally["torn files"] += chance.random() < 0.25 and tear(out, chance)
                continue
        return finish(job, study)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, tally = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        while tally["kills"] < options.kills:
            name = list(STUDIES)[tally["studies"] % len(STUDIES)]
            study, reference = Path(scratch, f"{name}.toml"), Path(scratch, name)
            if not study.exists():
                study.write_text(STUDIES[name])
                finish(launch(study, reference, 1, 2), study)
            out = Path(scratch, str(tally["studies"]))
            survive(study, out, chance, tally, options.kills)
            for file in ("results.nc", "summary.csv"):
                if not filecmp.cmp(out / file, reference / file, shallow=False):
                    sys.exit(f"Error: {file} differs from the unbroken run's after {dict(tally)}.")
            tally["studies"] += 1
            print(f"{tally['kills']} kills", file=sys.stderr, flush=True)
    counts = ", ".join(f"{name}: {count}" for name, count in sorted(tally.items()))
    print(f"Every study ended identical, byte for byte, to its unbroken run ({counts}).")


if __name__ == "__main__":
    main()
