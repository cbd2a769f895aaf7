"""The command line: its output, and its answers to bad input."""

import io
import sys

import numpy as np
import pytest
import xarray as xr

import pyspde
from cases import assert_refused
from pyspde import Study, progress
from pyspde.study.plan import predict, requirements
from study.support import ROOT, STUDY, SWEEP, replications, write_study


def test_run_prints_its_table_and_summary_repeats_it(command, tmp_path):
    result = command("run", write_study(tmp_path, extra=SWEEP), "--out", "out")
    assert result.exit_code == 0
    header, *rows = (line.split() for line in result.stdout.splitlines())
    assert header[:4] == ["simulate.steps", "parameter", "true", "mean"]
    assert len(rows) == 9
    assert "Ran 21 replications" in result.stderr
    assert command("summary", "out").stdout == result.stdout


@pytest.mark.parametrize(
    ("changes", "extra", "words"),
    [
        ({"seed": "sead"}, "", ["'sead'", "Did you mean 'seed'"]),
        ({"seed = 1": ""}, "", ["seed is missing"]),
        ({"seed = 1": "seed = -1"}, "", ["seed = -1", "0 or more"]),
        (replications(0), "", ["replications = 0"]),
        (replications("1e3"), "", ["replications is 1000.0", "whole number"]),
        (replications(10**13), "", ["replications = 10000000000000", "past the limit"]),
        (replications(10**9), f"[sweep]\nseed = {[*range(900)]}", ["replications =", "GB"]),
        ({"[simulate]": "[simulation]"}, "", ["'simulation'", "'simulate'"]),
        ({"steps": "stepz"}, "", ["[simulate]", "'stepz'", "Did you mean 'steps'"]),
        ({"steps = 200": 'steps = "200"'}, "", ["simulate.steps is '200'", "without quotes"]),
        ({"steps = 200": "steps = true"}, "", ["simulate.steps is True"]),
        ({"steps = 200": "steps = 0"}, "", ["steps = 0"]),
        ({"dt = 0.01": "dt = nan"}, "", ["dt = nan"]),
        ({"dt = 0.01": "dt = -0.01"}, "", ["dt = -0.01"]),
        ({"dt = 0.01": "dt = 50"}, "", ["dt = 50", "unstable"]),
        ({"dt = 0.01": "dt = 0,01"}, "", ["not valid TOML", "line 17"]),
        ({"lengths": "lenghts"}, "", ["'lenghts'", "Did you mean 'lengths'"]),
        ({"modes = [4, 3]": ""}, "", ["model.modes is missing"]),
        ({"[4, 3]": "[4, 0]"}, "", ["modes = 0"]),
        ({"[4, 3]": "[400000, 300000]"}, "", ["modes = [400000, 300000]"]),
        ({"gamma = 0.5": 'damping = "no"'}, "", ["model.damping is 'no'", "true or false"]),
        ({"advection_diffusion": "advection"}, "", ["model.name", "advection_diffusion"]),
        ({"cellular": "celular"}, "", ["model.flow.name", "Did you mean 'cellular'"]),
        ({"r = 1,": "q = 1,"}, "", ["[model.flow]", "'q'"]),
        ({'{ name = "cellular", r = 1, s = 1 }': '"cellular"'}, "", ["model.flow", "a table"]),
        ({"diffusivity": "difusivity"}, "", ["'difusivity'", "'diffusivity'"]),
        ({"sigma = 1.0": "sigma = [1, 2]"}, "", ["sigma = [1, 2]"]),
        ({"sigma =": "gamma = 1\nsigma ="}, "", ["gamma is under both"]),
        ({'"ito"': '"itto"'}, "", ["'itto'", "'ito'"]),
        ({'"ito"': '"nowhere:f"'}, "", ["estimate.method", "cannot be imported"]),
        ({}, '[sweep]\ndt = [1]', ['"dt"', "simulate.dt"]),
        ({}, '[sweep]\n"simulate.dt" = 0.1', ['"simulate.dt" is 0.1', "a list"]),
        ({}, '[sweep]\n"simulate.dt" = []', ['"simulate.dt" is []']),
        ({}, '[sweep]\n"simulate.dt" = [0.01, 50]', ["in the case with simulate.dt = 50"]),
        ({}, '[sweep]\n"simulate.dt.x" = [1]', ["dt is 0.01"]),
        ({}, f"[sweep]\nseed = {[*range(400)]}\nmodel.gamma = {[*range(400)]}", ["160,000 cases"]),
    ],
)  # fmt: skip
def test_a_bad_study_gets_one_line_and_writes_nothing(command, tmp_path, changes, extra, words):
    assert_refused(command("run", write_study(tmp_path, changes, extra), "--out", "out"), *words)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("run nowhere.toml --out out", "nowhere.toml: No such file"),
        ("run wide.toml --out out", "Save it as UTF-8"),
        ("run study.toml --out out --threads 0", "threads = 0"),
        ("run study.toml --out out --shard 4/4", "numbered from 0"),
        ("run study.toml --out out --shard first", "I/N"),
        ("summary out", "holds no study"),
        ("merge out", "holds no study"),
        ("simulate study.toml --out u.nc --case 1", "case = 1"),
        ("simulate study.toml --out out/u.nc", "a folder that exists"),
        ("simulate study.toml --out study.toml", "an input of this command"),
        ("simulate study.toml --out wide.toml", "--overwrite"),
        ("plan study.toml --precision advection", "advection=0.01"),
        ("plan study.toml --precision advection=0", "positive"),
        ("plan study.toml --precision advction=1", "Did you mean 'advection'"),
    ],
)
def test_bad_arguments(command, tmp_path, line, word):
    write_study(tmp_path)
    (tmp_path / "wide.toml").write_text(STUDY, encoding="utf-16")
    assert_refused(command(*line.split()), word)
    assert not (tmp_path / "out").exists()


