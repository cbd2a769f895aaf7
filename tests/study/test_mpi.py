"""Studies under mpirun, with MPICH and with Open MPI."""

import signal
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

from pyspde import Study
from pyspde.study import load
from pyspde.study.resources import BLAS_VARIABLES
from study.support import (
    OWN_ESTIMATOR,
    ROOT,
    SWEEP,
    Mpi,
    call,
    ended,
    find_mpi,
    finished,
    outputs,
    reference,
    replications,
    run_command,
    started,
    succeeds,
    wait_until,
    write_study,
)


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


@pytest.mark.parametrize(
    ("ranks", "threads", "sweep"), [(2, 1, SWEEP), (3, 2, SWEEP), (8, 1, "")], ids=["2", "3x2", "8"]
)
def test_ranks_do_not_change_a_byte(mpi, tmp_path, out, ranks, threads, sweep):
    study = write_study(tmp_path, replications(5), sweep)
    result = succeeds(mpi.command(ranks, run_command(study, out, "--threads", threads)))
    assert outputs(out) == reference(study)
    assert result.stdout.count("parameter") == 1


@pytest.mark.slow
def test_neighbouring_seeds_share_no_path(mpich, tmp_path):
    values = set()
    for seed in (1, 2):
        changes = replications(8) | OWN_ESTIMATOR | {"seed = 1": f"seed = {seed}"}
        succeeds(
            mpich.command(4, run_command(write_study(tmp_path, changes), tmp_path / str(seed)))
        )
        values.update(load(tmp_path / str(seed)).estimate[0, :, 0])
    assert len(values) == 16


def test_every_rank_computes_and_a_failed_replication_is_recorded(mpi, tmp_path, out):
    study, log = write_study(tmp_path, OWN_ESTIMATOR), tmp_path / "calls"
    fourth = repr(float(Study.from_toml(study).replay(0, 4).coefficients[-1, 0]))
    command = mpi.command(3, run_command(study, out))
    result = succeeds(command, FAIL_AT=fourth, CALL_LOG=log, SLEEP=0.5)
    assert len(set(log.read_text().split())) == 3
    data, table = xr.load_dataset(out / "results.nc"), pd.read_csv(out / "summary.csv")
    assert np.flatnonzero(data.status[0]).tolist() == [4]
    assert "no estimate for this one" in data.reason[data.status[0, 4]].item()
    assert (set(table.failed), set(table.replications)) == ({1}, {7})
    assert "1 failed" in result.stderr


@pytest.mark.parametrize(
    ("changes", "folder", "environment", "status", "message"),
    [
        ({}, "study.toml/out", {}, 1, "Not a directory"),
        ({"steps": "stepz"}, "out", {}, 2, "stepz"),
        (OWN_ESTIMATOR, "out", {"EXIT_ON_RANK": 2}, 1, "rank 2 failed"),
    ],
)
def test_a_fatal_error_ends_all_ranks_with_one_message(
    mpi, tmp_path, changes, folder, environment, status, message
):
    command = mpi.command(3, run_command(write_study(tmp_path, changes), tmp_path / folder))
    result = call(command, **environment)
    assert result.returncode == status
    assert result.stderr.count("Error: ") == result.stderr.count(message) == 1
    assert "Traceback" not in result.stderr


def test_a_users_script_reports_an_error_once(mpi, tmp_path):
    code = "import sys, pyspde; pyspde.Study.from_toml(sys.argv[1]).run(sys.argv[1] + '/out')"
    result = call(mpi.command(3, python(code, write_study(tmp_path))))
    assert result.returncode == 1
    assert result.stderr.count("StudyError: cannot use") == 1


@pytest.mark.parametrize("imports", ["", ", mpi4py.MPI"])
def test_an_error_in_a_users_script_does_not_leave_ranks_waiting(mpi, tmp_path, out, imports):
    code = f"""
import os, sys, pyspde{imports}
study = pyspde.Study.from_toml(sys.argv[1])
if "1" in (os.getenv("PMI_RANK"), os.getenv("OMPI_COMM_WORLD_RANK")):
    raise KeyError("only here")
study.run(sys.argv[2])
"""
    result = call(mpi.command(2, python(code, write_study(tmp_path), out)))
    assert result.returncode != 0
    assert "only here" in result.stderr


def test_a_users_communicators_run_separate_studies(mpi, tmp_path):
    code = """
import sys, pyspde
from mpi4py import MPI
half = MPI.COMM_WORLD.rank % 2
comm = MPI.COMM_WORLD.Split(half)
note = comm.isend("mine", 1 - comm.rank)
path = sys.argv[1 + half]
results = pyspde.Study.from_toml(path).run(path + ".out", comm=comm)
assert (results is None) == (comm.rank > 0)
assert comm.recv() == "mine"
note.wait()
"""
    studies = [write_study(tmp_path, replications(n), name=f"{n}.toml") for n in (5, 6)]
    succeeds(mpi.command(4, python(code, *studies)))
    for study in studies:
        assert outputs(study.with_suffix(".toml.out")) == reference(study)


