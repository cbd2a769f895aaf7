"""The fit of a measured field as a page."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from . import images, page
lazy from ..measured import FieldFit, summary
lazy from ..plots import fitted


def write_fit(fit: FieldFit, out: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a fit's estimates, checks and maps."""
    return page.write(page.checked(out, overwrite=overwrite), render_fit(fit))


def render_fit(fit: FieldFit) -> str:
    drawings = {"maps": fitted.maps}
    if fit.checks.get("stability"):
        drawings["stability"] = fitted.stability
    if fit.checks.get("skill"):
        drawings["skill"] = fitted.skill
    with images.embedding(len(drawings)) as embedded:
        figures: dict[str, Figure] = {name: draw(fit) for name, draw in drawings.items()}
        pictures = {name: embedded(figure) for name, figure in figures.items()}
    return page.render(
        "field.html", title=f"Fit of {fit.reduced.name}", fit=fit, summary=summary, images=pictures
    )
