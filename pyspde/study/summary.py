"""Statistics over replications, and the file summary.csv."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pyspde.arrays import Floats

# The normal quantile at 0.975.
INTERVAL_HALF_WIDTH = 1.9599639845400536
BLOCK_ROWS = 1 << 14
FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def summarise(
    estimate: Floats,
    stderr: Floats,
    *,
    true: float,
    predicted_sd: float,
) -> dict[str, Any]:
    """One parameter's statistics. Rows that failed or have not run are NaN, and are left out."""
    count = with_error = covered = 0
    total = squares = total_error = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for values, errors in _blocks(estimate, stderr):
            count += len(values)
            total += float(values.sum())
            with_error += int(np.count_nonzero(~np.isnan(errors)))
            total_error += float(np.nansum(errors))
            covered += int(np.count_nonzero(abs(values - true) <= INTERVAL_HALF_WIDTH * errors))
        mean = _ratio(total, count)
        for values, _ in _blocks(estimate, stderr):
            squares += float(np.square(values - mean).sum())
    sd = math.sqrt(_ratio(squares, count - 1))
    return {
        "true": true,
        "mean": mean,
        "sd": sd,
        "bias": mean - true,
        "bias_mcse": _ratio(sd, math.sqrt(count)),
        "rmse": math.hypot(math.sqrt(_ratio(squares, count)), mean - true),
        "mean_stderr": _ratio(total_error, with_error),
        "predicted_sd": predicted_sd,
        "coverage": _ratio(covered, with_error),
    }


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _blocks(estimate: Floats, stderr: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The rows that have an estimate, a few at a time: a study may have a hundred million."""
    for first in range(0, len(estimate), BLOCK_ROWS):
        rows = slice(first, first + BLOCK_ROWS)
        usable = np.isfinite(estimate[rows])
        yield estimate[rows][usable], stderr[rows][usable]


def _ratio(amount: float, count: float) -> float:
    return amount / count if count > 0 else math.nan


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(FORMULA_SIGNS):
        return "'" + value  # A spreadsheet would run it as a formula.
    return "" if isinstance(value, float) and math.isnan(value) else value