def test_a_rank_that_cannot_load_the_kernels_ends_the_job(mpi, tmp_path, out):
    command = run_command(write_study(tmp_path), out)
    result = call(mpi.command(1, [*command, ":", "-n", 1, "env", "PYSPDE_SIMD=none", *command]))
    assert result.returncode != 0
    assert result.stderr.count("Error: PYSPDE_SIMD") == 1


def test_ranks_with_different_studies_are_refused(mpich, tmp_path, out):
    one, other = (write_study(tmp_path, replications(n), name=f"{n}.toml") for n in (5, 6))
    result = call(
        mpich.command(1, [*run_command(one, out), ":", "-n", 1, *run_command(other, out)])
    )
    assert result.returncode == 2
    assert "has another study" in result.stderr
    assert not out.exists()


def ranks_of(job):
    family = psutil.Process(job.pid).children(recursive=True)
    return [process for process in family if process.name().startswith("python")]


@pytest.mark.parametrize("target", ["one rank", "launcher"])
@pytest.mark.slow
def test_a_signal_saves_and_other_ranks_resume(mpi, tmp_path, out, target):
    study = write_study(tmp_path, replications(1000) | OWN_ESTIMATOR)
    with started(mpi.command(3, run_command(study, out)), SLEEP=0.1) as job:
        wait_until(lambda: finished(out))
        (job if target == "launcher" else ranks_of(job)[-1]).send_signal(signal.SIGUSR1)
        result = ended(job)
    assert result.returncode == 75, result.stderr
    assert 0 < finished(out) < 1000
    succeeds(mpi.command(2, run_command(study, out)))
    assert outputs(out) == reference(study)


def test_a_waiting_rank_does_not_spin(mpi, tmp_path, out):
    study, log = write_study(tmp_path, replications(1) | OWN_ESTIMATOR), tmp_path / "calls"
    with started(mpi.command(3, run_command(study, out)), SLEEP=60, CALL_LOG=log) as job:
        wait_until(log.exists)
        # A rank that spins is always runnable, however busy or slow the machine.
        states = [rank.status() for _ in range(300) for rank in ranks_of(job)[-1:]]
    assert states.count(psutil.STATUS_SLEEPING) > 100


@pytest.mark.slow
def test_workers_import_no_large_library(mpich, tmp_path, out):
    code = """
import sys, pyspde
results = pyspde.Study.from_toml(sys.argv[1], replications=4).run(sys.argv[2])
if results is None:
    large = {"xarray", "pandas", "matplotlib", "netCDF4", "scipy.special", "scipy.fft"}
    print(sorted(large & set(sys.modules)))
"""
    result = succeeds(mpich.command(2, python(code, ROOT / "examples/slides.toml", out)))
    assert result.stdout.strip() == "[]"


@pytest.mark.parametrize(("chosen", "expected"), [({}, 1), ({"OPENBLAS_NUM_THREADS": 2}, 2)])
def test_one_blas_thread_a_rank_unless_chosen(mpich, tmp_path, out, monkeypatch, chosen, expected):
    for name in BLAS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    study = write_study(tmp_path, {'"ito"': '"plugins:blas_threads"', "[4, 3]": "[20, 20]"})
    succeeds(mpich.command(2, run_command(study, out)), **chosen)
    assert set(load(out).estimate.ravel()) == {expected}


def test_a_task_that_mpi_believes_alone_is_refused(mpich, tmp_path, out):
    command = run_command(write_study(tmp_path), out)
    result = call(command, SLURM_STEP_NUM_TASKS=4, SLURM_PROCID=2)
    assert result.returncode == 1
    assert "srun --mpi=" in result.stderr
    assert not out.exists()
    succeeds(command, SLURM_NTASKS=4, SLURM_PROCID=0)


def test_the_other_mpis_launcher_is_refused(mpich, tmp_path, out):
    mixed = Mpi(mpich.mpirun, "", find_mpi("openmpi").environment)
    result = call(mixed.command(2, run_command(write_study(tmp_path), out)))
    assert result.returncode != 0
    assert "they do not match" in result.stderr
    assert not out.exists()


@pytest.mark.slow
def test_a_short_soak(mpich):
    command = [sys.executable, ROOT / "scripts/soak.py", "--kills", 6]
    assert "identical" in succeeds(command, patience=600).stdout


@pytest.mark.slow
def test_scaling_writes_a_table_and_a_plot(mpich, tmp_path, out):
    study = write_study(tmp_path, replications(8))
    command = [sys.executable, ROOT / "scripts/scaling.py", study, "--out", out, "--ranks", 1, 2]
    assert "Projection, not a measurement" in succeeds(command).stdout
    table = pd.read_csv(out / "scaling.csv")
    assert table[["scaling", "ranks", "replications"]].values.tolist() == [
        ["strong", 1, 8],
        ["strong", 2, 8],
        ["weak", 1, 4],
        ["weak", 2, 8],
    ]
    seconds = table.seconds
    expected = [1, seconds[0] / seconds[1] / 2, 1, seconds[2] / seconds[3]]
    np.testing.assert_allclose(table.efficiency, expected)
    assert (out / "scaling.png").read_bytes().startswith(b"\x89PNG")
