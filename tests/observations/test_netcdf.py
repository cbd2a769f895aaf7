import tracemalloc

import netCDF4
import numpy as np
import pytest
import xarray as xr

from observations.samples import LAT, LON, TIMES, VALUES, assert_is_ocean, frames, ocean, read
from pyspde import InputError
from pyspde.observations import clock_of, on_input_grid, open_record

BACKWARDS = slice(None, None, -1)
VARIATIONS = {
    "plain": lambda d: d,
    "order": lambda d: d.transpose("lon", "time", "lat"),
    "case": lambda d: d.rename(lon="LON", lat="Latitude", time="TIME"),
    "only attributes": lambda d: d.rename(lon="a", lat="b", time="c"),
    "only names": lambda d: d.assign_coords(lon=LON, lat=LAT),
    "descending": lambda d: d.isel(lat=BACKWARDS, lon=BACKWARDS),
    "shuffled times": lambda d: d.isel(time=[2, 0, 3, 1]),
    "0 to 360": lambda d: d.assign_coords(lon=d.lon % 360).sortby("lon"),
    "singleton": lambda d: d.expand_dims(depth=[0.5], axis=1),
    "single precision": lambda d: d.assign_coords(lat=d.lat.astype("f4")).astype("f4"),
    "plain dimensions": lambda d: d.rename_dims(lon="i", lat="j").drop_indexes(["lon", "lat"]),
    "meshgrid": lambda d: xr.Dataset(
        {"sst": (("time", "y", "x"), d.sst.values, d.sst.attrs)},
        {"time": d.time}
        | {n: (("y", "x"), a) for n, a in zip(("lon", "lat"), np.meshgrid(LON, LAT), strict=True)},
    ),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "field.nc"


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_give_one_record(name, file):
    dataset = VARIATIONS[name](ocean())
    dataset.to_netcdf(file)
    for source in (file, dataset, dataset.sst):
        assert_is_ocean(source)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_packing_is_undone_and_not_inherited(form, file):
    dataset, expected = ocean(), VALUES.copy()
    dataset.sst[1, 2, 3] = expected[1, 3, 2] = np.nan
    expected[expected > 350.25] = np.nan
    dataset.sst.attrs["valid_range"] = np.array([-9975, 25025], "i2")
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 100.0, "_FillValue": -32000}
    dataset.to_netcdf(file, format=form, encoding={"sst": packing})
    record = assert_is_ocean(file, expected)
    result = on_input_grid(record.layout, VALUES + 400, record.times)
    result.to_netcdf(file)  # The input was closed.
    assert_is_ocean(file, VALUES + 400)


def test_cells_never_written_are_gaps(file):
    dataset, expected = ocean(), VALUES.copy()
    dataset.sst[2], expected[2] = netCDF4.default_fillvals["f8"], np.nan
    dataset.to_netcdf(file, encoding={"sst": {"_FillValue": None}})
    assert_is_ocean(file, expected)


def test_undeclared_fill_is_not_data():
    dataset, expected = ocean(), VALUES.copy()
    dataset.sst[0, 0, 0], expected[0, 0, 0] = -9999, np.nan
    with pytest.raises(InputError, match="--missing=-9999"):
        read(dataset)
    assert_is_ocean(dataset, expected, missing=-9999)
    assert read(dataset, missing=np.nan)[1].min() == -9999


@pytest.mark.parametrize("box", [(-5, 5), (355, 5), (355, 365), (-5.9, 5.9)])
@pytest.mark.parametrize("longitudes", [np.arange(1, 360, 2), np.arange(-179, 182, 2)])
def test_box_across_the_seam(box, longitudes):
    dataset = ocean()
    dataset = dataset.assign_coords(lon=LON % 360).reindex(lon=np.arange(1, 360, 2), fill_value=7)
    dataset = dataset.sel(lon=longitudes % 360).assign_coords(lon=longitudes)
    record = assert_is_ocean(dataset, box=(*box, 62, 58))
    np.testing.assert_array_equal(on_input_grid(record.layout, VALUES, TIMES).lon % 360, LON % 360)
    assert read(dataset)[0].x.size == 180


def test_distortion_is_that_of_the_worst_edge():
    assert read(ocean())[0].distortion == pytest.approx(1 - np.cos(np.radians(62.5)) / 0.5)


def test_plane_coordinates():
    dataset = ocean().rename(lon="x", lat="y").assign_coords(x=LON, y=LAT)
    record, _ = read(dataset)
    assert (record.lengths, record.length_unit, record.distortion) == ((12, 5), None, 0)
    assert read(dataset, space_units="km")[0].lengths == (12_000, 5000)


