"""The report's figures, as SVG within the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from matplotlib.figure import Figure

from .. import plots
from ..plots import canvas
from ..progress import Progress
from ..study import Results

# The browser sets the text, so any script shows. A fixed salt makes equal results equal pages.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "pyspde", "axes.formatter.limits": (-4, 5)}
_RASTER_DPI = 150


@dataclass(frozen=True)
class Images:
    """Each is a data address. `errors` is by swept key, and `distributions` by case."""

    coverage: str
    errors: dict[str, str]
    distributions: dict[int, str]


@contextmanager
def embedding(count: int) -> Iterator[Callable[[Figure], str]]:
    """Sets the style for `count` figures, and gives the function that makes each a data address."""
    with (
        matplotlib.style.context(["default", _STYLE]),
        warnings.catch_warnings(),
        Progress(count, "Drawing") as bar,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")

        def embedded(figure: Figure) -> str:
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
            bar.advance()
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        yield embedded


def draw(results: Results, cases: Sequence[int]) -> Images:
    keys = [key for key, values in results.swept().items() if len(set(values)) > 1]
    with embedding(1 + len(keys) + len(cases)) as embedded:
        return Images(
            embedded(plots.coverage(results)),
            {key: embedded(plots.error(results, key)) for key in keys},
            {case: embedded(_distributions(results, case)) for case in cases},
        )


def _distributions(results: Results, case: int) -> Figure:
    names = list(results.manifest.cases[case].truth)
    figure = canvas.new_figure(canvas.PANEL_WIDTH * len(names), 5.2)
    histograms, quantiles = figure.subplots(2, len(names), squeeze=False)
    for name, above, below in zip(names, histograms, quantiles, strict=True):
        plots.histogram(results, name, case=case, ax=above)
        plots.qq(results, name, case=case, ax=below)
        below.set_title("")
    canvas.legend_below(list(histograms), columns=min(len(names) + 1, 3))
    return figure
