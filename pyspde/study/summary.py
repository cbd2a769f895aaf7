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
    count = int(np.count_nonzero(usable))
    with np.errstate(over="ignore", invalid="ignore"):
        mean = _mean(estimate[usable])
        sd = float(estimate[usable].std(ddof=1)) if count > 1 else math.nan
        rmse = math.sqrt(_mean((estimate[usable] - true) ** 2))
        usable &= np.isfinite(stderr)
        covered = np.abs(estimate[usable] - true) <= INTERVAL_HALF_WIDTH * stderr[usable]
        return {
            "true": true,
            "mean": mean,
            "sd": sd,
            "bias": mean - true,
            "bias_mcse": sd / math.sqrt(max(count, 1)),
            "rmse": rmse,
            "mean_stderr": _mean(stderr[usable]),
            "predicted_sd": predicted_sd,
            "coverage": _mean(covered),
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
