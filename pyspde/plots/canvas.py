"""Where plots draw, their colours, and text that stays text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullFormatter

from ..errors import InputError

type Sheet = Figure | SubFigure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DATA, THEORY = COLOURS[:2]
TRUTH, BAND = "#222222", "#e4e4e4"
DIVERGING = "RdBu_r"
PANEL_WIDTH, PANEL_HEIGHT = 3.7, 3.0
MOST_COLUMNS = 4
# Past this, squares and axis limits overflow.
LARGEST = 1e150


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def one_panel(ax: Axes | None) -> Axes:
    if ax is None:
        return new_figure(5, 4).subplots()
    if not isinstance(ax, Axes):
        raise InputError(f"ax = {ax!r} is not a Matplotlib Axes. Give one, or leave it out.")
    return ax


def panels(figure: Sheet | None, count: int, *, extra_height: float = 0.0) -> list[Axes]:
    rows = math.ceil(count / MOST_COLUMNS)
    columns = math.ceil(count / rows)
    if figure is None:
        figure = new_figure(PANEL_WIDTH * columns, PANEL_HEIGHT * rows + extra_height)
    if not isinstance(figure, Figure | SubFigure):
        raise InputError(f"figure = {figure!r} is not a Matplotlib Figure. Give an empty one.")
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def figure_of(ax: Axes) -> Figure:
    """The whole figure, also for axes in a subfigure."""
    return ax.figure.figure


def legend_below(axes: Sequence[Axes], *, columns: int, title: str | None = None) -> None:
    """One legend for several panels, with each label once."""
    entries: dict[str, Artist] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        # Only constrained layout can make room outside the panels.
        is_managed = isinstance(figure_of(axes[0]).get_layout_engine(), ConstrainedLayoutEngine)
        place: Any = "outside lower center" if is_managed else "lower center"
        axes[0].figure.legend(
            entries.values(), entries, loc=place, ncols=columns, title=title, frameon=False
        )


def label_logarithmic(axis: Axis) -> None:
    """Over a short range, powers of ten alone might leave a single label."""
    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def say(ax: Axes, message: str) -> None:
    """A message in place of a plot that has nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color="grey", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])


def plain(text: str, width: int = 40) -> str:
    """A user's text as a label of bounded width, in which `$` starts no formula."""
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
    return "".join(c if c.isprintable() else " " for c in text).replace("$", r"\$")


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """At most so many of the items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]
