import numpy as np
import pytest
import xarray as xr

import oracles
import pyspde
from cases import TRUTH, gyre, real_record
from pyspde.study.experiment import Experiment


@pytest.mark.parametrize("modes", [(2, 2), (6, 5), (13, 27)])
def test_the_closed_forms_on_a_path_and_in_the_fused_kernel(modes):
    model = gyre(modes, gamma=2)
    settings = {"dt": 1e-3, "steps": 700, "scheme": "euler"}
    case = Experiment(model, TRUTH, seed=4, simulate=settings, estimate={"method": "ito"})
    path, fused = case.path(2), case.run(2, 1)
    values, errors = oracles.System(model.basis).ito(1e-3, path.coefficients, gamma=2)
    fit = pyspde.estimate(model, path, method="ito")
    assert [fit[name].value for name in TRUTH] == pytest.approx(values, rel=1e-9)
    assert [fit[name].stderr for name in TRUTH] == pytest.approx(errors, rel=1e-9)
    assert case.plan.euler_totals
    assert fused.estimate[0] == pytest.approx(values, rel=1e-9)
    assert fused.stderr[0] == pytest.approx(errors, rel=1e-9)


def test_a_known_parameter_is_taken_out_of_the_regression():
    model = gyre()
    path = pyspde.simulate(model, TRUTH, dt=1e-3, steps=500, seed=1)
    free = pyspde.estimate(model, path, method="ito")
    fixed = pyspde.estimate(model, path, method="ito", known={"advection": 2})
    slope = free.covariance[0, 1] / free.covariance[1, 1]
    expected = free["diffusivity"].value + slope * (2 - free["advection"].value)
    assert fixed["diffusivity"].value == pytest.approx(expected)


def test_pacific_sea_surface_temperature():
    record = xr.load_dataset(real_record("pacific_sst_anomaly.nc"))
    box = record.ssta.sel(lon=slice(160, 254), lat=slice(-15, 15))[:300].astype(float)
    cell = 2 * 111.195
    field = (box - box.mean("time")).rename(lon="x", lat="y")
    field = field.assign_coords(
        time=np.arange(300), x=cell * (np.arange(48) + 0.5), y=cell * (np.arange(16) + 0.5)
    )
    model = gyre((18, 6), 0.5, (48 * cell, 16 * cell), "mean")
    fit = pyspde.estimate(model, field, method="ito")
    assert fit.estimates == pytest.approx([37403, -3226, 8.6185e-5], rel=2e-4)
    assert np.sqrt(fit.covariance.diagonal()[:2]) == pytest.approx([436, 3370], rel=2e-3)
