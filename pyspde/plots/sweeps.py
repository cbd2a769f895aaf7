"""A study's cases side by side, with a panel for each parameter."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
lazy import pandas as pd

from .. import checks
from ..arrays import Floats
from ..errors import InputError
from ..study import Results
from ..study.manifest import label
from ..study.summary import INTERVAL_HALF_WIDTH
from . import canvas
from .monte_carlo import NOMINAL_COVERAGE, coverage_range, require_results, summary_with_errors

_MOST_TICKS = 8
# More points than this are drawn small, and stored as pixels in a vector file.
_CROWD = 200
_LEGEND_LINE_HEIGHT = 0.22


def coverage(results: Results, *, figure: canvas.Sheet | None = None) -> Figure:
    """How often each case's 95% intervals hold the truth, and the range that chance allows."""
    table = summary_with_errors(results)
    axes = canvas.panels(figure, len(results.parameters), extra_height=0.2)
    cases = len(results.manifest.cases)
    is_crowded = cases > _CROWD
    for ax, name in zip(axes, results.parameters, strict=True):
        ax.set_title(canvas.plain(name))
        rows = _of_parameter(table, name, cases)
        intervals = rows["intervals"].fillna(0).to_numpy()
        if not intervals.any():
            canvas.say(ax, "No standard errors")
            continue
        low, high = np.where(intervals > 0, coverage_range(intervals, 0.95), np.nan).repeat(2, 1)
        edges = np.add.outer(np.arange(cases), [-0.5, 0.5]).ravel()
        ax.fill_between(
            edges, low, high, color=canvas.BAND, linewidth=0, rasterized=is_crowded,
            label="where 19 in 20 cases fall by chance",
        )  # fmt: skip
        ax.axhline(NOMINAL_COVERAGE, color=canvas.TRUTH, linestyle="--", linewidth=1, label="95%")
        ax.plot(
            rows["coverage"].to_numpy(), "o", color=canvas.DATA, label="coverage",
            markersize=2 if is_crowded else 5, rasterized=is_crowded,
        )  # fmt: skip
        ax.set(xlabel="case", ylabel="coverage", xlim=(-0.5, cases - 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, min_n_ticks=1))
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    canvas.legend_below(axes, columns=min(len(axes), 3))
    return canvas.figure_of(axes[0])


def error(
    results: Results, key: str | None = None, *, figure: canvas.Sheet | None = None
) -> Figure:
    """Root-mean-square error against a swept key, by default the first, beside `predicted_sd`.

    Bars are 95% Monte Carlo intervals. Cases that agree in the other swept keys share a colour;
    of more than six such series, six are drawn, evenly spread.
    """
    require_results(results)
    if not (swept := results.swept()):
        raise InputError("This study sweeps nothing. Add a [sweep], or draw `histogram` or `qq`.")
    key = checks.choice("swept key", next(iter(swept)) if key is None else key, swept)
    table, values = summary_with_errors(results), swept[key]
    names = [] if values.dtype.kind in "if" else _categories(results, key, values.tolist())
    places = {name: place for place, name in enumerate(names)}
    positions = np.array([places[value] for value in values] if names else values, float)
    groups = _series(results, key)
    series = canvas.spread(list(groups.items()), len(canvas.COLOURS))
    drawn = np.concatenate([cases for _, cases in series])
    height = _LEGEND_LINE_HEIGHT * (len(series) + 1) + 0.5 * bool(names)
    axes = canvas.panels(figure, len(results.parameters), extra_height=height)
    for ax, name in zip(axes, results.parameters, strict=True):
        ax.set_title(canvas.plain(name))
        rows = _of_parameter(table, name, len(values))
        sizes = rows[["rmse", "rmse_mcse", "predicted_sd"]].to_numpy(float)
        sizes = np.where(sizes < canvas.LARGEST, sizes, np.nan)
        heights = sizes[drawn][:, ::2]
        if not (heights > 0).any():
            lack = "No estimates" if np.isnan(heights).all() else "No error"
            canvas.say(ax, f"{lack} in these cases")
            continue
        for colour, (title, cases) in zip(canvas.COLOURS, series, strict=False):
            order = np.array(cases)[np.argsort(positions[cases], kind="stable")]
            # Long titles may shorten to the same text, and the case number tells them apart.
            legend = f"{canvas.plain(title, 28 * min(len(axes), 3))} (from case {cases[0]})"
            _draw_series(
                ax, positions[order], sizes[order], colour, legend if title else "all cases"
            )
        ax.set(xlabel=canvas.plain(key), ylabel="error")
        if _spans_decades(heights[np.isfinite(heights)]):
            ax.set_yscale("log")
            canvas.label_logarithmic(ax.yaxis)
        else:
            ax.set_ylim(bottom=0)
        _mark_swept_values(ax, positions[drawn], names)
    title = "points: root-mean-square error;  lines: predicted sd"
    if len(groups) > len(series):
        title += f";  {len(series)} of {len(groups):,} series"
    canvas.legend_below(
        axes, columns=1, title=title if len(axes) > 1 else title.replace(";  ", "\n")
    )
    return canvas.figure_of(axes[0])


