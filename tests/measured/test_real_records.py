"""Reference values are from a plain dense SciPy fit, or published."""

import json
import pathlib
import re
import shlex

import numpy as np
import pytest
import xarray as xr

import pyspde
from cases import real_record

BOX = (160, 254, -15, 15)
DOCS = pathlib.Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("modes", [(5, 7), (10, 14), (14, 20)])
def test_the_radar_s_published_drift(modes):
    """Wikle, Zammit-Mangion and Cressie (2019), chapter 5, in km for 10 minutes."""
    fit = pyspde.fit(real_record("sydney_radar.csv"), x="s1", y="s2", time="t", modes=modes)
    drift = 600 * np.array([fit["velocity_x"].value, fit["velocity_y"].value])
    assert np.hypot(*(drift - [1.9, 5.5])) < 0.4
    if modes == (10, 14):
        first = fit.checks["skill"][0]
        assert first["persistence"] == pytest.approx(6.06, abs=0.005)
        assert first["model"] < first["persistence"] / 2


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_the_closed_pacific_reference(scale):
    field = xr.load_dataset(real_record("pacific_sst_anomaly.nc")).ssta.astype(float) * scale
    fit = pyspde.fit(field, box=BOX, frames=(0, 300), closed=True, debias=False, checks=False)
    expected = {"diffusivity": 24578, "damping": 2.260e-8, "velocity_x": -0.0994, "gamma": 0.4964}
    for name, value in (expected | {"sigma": 7.15e-11 * scale}).items():
        assert fit[name].value == pytest.approx(value, rel=0.01, abs=0)
    assert fit.log_likelihood == pytest.approx(78231.4 - 299 * 107 * np.log(scale), abs=0.1)


def test_the_pacific_is_called_scale_dependent_and_badly_fitted():
    fit = pyspde.fit(real_record("pacific_sst_anomaly.nc"), box=BOX)
    assert list(fit) == ["diffusivity", "damping", "velocity_x", "velocity_y", "gamma", "sigma"]
    assert any(line.startswith("diffusivity is scale-dependent") for line in fit.verdicts)
    assert any(line.startswith("The model fits badly") for line in fit.verdicts)


@pytest.mark.slow
def test_the_best_model_forecasts_the_pacific_as_well_as_the_reference():
    options = {"anisotropic": True, "noise_range": True, "measurement_noise": True}
    rows = pyspde.fit(real_record("pacific_sst_anomaly.nc"), box=BOX, **options).checks["skill"]
    references = {1: (0.290, 0.309, 0.580), 3: (0.453, 0.508, 0.583), 6: (0.561, 0.690, 0.588)}
    for lead, (best, *peers) in references.items():
        row = rows[lead - 1]
        assert row["model"] <= best
        assert [row["persistence"], row["climatology"]] == pytest.approx(peers, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pacific_sst_anomaly.nc", ""),
        ("sydney_radar.csv", "--x s1 --y s2 --time t"),
        (
            "sargassum_afai_2018.nc",
            "--select week=1 --time-units 'calendar months since 2000-01-01'",
        ),
        ("ncep_daily_east_africa.mat", "--variable T --time 2 --dt 1 --time-units days"),
    ],
)
@pytest.mark.slow
def test_each_time_series_fits_with_the_options_that_its_message_gives(command, name, options):
    words = ["fit", real_record(name), "--json", "--no-checks"]
    if options:
        message = command(*words).stderr
        assert all(word in message for word in re.findall(r"--[\w-]+", options))
    assert json.loads(command(*words, *shlex.split(options)).stdout)["converged"]


@pytest.mark.slow
def test_the_manual_s_worked_example(command, capsys):
    samples = pathlib.Path(pytest.importorskip("iris_sample_data").path)
    pathlib.Path("ostia_monthly.nc").symlink_to(samples / "ostia_monthly.nc")
    page = (DOCS / "real-data.md").read_text()
    lines = re.findall(r"^pyspde (.*)", page.replace("\\\n", ""), re.MULTILINE)
    assert [command(*shlex.split(line)).exit_code for line in lines] == [0, 0]
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert pathlib.Path("forecast.png").stat().st_size > 10_000
    assert "diffusivity" in capsys.readouterr().out
