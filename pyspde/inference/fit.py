"""The results of estimation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
lazy from statistics import NormalDist

import numpy as np
lazy from scipy.special import chdtrc

from .. import checks
from ..arrays import Floats, Ints, Mask
from ..errors import InputError
from ..model import Model
from ..text import aligned

_SINGULAR = 1e-10
_FLOWS = ("advection", "velocity")


class Interval(NamedTuple):
    low: float
    high: float


def tail(confidence_level: float) -> float:
    """The probability on either side of an interval."""
    if not 0 < checks.number("confidence_level", confidence_level) < 1:
        raise InputError(f"confidence_level = {confidence_level} is not between 0 and 1.")
    return (1 - confidence_level) / 2


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The value, give or take a normal quantile of standard errors."""
        margin = -NormalDist().inv_cdf(tail(confidence_level)) * self.stderr
        return Interval(self.value - margin, self.value + margin)


@dataclass(frozen=True)
class Test:
    """A Wald test, whose statistic is chi-squared with `df` degrees of freedom."""

    __test__ = False

    statistic: float
    df: int
    pvalue: float


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Mapping[str, Estimate]):
    """Maps each parameter's name to its estimate. A known parameter has a standard error of 0.

    `covariance` is in the order of `names`, the estimated parameters. `equations` counts the modes,
    or combinations of them, that hidden modes left fit for use.
    """

    model: Model
    method: str
    names: tuple[str, ...]
    estimates: Floats
    covariance: Floats
    known: Mapping[str, float]
    log_likelihood: float
    aic: float
    converged: bool
    equations: int

    def __getitem__(self, name: str) -> Estimate:
        if name in self.known:
            return Estimate(self.known[name], 0.0)
        if name not in self.names:
            raise KeyError(str(checks.unknown("parameter", name, list(self))))
        index = self.names.index(name)
        return Estimate(float(self.estimates[index]), math.sqrt(self.covariance[index, index]))

    def __iter__(self) -> Iterator[str]:
        given = (*self.names, *self.known)
        own = self.model.parameters
        return iter([*(n for n in self.names if n not in own), *(n for n in own if n in given)])

    def __len__(self) -> int:
        return len({*self.names, *self.known})

    @property
    def parameters(self) -> dict[str, float]:
        """The values alone, as `simulate` takes them."""
        return {name: estimate.value for name, estimate in self.items()}

    @property
    def on_bound(self) -> tuple[str, ...]:
        bounded = (name for name in self.names if name in self.model.nonnegative)
        return tuple(name for name in bounded if self[name].value == 0)

    def test(self, **hypothesis: float) -> Test:
        """Test that parameters have the given values: `fit.test(advection=0)`."""
        if not hypothesis:
            raise InputError(
                "There is no estimated parameter to test. Name one: test(advection=0)."
            )
        rows = [self.names.index(checks.choice("estimate", n, self.names)) for n in hypothesis]
        errors = np.sqrt(self.covariance[rows, rows])
        gaps = (self.estimates[rows] - [checks.number(*p) for p in hypothesis.items()]) / errors
        correlation = self.covariance[np.ix_(rows, rows)] / np.outer(errors, errors)
        statistic = float(gaps @ np.linalg.solve(correlation, gaps))
        return Test(statistic, len(rows), float(chdtrc(len(rows), statistic)))

    def test_no_advection(self) -> Test:
        """Test that every estimated term that couples the modes is zero."""
        return self.test(**{name: 0 for name in self.model.couplings if name in self.names})

    def table(self) -> list[list[str]]:
        """The printed cells: a header, and a row for each parameter."""
        rows = [["parameter", "estimate", "stderr", "95% interval"]]
        for name, estimate in self.items():
            interval = "{:.6g} to {:.6g}".format(*estimate.confidence_interval())
            rest = ("known", "") if name in self.known else (f"{estimate.stderr:.3g}", interval)
            rows.append([name, f"{estimate.value:.6g}", *rest])
        return rows

    def __repr__(self) -> str:
        lines = [aligned(self.table()), f"method {self.method}"]
        if not math.isnan(self.log_likelihood):
            lines[-1] += f", log-likelihood {self.log_likelihood:.2f}, AIC {self.aic:.2f}"
        if any(n in self.names and n.startswith(_FLOWS) for n in self.model.couplings):
            lines.append(f"no advection: p = {self.test_no_advection().pvalue:.2g}")
        if self.equations < self.model.basis.size:
            lines.append(
                f"{self.equations} of {self.model.basis.size} equations are used; "
                "hidden modes reach the rest."
            )
        lines += [f"{name} is on its bound, 0: its interval is rough." for name in self.on_bound]
        if not self.converged:
            lines.append(f"DID NOT CONVERGE. {NOT_CONVERGED}")
        return "\n".join(lines)


