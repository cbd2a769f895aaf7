import json
import pathlib

import pytest
import xarray as xr

import pyspde
from cases import assert_refused
from measured import synthetic


@pytest.fixture
def data(command):
    field = synthetic.spoiled(synthetic.field(1, 40, (6, 4), (12, 8)), 1, cloud=0.1)
    field.to_netcdf("u.nc")
    return field


def test_json_is_the_python_fit_and_options_override_the_model_file(command, data):
    text = 'modes = [6, 4]\r\ndrift = false\r\nremove = "none"\r\n[known]\r\ngamma = 0.5\r\n'
    pathlib.Path("m.toml").write_text(text, encoding="utf-8-sig", newline="")
    result = command(
        "fit", "u.nc", "--model", "m.toml", "--drift", "--known", "damping=0.1", "--json"
    )
    fit = pyspde.fit(data, modes=(6, 4), remove="none", known={"gamma": 0.5, "damping": 0.1})
    printed = json.loads(result.stdout, parse_constant=pytest.fail)
    assert printed == fit.to_dict()
    assert set(printed["parameters"]["velocity_x"]) == {"value", "stderr", "units"}
    assert {"residuals", "skill"} < set(printed)
    assert set(printed["stability"]) == {"truncation", "interval", "period"}


@pytest.mark.slow
def test_fit_report_and_fill(command, data):
    fitted = command("fit", "u.nc", "--out", "fit.nc", "--report", "first.html")
    assert "persistence" in fitted.stdout
    assert command("report", "fit.nc").stdout == "fit.html\n"
    assert pathlib.Path("fit.html").read_text() == pathlib.Path("first.html").read_text()
    assert_refused(command("report", "fit.nc"), "--overwrite")
    command("fill", "fit.nc", "--data", "u.nc", "--out", "filled.nc")
    xr.testing.assert_identical(xr.load_dataset("filled.nc"), pyspde.fill("fit.nc", data))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit u.nc --out u.nc --overwrite", "is an input"),
        ("fit u.nc --out m.toml", "--overwrite"),
        ("fit u.nc --out no/fit.nc", "folder that exists"),
        ("fit u.nc --report fit.pdf", ".html"),
        ("fit u.nc --model m.toml", "m.toml: Unknown key 'anisotropy'. Did you mean 'anisotropic'"),
        ("fit u.nc --known gamma", "NAME=VALUE"),
        ("fit u.nc --known gamma=x", "gamma=0.5"),
        ("fit u.nc --u east", "--current"),
        ("forecast u.nc --out next.nc", "not a saved fit"),
        ("fill u.nc --out next.nc --dt 2", "--data"),
        ("fill fit.nc --data u.nc --out u.nc --overwrite", "is an input"),
        ("fit u.nc --mask m.toml:land --out m.toml --overwrite", "is an input"),
        ("run m.toml --out new --timing m.toml", "a new .json file"),
    ],
)
def test_bad_arguments_lose_nothing(command, data, tmp_path, line, words):
    pathlib.Path("m.toml").write_text("anisotropy = true")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_refused(command(*line.split()), words)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
