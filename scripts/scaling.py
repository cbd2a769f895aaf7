"""Strong and weak scaling of a study over a list of rank counts, as a table and a plot.

    python scripts/scaling.py examples/slides.toml --out out/scaling --ranks 1 2 4

Strong scaling keeps the study as it is. Weak scaling gives each rank the same work, reaching the
whole study at the largest count. Each rank runs one thread.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import pyspde

PROJECTED_RANKS = 1024
PROJECTED_SECONDS = 600
TASK_SECONDS = 1.0  # The length that the scheduler aims for in a long job.


def measure(options: argparse.Namespace, ranks: int, replications: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        timing, folder = Path(scratch, "timing.json"), Path(scratch, "study")
        command = [
            *shlex.split(options.launcher), str(ranks), sys.executable, "-m", "pyspde", "run",
            options.study, "--out", folder, "--threads", "1", "--replications", str(replications),
            "--timing", timing,
        ]  # fmt: skip
        start = time.perf_counter()
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"Error: this failed: {shlex.join(map(str, command))}")
        wall = time.perf_counter() - start
        spent = json.loads(timing.read_text())
        if spent["ranks"] != ranks:
            sys.exit(f"Error: the launcher started {spent['ranks']} ranks, not {ranks}.")
        return {
            "replications": spent["replications"],
            "seconds": wall,
            "start_up_seconds": wall - spent["seconds"],
            "serial_seconds": spent["serial_seconds"],
            "busy_seconds": spent["busy_seconds"],
            "waiting": spent["waiting"],
            "rank_zero_seconds_per_task": spent["seconds_per_task"] or float("nan"),
            "bytes_per_result": (folder / "study.journal").stat().st_size / spent["replications"],
            "worker_peak_mb": max(spent["peak_bytes"][1:], default=float("nan")) / 1e6,
        }


def scaling_table(options: argparse.Namespace, replications: int) -> pd.DataFrame:
    counts = sorted(set(options.ranks))
    each = max(1, replications // counts[-1])
    sizes = {("strong", n): replications for n in counts} | {("weak", n): each * n for n in counts}
    runs: dict[tuple[int, int], list[dict[str, float]]] = {
        (ranks, size): [] for (_, ranks), size in sizes.items()
    }
    # Repeats are interleaved, so that a slow spell of the machine falls on every count.
    for _ in range(options.repeats):
        for (ranks, size), measured in runs.items():
            measured.append(measure(options, ranks, size))
    table = pd.DataFrame(
        {"scaling": kind, "ranks": ranks, **pd.DataFrame(runs[ranks, size]).median()}
        for (kind, ranks), size in sizes.items()
    )
    rate = table.replications / table.seconds
    table.insert(2, "speed_up", counts[0] * rate / rate.groupby(table.scaling).transform("first"))
    table.insert(3, "efficiency", table.speed_up / table.ranks)
    return table.astype({"replications": int})


def plot(table: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    speed_up, efficiency, waiting = figure.subplots(1, 3, sharex=True)
    counts = sorted(set(table.ranks))
    speed_up.plot(counts, counts, "k:", label="ideal")
    efficiency.axhline(100, color="k", linestyle=":")
    for kind, rows in table.groupby("scaling"):
        speed_up.plot(rows.ranks, rows.speed_up, "o-", label=kind)
        efficiency.plot(rows.ranks, 100 * rows.efficiency, "o-")
        waiting.plot(rows.ranks, 100 * rows.waiting, "o-")
    speed_up.set(title="Speed-up", xscale="log", yscale="log")
    speed_up.set_yticks(counts, labels=map(str, counts))
    speed_up.legend()
    efficiency.set(title="Efficiency (%)", ylim=(0, 110))
    waiting.set(title="Time spent waiting (%)", ylim=(0, None))
    for axes in figure.axes:
        axes.set_xticks(counts, labels=map(str, counts))
        axes.set_xlabel("ranks")
        axes.minorticks_off()
    figure.savefig(path, dpi=130)


def projection(table: pd.DataFrame) -> str:
    """Ten minutes of the same study on 1024 ranks, from the largest strong run.

    The job also pays the start-up, one task of imbalance at the end, and rank zero's reading and
    writing, taken to grow with the number of results. Rank zero limits the rate of tasks.
    """
    run = table[table.scaling == "strong"].iloc[-1]
    load = PROJECTED_RANKS * run.rank_zero_seconds_per_task / TASK_SECONDS
    results = PROJECTED_RANKS * PROJECTED_SECONDS * run.replications / run.busy_seconds
    serial = run.serial_seconds + results * run.serial_seconds_per_result
    seconds = PROJECTED_SECONDS * max(1, load) + run.start_up_seconds + serial + TASK_SECONDS
    return (
        f"Projection, not a measurement, for {PROJECTED_SECONDS} s of work on each of "
        f"{PROJECTED_RANKS} ranks: rank zero spends {load:.0%} of a core on tasks, takes in "
        f"{results * run.bytes_per_result / PROJECTED_SECONDS / 1e6:.1f} MB/s and writes for "
        f"{serial:.0f} s at the end. Efficiency: {PROJECTED_SECONDS / seconds:.1%}."
    )


def seconds_to_write_a_result(folder: Path) -> float:
    """Rank zero's serial time for each replication, from a study of many cheap ones."""
    count = 500_000
    study = pyspde.Study(
        seed=1,
        replications=count,
        model={"name": "heat", "lengths": [1], "modes": [4], "damping": True},
        parameters={"diffusivity": 0.1, "damping": 1.0, "sigma": 1.0},
        simulate={"dt": 0.001, "steps": 20, "scheme": "euler"},
        estimate={"method": "ito"},
    )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        return study.run(scratch).timing.serial_seconds / count


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="folder for the table and plot")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--replications", type=int, help="in place of the file's number")
    parser.add_argument("--repeats", type=int, default=1, help="the median is kept")
    parser.add_argument("--launcher", default="mpirun -n", help="what comes before the count")
    options = parser.parse_args()
    if min(*options.ranks, options.repeats) < 1:
        parser.error("--ranks and --repeats take numbers from 1")
    if (options.out / "scaling.csv").exists():
        parser.error(f"{options.out} holds a scaling.csv already; choose another --out")
    try:
        study = pyspde.Study.from_toml(options.study, replications=options.replications)
        options.out.mkdir(parents=True, exist_ok=True)
    except (pyspde.InputError, OSError) as error:
        parser.error(str(error))

    table = scaling_table(options, study.manifest.replications)
    table["serial_seconds_per_result"] = seconds_to_write_a_result(options.out)
    table.to_csv(options.out / "scaling.csv", index=False)
    plot(table, options.out / "scaling.png")
    print(table.loc[:, "scaling":"waiting"].to_string(index=False, float_format="{:.3f}".format))
    if table.rank_zero_seconds_per_task.notna().any():
        print(projection(table))


if __name__ == "__main__":
    main()
