"""What the study driver itself costs, in two extremes.

    python scripts/overhead.py million                # a million cheap replications, one thread
    mpirun -n 16 python scripts/overhead.py crowd     # 64 threads a rank, which sleep

In `crowd` the estimator sleeps instead of computing, so that a workstation can put the load of a
thousand workers on rank zero: one result a second from each.
"""

import argparse
import tempfile
import time

import netCDF4  # noqa: F401  (Loaded now, so that only data counts as growth.)
import psutil

import pyspde


def sleeper(model: pyspde.Model, path: pyspde.Path) -> dict[str, float]:
    time.sleep(1)
    return dict.fromkeys(model.parameters, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("extreme", choices=["million", "crowd"])
    is_crowd = parser.parse_args().extreme == "crowd"
    study = pyspde.Study(
        seed=1,
        replications=60 * 1024 if is_crowd else 1_000_000,
        model={
            "name": "advection_diffusion",
            "lengths": [5, 5],
            "modes": [4, 4],
            "flow": {"name": "cellular"},
        },
        parameters={"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0},
        simulate={"dt": 0.01, "steps": 100, "scheme": "euler"},
        estimate={"method": sleeper if is_crowd else "ito"},
    )
    before = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as out:
        results = study.run(out, threads=64 if is_crowd else 1)
    if results is None:
        return
    spent = results.timing
    held = results.estimate.nbytes + results.stderr.nbytes + results.status.nbytes
    print(
        f"{spent.replications:,} replications in {spent.tasks:,} tasks on {spent.threads} threads: "
        f"{spent.seconds:.2f} s, of which {spent.waiting:.1%} outside tasks.\n"
        f"Rank zero grew by {(spent.peak_bytes[0] - before) / 1e6:.0f} MB, "
        f"for {held / 1e6:.0f} MB of results."
    )
    if spent.seconds_per_task:
        print(f"Rank zero spent {spent.seconds_per_task * 1e6:.0f} µs on each task.")


if __name__ == "__main__":
    main()
