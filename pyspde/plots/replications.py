"""The distribution of one estimate over a case's replications, against the predicted normal."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from .. import checks
from ..arrays import Floats
from ..study import Results
from . import canvas
from .monte_carlo import require_results

_MOST_BINS = 60
_MOST_QUANTILES = 150
# In interquartile ranges from the median. A wild estimate must not squeeze the rest into one bin.
_WIDEST_VIEW = 6


def histogram(results: Results, parameter: str, *, case: int = 0, ax: Axes | None = None) -> Figure:
    """The estimates' density, the truth, and the normal with `predicted_sd` where there is one."""
    sample, ax = _Sample.of(results, parameter, case), canvas.one_panel(ax)
    values = sample.values
    ax.set_title(canvas.plain(parameter))
    if sample.is_degenerate(ax):
        return canvas.figure_of(ax)
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    reach = _WIDEST_VIEW * (upper - lower) or math.inf
    inside = values[np.abs(values - median) <= reach]
    bins = min(_MOST_BINS, math.ceil(2.5 * len(inside) ** (1 / 3)))
    # Estimates that differ only by rounding leave room for fewer edges.
    edges = np.unique(np.linspace(inside[0], inside[-1], bins + 1))
    density = np.histogram(inside, edges)[0] / len(values) / np.diff(edges)
    ax.stairs(density, edges, fill=True, color=canvas.DATA, alpha=0.55, label="estimates")
    if sample.predicted_sd:
        scores = np.linspace(-4, 4, 81)
        normal = np.exp(-(scores**2) / 2) / (math.sqrt(2 * math.pi) * sample.predicted_sd)
        positions = sample.true + sample.predicted_sd * scores
        ax.plot(positions, normal, color=canvas.THEORY, label="predicted normal")
    ax.axvline(sample.true, color=canvas.TRUTH, linestyle="--", linewidth=1, label="truth")
    beyond = len(values) - len(inside)
    ax.set(xlabel="estimate" + (f" ({beyond:,} beyond view)" if beyond else ""), ylabel="density")
    ax.locator_params(nbins=4)
    return canvas.figure_of(ax)


def qq(results: Results, parameter: str, *, case: int = 0, ax: Axes | None = None) -> Figure:
    """Quantiles of (estimate - truth) / `predicted_sd` against those of the standard normal.

    Without a prediction the divisor is the estimates' own standard deviation, and the axis says so.
    """
    sample, ax = _Sample.of(results, parameter, case), canvas.one_panel(ax)
    ax.set_title(canvas.plain(parameter))
    if sample.is_degenerate(ax):
        return canvas.figure_of(ax)
    count = len(sample.values)
    normal = ndtri((np.arange(count) + 0.5) / count)
    # Ranks evenly spaced in the normal quantile keep the tails, where departures show.
    ranks = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], _MOST_QUANTILES)))
    scale = sample.predicted_sd or float(sample.values.std(ddof=1))
    scores = (sample.values[ranks] - sample.true) / scale
    ax.plot(normal[ranks], scores, ".", markersize=4, color=canvas.DATA, label="estimates")
    ax.plot(normal[[0, -1]], normal[[0, -1]], color=canvas.THEORY, linewidth=1)
    divisor = "predicted" if sample.predicted_sd else "sample"
    ax.set(xlabel="normal quantile", ylabel=f"error / {divisor} sd")
    ax.locator_params(nbins=5)
    return canvas.figure_of(ax)


@dataclass(frozen=True)
class _Sample:
    """`values` are the finite estimates, in order."""

    values: Floats
    true: float
    predicted_sd: float | None

    @classmethod
    def of(cls, results: Results, parameter: str, case: int) -> _Sample:
        require_results(results)
        cases = results.manifest.cases
        truth = cases[checks.integer("case", case, least=0, most=len(cases) - 1)].truth
        column = results.parameters.index(checks.choice("parameter", parameter, truth))
        values, sd = results.estimate[case, :, column], float(results.predicted_sd[case, column])
        finite = np.sort(values[np.isfinite(values)])
        return cls(finite, truth[parameter], sd if 0 < sd < math.inf else None)

    def is_degenerate(self, ax: Axes) -> bool:
        """Whether there is no distribution to draw. If so, the axes say why."""
        if not len(self.values):
            canvas.say(ax, "No estimates")
        elif self.values[0] == self.values[-1]:
            which = "The only" if len(self.values) == 1 else "Every"
            canvas.say(ax, f"{which} estimate is {self.values[0]:.6g}")
        elif (largest := np.abs(self.values[[0, -1]]).max()) > canvas.LARGEST:
            canvas.say(ax, f"Estimates reach {largest:.2g}")
        else:
            return False
        return True
