"""Tables for the terminal."""

import math
from collections.abc import Iterable
from typing import Any


def table(rows: list[dict[str, Any]], *, without: Iterable[str] = ()) -> str:
    """Aligned columns: text to the left, numbers to the right, and a dash for no value."""
    keys = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    columns = []
    for key in (key for key in keys if key not in without):
        values = [row.get(key) for row in rows]
        cells = [key, *map(_cell, values)]
        width = max(map(len, cells))
        is_text = any(isinstance(value, str | list) for value in values)
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
