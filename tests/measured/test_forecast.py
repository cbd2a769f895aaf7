import pathlib
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pyspde
from measured import synthetic
from measured.synthetic import TRUTH

STORED = pathlib.Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def clear():
    return synthetic.field(4, 60, (10, 8))


@pytest.fixture(scope="module")
def cloudy(clear):
    field = synthetic.spoiled(clear, 4)
    field[[30, 59]] = np.nan
    return field


@pytest.fixture(scope="module")
def fit(cloudy):
    return pyspde.fit(cloudy, modes=(6, 5), checks=False)


def test_a_forecast_is_the_exact_law_of_the_state():
    field, system = synthetic.field(1, 30, (5, 4)), synthetic.system((5, 4))
    field -= field.mean(["x", "y"])
    result = pyspde.forecast(pyspde.fit(field, known=TRUTH, remove="none"), 2, dt=0.7)
    functions = synthetic.functions(system.basis, field.x.values[:, None], field.y.values)
    propagator, covariance = system.transition(1.4, **TRUTH)
    state = propagator @ (functions * field[-1].values).mean(axis=(1, 2))
    np.testing.assert_allclose(result.time, [15.2, 15.9])
    np.testing.assert_allclose(result["mean"][1], np.tensordot(state, functions, 1), atol=1e-9)
    variance = np.einsum("axy,ab,bxy->xy", functions, covariance, functions)
    np.testing.assert_allclose(result.sd[1] ** 2, variance, rtol=1e-7)


@pytest.mark.slow
def test_bands_cover_what_follows_a_short_record():
    hits = []
    for seed in range(60):
        field = synthetic.field(seed, 23)
        result = pyspde.forecast(pyspde.fit(field[:20], modes=(6, 4), checks=False), 3)
        low, _, high = result.quantiles.values
        hits.append(((low < field[20:].values) & (field[20:].values < high)).mean())
    assert np.mean(hits) == pytest.approx(0.9, abs=3 * np.std(hits) / np.sqrt(60))


def test_parameter_uncertainty_widens_the_bands():
    field = synthetic.field(1, 6, (5, 4))
    fit = pyspde.fit(field, checks=False)
    sure, unsure = (pyspde.forecast(f) for f in (pyspde.fit(field, known=fit.parameters), fit))
    np.testing.assert_allclose(sure["mean"], unsure["mean"], atol=1e-9)
    assert (unsure.sd > sure.sd).all()


def test_quantiles_and_exceedance_are_of_one_normal(fit):
    result = pyspde.forecast(fit, 2, quantiles=[0.8], thresholds=[0.3]).isel(time=1, x=3, y=4)
    law = NormalDist(float(result["mean"]), float(result.sd))
    assert result.quantiles.item() == pytest.approx(law.inv_cdf(0.8))
    assert result.exceedance.item() == pytest.approx(1 - law.cdf(0.3))


def test_gaps_are_filled_within_their_bands_and_land_is_not(fit, clear, cloudy):
    filled = pyspde.fill(fit, cloudy, thresholds=[0])
    sea, seen = cloudy.notnull().any("time"), cloudy.notnull()
    assert (filled["mean"].notnull() == sea).all()
    xr.testing.assert_equal(filled["mean"].where(seen).rename("u"), cloudy)
    assert (filled.exceedance[0] == (cloudy > 0)).where(seen, True).all()
    measured = synthetic.spoiled(clear, 4, cloud=0)
    errors = (filled["mean"] - measured).where(~seen)
    assert float((errors / filled.sd).std()) == pytest.approx(1, abs=0.15)
    assert errors.std() < 0.4 * clear.std()
    with pytest.raises(pyspde.InputError, match="other times or places"):
        pyspde.fill(fit, cloudy[1:])


def test_a_saved_fit_is_the_same_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = pyspde.load_fit(tmp_path / "fit.nc")
    assert (loaded.to_dict(), repr(loaded)) == (fit.to_dict(), repr(fit))
    xr.testing.assert_identical(pyspde.fill(loaded), pyspde.fill(fit))
    with pytest.raises(pyspde.InputError, match="exists"):
        fit.save(tmp_path / "fit.nc")


def test_a_fit_of_format_version_1_opens():
    fit = pyspde.load_fit(STORED / "fit-1.nc")
    expected = xr.load_dataset(STORED / "forecast-1.nc")
    xr.testing.assert_allclose(pyspde.forecast(fit, 2, quantiles=()), expected)
    assert "every second frame" in repr(fit)


def test_other_files_are_refused(fit, cloudy, tmp_path):
    fit.save(tmp_path / "fit.nc")
    xr.load_dataset(tmp_path / "fit.nc").assign_attrs(format_version=2).to_netcdf(
        tmp_path / "new.nc"
    )
    (tmp_path / "torn.nc").write_bytes((tmp_path / "fit.nc").read_bytes()[:5000])
    cloudy.to_netcdf(tmp_path / "data.nc")
    for name, words in ("new", "Upgrade"), ("torn", "Cannot read"), ("data", "not a saved fit"):
        with pytest.raises(pyspde.InputError, match=words):
            pyspde.load_fit(tmp_path / f"{name}.nc")


def test_the_output_is_on_the_input_s_grid_and_is_not_packed(command, tmp_path):
    field = synthetic.field(1, 40, (6, 4)) + np.linspace(0, 1, 40)[:, None, None]
    ocean = field.rename(x="lon", y="lat").assign_coords(
        time=pd.date_range("2001-01-31", periods=40, freq="ME"),
        lon=(np.arange(30.0) - 10) % 360,
        lat=np.arange(20.0),
    )
    ocean = ocean.transpose("time", "lat", "lon")[:, ::-1].assign_attrs(units="degC")
    packing = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 427.0, "_FillValue": -32768}
    (ocean + 427).assign_attrs(ocean.attrs).to_netcdf("sst.nc", encoding={"u": packing})
    assert command("fit", "sst.nc", "--modes", 5, 3, "--out", "fit.nc").exit_code == 0
    assert command("forecast", "fit.nc", "--out", "next.nc", "--threshold", 427).exit_code == 0
    result = xr.load_dataset("next.nc")
    xr.testing.assert_identical(result, pyspde.forecast("fit.nc", thresholds=[427]))
    assert result["mean"].encoding["dtype"] == np.float64
    assert "scale_factor" not in result["mean"].encoding
    assert (result["mean"].dims, result["mean"].units, result.exceedance.units) == (
        ocean.dims,
        "degC",
        "1",
    )
    np.testing.assert_array_equal(result.lat, ocean.lat)
    np.testing.assert_array_equal(result.lon % 360, ocean.lon)
    assert list(result.time.dt.strftime("%F").values[:2]) == ["2004-05-31", "2004-06-30"]
    assert np.corrcoef(result["mean"][0].values.ravel(), ocean[-1].values.ravel())[0, 1] > 0.8
