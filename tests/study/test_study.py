"""Study files, sweeps, seeds and the files that a run writes."""

import functools
import os
import sys

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import xarray as xr

import pyspde
from pyspde import InputError, Study
from pyspde.cores import BLAS_VARIABLES, thread_count
from pyspde.study import load
from pyspde.study.summary import write_csv
from study import plugins
from study.support import (
    OWN_ESTIMATOR,
    ROOT,
    STUDY,
    SWEEP,
    outputs,
    reference,
    replications,
    succeeds,
    write_study,
)

TABLES = {
    "seed": 1,
    "replications": 7,
    "model": {
        "name": pyspde.models.advection_diffusion,
        "lengths": (5.0, 5.0),
        "modes": np.array([4, 3]),
        "boundary": "neumann",
        "gamma": np.float64(0.5),
        "flow": {"name": "cellular"},
    },
    "parameters": {"sigma": 1, "advection": 0.1, "diffusivity": 0.1},
    "simulate": {"dt": 0.01, "steps": 200, "scheme": "euler", "every": 1, "initial": "zero"},
    "estimate": {"method": "ito"},
}


def test_results_file_holds_the_rows_and_their_provenance(tmp_path, out):
    path = write_study(tmp_path, extra=SWEEP + '"model.modes" = [[4, 3], [3, 3]]\n')
    results = Study.from_toml(path).run(out)
    data = xr.load_dataset(out / "results.nc")
    assert dict(data.estimate.sizes) == {"case": 6, "replication": 7, "parameter": 3}
    assert data.stderr.dims == data.estimate.dims
    assert np.isfinite(data.estimate).all()
    assert data.estimate["simulate.steps"].values.tolist() == [20, 20, 200, 200, 20000, 20000]
    assert data["model.modes"].values.tolist() == ["[4, 3]", "[3, 3]"] * 3
    assert data.attrs["study"] == path.read_text()
    assert data.attrs["format_version"] == 1
    assert data.attrs["package_version"] == pyspde.__version__
    assert data.attrs["kernel_version"] == pyspde._kernels.KERNEL_VERSION
    xr.testing.assert_identical(data, results.dataset())
    xr.testing.assert_identical(data, load(out).dataset())


def test_summary_agrees_with_the_rows(tmp_path, out, monkeypatch):
    monkeypatch.setattr("pyspde.study.summary.BLOCK_ROWS", 16)
    Study.from_toml(write_study(tmp_path, replications(50), SWEEP)).run(out)
    data, table = xr.load_dataset(out / "results.nc"), pd.read_csv(out / "summary.csv")
    error, sd = data.estimate - data.true, data.estimate.std("replication", ddof=1)
    expected = {
        "true": data.true,
        "mean": data.estimate.mean("replication"),
        "sd": sd,
        "bias": error.mean("replication"),
        "bias_mcse": sd / np.sqrt(50),
        "rmse": np.sqrt((error**2).mean("replication")),
        "mean_stderr": data.stderr.mean("replication"),
        "predicted_sd": data.predicted_sd,
        "coverage": (abs(error) <= 1.959964 * data.stderr).mean("replication"),
    }
    assert list(table) == ["simulate.steps", "parameter", *expected, "replications", "failed"]
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values.values.ravel(), rtol=1e-9, equal_nan=False)
    assert set(table.replications) == {50}
    assert set(table.failed) == {0}
    pd.testing.assert_frame_equal(table, load(out).summary())


def test_text_in_the_summary_is_not_a_formula(tmp_path):
    write_csv(tmp_path / "s.csv", [{"parameter": "=1+1", "model.label": "@x", "mean": -1.5}])
    assert (tmp_path / "s.csv").read_text().splitlines()[1] == "'=1+1,'@x,-1.5"


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_do_not_change_a_byte(tmp_path, out, threads):
    path = write_study(tmp_path, replications(60), SWEEP)
    Study.from_toml(path).run(out, threads=threads)
    assert outputs(out) == reference(path)


def test_spelling_and_defaults_do_not_change_a_case(tmp_path):
    assert Study(**TABLES).manifest.cases == Study.from_toml(write_study(tmp_path)).manifest.cases


def test_a_case_keeps_its_paths_wherever_it_stands_and_whatever_estimates_it():
    alone = Study(**TABLES).replay(0, 5).coefficients
    sweep = {"simulate.steps": [100, 200], "estimate.method": ["likelihood", "ito"]}
    swept = Study(**TABLES, sweep=sweep)
    np.testing.assert_array_equal(swept.replay(2, 5).coefficients, alone)
    np.testing.assert_array_equal(swept.replay(3, 5).coefficients, alone)
    assert swept.replay(0, 5).coefficients[1, 0] != alone[1, 0]


def test_a_replication_replays_alone(tmp_path, out):
    study = Study.from_toml(write_study(tmp_path))
    results = study.run(out)
    path = study.replay(0, 5)
    model = pyspde.models.advection_diffusion(path.basis, flow=pyspde.flows.cellular(), gamma=0.5)
    fit = pyspde.estimate(model, path, method="ito")
    values = [fit[name].value for name in results.parameters]
    np.testing.assert_allclose(results.estimate[0, 5], values, rtol=1e-9)


