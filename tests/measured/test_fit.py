"""Known parameters come back from fields that pyspde did not make."""

import sys

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import oracles
import pyspde
from measured import synthetic
from measured.synthetic import TRUTH


def assert_recovered(fit, truth):
    """Within intervals that all hold 99% of the time."""
    scores = {name: (fit[name].value - value) / fit[name].stderr for name, value in truth.items()}
    assert fit.converged
    assert max(map(abs, scores.values())) < stats.norm.isf(0.005 / len(truth)), scores


@pytest.mark.slow
def test_intervals_cover_with_hidden_modes_and_a_removed_background():
    background = 280 + 3 * synthetic.field(0, 1, (5, 4))[0].values
    scores = []
    for seed in range(40):
        field = synthetic.field(seed, 100) + background
        fit = pyspde.fit(field, modes=(6, 4), remove="mean", checks=False)
        scores.append([(fit[name].value - TRUTH[name]) / fit[name].stderr for name in TRUTH])
    assert np.abs(np.mean(scores, axis=0)).max() < 3 / np.sqrt(40)
    assert np.mean(np.abs(scores) < 1.96) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / 240)
    assert np.std(scores) > 0.7


@pytest.mark.slow
def test_removing_a_mean_biases_damping_unless_corrected():
    fields = [synthetic.field(seed, 40, (8, 6)) for seed in range(30)]
    for debias in False, True:
        options = {"modes": (8, 6), "remove": "mean", "checks": False, "debias": debias}
        found = [pyspde.fit(field, **options)["damping"].value for field in fields]
        assert (abs(np.mean(found) - TRUTH["damping"]) < 3 * stats.sem(found)) == debias


@pytest.mark.parametrize("modes", [(8, 6), (16, 12)])
@pytest.mark.slow
def test_cloud_an_island_and_measurement_noise(modes):
    field = synthetic.spoiled(synthetic.field(1, modes=modes), 1)
    fit = pyspde.fit(field, modes=(8, 6))
    assert_recovered(fit, TRUTH | {"measurement_noise": 0.1})
    assert fit.verdicts == []
    mean = fit.domain_mean
    assert abs(mean.values["damping"] - 0.3) < 3 * mean.stderr("damping")
    assert abs(mean.values["sigma"] - 0.1) < 3 * mean.stderr("sigma")


@pytest.mark.slow
def test_one_step_checks_agree_with_refits(monkeypatch):
    field = synthetic.spoiled(synthetic.field(2, modes=(6, 4)), 2)
    quick = pyspde.fit(field, modes=(6, 4))
    monkeypatch.setattr("pyspde.measured.fitter._STRETCH", 1000)
    slow = pyspde.fit(field, modes=(6, 4))
    for one, other in zip(
        *(f.to_dict()["stability"]["period"] for f in (quick, slow)), strict=True
    ):
        for name in TRUTH:
            first, second = one["parameters"][name], other["parameters"][name]
            assert abs(first["value"] - second["value"]) < 0.5 * second["stderr"]


@pytest.mark.slow
def test_stations(tmp_path):
    table = synthetic.stations(1, 60).sample(frac=0.8, random_state=1)
    table.to_csv(tmp_path / "buoys.csv", index=False)
    fit = pyspde.fit(tmp_path / "buoys.csv", box=(0, 6, 0, 4), modes=(9, 7), closed=True)
    assert_recovered(fit, TRUTH | {"measurement_noise": 0.05})


@pytest.mark.slow
def test_a_finite_difference_solver(monkeypatch):
    # py-pde calls MPI on import, which aborts if `pyspde info` has loaded it without starting it.
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    pde = pytest.importorskip("pde", reason="py-pde is absent; scripts/setup solver installs it")
    grid, storage = pde.CartesianGrid([(0, 6), (0, 4)], (48, 32)), pde.MemoryStorage()
    equation = pde.PDE(
        {"u": "0.05 * laplace(u) - 0.15 * u - 0.3 * d_dx(u) + 0.15 * d_dy(u)"},
        bc={"derivative": 0},
        noise=0.5,
        rng=np.random.default_rng(1),
    )
    options = {"t_range": 160, "dt": 0.005, "adaptive": False, "backend": "numpy"}
    equation.solve(pde.ScalarField(grid), tracker=storage.tracker(0.5), **options)
    coordinates = {"time": storage.times, "x": grid.axes_coords[0], "y": grid.axes_coords[1]}
    field = xr.DataArray(np.array(storage.data), coordinates, name="u")[20:]
    fit = pyspde.fit(field, modes=(8, 6))
    assert_recovered(fit, TRUTH | {"gamma": 0, "sigma": np.sqrt(0.5 / 24)})


