"""The study files and scripts in examples/."""

import pathlib
import re
import shutil
import sys

import numpy as np
import pytest
import xarray as xr

from pyspde.study import load
from study.support import succeeds

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
STUDIES = sorted(file.name for file in (EXAMPLES / "nonlinear").glob("*.toml"))


def summary(name, folder, replications=r"\2"):
    text = (EXAMPLES / "nonlinear" / name).read_text()
    (folder / name).write_text(re.sub(r"(replications = )(\d+)", rf"\g<1>{replications}", text))
    shutil.copy(EXAMPLES / "nonlinear" / "equations.py", folder)
    succeeds(
        [sys.executable, "-m", "pyspde", "run", folder / name, "--out", folder / "out"],
        patience=3600,
    )
    return load(folder / "out").summary()


def test_a_users_equation_runs_in_a_study(tmp_path):
    rows = summary("allen_cahn.toml", tmp_path, 8)
    assert (abs(rows.bias) < 3.5 * rows.mean_stderr / np.sqrt(8)).all()


@pytest.mark.full_size
@pytest.mark.parametrize("name", STUDIES)
def test_intervals_cover(name, tmp_path):
    rows = summary(name, tmp_path)
    assert rows.coverage.between(0.925, 0.975).all()
    assert not rows.failed.any()


@pytest.mark.full_size
def test_the_bloom_drifts_west_on_the_built_in_flow(tmp_path):
    options = ["--currents", tmp_path / "absent.nc", "--out", tmp_path, "--members", 20]
    succeeds([sys.executable, EXAMPLES / "sargassum.py", *options], patience=3600)
    forecast = xr.load_dataset(tmp_path / "arrival.nc")
    assert "SYNTHETIC" in forecast.title
    days = forecast.arrival_map.sel(quantile=0.5).min("y")
    assert days.sel(x=-72, method="nearest") > days.sel(x=-62, method="nearest")
    assert (tmp_path / "arrival.png").stat().st_size > 10_000
