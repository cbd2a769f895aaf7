"""The report's summary tables, as text."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..plots.monte_carlo import coverage_range, summary_with_errors
from ..study import Results
from ..study.sweep import shown

MISSING = "\N{EN DASH}"
# A figure is marked past three Monte Carlo errors, or the same probability for a coverage.
_MARKED_ERRORS, _UNMARKED_PROBABILITY = 3, 0.9973
# With fewer estimates the Monte Carlo error is itself too rough to judge a bias by.
_FEWEST_TO_MARK = 30


@dataclass(frozen=True)
class Cell:
    value: str
    error: str = ""
    is_marked: bool = False


@dataclass(frozen=True)
class Row:
    case: int
    swept: list[str]
    cells: dict[str, Cell]


def summaries(results: Results, most_cases: int) -> dict[str, list[Row]]:
    """For each parameter, a row for each of the first cases that has it."""
    table = summary_with_errors(results)
    table = table[table["case"] < most_cases]
    low, high = coverage_range(table["intervals"].to_numpy(), _UNMARKED_PROBABILITY)
    table = table.assign(miscovers=(table["coverage"] < low) | (table["coverage"] > high))
    rows: dict[str, list[Row]] = {}
    for row in table.to_dict("records"):
        swept = [shown(value) for value in results.manifest.cases[row["case"]].swept.values()]
        rows.setdefault(row["parameter"], []).append(Row(row["case"], swept, _cells(row)))
    return rows


def cases_with_estimates(results: Results) -> list[int]:
    return np.flatnonzero(np.isfinite(results.estimate).any(axis=(1, 2))).tolist()


def _cells(row: dict[str, Any]) -> dict[str, Cell]:
    is_biased = (
        row["replications"] - row["failed"] >= _FEWEST_TO_MARK
        and abs(row["bias"]) > _MARKED_ERRORS * row["bias_mcse"]
        and not math.isclose(row["mean"], row["true"], rel_tol=1e-12)
    )
    coverage, coverage_error = 100 * row["coverage"], 100 * row["coverage_mcse"]
    return {
        "true": Cell(_number(row["true"], ".6g")),
        "mean": Cell(_number(row["mean"], "#.6g")),
        "bias": _with_error(row["bias"], row["bias_mcse"], is_biased),
        "sd": _with_error(row["sd"], row["sd_mcse"]),
        "predicted sd": Cell(_number(row["predicted_sd"], "#.3g")),
        "mean stderr": Cell(_number(row["mean_stderr"], "#.3g")),
        "RMSE": _with_error(row["rmse"], row["rmse_mcse"]),
        "coverage, %": Cell(
            _number(coverage, ".1f"),
            _number(coverage_error, "#.2g") if coverage_error > 0 else "",
            row["miscovers"],
        ),
        "replications": Cell(f"{row['replications']:,}"),
        "failed": Cell(f"{row['failed']:,}", is_marked=row["failed"] > 0),
    }


def _with_error(value: float, error: float, is_marked: bool = False) -> Cell:
    return Cell(_number(value, "#.3g"), _number(error, "#.2g") if error > 0 else "", is_marked)


def _number(value: float, form: str) -> str:
    return MISSING if math.isnan(value) else format(value, form).removesuffix(".")
