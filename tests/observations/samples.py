"""A small record whose every value tells where and when it is."""

import numpy as np
import pandas as pd
import xarray as xr

from pyspde.observations import open_record

DATES = pd.to_datetime(["2001-01-15", "2001-02-15", "2001-03-15", "2001-04-15"])
TIMES = np.array([0, 31, 59, 90]) * 86400.0
LON, LAT = np.arange(-5.0, 6, 2), np.array([58.0, 59, 60, 61, 62])
VALUES = 100.0 * np.arange(4)[:, None, None] + 10 * np.arange(6)[:, None] + np.arange(5) + 0.25
LENGTHS = (12 * 111_195 / 2, 5 * 111_195)


def ocean():
    coordinates = {
        "time": DATES,
        "lat": ("lat", LAT, {"units": "degrees_north"}),
        "lon": ("lon", LON, {"units": "degrees_east"}),
    }
    values = VALUES.transpose(0, 2, 1).copy()
    return xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates)


def frames(record):
    return np.concatenate([values for _, values in record.chunks()])


def read(source, **options):
    with open_record(source, **options) as record:
        return record, frames(record)


def assert_is_ocean(source, values=VALUES, **options):
    record, found = read(source, **options)
    np.testing.assert_allclose(found, values, atol=1e-4)
    np.testing.assert_allclose(record.times, TIMES)
    np.testing.assert_allclose(record.lengths, LENGTHS)
    np.testing.assert_allclose(record.x, (np.arange(6) + 0.5) * 111_195)
    np.testing.assert_allclose(record.y, (np.arange(5) + 0.5) * 111_195)
    assert (record.gridded, record.length_unit, record.time_unit) == (True, "m", "s")
    return record
