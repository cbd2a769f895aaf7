"""Expansion of a study's sweep into the settings of each case."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

from pyspde.checks import unknown
from pyspde.errors import InputError
from pyspde.study.settings import CaseTable, Table, keywords

MOST_CASES = 100_000


def expand(base: Table, sweep: Table | list[Table]) -> Iterator[tuple[Table, Table]]:
    """Each case's swept values and whole settings. Several grids follow one another."""
    grids = [_axes(grid) for grid in (sweep if isinstance(sweep, list) else [sweep])] or [{}]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MOST_CASES:
        raise InputError(
            f"sweep gives {count:,} cases, and the limit is {MOST_CASES:,}. Split the study."
        )
    keys = list(dict.fromkeys(key for grid in grids for key in grid))
    for grid in grids:
        for values in itertools.product(*grid.values()):
            settings = base
            # Whole tables first, so that they do not undo a swept key inside them.
            for key, value in sorted(zip(grid, values, strict=True), key=lambda item: len(item[0])):
                settings = replaced(settings, key, value)
            yield {key: _look_up(settings, key) for key in keys}, settings


def replaced(table: Table, key: str, value: Any) -> Table:
    """A copy of ``table`` with the dotted ``key`` set."""
    head, _, rest = key.partition(".")
    if not rest:
        return {**table, head: value}
    inner = table.get(head, {})
    if not isinstance(inner, dict):
        raise InputError(f"sweep sets {key}, but {head} is {inner!r}. Make {head} a table.")
    return {**table, head: replaced(inner, rest, value)}


def shown(value: Any) -> str:
    """A swept value as it appears in tables and messages."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _axes(grid: Table, prefix: str = "") -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for name, values in grid.items():
        key = f"{prefix}{name}"
        if isinstance(values, dict):  # TOML reads a dotted key without quotes as nested tables.
            axes |= _axes(values, key + ".")
            continue
        if key == "replications":
            raise InputError(
                "sweep cannot set replications: a smaller number gives the first rows of a larger "
                "one. Set the largest at the top of the study."
            )
        table = key.partition(".")[0]
        if table not in keywords(CaseTable):
            error = unknown("table", table, keywords(CaseTable))
            raise InputError(f'sweep key "{key}" must be a full name, as in "simulate.dt". {error}')
        if not isinstance(values, list) or not values:
            raise InputError(
                f'sweep key "{key}" is {values!r}, but it must be a list of one or more values.'
            )
        axes[key] = values
    return axes


def _look_up(settings: Any, key: str) -> Any:
    for name in key.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings
