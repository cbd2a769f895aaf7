"""Maps of an arrival forecast."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
lazy import xarray as xr

from ..errors import InputError
from . import canvas

_BANDS = 10


def arrival(forecast: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """A map of the arrival time for each quantile. Grey places are not reached by the end.

    On one axis, the quantiles are curves. The axes are those of the forecast's `x` and `y`.
    """
    if "arrival_map" not in getattr(forecast, "data_vars", ()) or forecast.arrival_map.ndim > 3:
        raise InputError("Give the result of pyspde.forecast_arrival, on one or two axes.")
    maps = forecast.arrival_map.where(np.isfinite(forecast.arrival_map))
    labels = {
        name: canvas.plain(forecast[name].attrs.get("long_name", name))
        for name in ("time", *maps.dims[1:])
    }
    if maps.ndim == 2:
        (ax,) = canvas.panels(figure, 1)
        for curve in maps:
            ax.plot(maps.x, curve, label=f"{float(curve['quantile']):.0%}")
        ax.set(xlabel=labels["x"], ylabel=f"arrival {labels['time']}")
        ax.legend(frameon=False)
        return canvas.figure_of(ax)
    levels = MaxNLocator(_BANDS).tick_values(*forecast.time.values[[0, -1]])
    axes = canvas.panels(figure, len(maps))
    for ax, frame in zip(axes, maps, strict=True):
        # Arrivals at the very start lie on the lowest edge, and belong in the first band.
        values = np.maximum(frame.values.T, levels[0] + 1e-9 * np.ptp(levels))
        bands = ax.contourf(maps.x, maps.y, values, levels, cmap="viridis")
        ax.set(title=f"{float(frame['quantile']):.0%} chance by then", aspect="equal")
        ax.set(xlabel=labels["x"], facecolor=canvas.BAND)
    axes[0].set_ylabel(labels["y"])
    label = f"arrival {labels['time']}"
    axes[0].figure.colorbar(bands, ax=axes, label=label, location="bottom", shrink=0.5, aspect=40)
    return canvas.figure_of(axes[0])
