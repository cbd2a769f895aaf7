"""Kills, signals, torn files, full disks, changed studies and rival jobs."""

import errno
import fcntl
import os
import shutil
import signal
import sys

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pyspde
from pyspde import InputError, Study
from pyspde.study import Interrupted, StudyError, folder, load, merge, worker
from pyspde.study.records import Record, read_records
from study.support import (
    OWN_ESTIMATOR,
    PYSPDE,
    ROOT,
    SWEEP,
    call,
    contents,
    ended,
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


def test_a_reader_skips_damage_anywhere(tmp_path):
    parts = [Record("rows", {"n": n}, {"x": np.full((2, 2), n)}).encode() for n in range(3)]
    path = tmp_path / "journal"
    for position in range(len(parts[1])):
        flipped = bytearray(parts[1])
        flipped[position] ^= 0x10
        for middle in (parts[1][:position], flipped):
            path.write_bytes(parts[0] + middle + parts[2] + parts[0][:position])
            found = [(r.fields["n"], r.arrays["x"].sum()) for r in read_records(path)]
            assert found == [(0, 0), (2, 8)]


def test_kill_tear_resume_and_refuse_another_diffusivity(tmp_path, out):
    study = write_study(tmp_path, replications(20) | OWN_ESTIMATOR)
    with started(run_command(study, out, "--threads", 1), SLEEP=0.4) as job:
        wait_until(lambda: finished(out) >= 3)
        job.kill()
    before = finished(out)
    os.truncate(out / "study.journal", (out / "study.journal").stat().st_size - 5)
    saved = finished(out)
    assert 0 < saved < before < 20

    assert Study.from_toml(study).run(out).timing.replications == 20 - saved
    assert outputs(out) == reference(study)

    kept = contents(out)
    changes = replications(20) | OWN_ESTIMATOR | {"diffusivity = 0.1": "diffusivity = 0.2"}
    with pytest.raises(InputError, match=r"parameters.diffusivity was 0.1 and is now 0.2"):
        Study.from_toml(write_study(tmp_path, changes)).run(out)
    assert contents(out) == kept


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 75), (signal.SIGUSR1, 75), (signal.SIGINT, 130)]
)
def test_a_signal_saves_and_exits(tmp_path, out, number, status):
    study = write_study(tmp_path, replications(2000) | OWN_ESTIMATOR)
    with started(run_command(study, out), SLEEP=0.1) as job:
        wait_until(lambda: finished(out))
        job.send_signal(number)
        result = ended(job)
    assert result.returncode == status
    assert "same command resumes" in result.stderr
    assert "Traceback" not in result.stderr
    assert 0 < finished(out) < 2000


@pytest.mark.slow
def test_one_long_replication_resumes_from_its_checkpoint(tmp_path, out, monkeypatch):
    study = write_study(tmp_path, replications(1) | {"steps = 200": "steps = 30_000_000"})
    save, run, resumed = folder.Folder.save_checkpoints, worker.Experiment.run, []

    def save_and_signal(self, records):
        save(self, records)
        signal.raise_signal(signal.SIGUSR1)

    def spy(self, first, count, *, resume, between):
        resumed.append(resume is not None)
        return run(self, first, count, resume=resume, between=between)

    monkeypatch.setattr(worker.Experiment, "run", spy)
    with monkeypatch.context() as patch:
        patch.setattr(worker, "CHECKPOINT_SECONDS", 0)
        patch.setattr(folder.Folder, "save_checkpoints", save_and_signal)
        with pytest.raises(Interrupted):
            Study.from_toml(study).run(out)
    assert finished(out) == 0
    Study.from_toml(study).run(out)
    assert resumed == [False, True]
    assert outputs(out) == reference(study)
    assert not (out / "study.checkpoint").exists()


@pytest.mark.parametrize("lost", [None, "study.journal", "results.nc"])
def test_a_larger_study_computes_only_what_is_new(tmp_path, out, lost):
    Study.from_toml(write_study(tmp_path)).run(out)
    if lost:
        (out / lost).unlink()
    larger = write_study(tmp_path, replications(10), SWEEP)
    assert Study.from_toml(larger).run(out).timing.replications == 3 * 10 - 7
    assert Study.from_toml(larger).run(out).timing.replications == 0
    assert outputs(out) == reference(larger)


