"""Statistics over replications, and the file summary.csv."""

import csv
import math
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

INTERVAL_HALF_WIDTH = NormalDist().inv_cdf(0.975)
FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def summarise(
    estimate: NDArray[np.float64],
    stderr: NDArray[np.float64],
    *,
    true: float,
    predicted_sd: float,
) -> dict[str, Any]:
    """One parameter's statistics. Rows that failed or have not run are NaN, and are left out."""
    usable = np.isfinite(estimate)
    values, errors = estimate[usable], stderr[usable]
    count = len(values)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = _mean(values)
        squares = float(values.var()) * count if count else math.nan
        sd = math.sqrt(squares / (count - 1)) if count > 1 else math.nan
        if not (has_error := np.isfinite(errors)).all():
            values, errors = values[has_error], errors[has_error]
        values -= true  # In place: a study may have a hundred million of them.
        np.abs(values, out=values)
        values /= INTERVAL_HALF_WIDTH
        return {
            "true": true,
            "mean": mean,
            "sd": sd,
            "bias": mean - true,
            "bias_mcse": sd / math.sqrt(max(count, 1)),
            "rmse": math.hypot(math.sqrt(squares / max(count, 1)), mean - true),
            "mean_stderr": _mean(errors),
            "predicted_sd": predicted_sd,
            "coverage": _mean(values <= errors),
        }


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if values.size else math.nan


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(FORMULA_SIGNS):
        return "'" + value  # A spreadsheet would run it as a formula.
    return "" if isinstance(value, float) and math.isnan(value) else value