def test_grids_are_joined_and_a_shared_case_runs_once():
    swept = [case.swept for case in Study.from_toml(ROOT / "examples/slides.toml").manifest.cases]
    assert len(swept) == 15
    assert swept[1] == {"simulate.dt": 1e-7, "simulate.steps": 5000, "model.modes": [20, 20]}
    assert swept[12] == {"simulate.dt": 1e-7, "simulate.steps": 50000, "model.modes": [5, 5]}


def test_nested_keys_whole_tables_and_the_seed_can_be_swept(tmp_path):
    sweep = """[sweep]
    seed = [1, 2]
    model.flow.r = [1, 2]
    "model.flow" = [{ name = "cellular", s = 2 }]
    """
    cases = Study.from_toml(write_study(tmp_path, extra=sweep)).manifest.cases
    seen = [(c.content["seed"], c.content.get("model.flow.r", 1)) for c in cases]
    assert seen == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert {case.content["model.flow.s"] for case in cases} == {2}


def test_cases_may_estimate_different_parameters(out):
    sweep = {"estimate.known": [{}, {"diffusivity": 0.1}]}
    results = Study(**TABLES, sweep=sweep).run(out)
    assert results.summary().parameter.tolist()[3:] == ["advection", "sigma"]
    assert np.isnan(results.estimate[1, :, 0]).all()
    assert np.isfinite(results.estimate[1, :, 1:]).all()


def test_gamma_among_the_parameters_is_estimated(tmp_path):
    changes = {"gamma = 0.5\n": "", "sigma =": "gamma = 0.5\nsigma =", '"ito"': '"likelihood"'}
    assert Study.from_toml(write_study(tmp_path, changes)).manifest.cases[0].truth["gamma"] == 0.5


def test_flows_and_initial_states_may_be_objects():
    def key(amplitude, radius):
        model = TABLES["model"] | {"flow": pyspde.flows.cellular(amplitude=amplitude)}
        simulate = TABLES["simulate"] | {"initial": pyspde.initial.bump([1, 1], radius)}
        return Study(**TABLES | {"model": model, "simulate": simulate}).manifest.cases[0].key

    assert key(1, 1) == key(1.0, 1.0)
    assert len({key(1, 1), key(2, 1), key(1, 2)}) == 3


@pytest.mark.parametrize("text", ["\ufeff" + STUDY, STUDY.replace("\n", "\r\n"), STUDY.strip()])
def test_files_as_windows_saves_them(tmp_path, text):
    (tmp_path / "saved.toml").write_bytes(text.encode())
    assert Study.from_toml(tmp_path / "saved.toml").manifest.cases == Study(**TABLES).manifest.cases


def test_own_model_and_estimator(tmp_path, out):
    changes = {
        '"advection_diffusion"': '"plugins:damped"',
        'gamma = 0.5\nflow = { name = "cellular", r = 1, s = 1 }': "power = 0.5",
        "advection = 0.1\n": "",
    }
    study = Study.from_toml(write_study(tmp_path, changes | OWN_ESTIMATOR))
    results = study.run(out)
    assert results.parameters == ("diffusivity", "sigma")
    assert results.estimate[0, 3, 0] == study.replay(0, 3).coefficients[-1, 0]


def test_estimators_that_differ_only_in_a_captured_value_are_different_cases(out):
    def constant(value):
        return lambda model, path: dict.fromkeys(model.parameters, value)

    def given(model, path, *, value):
        return dict.fromkeys(model.parameters, value)

    methods = [constant(1.0), constant(2.0), *(functools.partial(given, value=v) for v in (3, 4))]
    results = Study(**TABLES, sweep={"estimate.method": methods}).run(out)
    assert results.estimate[:, 0, 0].tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="cannot be told apart"):
        Study(**TABLES, sweep={"estimate.method": [constant([1.0]), constant([2.0])]})


def test_one_blas_thread_during_a_run_only(out, monkeypatch):
    for name in BLAS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    study = Study(**TABLES | {"estimate": {"method": plugins.blas_threads}})
    with threadpoolctl.threadpool_limits(2):
        assert set(study.run(out).estimate.ravel()) == {1}
        assert {
            pool["num_threads"]
            for pool in threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        } == {2}


def test_importing_changes_nothing_globally():
    code = """
import os, signal, sys, scipy.linalg, threadpoolctl
def state():
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    pools = [pool["num_threads"] for pool in blas.info()]
    return dict(os.environ), sorted(pools), signal.getsignal(signal.SIGTERM), sys.excepthook
before = state()
from pyspde import Study
print(state() == before, "mpi4py" in sys.modules)
"""
    assert succeeds([sys.executable, "-c", code]).stdout.split() == ["True", "False"]


@pytest.mark.parametrize(
    ("environment", "is_rank", "expected"),
    [
        ({}, False, 6),
        ({}, True, 1),
        ({"SLURM_CPUS_PER_TASK": "4"}, True, 4),
        ({"SLURM_CPUS_PER_TASK": "16"}, True, 6),
        ({"SLURM_CPUS_ON_NODE": "2"}, False, 2),
        ({"OMP_NUM_THREADS": "3"}, False, 2),
    ],
)
def test_default_threads_respect_affinity(monkeypatch, environment, is_rank, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    assert thread_count(None, is_rank=is_rank) == expected