@pytest.mark.parametrize(
    ("changes", "extra", "named"),
    [
        ({"seed = 1": "seed = 2"}, SWEEP, "seed was 1 and is now 2"),
        (replications(6), SWEEP, "replications was 7 and is now 6"),
        ({"r = 1,": "r = 2,"}, SWEEP, "model.flow.r was unset or the default and is now 2"),
        ({'"ito"': '"likelihood"'}, SWEEP, 'estimate.method was "ito"'),
        ({}, SWEEP.replace("20, ", ""), "simulate.steps = 20 is no longer in the sweep"),
    ],
)
def test_any_other_change_is_refused_by_name(tmp_path, out, changes, extra, named):
    Study.from_toml(write_study(tmp_path, extra=SWEEP)).run(out)
    kept = contents(out)
    with pytest.raises(InputError, match=named):
        Study.from_toml(write_study(tmp_path, changes, extra)).run(out)
    assert contents(out) == kept


def test_another_kernel_version_is_refused(tmp_path, out, monkeypatch):
    Study.from_toml(write_study(tmp_path)).run(out)
    monkeypatch.setattr(pyspde.study.study, "KERNEL_VERSION", 999)
    with pytest.raises(InputError, match=r"kernel version .* is now 999"):
        Study.from_toml(write_study(tmp_path)).run(out)


@pytest.mark.slow
def test_an_edited_estimator_is_refused_but_not_a_comment(tmp_path, out):
    study, module = write_study(tmp_path, OWN_ESTIMATOR), tmp_path / "plugins.py"
    succeeds(run_command(study, out))
    module.write_text("# A comment.\n" + module.read_text())
    assert "Ran 0 replications" in succeeds(run_command(study, out)).stderr
    module.write_text(module.read_text().replace("(value, 1.0)", "(value, 2.25)"))
    assert "the code of estimate.method has changed" in call(run_command(study, out)).stderr


def test_simd_levels_may_mix_and_are_recorded(tmp_path, out):
    if pyspde._kernels.LEVEL == "baseline":
        pytest.skip("this processor has one SIMD level")
    succeeds(run_command(write_study(tmp_path), out), PYSPDE_SIMD="baseline")
    study = write_study(tmp_path, replications(9))
    assert "mixes the SIMD levels" in succeeds(run_command(study, out)).stderr
    assert load(out).simd_levels == {"baseline", pyspde._kernels.LEVEL}
    unmixed = Study.from_toml(study).run(tmp_path / "unmixed")
    np.testing.assert_allclose(load(out).estimate, unmixed.estimate, rtol=1e-9)


def test_torn_results_are_rebuilt_from_the_journal(tmp_path, out):
    study = Study.from_toml(write_study(tmp_path))
    study.run(out)
    whole = outputs(out)
    os.truncate(out / "results.nc", 3000)
    assert study.run(out).timing.replications == 0
    assert outputs(out) == whole
    assert (out / "results.nc.damaged").stat().st_size == 3000


@pytest.mark.parametrize("name", ["results.nc", "summary.csv", "valid results.nc"])
def test_other_files_are_not_overwritten(tmp_path, out, name):
    out.mkdir()
    path = out / name.split()[-1]
    path.write_text("mine")
    if name.startswith("valid"):
        xr.Dataset({"mine": 1}).to_netcdf(path)
    kept = path.read_bytes()
    for _ in range(2):
        with pytest.raises((InputError, StudyError), match=path.name):
            Study.from_toml(write_study(tmp_path)).run(out)
    assert path.read_bytes() == kept


