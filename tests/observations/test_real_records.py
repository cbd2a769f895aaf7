import pathlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.fft import dctn

import pyspde
from cases import real_record
from observations.samples import read
from pyspde import InputError
from pyspde.observations import on_input_grid, read_current


def test_pacific_sst():
    file = real_record("pacific_sst_anomaly.nc")
    record, values = read(file, box=(160, -106, -15, 15))
    np.testing.assert_allclose(record.lengths, (10674.72e3, 3558.24e3))
    modes = dctn(values[0] - values[:300].mean(axis=0), norm="ortho") / np.sqrt(48 * 16)
    np.testing.assert_allclose(modes[1:4, 0], [0.069339, -0.106822, -0.102639], atol=1e-6)
    land = xr.load_dataset(file).land_mask.values.T == 1
    assert (np.isnan(read(file)[1]) == land).all()


def test_sydney_radar():
    file = real_record("sydney_radar.csv")
    with pytest.raises(InputError, match="--x s1 --y s2 --time t"):
        read(file)
    record, values = read(file, x="s1", y="s2", time="t")
    assert (record.lengths, record.times[1], record.time_unit) == ((70, 100), 600, None)
    rows = pd.read_csv(file).sort_values(["t", "s1", "s2"])
    np.testing.assert_array_equal(values, rows.z.values.reshape(12, 28, 40))


def test_sargassum():
    file, units = real_record("sargassum_afai_2018.nc"), "calendar months since 2000-01-01"
    with pytest.raises(InputError, match=f"(?s)--select week=1.*'{units}'"):
        read(file)
    record, values = read(file, select={"week": 1}, time_units=units)
    assert (record.gridded, values.shape) == (False, (7, 64 * 134))
    assert record.time_coordinate(record.times)[3] == np.datetime64("2018-04-01")


def test_ncep_matlab():
    file = real_record("ncep_daily_east_africa.mat")
    with pytest.raises(InputError, match=r"(?s)MATLAB datetime.*--time 2.*--dt"):
        read(file, variable="T")
    record, values = read(file, variable="T", time=2, dt=1, time_units="days since 2008-01-01")
    assert (record.gridded, values.shape) == (True, (4018, 12, 10))
    assert record.time_coordinate(record.times[-1]) == np.datetime64("2018-12-31")


def test_oisst():
    file = real_record("oisst_19811231_2deg.nc")
    with pytest.raises(InputError, match="one frame"):
        read(file, variable="sst")
    twice = xr.concat([xr.load_dataset(file)] * 2, "time")
    record, values = read(twice, variable="sst", dt=1)
    assert np.isnan(values[0]).sum() == 4448
    result = on_input_grid(record.layout, values, record.times)
    assert result.sel(lat=15, lon=300)[0] == pytest.approx(27.04)


def test_ostia_across_the_seam():
    file = pathlib.Path(pytest.importorskip("iris_sample_data").path) / "ostia_monthly.nc"
    record, values = read(file, box=(-30, 5, -5, 5))
    assert (record.gridded, values.shape) == (True, (54, 43, 18))
    result = on_input_grid(record.layout, values, record.times)
    np.testing.assert_allclose(result.longitude, np.linspace(-30, 5, 43), atol=1e-4)
    expected = xr.load_dataset(file).surface_temperature
    np.testing.assert_array_equal(result, expected[:, :, np.r_[-36:7]])
    np.testing.assert_array_equal(result.time, expected.time)


@pytest.mark.parametrize("west", [-75, 285])
def test_measured_currents(west):
    positions = {"lon": west + np.arange(0.125, 12, 0.25), "lat": np.arange(13.125, 17.2, 0.25)}
    dates = {"time": pd.date_range("2019-02-23", periods=2)}
    record, _ = read(xr.DataArray(np.zeros((2, 48, 17)), dates | positions))
    flow, _ = read_current(real_record("currents_tropical_atlantic_20190223.nc"), record)
    u, _ = flow.velocity(pyspde.Basis(record.lengths, (4, 4)), [record.x, record.y])
    assert u[20, 8] == pytest.approx(-0.6996, abs=1e-4)
