"""Flows that vary in time, in simulation, estimation and forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.integrate import solve_ivp

import oracles
import pyspde
from measured import synthetic
from pyspde import Basis, flows, grids, models
from pyspde.measured.current import Current
from pyspde.observations import open_record, read_current

pytestmark = pytest.mark.filterwarnings("ignore::pyspde.ResolutionWarning")
LENGTHS = synthetic.LENGTHS
GYRES = [oracles.gyres(LENGTHS, (term,)) for term in ((1, 1, 1.0), (2, 1, 0.7))]


def shares(t):
    return np.cos(t), np.sin(0.7 * t)


def psi(x, y, t):
    one, two = np.sin(np.pi * x / 6), 0.7 * np.sin(2 * np.pi * x / 6)
    return 2 * (shares(t)[0] * one + shares(t)[1] * two) * np.sin(np.pi * y / 4)


def component(axis):
    return lambda x, y, t: sum(
        s * gyre(x, y)[axis] for s, gyre in zip(shares(t), GYRES, strict=True)
    )


def on_a_grid(times):
    x, y = np.linspace(-0.1, 6.1, 63), np.linspace(-0.1, 4.1, 43)
    parts = {
        name: (("time", "x", "y"), component(axis)(x[:, None], y, times[:, None, None]))
        for axis, name in enumerate("uv")
    }
    return xr.Dataset(parts, {"time": times, "x": x, "y": y})


class Oracle:
    def __init__(self, modes):
        self.basis = Basis(LENGTHS, modes)
        self.parts = [oracles.System(self.basis, gyre).drift(0, 1) for gyre in GYRES]

    def drift(self, t, diffusivity=0.05, advection=0.5):
        carried = sum(share * part for share, part in zip(shares(t), self.parts, strict=True))
        return advection * carried - np.diag(diffusivity * self.basis.eigenvalues)

    def moved(self, start, times):
        return solve_ivp(lambda t, u: self.drift(t) @ u, times, start, rtol=1e-9, atol=1e-11).y[
            :, -1
        ]

    def field(self, frames, dt, substeps):
        """By the implicit midpoint rule, with gamma = 1/2 and sigma = 0.2."""
        generator, size, h = np.random.default_rng(1), self.basis.size, dt / substeps
        u, path = np.zeros(size), []
        for step in range(frames * substeps):
            if step % substeps == 0:
                path.append(u)
            half = self.drift((step + 0.5) * h) * h / 2
            shock = 0.2 * np.sqrt(h / self.basis.eigenvalues) * generator.normal(size=size)
            u = np.linalg.solve(np.eye(size) - half, u + half @ u + shock)
        axes = grids.centres(self.basis, (20, 14))
        values = grids.evaluate(self.basis, np.array(path), axes)
        return xr.DataArray(values, {"time": dt * np.arange(frames), "x": axes[0], "y": axes[1]})


FRAMES = on_a_grid(np.linspace(0, 3, 121))


@pytest.mark.parametrize(
    "flow",
    [
        flows.stream_function(psi),
        flows.velocity(component(0), component(1)),
        flows.velocity(FRAMES.u, FRAMES.v),
    ],
)
def test_a_simulation_follows_the_flow(flow):
    oracle = Oracle((8, 6))
    start = np.cos(np.arange(47)) / oracle.basis.eigenvalues
    path = pyspde.simulate(
        models.advection_diffusion(oracle.basis, flow=flow),
        {"diffusivity": 0.05, "advection": 0.5, "sigma": 0},
        dt=1.5,
        steps=2,
        seed=1,
        initial=start,
    )
    expected = oracle.moved(start, (0, 3))
    assert np.linalg.norm(path.coefficients[-1] - expected) < 3e-4 * np.linalg.norm(expected)


def test_times_beyond_the_frames_are_refused():
    model = models.advection_diffusion(
        Basis(LENGTHS, (4, 4)), flow=flows.velocity(FRAMES.u, FRAMES.v)
    )
    values = {"diffusivity": 0.05, "advection": 0.5, "sigma": 1}
    with pytest.raises(pyspde.InputError, match="given from time 0 to 3"):
        pyspde.simulate(model, values, dt=1, steps=4, seed=1)
    path = pyspde.simulate(model, values, dt=0.1, steps=20, seed=1)
    with pytest.raises(pyspde.InputError, match="needed from 5 to 7"):
        pyspde.estimate(model, pyspde.Path(path.basis, path.times + 5, path.coefficients))


def test_estimate_recovers_a_field_that_another_solver_made():
    field = Oracle((10, 8)).field(300, 0.1, 4)
    model = models.advection_diffusion(
        Basis(LENGTHS, (7, 5)), flow=flows.stream_function(psi), gamma=0.5
    )
    fit = pyspde.estimate(model, field)
    for name, value in {"diffusivity": 0.05, "advection": 0.5, "sigma": 0.2}.items():
        assert abs(fit[name].value - value) < 3.5 * fit[name].stderr < 0.4 * value


def test_a_step_of_a_measured_current_is_of_fourth_order():
    from scipy.linalg import expm

    oracle, times = Oracle((5, 4)), np.linspace(0, 2, 801)
    matrices = np.array([-oracle.drift(t, 0, 1) for t in times])
    current, start = Current(oracle.basis, times, matrices), np.ones(19)
    errors = []
    for length in 1.6, 0.8:
        u = start
        for part, term in current.stages(oracle.basis, 0.1, length):
            u = expm(part * (0.5 * term + oracle.drift(0, advection=0))) @ u
        errors.append(np.linalg.norm(u - oracle.moved(start, (0.1, 0.1 + length))))
    assert errors[1] < errors[0] / 12 < 1e-4


@pytest.mark.slow
def test_fit_and_forecast_follow_a_files_frames(tmp_path):
    oracle = Oracle((6, 5))
    field = oracle.field(80, 0.4, 8)
    on_a_grid(np.arange(-2, 34.1, 0.4)).to_netcdf(file := tmp_path / "current.nc")
    options = {"modes": (6, 5), "checks": False, "drift": False, "damping": False, "remove": "none"}
    fit = pyspde.fit(field, current=file, closed=True, threads=1, **options)
    for name, value in {"diffusivity": 0.05, "advection": 0.5, "gamma": 0.5}.items():
        assert abs(fit[name].value - value) < 3.5 * fit[name].stderr < 0.5 * value
    fit.save(tmp_path / "fit.nc")
    forecast = pyspde.forecast(tmp_path / "fit.nc", steps=8, threads=1)
    xr.testing.assert_identical(forecast, pyspde.forecast(fit, steps=8, threads=1))
    axes = [field.x.values, field.y.values]
    last = grids.project(oracle.basis, field.values[-1], axes)
    expected = grids.evaluate(oracle.basis, oracle.moved(last, (31.6, 33.6)), axes)
    assert np.linalg.norm(forecast["mean"][4] - expected) < 0.1 * np.linalg.norm(expected)


def test_frames_are_put_on_the_records_clock():
    from observations.samples import ocean
    from observations.test_currents import current

    source = current(pd.date_range("2000-12-01", "2002-01-01", freq="10D"))
    with open_record(ocean()) as record:
        flow, notes = read_current(source, record)
        mean, _ = read_current(source, record, steady=True)
    basis, axes = Basis(record.lengths, (3, 3)), [record.x, record.y]
    # The record starts 45 days after the current, whose frames are 1, 2, ... times one pattern.
    for day in 0, 33, 170:
        v = flow.at(86400.0 * day).velocity(basis, axes)[1]
        assert v[0, -1] == pytest.approx(0.02 * (1 + (45 + day) / 10))
    assert "frames from 2001-01-10" in notes[0]
    assert mean.is_steady