def test_uneven_and_missing_frames():
    times = np.cumsum(np.random.default_rng(1).uniform(0.2, 0.9, 150))
    field = synthetic.field(1, modes=(8, 6), times=times)
    field[[0, 17, 18, 149]] = np.nan
    fit = pyspde.fit(field, modes=(8, 6), checks=False)
    assert_recovered(fit, TRUTH)
    assert list(fit) == list(TRUTH)


def test_a_measured_current(tmp_path):
    velocity = oracles.gyres(synthetic.LENGTHS, ((1, 1, 0.3), (2, 1, 0.2)))
    field = synthetic.field(1, modes=(12, 9), velocity=velocity)
    x, y = np.linspace(-0.1, 6.1, 125), np.linspace(-0.1, 4.1, 85)
    u, v = velocity(x[:, None], y)
    current = xr.Dataset({"u": (("x", "y"), 2 * u), "v": (("x", "y"), 2 * v)}, {"x": x, "y": y})
    fit = pyspde.fit(field, current=current, modes=(7, 5), checks=False)
    assert_recovered(fit, TRUTH | {"advection": 0.5, "velocity_x": 0, "velocity_y": 0})
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(pyspde.forecast(tmp_path / "fit.nc"), pyspde.forecast(fit))


def test_anisotropy_and_a_noise_range():
    basis = pyspde.Basis(synthetic.LENGTHS, (8, 6))
    squares = (np.pi * basis.indices / basis.lengths) ** 2
    rates, amplitudes = squares @ [0.1, 0.02] + 0.1, 2 * (squares.sum(axis=1) + 0.7**-2) ** -1.5
    path = np.random.default_rng(1).standard_normal((400, 47)) * amplitudes / np.sqrt(2 * rates)
    for frame in range(1, 400):
        path[frame] = (
            np.exp(-rates) * path[frame - 1] + np.sqrt(1 - np.exp(-2 * rates)) * path[frame]
        )
    field = synthetic.field(1, modes=(2, 2), times=np.arange(400.0))
    field[:] = np.tensordot(
        path, synthetic.functions(basis, field.x.values[:, None], field.y.values), 1
    )
    fit = pyspde.fit(field, anisotropic=True, noise_range=True, drift=False, checks=False)
    truth = {"diffusivity_x": 0.1, "diffusivity_y": 0.02, "damping": 0.1}
    assert_recovered(fit, truth | {"gamma": 1.5, "noise_range": 0.7, "sigma": 2})
    assert fit.domain_mean is None
    assert "The field has nothing beyond 8 x 6 modes." in fit.notes


def test_evident_measurement_noise_is_fitted_unasked():
    field = synthetic.field(1) + np.random.default_rng(5).normal(0, 0.5, (200, 30, 20))
    fit = pyspde.fit(field, modes=(10, 8), checks=False)
    assert_recovered(fit, TRUTH | {"measurement_noise": 0.5})


@pytest.mark.parametrize("names", [["measurement_noise"], ["sigma"], ["gamma", "damping"]])
def test_known_parameters(names):
    truth = TRUTH | {"measurement_noise": 0.3}
    field = synthetic.spoiled(synthetic.field(1, modes=(6, 4)), 1, 0.3, cloud=0)
    known = {name: truth.pop(name) for name in names}
    fit = pyspde.fit(field, modes=(6, 4), known=known, checks=False)
    assert_recovered(fit, truth)
    assert {name: fit[name].value for name in fit.known} == known


def test_a_season_and_a_trend_are_removed_on_request():
    field = synthetic.field(1, 120, (6, 4))
    days = 10 * np.arange(120.0)
    pattern = synthetic.field(2, 1, (6, 4))[0].values
    extra = np.multiply.outer(5 * np.sin(2 * np.pi * days / 365.242198781) + days / 99, pattern)
    options = {"modes": (6, 4), "dt": 10, "time_units": "days", "checks": False}
    plain, mixed = (
        pyspde.fit(f, remove=["seasonal", "trend"], **options) for f in (field, field + extra)
    )
    assert mixed.parameters == pytest.approx(plain.parameters, rel=1e-4)
    assert "seasonal cycle (3 harmonics) and linear trend" in mixed.to_dict()["removed"]
    unasked = pyspde.fit(field + extra, remove="mean", **options)
    assert any("--remove seasonal" in verdict for verdict in unasked.verdicts)


def test_the_mean_is_removed_only_if_the_record_defines_it():
    def is_removed(field):
        return pyspde.fit(field, modes=(6, 4), checks=False).reduced.terms.mean

    brief = synthetic.field(1, modes=(6, 4), times=0.002 * np.arange(200))
    assert not is_removed(brief)
    assert is_removed(synthetic.field(1, 600, (6, 4)))