@pytest.mark.parametrize(
    ("calendar", "days", "year"),
    [("360_day", [0, 30, 60, 90], 360), ("noleap", [0, 31, 59, 90], 365)],
)
def test_calendars(calendar, days, year, file):
    attributes = {"units": "days since 0004-01-01", "calendar": calendar}
    ocean().assign_coords(time=("time", days, attributes)).to_netcdf(file)
    for source in (file, xr.load_dataset(file)):
        record, _ = read(source)
        np.testing.assert_allclose(record.times, np.array(days) * 86400)
        np.testing.assert_allclose(record.phase, np.array(days) / year)
        later = record.time_coordinate([year * 86400]).item()
        assert (later.isoformat(), later.calendar) == ("0005-01-01T00:00:00", calendar)
        assert len(read(source, period=("0004-02", "0004-03"))[0].times) == 2


def test_months_are_counted_only_when_told_how():
    dataset = ocean().assign_coords(
        time=("time", [12, 13, 14, 15], {"units": "months since 2000-1-15"})
    )
    with pytest.raises(InputError, match="'calendar months since 2000-01-15'"):
        read(dataset)
    record = assert_is_ocean(dataset, time_units="calendar months since 2000-01-15")
    np.testing.assert_array_equal(record.time_coordinate(record.times), ocean().time)


def test_time_zones_become_utc():
    local = ocean().indexes["time"].tz_localize("UTC").tz_convert("Europe/Oslo")
    record = assert_is_ocean(ocean().assign_coords(time=local))
    np.testing.assert_array_equal(record.time_coordinate(record.times), ocean().time)


def test_times_without_dates():
    record, _ = read(ocean().assign_coords(time=("time", [3, 4, 6, 7], {"units": "hours"})))
    assert (list(record.times), record.phase) == ([0, 3600, 10800, 14400], None)
    assert record.time_coordinate([18000]).item() == 8


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"period": ("2001-02", "2001-03")}, [1, 2]),
        ({"period": ("2001-02-16", None)}, [2, 3]),
        ({"frames": (1, 4), "every": 2}, [1, 3]),
    ],
)
def test_choosing_frames(options, kept, file):
    ocean().to_netcdf(file)
    record, values = read(file, **options)
    np.testing.assert_array_equal(values, VALUES[kept])
    np.testing.assert_array_equal(record.times, TIMES[kept] - TIMES[kept[0]])
    np.testing.assert_array_equal(record.time_coordinate(record.times), ocean().time[kept])


def test_other_dimensions_are_chosen_by_value():
    dataset = xr.concat([ocean() + 1, ocean()], xr.DataArray(np.float32([0.1, 0.7]), dims="depth"))
    with pytest.raises(InputError, match=r"--select depth=0\.1"):
        read(dataset)
    assert_is_ocean(dataset, select={"Depth": "0.7"})


def stations():
    return ocean().stack(site=["lon", "lat"]).reset_index("site").isel(site=[0, 7, 13, 29, 21])


def curvilinear():
    dataset = VARIATIONS["meshgrid"](ocean())
    return dataset.assign_coords(lon=dataset.lon + 0.1 * dataset.lat)


@pytest.mark.parametrize(
    ("dataset", "gridded"),
    [
        (VARIATIONS["descending"](ocean()).transpose("lon", "time", "lat"), True),
        (ocean().isel(lon=[0, 1, 3, 5]), False),
        (stations().assign_coords(site=list("abcde")), False),
        (curvilinear(), False),
    ],
)
def test_results_return_to_the_input_grid_from_a_saved_layout(dataset, gridded, file):
    record, values = read(dataset)
    record.layout.to_netcdf(file)
    layout = xr.load_dataset(file)
    result = on_input_grid(layout, values, record.times)
    xr.testing.assert_equal(result, dataset.sst)
    assert (record.gridded, result.units, result.encoding) == (gridded, "K", {})
    assert clock_of(layout).phase([365 * 86400]) == pytest.approx(14 / 365)
    for positions, length in zip((record.x, record.y), record.lengths, strict=True):
        assert 0 < positions.min() < positions.max() < length


@pytest.mark.parametrize("dataset", [stations(), ocean().isel(lon=[0, 1, 3, 5])])
def test_scattered_values_keep_their_places(dataset):
    record, values = read(dataset, box=(-6, 6, 57.5, 62.5))
    column, row = ((p - p.min()) / 111_195 for p in (record.x, record.y))
    np.testing.assert_allclose(values[0], 10 * column + row + 0.25)


LAND = np.zeros((5, 6), "i1")
LAND[0, :2] = 1
AT_SEA = np.where(LAND.T, np.nan, VALUES)


