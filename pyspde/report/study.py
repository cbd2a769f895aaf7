"""A study's results as a page."""

import os
from collections.abc import Sequence
from pathlib import Path

from .. import checks
from ..plots.canvas import spread
from ..study import Results, load
from ..study.manifest import label
from . import images, page, tables

DEFAULT_NAME = "report.html"
# These bound the page's size and the time to draw it. The page says what it leaves out.
MOST_DRAWN_CASES = 16
MOST_LISTED_CASES = 1000
MOST_REASONS = 20
LONGEST_REASON = 1000


def write(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    cases: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the report of a study's folder, finished or not, to `out`.

    By default it goes to the folder's own report.html, where it replaces an earlier report.
    """
    results = load(folder)
    target = Path(out or Path(folder, DEFAULT_NAME))
    page.checked(target, overwrite=overwrite or (not out and page.is_report(target)))
    return page.write(target, render(results, title=Path(folder).resolve().name, cases=cases))


def render(results: Results, *, title: str = "Study", cases: Sequence[int] | None = None) -> str:
    """The page. `cases` get histograms and QQ plots; by default up to 16 do, evenly spread."""
    summary = tables.summaries(results, MOST_LISTED_CASES)
    records = results.manifest.cases
    if cases is None:
        drawn = spread(tables.cases_with_estimates(results), MOST_DRAWN_CASES)
    else:
        last = len(records) - 1
        drawn = sorted({checks.integer("case", case, least=0, most=last) for case in cases})
    failures = list(results.failures().items())
    return page.render(
        "study.html",
        title=title,
        results=results,
        summary=summary,
        most_listed_cases=MOST_LISTED_CASES,
        failures=failures,
        failed=sum(count for _, count in failures),
        most_reasons=MOST_REASONS,
        longest_reason=LONGEST_REASON,
        labels={case: label(records[case].swept) for case in drawn},
        images=images.draw(results, drawn),
    )
