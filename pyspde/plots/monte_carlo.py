"""A study's summary, with the Monte Carlo errors that plots and reports show."""

import numpy as np
lazy import pandas as pd
lazy from scipy.stats import binom

from ..arrays import Floats
from ..errors import InputError
from ..study import Results

NOMINAL_COVERAGE = 0.95


def require_results(results: object) -> None:
    if not isinstance(results, Results):
        raise InputError(
            f"Cannot draw {type(results).__name__}. "
            "Give what `Study.run` or `pyspde.study.load(folder)` returns."
        )


def summary_with_errors(results: Results) -> pd.DataFrame:
    """`results.summary()`, with `case`, the count of `intervals`, and more Monte Carlo errors.

    Those of `sd` and `rmse` take the estimates to be normal; that of `coverage` is binomial.
    """
    require_results(results)
    table = results.summary()
    rows_per_case = [len(case.truth) for case in results.manifest.cases]
    table["case"] = np.repeat(np.arange(len(rows_per_case)), rows_per_case)
    intervals = (np.isfinite(results.estimate) & np.isfinite(results.stderr)).sum(axis=1)
    table["intervals"] = intervals[table["case"], table["parameter"].map(results.parameters.index)]
    count = table["replications"] - table["failed"]
    sd, bias, coverage = table["sd"], table["bias"], table["coverage"]
    table["sd_mcse"] = sd / (2 * (count - 1)) ** 0.5
    table["rmse_mcse"] = table["bias_mcse"] * (sd**2 / 2 + bias**2) ** 0.5 / table["rmse"]
    several = table["intervals"].where(table["intervals"] > 1)
    table["coverage_mcse"] = (coverage * (1 - coverage) / several) ** 0.5
    return table


def coverage_range(intervals: Floats, probability: float) -> tuple[Floats, Floats]:
    """Where the coverage of so many true 95% intervals falls, with at least this probability."""
    counts = np.maximum(intervals, 1)
    low, high = binom.interval(probability, counts, NOMINAL_COVERAGE) / counts
    return low, high
