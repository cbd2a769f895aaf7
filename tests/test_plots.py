import io
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import pyspde
from pyspde import InputError, plots
from pyspde.plots.monte_carlo import summary_with_errors
from report import made_up

BASIS = pyspde.Basis((4, 2), (6, 5), normalization="mean")
FLOW = pyspde.flows.cellular(1, 1)
MODEL = pyspde.models.advection_diffusion(BASIS, flow=FLOW)
TRUTH = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1.0}


def growing_wave():
    """u = (1 + t) sqrt(2) cos(pi x / 4), at t = 0, 1, 2."""
    return pyspde.Path(BASIS, [0, 1, 2], np.outer([1, 2, 3], np.eye(BASIS.size)[0]))


def test_field_draws_the_nearest_frame_with_x_across():
    ax = plots.field(growing_wave(), time=1.2).axes[0]
    (mesh,) = ax.collections
    edges = mesh.get_coordinates()[0, :, 0]
    wave = 2 * np.sqrt(2) * np.cos(np.pi * (edges[1:] + edges[:-1]) / 8)
    assert np.allclose(mesh.get_array(), wave)
    assert np.allclose(mesh.get_clim(), (-wave.max(), wave.max()))
    assert ax.get_title() == "t = 1"


def test_field_takes_labelled_values_with_gaps_and_dates():
    values = np.arange(12.0).reshape(2, 2, 3)
    values[1, 0, 0] = np.nan
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    data = xr.DataArray(values, {"time": days, "y": [0, 1], "x": [0, 1, 2]})
    ax = plots.field(data).axes[0]
    assert np.array_equal(ax.collections[0].get_array().filled(np.nan), values[1], equal_nan=True)
    assert ax.get_title() == "2020-01-02"


def test_field_in_one_dimension_is_a_curve_on_the_given_axes():
    figure = Figure()
    ax = figure.subfigures(1, 2)[1].subplots()
    path = pyspde.Path(pyspde.Basis(1, 2, "dirichlet"), [0], [[0, 1]])
    assert plots.field(path, ax=ax) is figure
    x, u = ax.lines[0].get_data()
    assert np.allclose(u, np.sqrt(2) * np.sin(2 * np.pi * x))


def test_arrows_are_the_velocity():
    (arrows,) = plots.flow(FLOW, BASIS).axes[0].collections
    x, y = np.pi * arrows.X / 4, np.pi * arrows.Y / 2
    assert np.allclose(arrows.U, -np.pi * np.sin(x) * np.cos(y))
    assert np.allclose(arrows.V, np.pi / 2 * np.cos(x) * np.sin(y))


def test_sparsity_marks_the_non_zeros():
    image = plots.sparsity(MODEL).axes[0].images[0].get_array()
    assert np.array_equal(~image.mask, MODEL.couplings["advection"].toarray() != 0)
    image = plots.sparsity(MODEL, "diffusivity").axes[0].images[0].get_array()
    assert np.array_equal(~image.mask, np.eye(BASIS.size))


def test_spectrum_is_the_root_mean_square():
    (points,) = plots.spectrum(growing_wave()).axes[0].lines
    assert np.allclose(points.get_xydata(), [[1, np.sqrt(14 / 3)]])


def test_animation_saves_each_frame_on_one_colour_scale(tmp_path):
    figure = Figure(figsize=(4, 2))
    film = plots.animation({"a": growing_wave(), "b": growing_wave().field()}, figure=figure)
    film.save(tmp_path / "film.gif", writer="pillow")
    assert Image.open(tmp_path / "film.gif").n_frames == 3
    for ax in figure.axes:
        (mesh,) = ax.collections
        assert mesh.get_clim()[1] == mesh.get_array().max() == pytest.approx(3 * 2**0.5, rel=0.01)


def test_estimates_and_bands_are_those_of_the_path_so_far():
    settings = {"dt": 1e-3, "seed": 1, "scheme": "euler"}
    sums = pyspde.simulate_sums(MODEL, TRUTH, checkpoints=[100, 400], **settings)
    axes = plots.estimates(sums, TRUTH, method="ito", known={"sigma": 1}).axes
    assert [ax.get_title() for ax in axes] == ["diffusivity", "advection"]
    path = pyspde.simulate(MODEL, TRUTH, steps=400, **settings)
    fit = pyspde.estimate(MODEL, path[:101], method="ito", known={"sigma": 1})["advection"]
    assert np.allclose(axes[1].lines[0].get_xydata()[0], [0.1, fit.value])
    band = axes[1].collections[0].get_paths()[0].vertices
    assert np.allclose(np.unique(band[band[:, 0] < 0.2, 1]), fit.confidence_interval())


