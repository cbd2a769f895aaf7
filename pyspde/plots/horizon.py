"""Estimates from one path, as its record grows."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from .. import checks
from ..errors import InputError
from ..inference import estimate
from ..sums import Sums
from . import canvas


def estimates(
    sums: Sequence[Sums],
    truth: Mapping[str, float] | None = None,
    *,
    method: str = "likelihood",
    known: Mapping[str, float] | None = None,
    relative_band: float | None = None,
    figure: canvas.Sheet | None = None,
) -> Figure:
    """Each estimate and its 95% interval against T, from the list that `simulate_sums` returns.

    `relative_band=0.05` shades within 5% of the `truth`. A fit that did not converge leaves a gap.
    """
    if not isinstance(sums, Sequence) or len(sums) < 2 or {type(s) for s in sums} != {Sums}:
        raise InputError("Give the list that `simulate_sums` returns, for two or more checkpoints.")
    true = sums[0].model.checked({} if truth is None else truth, partial=True)
    if relative_band is not None:
        checks.positive("relative_band", relative_band)
        if not true:
            raise InputError("relative_band lies around the true values. Give `truth` too.")
    fits = [estimate(part.model, part, method=method, known=known) for part in sums]
    if not fits[0].names:
        raise InputError("Every parameter is known. Leave one to estimate.")
    durations = [part.duration for part in sums]
    axes = canvas.panels(figure, len(fits[0].names), extra_height=0.3)
    for ax, name in zip(axes, fits[0].names, strict=True):
        rows = np.array([(fit[name].value, *fit[name].confidence_interval()) for fit in fits])
        rows[[not fit.converged for fit in fits]] = np.nan
        value, low, high = rows.T
        ax.plot(durations, value, color=canvas.DATA, label="estimate", zorder=3)
        ax.fill_between(
            durations, low, high, color=canvas.DATA, alpha=0.25, linewidth=0, label="95% interval"
        )
        if name in true:
            ax.axhline(true[name], color=canvas.TRUTH, linestyle="--", linewidth=1, label="truth")
            if relative_band is not None:
                ax.axhspan(
                    true[name] * (1 - relative_band), true[name] * (1 + relative_band),
                    color=canvas.BAND, zorder=0, label=f"truth ± {100 * relative_band:g}%",
                )  # fmt: skip
        ax.set_xlim(min(durations), max(durations))
        if max(durations) >= 10 * min(durations):
            ax.set_xscale("log")
            canvas.label_logarithmic(ax.xaxis)
        ax.set(xlabel="length of the record, T", title=canvas.plain(name))
    canvas.legend_below(axes, columns=4)
    return canvas.figure_of(axes[0])
