import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pyspde
from observations.samples import ocean, read
from pyspde.observations import read_current


def current(dates=("2001-02-01",)):
    """In cm/s: u is 10 + lon and v is lat - 60, times 1, 2, ... in successive frames."""
    lon, lat = np.arange(-10, 10.1, 0.5), np.arange(66, 54, -0.25)
    frame = xr.DataArray(1 + np.arange(len(dates)), {"time": pd.to_datetime(list(dates))})
    u, v = xr.broadcast(
        frame * xr.DataArray(10 + lon, {"longitude": lon % 360}),
        frame * xr.DataArray(lat - 60, {"latitude": lat}),
    )
    units = {"units": "cm s-1"}
    return xr.Dataset({"uo": u.assign_attrs(units), "vo": v.assign_attrs(units)}).sortby(
        "longitude"
    )


def velocities(source, **options):
    record, _ = read(ocean())
    flow, notes = read_current(source, record, **options)
    basis = pyspde.Basis(record.lengths, (3, 3))
    return *flow.velocity(basis, [record.x, record.y]), " ".join(notes)


def test_current_is_in_the_records_frame_and_units():
    u, v, notes = velocities(current())
    lon, lat = np.meshgrid(ocean().lon, ocean().lat, indexing="ij")
    np.testing.assert_allclose(u, (10 + lon) / 100 * 0.5 / np.cos(np.radians(lat)), rtol=1e-5)
    np.testing.assert_allclose(v, (lat - 60) / 100, atol=1e-9)
    assert "one frame" in notes


@pytest.mark.parametrize("dropped", [[], ["time"]])
def test_a_table_gives_the_same_current_with_or_without_its_time(tmp_path, dropped):
    table = current().to_dataframe().reset_index().drop(columns=dropped)
    table.rename(columns={"uo": "U (cm/s)", "vo": "V (cm/s)"}).to_csv(
        tmp_path / "c.csv", index=False
    )
    np.testing.assert_allclose(velocities(tmp_path / "c.csv")[:2], velocities(current())[:2])


@pytest.mark.parametrize(
    ("dates", "factor", "note"),
    [
        (["1999-01-01", "2001-02-01", "2001-03-01"], 2.5, "2 frames from 2001-02-01"),
        (["1999-01-01", "1999-02-01"], 1.5, "none of them within"),
    ],
)
def test_mean_is_over_the_records_dates(dates, factor, note):
    _, v, notes = velocities(current(dates))
    assert v[0, -1] == pytest.approx(0.02 * factor)
    assert note in notes


def test_land_is_still():
    u, _, notes = velocities(current().where(lambda d: d.latitude < 61.3).isel(time=0))
    assert np.abs(u[:, -1]).max() < 0.01 < u[:, 0].min()
    assert "zero on the 23.8%" in notes


def test_components_by_name_and_from_a_table(tmp_path):
    renamed = current(["2001-02-01", "2001-03-01"]).rename(uo="a", vo="b")
    renamed.to_dataframe().to_csv(file := tmp_path / "current.csv")
    with pytest.raises(pyspde.InputError, match="--u and --v"):
        velocities(file)
    with pytest.raises(pyspde.InputError, match="--velocity-units"):
        velocities(file, u="a", v="b")
    _, v, _ = velocities(file, u="A", v="B", velocity_units="m/s")
    assert v[0, -1] == pytest.approx(3)


@pytest.mark.parametrize("part", [{"latitude": slice(66, 60)}, {"longitude": slice(0, 10)}])
def test_a_current_must_cover_the_box(part):
    with pytest.raises(pyspde.InputError, match="wider current"):
        velocities(current().sel(part))
