"""`pyspde fit` on sensors, and studies at points."""

import json
import pathlib

import numpy as np
import pandas as pd
import pytest

import pyspde
from cases import assert_refused
from pyspde import Basis, estimate, models
from pyspde.study import load

ROD, HEAT = models.heat(Basis(1, 4, "dirichlet")), {"diffusivity": 0.5, "sigma": 0.8}
STUDY = """
seed = 1
replications = 12
model = { name = "bibinger_trabs", lengths = 1, modes = 1, boundary = "dirichlet" }
simulate = { dt = 1e-3, steps = 600, points = 19 }
estimate = { method = "double_increments" }
[parameters]
diffusivity = 0.5
advection = -0.4
reaction = 0.3
sigma = { name = "polynomial", coefficients = [1, 0.25] }
"""


@pytest.fixture(scope="module")
def u():
    return pyspde.simulate(ROD, HEAT, dt=2e-3, steps=600, points=[0.3, 0.35, 0.45], seed=1)


def fitted(command, *words):
    result = command("fit", *words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def values(printed):
    return {name: part["value"] for name, part in printed["parameters"].items()}


def long(u):
    return u.to_dataframe().reset_index()


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (lambda u: long(u).to_csv(index=False), []),
        (lambda u: long(u).sample(frac=1, random_state=1).to_csv(), []),
        (lambda u: long(u).assign(site="a").to_csv(index=False, sep=";", decimal=","), []),
        (lambda u: long(u).set_axis(["s", "depth", "T"], axis=1).to_csv(index=False, sep="\t"),
         ["--time", "s", "--x", "depth"]),
        (lambda u: u.to_pandas().to_csv(), []),
        (lambda u: "Clock,Probes,,\n" + u.to_pandas().to_csv(), []),
        (lambda u: u.to_pandas().rename_axis(index=None).to_csv(), []),
        (lambda u: "\ufeff# A rod\n" + u.to_pandas().add_prefix("x=").to_csv(), []),
        (lambda u: u.to_pandas().set_axis(["T1", "T2", "T3"], axis=1).to_csv(),
         ["--positions", "0.3,0.35,0.45"]),
        (lambda u: u.to_pandas().set_axis(["a", "b", "c"], axis=1).to_csv(index=False),
         ["--positions", "0.3,0.35,0.45", "--dt", "0.002"]),
    ],
)  # fmt: skip
def test_tables_as_they_are_saved_give_the_python_fit(command, u, write, options):
    pathlib.Path("u.csv").write_text(write(u), encoding="utf-8", newline="\r\n")
    fit = estimate(models.heat_on_line(), u, method="double_increments")
    printed = fitted(command, "u.csv", *options)
    assert values(printed) == pytest.approx(fit.parameters, rel=1e-6)
    assert printed["parameters"]["sigma"]["stderr"] == pytest.approx(fit["sigma"].stderr, rel=1e-6)


def test_python_fits_sensors_as_the_command_does(command, u):
    u.to_netcdf("u.nc")
    assert pyspde.fit(u).to_dict() == fitted(command, "u.nc")


def test_a_loggers_file_is_fitted_in_si_by_the_filter(command, u):
    table = (u + 20).to_pandas().set_axis([f"T_{x}cm (degC)" for x in (130, 135, 145)], axis=1)
    table.index = pd.date_range("2024-03-01", periods=601, freq="min", name="Timestamp")
    table.iloc[[0, 50], [1, 2]] = np.nan
    table.assign(battery=3.6).to_csv("u.csv", na_rep="NA")
    printed = fitted(command, "u.csv", "--walls", 100, 200, "--known", "measurement_noise=0")
    assert printed["method"] == "sensors"
    for name, true, units in [
        ("diffusivity", 0.5 / 3e4, "m²/s"),
        ("sigma", 0.8 / 3e4**0.5, "degC m^(1/2) s^(-1/2)"),
    ]:
        part = printed["parameters"][name]
        assert abs(part["value"] - true) < 3.5 * part["stderr"] < 0.4 * true
        assert part["units"] == units


def test_one_series_or_one_profile_needs_a_known_value(command, u):
    profile = pyspde.simulate(ROD, HEAT, dt=1, steps=1, points=200, seed=1)[1]
    for data, method in (u[:, 0], "temporal_variation"), (profile, "spatial_variation"):
        data.to_series().to_csv("u.csv")
        assert_refused(command("fit", "u.csv"), "identifies only", "--known NAME=VALUE")
        fit = estimate(models.heat_on_line(), data, method=method, known={"sigma": 0.8})
        printed = fitted(command, "u.csv", "--method", method, "--known", "sigma=0.8")
        assert values(printed) == pytest.approx(fit.parameters)


def test_local_measurements_need_no_walls(command):
    u = pyspde.simulate(ROD, HEAT, dt=1e-4, steps=500, points=99, seed=1)[:, 20:]
    u.assign_coords(x=u.x - 7).to_pandas().to_csv("u.csv")
    printed = fitted(command, "u.csv", "--method", "local_measurements")
    assert values(printed) == pytest.approx(
        estimate(ROD, u, method="local_measurements").parameters, rel=0.01
    )


def test_the_parabolic_test_from_a_model_file(command):
    wave = models.damped_wave(Basis(np.pi, 1, "dirichlet"))
    truth = {"diffusivity": 1, "inertia": 0.05, "sigma": 1}
    pyspde.simulate(wave, truth, dt=0.1, steps=800, points=3, seed=1).to_pandas().to_csv("u.csv")
    pathlib.Path("m.toml").write_text('equation = "damped_wave"\nwalls = [0, 3.14159]')
    assert fitted(command, "u.csv", "--model", "m.toml")["tests"]["parabolic"]["pvalue"] < 1e-3
    assert "inertia in time" in command("fit", "u.csv", "--model", "m.toml").stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "sensors"], ["--walls 0 1"]),
        (["--walls", 0.4, 1], ["walls are at"]),
        (["--out", "fit.nc"], ["--out applies to fields"]),
        (["--positions", "1,2"], ["3 sensors"]),
        (["--method", "temporal"], ["Did you mean 'temporal_variation'"]),
    ],
)
def test_refusals(command, u, options, words):
    u.to_pandas().to_csv("u.csv")
    assert_refused(command("fit", "u.csv", *options), *words)


def test_numbered_sensors_are_not_taken_for_positions(command, u):
    u.to_pandas().set_axis(["T1", "T2", "T3"], axis=1).to_csv("u.csv")
    assert_refused(command("fit", "u.csv"), "--positions")


def test_a_study_runs_replays_and_is_fitted_again(command):
    pathlib.Path("s.toml").write_text(STUDY)
    for threads in 1, 2:
        assert command("run", "s.toml", "--out", threads, "--threads", threads).exit_code == 0
    estimates = load("1").estimate
    np.testing.assert_array_equal(estimates, load("2").estimate)
    assert "0.0" in command("plan", "s.toml").stdout
    command("simulate", "s.toml", "--out", "u.nc", "--replication", 7)
    printed = fitted(command, "u.nc", "--equation", "bibinger_trabs", "--walls", 0, 1)
    assert list(values(printed).values()) == pytest.approx(estimates[0, 7], rel=1e-9)


def test_a_study_refuses_a_method_that_does_not_suit_its_data(command):
    pathlib.Path("s.toml").write_text(STUDY.replace(", points = 19", ""))
    assert_refused(command("plan", "s.toml"), "points = 99")