def test_two_grids_and_any_units_give_one_fit():
    coarse, fine = (synthetic.field(1, 60, (6, 3), cells) for cells in ((28, 8), (56, 40)))
    options = {"modes": (6, 3), "checks": False}
    expected = pyspde.fit(coarse, **options).parameters
    assert pyspde.fit(fine, **options).parameters == pytest.approx(expected, rel=1e-5)
    si = pyspde.fit(1e-6 * coarse, space_units="km", time_units="days", **options)
    factors = {"diffusivity": 1e6, "damping": 1, "velocity_x": 1e3, "velocity_y": 1e3}
    for name, factor in factors.items():
        assert si[name].value == pytest.approx(expected[name] * factor / 86400, rel=1e-4)
    sigma = 1e-6 * expected["sigma"] * 1e3 ** (-2 * expected["gamma"]) / 86400**0.5
    assert si["sigma"].value == pytest.approx(sigma, rel=1e-3)
    assert [si.units(name) for name in factors] == ["m²/s", "1/s", "m/s", "m/s"]


def test_errors_widen_where_the_model_is_wrong():
    """The noise is ten times louder in some frames, which the model does not allow for."""
    basis = pyspde.Basis(synthetic.LENGTHS, (5, 4))
    field = synthetic.field(1, modes=(2, 2), times=np.arange(300.0), cells=(10, 8))
    functions = synthetic.functions(basis, field.x.values[:, None], field.y.values)
    memory, fits = np.exp(-0.1 * basis.eigenvalues), []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        loudness = np.where(generator.random(300) < 0.1, 10, 1)[:, None]
        path = loudness * generator.standard_normal((300, 19))
        path *= np.sqrt((1 - memory**2) / (0.2 * basis.eigenvalues))
        for frame in range(1, 300):
            path[frame] += memory * path[frame - 1]
        options = {"drift": False, "damping": False, "known": {"gamma": 0}, "remove": "none"}
        data = field.copy(data=np.tensordot(path, functions, 1))
        fits.append(pyspde.fit(data, checks=False, measurement_noise=False, **options))
    scatter = np.std([fit["sigma"].value for fit in fits], ddof=1)
    assert np.mean([fit["sigma"].stderr for fit in fits]) == pytest.approx(
        scatter, rel=3 / np.sqrt(120)
    )
    assert scatter > 5 * fits[0]["sigma"].value / np.sqrt(2 * 299 * 19)
    assert any("heavier tails" in verdict for verdict in fits[0].verdicts)


def test_a_change_in_time_is_said():
    halves = [synthetic.field(s, 150, (8, 6), diffusivity=d) for s, d in ((1, 0.03), (2, 0.1))]
    field = xr.concat(halves, "time").assign_coords(time=0.5 * np.arange(300))
    verdicts = pyspde.fit(field, modes=(8, 6)).verdicts
    assert any(verdict.startswith("diffusivity is not constant in time") for verdict in verdicts)


def test_a_search_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr("pyspde.inference.robust._MOST_EVALUATIONS", 0)
    fit = pyspde.fit(synthetic.field(1, 40, (6, 4)))
    assert "DID NOT CONVERGE" in repr(fit)
    with pytest.raises(pyspde.InputError, match="did not converge"):
        pyspde.forecast(fit)


@pytest.mark.slow
def test_memory_follows_the_modes_and_not_the_file(tmp_path):
    import tracemalloc

    values = np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.float32, (400, 400, 400))
    for frame, coarse in enumerate(synthetic.field(1, 400, (6, 4), (20, 20)).values):
        values[frame] = np.kron(coarse, np.ones((20, 20)))
    tracemalloc.start()
    fit = pyspde.fit(
        tmp_path / "large.npy", time=0, x=1, y=2, dt=0.5, dx=0.015, dy=0.01, modes=(4, 3)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged
    assert peak < values.size * 8 / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": (4, 4)}, "Did you mean 'modes'"),
        ({"modes": (40, 4)}, "more than 30 x 20 cells"),
        ({"modes": (100, 100)}, "from 3 to 1,600"),
        ({"modes": 4}, "two numbers"),
        ({"remove": "season"}, "Did you mean 'seasonal'"),
        ({"remove": "seasonal"}, "--time-units"),
        ({"remove": ["none", "trend"]}, "contradicts"),
        ({"anisotropic": "yes"}, "true or false"),
        ({"known": {"difusivity": 1}}, "Did you mean 'diffusivity'"),
        ({"known": {"damping": -1}}, "too small"),
        ({"known": {"sigma": 0}}, "cannot be 0"),
        ({"holdout": 39}, "38 or less"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(pyspde.InputError, match=message):
        pyspde.fit(synthetic.field(1, 40, (6, 4)), **options)


@pytest.mark.parametrize("level", [0, 1])
def test_a_field_that_never_changes_is_refused(level):
    field = synthetic.field(1, 40, (6, 4))
    with pytest.raises(pyspde.InputError, match="do not change"):
        pyspde.fit(0 * field + level * field[0].values)
