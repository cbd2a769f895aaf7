"""A study's results as one HTML page that needs no other file and no network."""

import os
from collections.abc import Sequence
from pathlib import Path

import jinja2

from .. import checks
from ..errors import InputError
from ..plots.canvas import spread
from ..study import Results, files, load
from ..study.manifest import label
from . import images, tables

__all__ = ["render", "write"]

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
) -> Path:
    """Write the report of a study's folder, finished or not, to `out` or to its report.html."""
    results = load(folder)
    target = Path(folder, DEFAULT_NAME) if out is None else Path(out)
    if target.suffix.lower() not in (".html", ".htm") or not target.parent.is_dir():
        raise InputError(f"Cannot write {target}. Name an .html file in a folder that exists.")
    page = render(results, title=Path(folder).resolve().name, cases=cases)
    with files.replacing(target) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return target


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
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["grouped"] = "{:,}".format
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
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
