"""Tables as plain text."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Columns start at the left, but for those numbered in `right`."""
    columns = [
        [(cell.rjust if number in right else cell.ljust)(width) for cell in cells]
        for number, cells in enumerate(zip(*rows, strict=True))
        for width in [max(map(len, cells))]
    ]
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def table(rows: Sequence[Mapping[str, Any]], *, without: Collection[str] = ()) -> str:
    """Text to the left, numbers to the right, and a dash for no value."""
    widest_first = sorted(rows, key=len, reverse=True)
    keys = list(dict.fromkeys(key for row in widest_first for key in row if key not in without))
    texts = {key for row in rows for key, value in row.items() if isinstance(value, str | list)}
    cells = [[_cell(row.get(key)) for key in keys] for row in rows]
    return aligned([keys, *cells], [n for n, key in enumerate(keys) if key not in texts])


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
