"""Estimators for modes that are geometric Brownian motions.

Over any step, the change in log |u_k| is normal, with mean (rate_k - s_k**2 / 2) dt and variance
s_k**2 dt. So all the formulas here are exact at any dt.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks, fields
from ..arrays import Floats, Mask
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..multiplied import LogPath
from ..path import Frames
from .fit import Estimates, Fit, inverted, unidentified
from .method import Method, independent
from .records import as_list, as_paths
from .scoring import direction

_EPSILON = float(np.finfo(float).eps)
# Below this, doubles lose digits.
_SMALLEST = 1e-300
# A relative error from rounding that is as good as none.
_SPARED = 1e-9
NO_MODES = (
    "No mode stays clear of zero for a whole step, so the data identify nothing. "
    "Use a shorter step, or a start with the modes in it."
)


@dataclass(frozen=True)
class Logs:
    """Changes in log |u| as (row, step, mode), with 0 where they are not `seen`.

    `rounding` is the error of each mode's sum of them, (row, mode).
    """

    changes: Floats
    seen: Mask
    lengths: Floats
    rounding: Floats

    @classmethod
    def of(cls, frames: Frames) -> Logs:
        logs = frames.coefficients
        changes = np.diff(logs, axis=1).reshape(len(logs) // frames.paths, -1, logs.shape[2])
        seen = np.isfinite(changes)
        changes = np.where(seen, changes, 0)
        sizes = np.where(np.isfinite(logs[:, [0, -1]]), abs(logs[:, [0, -1]]) + 1, 0).sum(1)
        rounding = _EPSILON * sizes.reshape(len(changes), frames.paths, -1).sum(1)
        return cls(changes, seen, np.tile(np.diff(frames.times), frames.paths), rounding)

    @classmethod
    def read(cls, model: Model, data: Any) -> Logs:
        changes, lengths, rounding = [], [], np.zeros(model.basis.size)
        for record, path in zip(as_list(data), as_paths(model, data), strict=True):
            sizes = abs(path.coefficients)
            errors = np.full(sizes.shape, _EPSILON)
            if isinstance(path, LogPath):
                logs = path.logs
            else:
                is_clear = sizes > _SMALLEST
                flips = np.diff(np.sign(path.coefficients), axis=0) != 0
                if fields.is_labelled(record) or flips[is_clear[1:]].any():
                    # Modes that come from a field are known only to the rounding of its largest.
                    kind = getattr(record, "dtype", sizes.dtype)
                    precision = np.finfo(kind if kind.kind == "f" else float).eps
                    errors = precision * np.linalg.norm(sizes, axis=1, keepdims=True) / sizes
                    is_clear &= errors < precision**0.5
                # Once lost, a mode stays out, so that its steps are chosen by their past alone.
                is_clear = np.logical_and.accumulate(is_clear)
                if flips[is_clear[1:]].any():
                    raise InputError(
                        "A mode changes sign, which noise that is proportional to it cannot "
                        "cause. Use a model with additive noise."
                    )
                logs = np.log(np.where(is_clear, sizes, np.nan))
            worst = np.where(np.isfinite(logs), errors + _EPSILON * abs(logs), 0)
            rounding += 2 * worst.max(axis=0)
            changes.append(np.diff(logs, axis=0))
            lengths.append(np.diff(path.times))
        joined = np.concatenate(changes)[None]
        seen = np.isfinite(joined)
        return cls(np.where(seen, joined, 0), seen, np.concatenate(lengths), rounding[None])

    def totals(self) -> tuple[Floats, Floats, Floats, Floats]:
        """(row, mode): steps, time, mean slope, and the squares about it over the step."""
        dt = self.lengths[:, None] * self.seen
        time = dt.sum(1)
        slope = self.changes.sum(1) / np.where(time > 0, time, 1)
        squares = ((self.changes - slope[:, None] * dt) ** 2 / self.lengths[:, None]).sum(1)
        return self.seen.sum(1).astype(float), time, slope, squares


class _OfLogs(Method):
    def __call__(self, data: Any) -> Fit:
        return self.as_fit(self.fit(Logs.read(self.model, data)))

    def keeps(self, design: Design) -> str:
        return "frames"

    def batch(self, kept: Frames) -> Estimates:
        return self.fit(Logs.of(kept))

    def fit(self, logs: Logs) -> Estimates:
        raise NotImplementedError

    def likelihood(self, logs: Logs, used: Mask) -> Estimates:
        """Fisher scoring on independent modes, (row, mode) of which are `used`."""
        model, names = self.model, self.names
        counts, time, slope, squares = (part * used for part in logs.totals())
        # The last unknown is log sigma, and starts from the squares about each mode's own slope.
        points = np.zeros((len(used), len(names)))
        spare = np.maximum(counts - 1, 0).sum(-1)
        if "sigma" in names:
            spectrum = model.spectrum({"gamma": 0.0, **self.known})
            guess = (squares / spectrum**2).sum(-1) / np.maximum(spare, 1)
            points[:, -1] = np.log(np.where(guess > 0, guess, 1)) / 2
        bounded = np.array([name in model.nonnegative - {"sigma"} for name in names], bool)
        of_rate = np.array([model.diagonals.get(name, 0 * time[0]) for name in names])
        of_noise = {"gamma": -2 * model.log_eigenvalues, "sigma": 2 + 0 * time[0]}
        of_variance = np.array([of_noise.get(name, 0 * time[0]) for name in names])
        is_noise, converged = of_variance.any(axis=1), np.zeros(len(used), bool)
        for iteration in range(200):
            values = {name: np.full(len(used), value) for name, value in self.known.items()}
            values |= zip(names, points.T, strict=True)
            if "sigma" in names:
                values["sigma"] = np.exp(points[:, -1])
            variance = (values["sigma"][:, None] * model.spectrum(values)) ** 2
            gap = slope - model.diagonal(values) + variance / 2
            of_mean = of_rate - of_variance * variance[:, None] / 2
            ratios = (squares + time * gap**2) / variance
            score = of_mean * (time * gap / variance)[:, None]
            score = (score + of_variance * (ratios - counts)[:, None] / 2).sum(-1)
            information = _gram(of_mean, time / variance) + _gram(of_variance[None], counts / 2)
            # The first step is a regression for the drift, whose start says nothing of the noise.
            is_free = ~is_noise if iteration == 0 else np.ones(len(names), bool)
            own = np.where(np.outer(is_free, is_free), information, np.eye(len(names)))
            step = direction(score * is_free, own, bounded & (points == 0))
            converged |= (iteration > 0) & ~((step * score).sum(-1) > 1e-10)
            if converged.all():
                break
            step /= np.maximum(abs(step * is_noise).max(-1), 1)[:, None]
            moved = np.where(bounded, np.maximum(points + step, 0), points + step)
            points = np.where(converged[:, None], points, moved)
        covariance, problems = inverted(information, names)
        if "sigma" in names:
            points[:, -1] = values["sigma"]
            covariance[:, -1] *= points[:, -1:]
            covariance[:, :, -1] *= points[:, -1:]
        steps = (np.log(2 * np.pi * logs.lengths)[:, None] * logs.seen).sum(1) * used
        density = -(ratios + counts * np.log(variance) + steps).sum(-1) / 2
        problems |= dict.fromkeys(np.flatnonzero(~counts.any(axis=1)).tolist(), NO_MODES)
        return Estimates(names, points, covariance, density, converged, model.basis.size, problems)


def _gram(columns: Floats, weights: Floats) -> Floats:
    return np.asarray((columns[:, :, None] * (columns * weights[:, None])[:, None]).sum(-1))


class Independent(_OfLogs):
    """Maximum likelihood, where each mode has its own Brownian motion."""

    name = "likelihood"

    def fit(self, logs: Logs) -> Estimates:
        return self.likelihood(logs, logs.seen.sum(axis=1) > 0)


class OneMode(_OfLogs):
    """The survey's 2.21: maximum likelihood from one mode, by default the fastest that is seen."""

    name = "one_mode"

    def __init__(self, model: Model, known: Mapping[str, float], *, mode: int | None = None):
        super().__init__(model, known)
        self.mode = mode if mode is None else _mode(model, mode)

    def fit(self, logs: Logs) -> Estimates:
        merit = self.model.basis.eigenvalues * np.sqrt(logs.totals()[1]) + logs.seen.any(axis=1)
        best = merit.argmax(axis=1) if self.mode is None else np.full(len(merit), self.mode)
        return self.likelihood(logs, np.arange(merit.shape[1]) == best[:, None])


