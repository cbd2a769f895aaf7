"""The slides' pictures of the noise and the matrix, and their three experiments."""

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure
lazy import xarray as xr

from .. import fields, plots
from ..path import Path
from ..plots import canvas
from ..simulation import brownian_motion, simulate, simulate_sums
from . import setting
from .setting import BUMP, SEED

SIDE = 50
FINE_CELLS = 400
LEADING_MODES = 200


def noise() -> Figure:
    """The noise at t = 1, from the same Brownian motions for each gamma."""
    basis, gammas = setting.basis(SIDE), (0, 0.25, 0.5, 1)
    motion = brownian_motion(basis, dt=1, steps=1, seed=SEED).coefficients[1:]
    figure = canvas.new_figure(3.2 * len(gammas), 3.2)
    axes = figure.subplots(1, len(gammas), subplot_kw={"projection": "3d"})
    for ax, gamma in zip(axes, gammas, strict=True):
        frame = Path(basis, [1], motion * basis.eigenvalues**-gamma).field()[0]
        x, y = np.meshgrid(frame["x"], frame["y"], indexing="ij")
        limit = float(abs(frame).max())
        ax.plot_surface(
            x, y, frame.values, cmap=canvas.DIVERGING, vmin=-limit, vmax=limit, rstride=1,
            cstride=1, linewidth=0, antialiased=False,
        )  # fmt: skip
        ax.set(xlabel="x", ylabel="y")
        ax.set_title(f"gamma = {gamma}", y=0.92)
        ax.locator_params(nbins=4)
        ax.set_box_aspect(None, zoom=0.88)
    return figure


def sparsity() -> Figure:
    return plots.sparsity(setting.model(SIDE))


def transported_bump() -> Path:
    """Experiment 1's solution, at t = 0 and t = 2."""
    values = {"diffusivity": 0.01, "advection": 1, "sigma": 0}
    model = setting.model(SIDE)
    path: Path = simulate(model, values, dt=4e-3, steps=500, every=500, seed=SEED, initial=BUMP)
    return path


def projection_error(start: Path, cells: int) -> xr.DataArray:
    """The bump's modes less the bump itself, whose mean is removed, at these cell centres."""
    projected = start.field(cells)[0]
    exact = fields.sample("bump", BUMP, fields.positions(projected, 2))
    error: xr.DataArray = projected - (exact - exact.mean())
    return error.rename("error")


def experiment1() -> Figure:
    """Without noise: the flow, the projection of the initial state, and the solution at t = 2."""
    path = transported_bump()
    start, figure = path[:1], canvas.new_figure(9.4, 7.4)
    (initial, projection), (solution, spectrum) = figure.subplots(2, 2)
    plots.field(start, limit=1, ax=initial)
    plots.flow(setting.FLOW, path.basis, ax=initial)
    initial.set_title("(a) Flow and initial state")

    plots.field(projection_error(start, FINE_CELLS), ax=projection)
    on_own_cells = float(abs(projection_error(start, SIDE)).max())
    projection.set_title("(b) Projection error")
    remark = f"only {on_own_cells:.0e} at the {SIDE} x {SIDE} points projected from"
    projection.text(0.5, 0.03, remark, ha="center", size="small", transform=projection.transAxes)

    plots.field(path, limit=1, ax=solution)
    solution.set_title("(c) Solution at t = 2")

    plots.spectrum(start, ax=spectrum)
    energy = np.cumsum(start.coefficients[0] ** 2)
    edge = np.linalg.norm(path.basis.indices[LEADING_MODES - 1])
    spectrum.axvline(edge, color=canvas.THEORY, linestyle="--", linewidth=1)
    share = energy[LEADING_MODES - 1] / energy[-1]
    spectrum.annotate(
        f"the first {LEADING_MODES} modes\nhold {share:.3%} of the energy", (edge + 1.5, 0.96),
        xycoords=("data", "axes fraction"), va="top", color=canvas.THEORY,
    )  # fmt: skip
    spectrum.set(title="(d) Spectrum of the initial state", box_aspect=1)
    return figure


def _with_and_without_noise() -> dict[str, Path]:
    """Experiment 2. Its sigma = 0.5 drowns the bump, so a fifth of that is shown as well."""
    model, paths = setting.model(SIDE, gamma=0.5), {}
    for sigma in (0, 0.1, 0.5):
        paths[f"sigma = {sigma}"] = simulate(
            model, {"diffusivity": 0.01, "advection": 0.09, "sigma": sigma}, dt=5e-5, steps=40_000,
            every=1000, seed=SEED, initial=BUMP, scheme="euler",
        )  # fmt: skip
    return paths


def experiment2() -> Figure:
    """The same initial state with and without noise, at four times."""
    paths, times = _with_and_without_noise(), (0, 0.1, 0.5, 2)
    figure = canvas.new_figure(2.4 * len(times) + 1, 2.45 * len(paths))
    grid = figure.subplots(len(paths), len(times), sharex=True, sharey=True)
    for row, (title, path) in zip(grid, paths.items(), strict=True):
        limit = max(1, float(abs(path[-1:].field()).quantile(0.999)))
        for ax, time in zip(row, times, strict=True):
            plots.field(path, time=time, limit=limit, colorbar=time == times[-1], ax=ax)
            ax.set_title(f"{title},  {ax.get_title()}", fontsize="medium")
            ax.label_outer()
    return figure


def animation() -> FuncAnimation:
    """Experiment 2 as a film."""
    return plots.animation(_with_and_without_noise())


def experiment3() -> Figure:
    """The slides' estimators along one path of their scheme, from one pass that stores no path."""
    checkpoints = np.unique(np.geomspace(100, 1_000_000, 200).round().astype(int)).tolist()
    sums = simulate_sums(
        setting.model(20, gamma=2), setting.TABLES_TRUTH, dt=1e-4, checkpoints=checkpoints,
        seed=SEED, initial=BUMP, scheme="euler",
    )  # fmt: skip
    return plots.estimates(sums, setting.TABLES_TRUTH, method="ito", relative_band=0.05)