def test_histogram_is_a_density_beside_the_predicted_normal():
    results = made_up.results()
    results.predicted_sd[:] = 0.02
    results.estimate[0, :4, 1] = 1e9
    ax = plots.histogram(results, "sigma").axes[0]
    density, edges, _ = ax.patches[0].get_data()
    assert density @ np.diff(edges) == pytest.approx(0.99)
    assert "4 beyond view" in ax.get_xlabel()
    x, y = ax.lines[0].get_data()
    assert np.allclose(y, stats.norm(1, 0.02).pdf(x))


def test_qq_shows_bias_and_spread_in_predicted_deviations():
    results = made_up.results(replications=10_000)
    results.estimate[0, :, 1] = stats.norm(1.01, 0.03).ppf((np.arange(10_000)[::-1] + 0.5) / 10_000)
    ax = plots.qq(results, "sigma").axes[0]
    x, y = ax.lines[0].get_data()
    assert np.allclose(y, 1 + 3 * x)
    assert x[-1] == pytest.approx(stats.norm.ppf(1 - 0.5 / 10_000))
    results.predicted_sd[:] = np.nan
    assert plots.qq(results, "sigma").axes[0].get_ylabel() == "error / sample sd"


def test_coverage_is_the_share_of_intervals_that_hold_the_truth():
    results = made_up.results([{"seed": 1}, {"seed": 2}], 100)
    results.estimate[:, :, 1] = 1
    results.estimate[1, :30, 1] = 2
    assert np.allclose(plots.coverage(results).axes[1].lines[1].get_ydata(), [1, 0.7])


def test_error_has_a_sorted_series_for_each_value_of_the_other_keys():
    swept = [{"simulate.dt": dt, "simulate.steps": n} for dt in (1, 2) for n in (100, 1, 10)]
    results = made_up.results(swept, sd=[1, 3, 2, 4, 6, 5])
    ax = plots.error(results, "simulate.steps").axes[1]
    _, _, predicted, measured = ax.lines
    assert predicted.get_xydata().tolist() == [[1, 6], [10, 5], [100, 4]]
    rmse = np.sqrt(np.mean((results.estimate[[4, 5, 3], :, 1] - 1) ** 2, axis=1))
    assert np.allclose(measured.get_ydata(), rmse)
    assert "simulate.dt = 2" in measured.get_label()


def test_error_orders_swept_modes_by_size():
    results = made_up.results([{"model.modes": [n, n]} for n in (20, 5, 10)], sd=[1, 3, 2])
    ax = plots.error(results).axes[0]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["[5, 5]", "[10, 10]", "[20, 20]"]
    assert ax.lines[0].get_ydata().tolist() == [3, 2, 1]


@pytest.mark.parametrize("bias", [0, 0.02])
def test_monte_carlo_errors_match_the_scatter_between_repeated_studies(bias):
    studies = 500
    results = made_up.results([{"seed": seed} for seed in range(studies)], truth={"sigma": 1.0})
    results.estimate += bias
    table = summary_with_errors(results)
    for name in ("sd", "rmse", "coverage"):
        # Four standard errors of a standard deviation.
        expected = pytest.approx(table[name].std(), rel=4 / np.sqrt(2 * studies))
        assert table[f"{name}_mcse"].mean() == expected


def test_dollars_in_labels_start_no_formula():
    results = made_up.results([{"estimate.method": r"$\no$"}, {"estimate.method": r"\$a_$b$"}])
    figure = plots.error(results)
    figure.savefig(io.BytesIO(), format="png")  # Matplotlib cannot parse either as a formula.
    assert figure.axes[0].get_xticklabels()[0].get_text() == r"\$\no\$"


def test_plots_leave_matplotlib_as_it_was():
    script = """
import sys, matplotlib, pyspde
before = dict(dict.items(matplotlib.rcParams))
pyspde.plots.flow(pyspde.flows.cellular(), pyspde.Basis((1, 1), (3, 3))).draw_without_rendering()
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.field(np.zeros((3, 3))), "Give a Path or a DataArray"),
        (lambda: plots.field(growing_wave()[:0]), "no frames"),
        (lambda: plots.field(growing_wave(), limit=0), "limit"),
        (lambda: plots.field(growing_wave(), ax=Figure()), "not a Matplotlib Axes"),
        (lambda: plots.flow(pyspde.flows.uniform(1), BASIS), "Give one with two"),
        (lambda: plots.sparsity(MODEL, "advectoin"), "Did you mean 'advection'"),
        (lambda: plots.animation(growing_wave()[:1]), "two or more frames"),
        (lambda: plots.estimates(growing_wave()), "simulate_sums"),
        (lambda: plots.histogram(made_up.results(), "beta"), "Choose from: diffusivity"),
        (lambda: plots.qq(made_up.results(), "sigma", case=1), "case = 1"),
        (lambda: plots.error(made_up.results()), "sweeps nothing"),
        (lambda: plots.coverage("out"), "pyspde.study.load"),
    ],
)
def test_bad_input_names_the_remedy(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
