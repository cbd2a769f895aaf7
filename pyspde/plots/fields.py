"""Fields and flows in space."""

from collections.abc import Mapping

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
lazy import xarray as xr

from .. import checks, fields, grids
from ..arrays import Floats
from ..basis import AXES, Basis
from ..errors import InputError
from ..flows import Flow
from ..path import Path
from . import canvas

type Record = Path | xr.DataArray

_LEAST_CELLS = 200
_ARROWS = 16


def field(
    data: Record,
    *,
    time: float | None = None,
    limit: float | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """The frame nearest `time`, or the last: a map in two dimensions and a curve in one.

    Colours span -`limit` to `limit`; by default, the largest magnitude.
    """
    frames, index = _Frames(data), -1
    if time is not None:
        if frames.times.dtype.kind not in "iuf":
            raise InputError("The field has no numeric times. Choose a frame with `sel` instead.")
        index = int(np.abs(frames.times - checks.number("time", time)).argmin())
    ax, frame = canvas.one_panel(ax), frames[index]
    _draw(ax, frame, _largest(frame) if limit is None else limit, colorbar)
    ax.set_title(frames.label(index))
    return canvas.figure_of(ax)


def flow(flow: Flow, basis: Basis, *, ax: Axes | None = None) -> Figure:
    """Arrows of the velocity on the basis's rectangle. They may be drawn over a `field`."""
    if not isinstance(flow, Flow) or not isinstance(basis, Basis) or basis.dimension != 2:
        raise InputError("Give a flow from pyspde.flows, then a Basis with two axes.")
    longest = max(basis.lengths)
    axes = grids.centres(basis, [max(2, round(_ARROWS * side / longest)) for side in basis.lengths])
    components = flow.velocity(basis, axes)
    if len(components) != 2:
        raise InputError(f"The flow has {len(components)} components. Give one with two.")
    u, v = components
    fastest = float(np.hypot(u, v).max()) or 1.0
    ax = canvas.one_panel(ax)
    ax.quiver(
        axes[0], axes[1], u.T, v.T, color=canvas.TRUTH, pivot="middle",
        angles="xy", scale_units="xy", scale=fastest * _ARROWS / longest,
    )  # fmt: skip
    ax.set(xlim=(0, basis.lengths[0]), ylim=(0, basis.lengths[1]))
    ax.set(xlabel="x", ylabel="y", aspect="equal")
    return canvas.figure_of(ax)


def animation(
    data: Record | Mapping[str, Record],
    *,
    frames: int = 100,
    fps: float = 10,
    figure: Figure | None = None,
) -> FuncAnimation:
    """A film of at most `frames` frames, for `.save("film.gif", writer="pillow")`.

    A mapping from titles to records with the same times plays them side by side. Each keeps one
    colour scale throughout.
    """
    named = data if isinstance(data, Mapping) else {"": data}
    records = [_Frames(record) for record in named.values()]
    times = records[0].times if records else np.empty(0)
    if len(times) < 2 or not all(_same_times(times, record.times) for record in records):
        raise InputError("An animation needs two or more frames, at the same times in each record.")
    shown = canvas.spread(range(len(times)), checks.integer("frames", frames, least=2))
    interval = 1000 / checks.positive("fps", fps)
    axes, artists = canvas.panels(figure, len(records), extra_height=0.3), []
    for ax, title, record in zip(axes, named, records, strict=True):
        limit = max(_largest(record[index]) for index in shown)
        artists.append(_draw(ax, record[0], limit, colorbar=True))
        ax.set_title(canvas.plain(title))
    figure = canvas.figure_of(axes[0])
    clock = figure.suptitle(records[0].label(0))
    # Laying out each frame anew would be slow, and would make the panels jitter.
    figure.draw_without_rendering()
    figure.set_layout_engine(None)

    def show(index: int) -> list[Artist]:
        for artist, record in zip(artists, records, strict=True):
            if isinstance(artist, Line2D):
                artist.set_ydata(record[index].values)
            else:
                artist.set_array(record[index].values.T)
        clock.set_text(records[0].label(index))
        return [*artists, clock]

    return FuncAnimation(figure, show, shown, interval=interval)


class _Frames:
    """A record's frames as fields over x, y. Those of a path are evaluated one at a time."""

    def __init__(self, data: Record) -> None:
        if isinstance(data, Path):
            dimension, self.times = data.basis.dimension, data.times
        elif fields.is_labelled(data):
            names = [str(name).lower() for name in data.dims]
            dimension = 2 if "y" in names else 1
            data = fields.arranged(data, ["time"] * ("time" in names) + list(AXES[:dimension]))
            self.times = data["time"].values.reshape(-1) if "time" in data.coords else np.empty(0)
        else:
            raise InputError(f"Cannot draw {type(data).__name__}. Give a Path or a DataArray.")
        if dimension > 2:
            raise InputError("The path has three axes. Give a slice: `path.field().isel(z=0)`.")
        if isinstance(data, Path) and not len(data):
            raise InputError("The path has no frames. Give one that has.")
        self._data = data

    def __getitem__(self, index: int) -> xr.DataArray:
        if isinstance(self._data, Path):
            cells = [max(_LEAST_CELLS, 2 * count) for count in self._data.basis.modes]
            return self._data[[index]].field(cells)[0]
        return self._data.isel(time=index, missing_dims="ignore")

    def label(self, index: int) -> str:
        if not self.times.size:
            return ""
        time = self.times[index]
        if self.times.dtype.kind == "M":
            return str(np.datetime_as_string(time, "auto"))
        return f"t = {time:.4g}" if self.times.dtype.kind in "iuf" else canvas.plain(str(time))


def _same_times(first: Floats, second: Floats) -> bool:
    if first.shape == second.shape and first.dtype.kind == second.dtype.kind == "f":
        return bool(np.abs(first - second).max() <= 1e-9 * np.ptp(first))
    return np.array_equal(first, second)


def _largest(frame: xr.DataArray) -> float:
    values = checks.real_array("The field", frame.values)
    return float(np.abs(values[np.isfinite(values)]).max(initial=np.finfo(np.float32).tiny))


def _draw(ax: Axes, frame: xr.DataArray, limit: float, colorbar: bool) -> Line2D | QuadMesh:
    limit, name = checks.positive("limit", limit), canvas.plain(str(frame.name or ""))
    positions = fields.positions(frame, frame.ndim)
    if frame.ndim == 1:
        ax.set(xlabel="x", ylabel=name, ylim=(-1.05 * limit, 1.05 * limit))
        return ax.plot(positions[0], frame.values, color=canvas.DATA)[0]
    mesh = ax.pcolormesh(
        *positions, frame.values.T, cmap=canvas.DIVERGING, vmin=-limit, vmax=limit, rasterized=True
    )
    ax.set(xlabel="x", ylabel="y", aspect="equal")
    if checks.flag("colorbar", colorbar):
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=name)
    return mesh
