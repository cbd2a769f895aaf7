"""Pictures of the fit of a measured field."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..arrays import Floats
from ..measured import FieldFit
from ..measured.forecasting import predicted
from . import canvas

_MAP_WIDTH = 5.4


def maps(fit: FieldFit) -> Figure:
    """The last frame, what was removed, where data and errors are, and the next frame."""
    reduced = fit.reduced
    last = reduced.removed(reduced.times[-1:])[0]
    # (values, whether they are anomalies)
    panels = {"Last frame, less what was removed": (reduced.last - last, True)}
    if reduced.terms.mean:
        panels["Removed from the last frame"] = last, False
    if np.ptp(reduced.counts[reduced.counts > 0]):
        panels["Frames with a measurement"] = reduced.counts * 1.0, False
    panels["Error over one frame, in the fitted modes"] = fit.step_error, False
    if fit.converged:
        times, mean, sd = predicted(fit, 1, None, None)
        panels["Forecast anomaly of the next frame"] = (mean - reduced.removed(times))[0], True
        panels["Its standard deviation"] = sd[0], False
    shape = float(np.clip(reduced.places.lengths[1] / reduced.places.lengths[0], 0.25, 1))
    columns = 2 if shape < 0.7 else 3
    rows, width = -(-len(panels) // columns), 2 * _MAP_WIDTH / columns
    figure = canvas.new_figure(columns * width, rows * (0.75 * width * shape + 0.8))
    for index, (title, (values, is_anomaly)) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(rows, columns, index)
        _draw(ax, fit, np.where(reduced.counts > 0, values, np.nan), is_anomaly)
        ax.set_title(title, fontsize="medium")
        ax.set_box_aspect(shape)
    return figure


def _draw(ax: Axes, fit: FieldFit, values: Floats, is_anomaly: bool) -> None:
    field = fit.reduced.on_input_grid(values[None], fit.reduced.times[-1:])
    x, y = (field[name] for name in fit.reduced.axis_names)
    shown = field.squeeze(fit.reduced.clock.name)
    limit = np.nanmax(np.append(abs(values), 0)) or 1
    low, high, colours = (
        (-limit, limit, canvas.DIVERGING) if is_anomaly else (None, None, "viridis")
    )
    if x.dims == y.dims:
        points = (each.values.ravel() for each in (x, y, shown.transpose(*x.dims)))
        across, up, colour = points
        size = float(np.clip(2e4 / colour.size, 1, 40))
        ax.scatter(across, up, size, colour, vmin=low, vmax=high, cmap=colours, rasterized=True)
    else:
        grid = shown.transpose(*y.dims, *x.dims).values
        ax.pcolormesh(x.values, y.values, grid, vmin=low, vmax=high, cmap=colours, rasterized=True)
    ax.set(xlabel=canvas.plain(str(x.name)), ylabel=canvas.plain(str(y.name)))
    ax.figure.colorbar(ax.collections[0], cax=ax.inset_axes((1.03, 0, 0.04, 1)))


def stability(fit: FieldFit) -> Figure:
    """Each refit's 95% interval, over the whole fit's."""
    names = fit.comparable or ["sigma"]
    refits = [
        refit
        for group in fit.checks["stability"].values()
        for refit in group
        if "parameters" in refit and refit["label"] != "every frame"
    ]
    axes = canvas.panels(None, len(names))
    for ax, name in zip(axes, names, strict=True):
        values, errors = (
            np.array([refit["parameters"][name][key] for refit in refits])
            for key in ("value", "stderr")
        )
        labels = [refit["label"] for refit in refits]
        if np.isfinite(interval := fit[name].confidence_interval()).all():
            ax.axvspan(*interval, color=canvas.BAND)
        ax.errorbar(values, labels, xerr=1.96 * errors, fmt="o", color=canvas.DATA)
        ax.set(title=name, xlabel=canvas.plain(fit.units(name)))
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.invert_yaxis()
    return canvas.figure_of(axes[0])


def skill(fit: FieldFit) -> Figure:
    ax, rows = canvas.one_panel(None), fit.checks["skill"]
    for name, colour in zip(("model", "persistence", "climatology"), canvas.COLOURS, strict=False):
        ax.plot([r["lead"] for r in rows], [r[name] for r in rows], "o-", color=colour, label=name)
    ax.set(xlabel="frames ahead", ylim=(0, None), xticks=[row["lead"] for row in rows])
    ax.set_ylabel(canvas.plain(f"error ({fit.units('measurement_noise')})"))
    ax.legend(frameon=False)
    return canvas.figure_of(ax)