@pytest.mark.parametrize(("limit", "file"), [(20_000, "study.journal"), (130_000, "results.nc")])
def test_a_full_disk_stops_with_a_message_and_resumes(tmp_path, out, limit, file):
    study = write_study(tmp_path, replications(2400))
    code = f"""
import resource, pyspde.cli, pyspde.study
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
pyspde.cli.main()
"""
    result = call([sys.executable, "-c", code, "run", study, "--out", out, "--threads", 1])
    assert result.returncode == 1
    assert f"cannot use {out / file}" in result.stderr
    assert "Traceback" not in result.stderr
    assert {path.name for path in out.iterdir()} == {"study.journal", "study.lock"}
    assert Study.from_toml(study).run(out).timing.replications < 2400
    assert outputs(out) == reference(study)


def test_a_second_job_is_refused_while_a_summary_is_not(tmp_path, out, monkeypatch):
    study = write_study(tmp_path, replications(2000) | OWN_ESTIMATOR)
    monkeypatch.setattr(folder, "JOB_PATIENCE", 0)
    with started(run_command(study, out), SLEEP=0.1):
        wait_until(lambda: finished(out) > 1)
        for shard in (None, (1, 2)):
            with pytest.raises(StudyError, match="another job is running"):
                Study.from_toml(study).run(out, shard=shard)
        result = succeeds([*PYSPDE, "summary", out])
    assert "diffusivity" in result.stdout
    assert "of 2,000 replications have run" in result.stderr


def test_results_are_replaced_while_another_process_has_them_open(tmp_path, out):
    Study.from_toml(write_study(tmp_path)).run(out)
    load(out)
    with netCDF4.Dataset(out / "results.nc") as old:
        succeeds(run_command(write_study(tmp_path, replications(8)), out))
        assert old["estimate"][:].shape == (1, 7, 3)
    Study.from_toml(write_study(tmp_path, replications(9))).run(out)
    assert xr.load_dataset(out / "results.nc").sizes["replication"] == 9


def no_locks(*arguments, **options):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize(
    ("owner", "name", "file"), [(fcntl, "lockf", "study.lock"), (netCDF4, "Dataset", "results.nc")]
)
def test_a_file_system_without_locks(tmp_path, out, monkeypatch, owner, name, file):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    monkeypatch.setattr(owner, name, no_locks)
    with pytest.raises(StudyError, match=f"{file}: No locks available.*HDF5_USE_FILE_LOCKING"):
        Study.from_toml(write_study(tmp_path)).run(out)


def test_the_remedy_for_no_locks_works(tmp_path, out, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", no_locks)
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    assert Study.from_toml(write_study(tmp_path)).run(out).complete


@pytest.mark.parametrize("count", [1, 7])
def test_shards_merge_into_the_unbroken_result(tmp_path, out, count):
    path = write_study(tmp_path, replications(count), SWEEP)
    study = Study.from_toml(path)
    done = [study.run(out, shard=(number, 3)).timing.replications for number in (0, 1)]
    assert done == [count, count]
    with pytest.raises(StudyError, match="not finished"):
        merge(out)
    study.run(tmp_path / "elsewhere", shard=(2, 3))
    merge(out, tmp_path / "elsewhere")
    assert outputs(out) == reference(path)
    assert set(contents(out)) == {"results.nc", "summary.csv", "study.journal", "study.lock"}
    (out / "results.nc").unlink()
    assert load(out).complete


def test_merging_repeated_replications_or_another_seed_is_refused(tmp_path, out):
    for name, seed in (("out", 1), ("same", 1), ("other", 2)):
        Study.from_toml(write_study(tmp_path, {"seed = 1": f"seed = {seed}"})).run(tmp_path / name)
    kept = contents(out)
    with pytest.raises(InputError, match="repeats replication 0"):
        merge(out, tmp_path / "same")
    with pytest.raises(InputError, match="seed was 2 and is now 1"):
        merge(out, tmp_path / "other")
    assert contents(out) == kept


@pytest.mark.parametrize("file", ["results.nc", "study.journal"])
def test_a_study_of_format_1_opens_whole(file, tmp_path):
    stored = ROOT / "tests/stored/study-1"
    shutil.copy(stored / file, tmp_path)
    results = load(tmp_path)
    assert results.complete
    pd.testing.assert_frame_equal(results.summary(), pd.read_csv(stored / "summary.csv"))