NOT_CONVERGED = (
    "The search stopped short of a maximum, so the values are not estimates. "
    "Fix a weakly determined parameter with `known`, or use more data."
)


@dataclass
class Estimates:
    """Fits of several replications, one to a row. `problems` says why a row has no estimate.

    Rows that are `unsettled` must be fitted again, from their path.
    """

    names: tuple[str, ...]
    values: Floats
    covariance: Floats
    log_likelihood: Floats
    converged: Mask
    equations: int
    problems: dict[int, str] = field(default_factory=dict)
    nuisances: Floats | float = 0.0
    unsettled: Mask | None = None

    @property
    def stderr(self) -> Floats:
        return np.asarray(np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2)))

    def columns(self, known: Mapping[str, float]) -> dict[str, Floats]:
        return by_name(self.names, self.values, known)

    def put(self, rows: Ints, others: Estimates) -> None:
        """Replace these rows by the others'."""
        for name in "values", "covariance", "log_likelihood", "converged":
            getattr(self, name)[rows] = getattr(others, name)
        self.problems = {row: why for row, why in self.problems.items() if row not in rows}
        self.problems |= {int(rows[row]): why for row, why in others.problems.items()}

    def as_fit(self, model: Model, method: str, known: Mapping[str, float]) -> Fit:
        if self.problems:
            raise InputError(self.problems[0])
        log_likelihood = float(self.log_likelihood[0])
        aic = 2 * (len(self.names) + float(np.max(self.nuisances)) - log_likelihood)
        values, covariance, converged = self.values[0], self.covariance[0], bool(self.converged[0])
        return Fit(
            model, method, self.names, values, covariance, known, log_likelihood, aic, converged,
            self.equations,
        )  # fmt: skip


def by_name(names: Sequence[str], rows: Floats, known: Mapping[str, float]) -> dict[str, Floats]:
    fixed = {name: np.full(len(rows), value) for name, value in known.items()}
    return fixed | dict(zip(names, rows.T, strict=True))


def standardised(information: Floats) -> tuple[Floats, Floats]:
    """The matrices with a unit diagonal, which frees them of units, and the scales."""
    information = np.where(np.isfinite(information), information, 0)
    diagonal = np.diagonal(information, axis1=1, axis2=2)
    scales = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    return information / scales[:, None] / scales[:, :, None], scales


def inverted(information: Floats, names: Sequence[str]) -> tuple[Floats, dict[int, str]]:
    """Each row's covariance, and for the singular ones, what the data cannot identify."""
    correlation, scales = standardised(information)
    sizes, directions = np.linalg.eigh(correlation)
    problems = {}
    for row in np.flatnonzero((sizes < _SINGULAR).any(axis=1)):
        weights = (directions[row][:, sizes[row] < _SINGULAR] ** 2).sum(axis=1)
        lost = [name for name, weight in zip(names, weights, strict=True) if weight > 1e-3]
        problems[int(row)] = unidentified(lost)
        correlation[row] = np.eye(len(names))
    return np.linalg.inv(correlation) / scales[:, None] / scales[:, :, None], problems


def unidentified(names: Sequence[str]) -> str:
    what = names[0] if len(names) == 1 else f"{' and '.join(names)} separately"
    return (
        f"The data cannot identify {what}. Fix a value with `known`, or use more modes, more "
        "frames or a shorter time step."
    )


NO_NOISE = "The data do not change from frame to frame, so they identify nothing. Check the record."
