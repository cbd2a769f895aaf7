import pathlib

import pytest

import pyspde
from study.support import find_mpi, run_command, succeeds

EXAMPLES = sorted((pathlib.Path(__file__).parents[2] / "examples/points").glob("*.toml"))


def run(command, file, *options):
    assert command("run", file, "--out", "out", *options).exit_code == 0
    results = pyspde.study.load("out")
    assert results.complete
    assert not results.failures()
    return results.summary()


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_examples_run(command, file):
    assert run(command, file, "--replications", 2, "--threads", 1)["mean"].notna().all()


@pytest.mark.full_size
@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_coverage_at_full_size(command, file):
    assert run(command, file)["coverage"].dropna().between(0.925, 0.975).all()


def test_two_ranks_give_the_bytes_of_one_thread(command):
    file, options = EXAMPLES[0].with_stem("double-increments"), ("--replications", 6)
    run(command, file, *options, "--threads", 1)
    launch = find_mpi("mpich").command(2, run_command(file, "ranks", *options))
    succeeds(launch, MPI4PY_RC_INITIALIZE="true")
    alone, ranks = (pathlib.Path(name, "results.nc").read_bytes() for name in ("out", "ranks"))
    assert alone == ranks