@pytest.mark.parametrize(
    ("name", "flags", "attributes"),
    [
        ("land_mask", LAND, {}),
        ("sea_mask", 1 - LAND, {}),
        ("lsm", 0.9 * LAND, {"standard_name": "land_binary_mask"}),
        ("mask", 1 - LAND, {"comment": "0 = land, 1 = sea"}),
        ("landmask", 1 - LAND, {"comment": "sea=1 land=0"}),
        ("flags", 1 + 5 * LAND, {"flag_meanings": "water land ice", "flag_masks": [1, 2, 4]}),
    ],
)
def test_an_evident_mask_is_applied(name, flags, attributes):
    dataset = ocean().assign({name: (("lat", "lon"), flags, attributes)})
    record = assert_is_ocean(dataset, AT_SEA)
    assert any(f"{name} marks 6.7%" in note for note in record.notes)
    assert on_input_grid(record.layout, VALUES, TIMES).isnull().sum() == 8
    assert_is_ocean(dataset, mask="none")


def test_a_mask_may_change_in_time():
    dataset = ocean().assign(cloud=ocean().sst > 250)
    expected = np.where(VALUES > 250, np.nan, VALUES)
    assert_is_ocean(dataset, expected, variable="sst", mask="cloud", land=1)


def test_an_unexplained_mask_is_not_guessed():
    dataset = ocean().assign(mask=(("lat", "lon"), 1 - LAND))
    with pytest.raises(InputError, match="--land 0"):
        read(dataset)
    assert_is_ocean(dataset, AT_SEA, land=0)
    assert_is_ocean(dataset.assign(sst=dataset.sst.where(dataset.mask)), AT_SEA)


def test_mask_from_elsewhere(file):
    mask = xr.DataArray(LAND, {"latitude": LAT, "longitude": LON % 360}, name="land")
    mask.sortby("longitude")[::-1].to_netcdf(file)
    np.save(file.with_name("land.npy"), LAND)
    for given in (file, f"{file}:LAND", file.with_name("land.npy"), mask, LAND == 1):
        assert_is_ocean(ocean(), AT_SEA, mask=given)
    with pytest.raises(InputError, match="not on the grid"):
        read(ocean(), mask=mask.assign_coords(latitude=LAT + 0.5))


def test_memory_does_not_follow_the_file(file, monkeypatch):
    monkeypatch.setattr("pyspde.observations.frames._VALUES_PER_CHUNK", 30_000)
    values = np.arange(300.0)[:, None, None] + np.zeros((100, 100))
    xr.DataArray(values, dims=["time", "y", "x"], name="u").to_netcdf(file)
    with open_record(file, dt=1, dx=1, dy=1) as record:
        tracemalloc.start()
        for part, chunk in record.chunks():
            assert (chunk == record.times[part, None, None]).all()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(frames(record)) == 300
    assert peak < values.nbytes / 10
    with pytest.raises(InputError, match="closed"):
        frames(record)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (ocean().assign(ice=ocean().sst), {}, "--variable sst"),
        (ocean(), {"variable": "ssst"}, "Did you mean 'sst'"),
        (ocean(), {"select": "depth"}, "must be a table"),
        (ocean().sst.values[0], {}, "axes for x, y and time"),
        (ocean(), {"boxx": 1}, "Did you mean 'box'"),
        (ocean().drop_vars("time"), {}, "--dt"),
        (ocean().drop_vars("time").rename(time="n"), {}, "--time n"),
        (ocean().drop_vars("lon"), {}, "--dx"),
        (ocean().isel(time=0), {}, "no time axis"),
        (ocean().isel(time=[0]), {}, "one frame, at 2001-01-15"),
        (ocean().isel(time=[0, 1, 1]), {}, "2001-02-15.* twice"),
        (ocean() * np.nan, {}, "no values"),
        (ocean(), {"box": (20, 30, 0, 70)}, "covers lon -5 to 5"),
        (ocean(), {"box": (1, 2)}, "Give 4"),
        (ocean(), {"x": "lat", "y": "lon"}, "Swap"),
        (ocean(), {"period": ("1990", "1991")}, "from 2001-01-15 to 2001-04-15"),
        (ocean(), {"period": ("early", "late")}, "two dates"),
        (ocean(), {"land": 0}, "no mask.*--missing"),
        (ocean(), {"dt": 1e-300}, "steps are out of range"),
        (ocean(), {"dt": -1}, "not positive"),
        (ocean(), {"dt": 1, "time_units": "moons"}, "--time-units"),
        (ocean(), {"space_units": "leagues"}, "--space-units"),
    ],
)
def test_refusals_name_the_remedy(dataset, options, message):
    with pytest.raises(InputError, match=message):
        read(dataset, **options)


def test_broken_files(file, monkeypatch):
    ocean().reindex(lat=np.arange(80)).to_netcdf(file, format="NETCDF3_CLASSIC")
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(InputError, match="cut short"):
        read(file)
    file.write_text("<html>")
    with pytest.raises(InputError, match=r"Cannot read .*field\.nc"):
        read(file)

    def unlockable(path):
        raise OSError(37, "No locks available")

    monkeypatch.setattr(netCDF4, "Dataset", unlockable)
    with pytest.raises(InputError, match=r"field\.nc.*HDF5_USE_FILE_LOCKING"):
        read(file)