def _of_parameter(table: pd.DataFrame, name: str, cases: int) -> pd.DataFrame:
    """A row for each case, which is empty if its model lacks the parameter."""
    return table[table["parameter"] == name].set_index("case").reindex(range(cases))


def _series(results: Results, key: str) -> dict[str, list[int]]:
    """Sets of cases that differ in the key alone; one set of all, if no two do."""
    groups = defaultdict(list)
    for index, case in enumerate(results.manifest.cases):
        others = {name: value for name, value in case.swept.items() if name != key}
        groups[label(others) or ("other keys unset" if others else "")].append(index)
    varied = {title: cases for title, cases in groups.items() if len(cases) > 1}
    return varied or {"": list(range(len(results.manifest.cases)))}


def _draw_series(ax: Axes, positions: Floats, sizes: Floats, colour: str, title: str) -> None:
    rmse, mcse, predicted = sizes.T
    is_crowded = len(positions) > _CROWD
    # Cases that share a position differ in something else, and no line should join them.
    style = "_-" if np.diff(positions).all() else "_"
    ax.plot(
        positions, predicted, style, markersize=2 if is_crowded else 10, linewidth=1,
        color=colour, rasterized=is_crowded,
    )  # fmt: skip
    margin = np.minimum(INTERVAL_HALF_WIDTH * mcse, rmse)
    ax.vlines(positions, rmse - margin, rmse + margin, colour, linewidth=1, rasterized=is_crowded)
    ax.plot(
        positions, rmse, "o", color=colour, label=title, markersize=2 if is_crowded else 4,
        rasterized=is_crowded,
    )  # fmt: skip


def _spans_decades(values: Floats) -> bool:
    return bool(values.min() > 0 and values.max() >= 10 * values.min())


def _categories(results: Results, key: str, texts: list[str]) -> list[str]:
    """In the study's order; but lists of numbers, such as modes, from small to large."""
    values = dict(zip(texts, (case.swept[key] for case in results.manifest.cases), strict=True))
    are_lists = all(isinstance(value, list | tuple) for value in values.values())
    if are_lists and all(type(item) in (int, float) for v in values.values() for item in v):
        return sorted(values, key=lambda text: list(values[text]))
    return list(values)


def _mark_swept_values(ax: Axes, positions: Floats, names: list[str]) -> None:
    distinct = np.unique(positions)
    if names:
        ticks = canvas.spread(distinct.astype(int).tolist(), _MOST_TICKS)
        labels = [canvas.plain(names[tick] or "unset", 24) for tick in ticks]
        is_long = sum(map(len, labels)) > 32
        ax.set_xticks(ticks, labels, rotation=30 * is_long, ha="right" if is_long else "center")
        ax.set_xlim(distinct[0] - 0.5, distinct[-1] + 0.5)
    elif _spans_decades(distinct):
        ax.set_xscale("log")
        canvas.label_logarithmic(ax.xaxis)
    else:
        ax.locator_params("x", nbins=5)