def test_simulate_writes_the_replication_as_a_field(command, tmp_path):
    study = write_study(tmp_path, extra=SWEEP)
    result = command("simulate", study, "--out", "u.nc", "--case", 1, "--replication", 5)
    assert result.exit_code == 0
    xr.testing.assert_identical(
        xr.load_dataarray("u.nc"), Study.from_toml(study).replay(1, 5).field()
    )


def test_info(command):
    lines = command("info").stdout
    assert pyspde.__version__ in lines
    assert f"SIMD level      {pyspde._kernels.LEVEL}" in lines
    assert "MPI library" in lines


@pytest.mark.slow
def test_plan_predicts_the_scatter_of_a_run(command, tmp_path):
    path = write_study(tmp_path, replications(2000) | {"steps = 200": "steps = 20000"})
    study = Study.from_toml(path)
    predicted = [row["predicted_sd"] for row in predict(study)]
    # Four standard errors of a standard deviation from 2000 values.
    np.testing.assert_allclose(study.run("out").summary().sd, predicted, rtol=4 / np.sqrt(4000))
    printed = command("plan", path).stdout
    assert f"{predicted[1]:.5g}" in printed
    assert "core-hours" in printed


def test_plan_finds_the_shortest_record_for_a_precision(command, tmp_path):
    path = write_study(tmp_path)
    rows = requirements(Study.from_toml(path), {"advection": 0.02})
    assert [row["model.modes"] for row in rows] == [[2, 2], [4, 3], [8, 6]]
    steps = rows[2]["simulate.steps"]
    assert steps < rows[1]["simulate.steps"]
    sweep = f'[sweep]\n"simulate.steps" = [{int(steps / 1.03)}, {steps}]'
    check = Study.from_toml(write_study(tmp_path, {"[4, 3]": "[8, 6]"}, sweep, "check.toml"))
    short, enough = (r["predicted_sd"] for r in predict(check) if r["parameter"] == "advection")
    assert enough <= 0.02 < short
    assert str(steps) in command("plan", path, "--precision", "advection=0.02").stdout


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name
)
def test_examples_run(command, example):
    assert command("run", example, "--out", "out", "--replications", 2).exit_code == 0
    assert pyspde.study.load("out").failures() == {}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_silent_at_first_and_then_suits_the_stream(monkeypatch, is_terminal):
    stream, now = io.StringIO(), [0.0]
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.Progress(4, "work") as work:
        work.advance()
        assert stream.getvalue() == ""
        now[0] = 10
        work.advance()
        work.advance()
    if is_terminal:
        assert stream.getvalue().startswith("\rwork:  50%|")
    else:
        assert stream.getvalue() == "work: 50% after 0:00:10, about 0:00:10 left\n"
