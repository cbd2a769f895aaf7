"""A likelihood given by its innovations: its maximum, and errors that hold if the model is wrong.

Derivatives are differences of the whitened innovations, as in `exact`.
"""

import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats, Ints, Mask
from .fit import inverted
from .scoring import Local, direction, maximise

_MOST_EVALUATIONS = 60


@dataclass(frozen=True)
class Problem:
    """`whiten` gives a point's innovations (frame, copy, mode) and their log scales (frame, mode).

    The likelihood is that of the first copy. If `profiled`, all noises have a common factor to
    solve for, whose logarithm comes last in scores and steps.
    """

    whiten: Callable[[Floats], tuple[Floats, Floats]]
    nudges: Callable[[Floats], Floats]
    seen: Mask
    names: Sequence[str]
    nonnegative: Collection[str]
    profiled: bool
    pool: Executor


@dataclass(frozen=True)
class Derivatives:
    """Sums over each frame's modes, at a factor of 1. Arrays start with the frame."""

    point: Floats
    counts: Ints
    squares: Floats
    log_det: Floats
    d_squares: Floats
    d_log_det: Floats
    mean_information: Floats
    noise_information: Floats

    @classmethod
    def at(cls, problem: Problem, point: Floats) -> Derivatives:
        nudges = problem.nudges(point)
        (errors, logs), *moved = problem.pool.map(problem.whiten, [point, *point + np.diag(nudges)])
        frames, copies, modes = errors.shape
        d_errors, d_logs = np.empty((2, frames, len(point) + 1, modes))
        d_squares = np.empty((frames, copies, len(point) + 1))
        for index, ((other, other_logs), nudge) in enumerate(zip(moved, nudges, strict=True)):
            other -= errors
            d_errors[:, index] = other[:, 0] / nudge
            d_squares[..., index] = 2 / nudge * np.vecdot(other, errors)
            d_logs[:, index] = -np.expm1(logs - other_logs) / nudge
        d_errors[:, -1], d_logs[:, -1] = -errors[:, 0], problem.seen
        d_squares[..., -1] = -2 * np.vecdot(errors, errors)
        return cls(
            point,
            problem.seen.sum(axis=1),
            d_squares[:, 0, -1] / -2,
            2 * logs.sum(axis=1),
            d_squares,
            2 * d_logs.sum(axis=2),
            d_errors @ d_errors.mT,
            d_logs @ d_logs.mT,
        )

    def of_frames(self, frames: slice) -> Derivatives:
        parts = {name: array[frames] for name, array in vars(self).items() if name != "point"}
        return replace(self, **parts)

    def local(self) -> Local:
        slopes = self.d_squares[:, 0, :-1], self.d_log_det[:, :-1]
        parts = self.squares, self.log_det, *slopes, self.mean_information, self.noise_information
        return Local(int(self.counts.sum()), *(part.sum(axis=0)[None] for part in parts))


@dataclass(frozen=True)
class Maximum:
    """`tried` is from the last point tried, a short step away. `doubt` says why there is none."""

    problem: Problem
    tried: Derivatives
    point: Floats
    factor: float
    log_likelihood: float
    converged: bool
    doubt: str | None

    @property
    def _variance(self) -> float:
        return self.tried.squares.sum() / self.tried.counts.sum() if self.problem.profiled else 1.0

    @cached_property
    def scores(self) -> Floats:
        """(frame, copy, parameter), for the frames that count."""
        scores = -(self.tried.d_squares / self._variance + self.tried.d_log_det[:, None]) / 2
        return scores[self.tried.counts > 0, :, : len(self.information)]

    @cached_property
    def information(self) -> Floats:
        size = len(self.point) + self.problem.profiled
        whole = self.tried.mean_information / self._variance + self.tried.noise_information
        return np.asarray(whole.sum(axis=0)[:size, :size])

    @cached_property
    def covariance(self) -> Floats:
        """The sandwich, with Bartlett's weights on n**(1/3) lags.

        It is never less than the model's own: few frames would make it too small by chance.
        """
        scores, count = self.scores[:, 0] - self.scores[:, 0].mean(axis=0), len(self.scores)
        lags, meat = math.floor(count ** (1 / 3)), scores.T @ scores
        for lag in range(1, lags + 1):
            cross = (1 - lag / (lags + 1)) * scores[lag:].T @ scores[:-lag]
            meat += cross + cross.T
        root = np.linalg.cholesky(inverted(self.information[None], [""] * len(meat))[0][0])
        sizes, directions = np.linalg.eigh(root.T @ meat @ root * count / max(count - 1, 1))
        factor = root @ directions * np.sqrt(np.maximum(sizes, 1))
        return np.asarray(factor @ factor.T)

    @property
    def _bounded(self) -> Mask:
        return np.array([name in self.problem.nonnegative for name in self.problem.names], bool)

    @property
    def on_bound(self) -> Mask:
        return np.pad(self._bounded & (self.point == 0), (0, int(self.problem.profiled)))

    def moved(self, change: Floats) -> Maximum:
        point = self.point + change[: len(self.point)]
        factor = self.factor * float(np.exp(change[len(point) :].sum()))
        return replace(self, point=np.where(self._bounded, point.clip(0), point), factor=factor)

    def step(self, slope: Floats) -> Floats:
        return np.asarray(direction(slope[None], self.information[None], self.on_bound[None])[0])

    def without(self, bias: Floats) -> Maximum:
        """For a score that is too large by `bias`."""
        # Only on a bound is the score at the maximum other than zero.
        return self.moved(self.step(self.on_bound * self.scores[:, 0].sum(axis=0) - bias))

    def of_frames(self, frames: slice) -> tuple[Maximum, float]:
        """One step to some frames' own maximum, and its squared length in standard errors."""
        part = replace(self, tried=self.tried.of_frames(frames), point=self.tried.point)
        part = replace(part, factor=math.sqrt(part._variance))
        slope = part.scores[:, 0].sum(axis=0)
        step = part.step(slope)
        return part.moved(step), float(step @ slope)


def find_maximum(problem: Problem, start: Floats, remainder: float) -> Maximum:
    """`remainder` is the squared length, in standard errors, of a step short enough to be last."""
    best: list[tuple[float, Derivatives]] = []

    def evaluate(points: Floats, _: Ints) -> Local:
        here = Derivatives.at(problem, points[0].copy())
        local = here.local()
        misfit = local.count * np.log(local.squares) if problem.profiled else local.squares
        cost = float((local.log_det + misfit)[0])
        if not best or cost < best[0][0]:
            best[:] = [(cost, here)]
        return local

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
    return Maximum(
        problem,
        best[0][1],
        result.values[0, : len(start)],
        float(result.values[0, -1]) if problem.profiled else 1.0,
        float(result.log_likelihood[0]),
        bool(result.converged[0]),
        result.problems.get(0),
    )
