"""Every spectral method gives the same bits however a study is cut up, and runs from a file."""

import pathlib
import tomllib

import numpy as np
import pytest

import pyspde
from pyspde import profiles
from pyspde.simulation import run
from pyspde.study.experiment import Experiment
from spectral_support import SIGMA, UNIT, heat

HIDDEN = profiles.gaussian(1, 0.1, volatility=0.3, reversion=2)
WAVE = profiles.sinusoid(1, 0.5, 0.4)
GAMMA = {"diffusivity": {"name": "gamma", "a": 4, "scale": 0.25}}
TEST = {"method": "likelihood_ratio", "null": 1, "alternative": 1.2, "known": SIGMA}
# The model's options, the diffusivity, and the [simulate] and [estimate] tables.
CASES = {
    "modified": ({}, 1, {"every": 2}, {"method": "modified", "alpha": 0.5}),
    "energy": ({}, 1, {"paths": 3}, {"method": "energy", "form": "published"}),
    "ito": ({}, 1, {"paths": 2}, {"method": "ito"}),
    "trajectory": ({}, 1, {"paths": 2}, {"method": "trajectory"}),
    "bayes": ({"damping": True}, 1, {}, {"method": "bayes", "prior": GAMMA, "loss": "absolute"}),
    "ratio": ({}, 1, {"initial": "stationary"}, TEST),
    "local": ({}, WAVE, {"paths": 2}, {"method": "local", "times": [0, 0.3]}),
    "sieve": ({"gamma": None}, WAVE, {"every": 3}, {"method": "sieve", "times": [0.3]}),
    "kernel": ({}, WAVE, {"paths": 2}, {"method": "kernel", "times": [0.3]}),
    "filter": ({}, HIDDEN, {}, {"method": "filter", "process": HIDDEN, "times": [0.6]}),
    "fractional": ({"hurst": 0.3}, 1, {"paths": 2, "every": 4}, {}),
}
EXAMPLES = sorted((pathlib.Path(__file__).parents[2] / "examples/spectral").glob("*.toml"))


def experiment(name):
    options, diffusivity, simulate, estimate = CASES[name]
    model = heat(11, **options)
    truth = {"damping": 1, "gamma": 0.5, **UNIT, "diffusivity": diffusivity}
    truth = {name: truth[name] for name in model.parameters}
    settings = {"dt": 1e-3, "steps": 600, **simulate}
    return Experiment(model, truth, seed=5, simulate=settings, estimate=estimate)


@pytest.mark.parametrize("name", CASES)
def test_rows_are_the_same_in_any_chunk_and_are_fits_of_the_replayed_path(name):
    case = experiment(name)
    whole = case.run(0, 7)
    assert not whole.failures
    parts = [experiment(name).run(first, count) for first, count in [(0, 1), (1, 4), (5, 2)]]
    assert (whole.estimate == np.vstack([part.estimate for part in parts])).all()
    assert np.array_equal(whole.stderr, np.vstack([part.stderr for part in parts]), equal_nan=True)
    fit = pyspde.estimate(case.model, case.path(5), **CASES[name][3])
    truth = HIDDEN.sample(dt=1e-3, steps=600, seed=5, replication=5)[-1] * (name == "filter")
    assert whole.estimate[5, 0] == pytest.approx(fit.estimates[0] - truth, rel=1e-6)
    assert whole.stderr[5, 0] == pytest.approx(fit.covariance[0, 0] ** 0.5, rel=1e-6)


@pytest.mark.parametrize("name", ["modified", "trajectory", "local", "filter", "fractional"])
def test_a_run_continues_from_any_snapshot(name, monkeypatch):
    monkeypatch.setattr(run, "SLICE_SECONDS", 2e-6)
    case, snapshots = experiment(name), []
    whole = case.run(3, 3, between=lambda snapshot: snapshots.append(snapshot()))
    assert len(snapshots) > 1
    for snapshot in snapshots[:: len(snapshots) // 3 + 1]:
        assert (case.run(3, 3, resume=snapshot).estimate == whole.estimate).all()


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_examples_run(file, command):
    assert command("run", file, "--out", "out", "--replications", 3, "--threads", 1).exit_code == 0
    results = pyspde.study.load("out")
    assert results.complete
    assert not results.failures()
    assert tomllib.loads(file.read_text())["replications"] >= 400
    if file.stem in ("ratio", "filter"):
        assert command("report", "out").exit_code == 0


def test_the_plan_says_which_limits_identify_a_parameter(command):
    rows = command("plan", EXAMPLES[0].with_name("reaction.toml")).stdout.splitlines()
    assert "identified_by" in rows[0]
    found = [row for row in rows if " reaction " in row]
    assert ["modes" in row for row in found] == [False, False, True]
