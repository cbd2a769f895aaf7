"""A likelihood given by its innovations: its maximum, and errors that hold if the model is wrong.

Derivatives are differences of the whitened innovations, as in `exact`.
"""

import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, Mask
from .fit import inverted
from .scoring import Local, maximise

# For a point: whitened innovations (frame, copy, mode), and their log scales (frame, mode).
Whiten = Callable[[Floats], tuple[Floats, Floats]]
_MOST_EVALUATIONS = 60


@dataclass(frozen=True)
class Problem:
    """If `profiled`, every noise has a common factor to solve for, which comes last in results."""

    whiten: Whiten
    nudges: Callable[[Floats], Floats]
    seen: Mask
    names: Sequence[str]
    nonnegative: Collection[str]
    profiled: bool
    pool: Executor


@dataclass(frozen=True)
class Maximum:
    """`scores` has a row for each frame. It and `information` are from the last point tried."""

    point: Floats
    factor: float
    log_likelihood: float
    converged: bool
    scores: Floats
    information: Floats
    problem: str | None

    @property
    def covariance(self) -> Floats:
        """The sandwich, with Bartlett's weights on n**(1/3) lags.

        It is never less than the model's own: few frames would make it too small by chance.
        """
        scores, count = self.scores - self.scores.mean(axis=0), len(self.scores)
        lags, meat = math.floor(count ** (1 / 3)), scores.T @ scores
        for lag in range(1, lags + 1):
            cross = (1 - lag / (lags + 1)) * scores[lag:].T @ scores[:-lag]
            meat += cross + cross.T
        root = np.linalg.cholesky(self.inverse_information)
        sizes, directions = np.linalg.eigh(root.T @ meat @ root * count / max(count - 1, 1))
        factor = root @ directions * np.sqrt(np.maximum(sizes, 1))
        return np.asarray(factor @ factor.T)

    @property
    def inverse_information(self) -> Floats:
        return np.asarray(inverted(self.information[None], [""] * len(self.information))[0][0])


@dataclass(frozen=True)
class Derivatives:
    """Sums over each frame's modes. The last derivative is by the log of the common factor."""

    count: int
    squares: Floats
    log_det: float
    d_squares: Floats
    d_log_det: Floats
    mean_information: Floats
    noise_information: Floats

    @classmethod
    def at(cls, problem: Problem, point: Floats) -> "Derivatives":
        nudges = problem.nudges(point)
        (errors, logs), *moved = problem.pool.map(problem.whiten, [point, *point + np.diag(nudges)])
        d_errors = np.empty((len(point) + 1, *errors.shape))
        d_logs = np.empty((len(point) + 1, *logs.shape))
        for index, ((other, other_logs), nudge) in enumerate(zip(moved, nudges, strict=True)):
            d_errors[index] = (other - errors) / nudge
            d_logs[index] = -np.expm1(logs - other_logs) / nudge
        d_errors[-1], d_logs[-1] = -errors, problem.seen
        first, flat_logs = (a.reshape(len(a), -1) for a in (d_errors[:, :, 0], d_logs))
        return cls(
            int(problem.seen.sum()),
            np.einsum("tcm,tcm->c", errors, errors),
            2 * logs.sum(),
            2 * np.einsum("atcm,tcm->cta", d_errors, errors),
            2 * d_logs.sum(axis=2).T,
            first @ first.T,
            flat_logs @ flat_logs.T,
        )

    def scores(self, variance: float) -> Floats:
        """(copy, frame, parameter)."""
        return -(self.d_squares / variance + self.d_log_det) / 2

    def information(self, variance: float) -> Floats:
        return self.mean_information / variance + self.noise_information


def find_maximum(problem: Problem, start: Floats, remainder: float) -> Maximum:
    """`remainder` is the squared length, in standard errors, of a step short enough to be last."""
    tried: list[Derivatives] = []
    best = math.inf

    def evaluate(points: Floats, _: Ints) -> Local:
        nonlocal best
        here = Derivatives.at(problem, points[0])
        squares = here.squares[0]
        cost = here.log_det + (here.count * np.log(squares) if problem.profiled else squares)
        if cost < best or not tried:
            best, tried[:] = cost, [here]
        slopes = here.d_squares[0].sum(axis=0)[:-1], here.d_log_det.sum(axis=0)[:-1]
        parts = squares, here.log_det, *slopes, here.mean_information, here.noise_information
        return Local(here.count, *(np.array([part]) for part in parts))

    result = maximise(
        evaluate,
        start[None],
        problem.names,
        problem.nonnegative,
        None if problem.profiled else 1.0,
        remainder=remainder,
        evaluations=_MOST_EVALUATIONS,
        secant=True,
    )
    here, size = tried[0], len(start) + problem.profiled
    variance = here.squares[0] / here.count if problem.profiled else 1.0
    return Maximum(
        result.values[0, : len(start)],
        float(result.values[0, -1]) if problem.profiled else 1.0,
        float(result.log_likelihood[0]),
        bool(result.converged[0]),
        here.scores(variance)[0, 1:, :size],
        here.information(variance)[:size, :size],
        result.problems.get(0),
    )