class TwoModes(_OfLogs):
    """Two modes share their noise, so their ratio gives the diffusivity exactly.

    The standard error is that of rounding, and of any scatter between steps. Sigma is the MLE from
    the first mode, by default the one seen longest. The other is the slowest that rounding spares,
    as a solver's errors grow with the rate.
    """

    name = "two_modes"

    def __init__(
        self, model: Model, known: Mapping[str, float], *, modes: Sequence[int] | None = None
    ) -> None:
        super().__init__(model, known)
        self.unknown = self.drift_parameter(only=True)
        self.modes = modes if modes is None else [_mode(model, m) for m in checks.listed(modes)]
        if self.modes is not None and len(self.modes) != 2:
            raise InputError(f"modes = {modes} is not a pair. Give two numbers of modes.")

    def fit(self, logs: Logs) -> Estimates:
        model, rows = self.model, np.arange(len(logs.seen))
        own, rest = model.diagonals[self.unknown], model.diagonal({**self.known, self.unknown: 0})
        counts, time, slope, squares = logs.totals()
        first = counts.argmax(axis=1) if self.modes is None else 0 * rows + self.modes[0]
        both = logs.seen & logs.seen[rows, :, first][..., None]
        gaps = ((logs.changes - logs.changes[rows, :, first][..., None]) * both).sum(1)
        shared = (logs.lengths[:, None] * both).sum(1)
        contrast = own - own[first, None]
        # Equal eigenvalues differ by rounding.
        divisors = shared * np.where(abs(contrast) > 1e-9 * abs(own), contrast, 0)
        summing = _EPSILON * abs(gaps) * math.sqrt(len(logs.lengths))
        errors = (logs.rounding + logs.rounding[rows, first, None] + summing) / abs(divisors)
        errors = np.where(divisors == 0, np.inf, errors)
        thetas = (gaps - shared * (rest - rest[first, None])) / divisors
        enough = np.fmax(errors.min(axis=1, keepdims=True), _SPARED * abs(thetas))
        slowest = ((errors <= enough) & np.isfinite(errors)).argmax(axis=1)
        second = slowest if self.modes is None else 0 * rows + self.modes[1]
        theta, steps = thetas[rows, second], logs.changes[rows, :, second]
        steps = steps - logs.changes[rows, :, first]
        steps -= (gaps / shared)[rows, second, None] * logs.lengths
        scatter = np.sqrt(((steps * both[rows, :, second]) ** 2).sum(1)) / divisors[rows, second]
        error = np.hypot(errors[rows, second], scatter)
        count, time, slope, squares = (x[rows, first] for x in (counts, time, slope, squares))
        # The root of T v**2 / 4 + n v = the squares about the rate.
        total = squares + time * (slope - rest[first] - theta * own[first]) ** 2
        variance = 2 * total / (count + np.sqrt(count**2 + time * total))
        spread = variance / (2 * count + time * variance)
        size = len(self.names)
        values = np.column_stack([theta, np.sqrt(variance)])[:, :size]
        variances = np.column_stack([error**2, spread])[:, :size]
        result = independent(self.names, values, variances, model.basis.size)
        why = f"{unidentified([self.unknown])} Two modes of different rates must both be there."
        result.problems = dict.fromkeys(np.flatnonzero(np.isinf(variances[:, 0])).tolist(), why)
        return result


class Common(_OfLogs):
    """For one Brownian motion: exact from two modes, and where there is only one, its MLE."""

    name = "likelihood"

    def fit(self, logs: Logs) -> Estimates:
        result = OneMode(self.model, self.known).fit(logs)
        if sum(name in self.names for name in self.model.terms) == 1:
            exact = TwoModes(self.model, self.known).fit(logs)
            for row in set(range(len(exact.values))) - exact.problems.keys():
                result.values[row], result.covariance[row] = (
                    exact.values[row],
                    exact.covariance[row],
                )
                result.log_likelihood[row], result.converged[row] = math.nan, True
                result.problems.pop(row, None)
        return result


def _mode(model: Model, number: object) -> int:
    return checks.integer("mode", number, least=0, most=model.basis.size - 1)
