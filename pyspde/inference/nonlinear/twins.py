"""The bias and the spread of the estimating equations, measured on simulated stretches of record.

A twin starts from a frame of the data and follows the fitted equation, with hidden modes if the
data have any. Its own noise is known, so the score that this noise alone would give can be taken
from its score. What is left is the effect of the time step and of the hidden modes, and a short
run measures it well. Twins come in pairs from one start, whose difference gives the spread.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats, Ints
from ...errors import InputError
from .equations import Weights
from .series import Products, Record, steps_at
from .stretches import BLEW_UP, LEAST_PAIRS, Stretches

# The variance that the twins' own error may add to an estimate's, as a share of it.
_ADDED_VARIANCE, _MOST_ROUNDS = 0.04, 4
# Enough steps to know the spread to a few per cent, if noise and score were unrelated.
_STEPS_FOR_SPREAD = 1000
# Of the hidden modes' energy, in the highest of them.
_MOST_TAIL = 0.003
_BATCH_VALUES = 2**21


@dataclass(frozen=True)
class Measured:
    """`offset` is for `Equations.solve`, and `error` is its covariance as a score. `meat` is the
    score's covariance. `contamination` is each mode's error beyond its noise, over that noise.
    `wanted` pairs would be enough."""

    offset: Floats
    error: Floats
    meat: Floats
    contamination: Floats
    wanted: int
    is_under_resolved: bool = False


class Twins(Stretches):
    def measure(self, point: Floats, products: Products, pairs: int) -> Measured:
        equations, size = self.equations, len(point)
        w = equations.weights(point[None], self.lengths)
        values = {n: float(v[0]) for n, v in equations.unknowns.values(point[None]).items()}
        # (pair, twin, step, [as observed, from the noise alone, a closer control], unknown)
        scores = np.zeros((pairs, 2, self.span, 3, size))
        chosen, weights = self.sample(pairs)
        # [beyond the noise, the noise] in the errors, and in each unknown's score for a stretch.
        squares = np.zeros((2, 1 + w.instruments.shape[2], len(equations.used)))
        spectrum = np.zeros(self.model.basis.size)
        room = _BATCH_VALUES // (self.model.basis.size * 4 + len(self.observed) * self.span * 4)
        batch = max(room // LEAST_PAIRS * LEAST_PAIRS, 1)

        for first in range(0, pairs, batch):
            part = slice(first, min(first + batch, pairs))
            times, groups, frames, shocks, last = self.simulated(chosen[part], first, values)
            spectrum += (last**2).sum(axis=0) / (2 * pairs)
            record = Record(times.ravel(), frames.reshape(times.size, -1))
            own = self._scores(w, record, groups.ravel(), shocks.reshape(times.size, -1), squares)
            scores[part] = own.reshape(-1, 2, self.span + 1, 3, size)[:, :, :-1]
        if not np.isfinite(scores).all():
            raise InputError(BLEW_UP)
        information = equations.information(point[None], products)[0]
        found = self._summary(scores / w.variance, weights, information, squares, w.variance[0])
        duration = self.lengths.max() * self.steps
        most = _MOST_TAIL * np.delete(spectrum, self.observed).sum()
        if equations.layout.complete:
            return found
        is_short = self.integrator(values, 0).is_under_resolved(spectrum, duration, most)
        return replace(found, is_under_resolved=is_short)

    def _scores(
        self, w: Weights, record: Record, groups: Ints, shocks: Floats, squares: Floats
    ) -> Floats:
        """The random part of the score for each step, at sigma = 1. Adds to `squares`."""
        reader, modes, count = self.reader, self.equations.layout.modes, w.instruments.shape[2]
        scores = np.zeros((len(groups), 3, w.slopes.shape[2]))
        stretches = np.zeros((len(groups) // (self.span + 1), count, len(modes)))
        for group in np.unique(groups[groups >= 0]):
            own = np.flatnonzero(groups == group)
            precision = w.precision[0, group]
            for steps in np.array_split(own, math.ceil(len(own) / reader.chunk)):
                series = reader.series(steps_at(record, steps), self.lengths[group])
                errors = np.einsum("stk,sk->tk", series, w.error[0, group])
                pure = shocks[steps].take(modes, axis=1) * np.sqrt(self.equations.inflation)
                masked = reader.masked(record.coefficients[steps], shocks[steps])
                squares[:, 0] += np.array([(errors - masked) ** 2, masked**2]).sum(axis=1)
                instruments = np.einsum("stk,jsk->jtk", series, w.instruments[0, group] * precision)
                if self.span > 1:
                    twins, firsts = np.unique(steps // (self.span + 1), return_index=True)
                    parts = np.add.reduceat(instruments * (errors - masked), firsts, axis=1)
                    stretches[twins] += parts.swapaxes(0, 1)
                    squares[1, 1:] += ((instruments * masked) ** 2).sum(axis=1)
                # The masked noise has a known mean, but only the pure noise a known variance.
                spreading = (w.slopes[0, group] * precision / 2).T
                scores[steps, 0], scores[steps, 1] = errors**2 @ spreading, pure**2 @ spreading
                scores[steps, 2] = scores[steps, 1] * (1 + 2 * self._level * shocks[steps, :1])
                for index, error in enumerate((errors, pure, masked)):
                    scores[steps, index, :count] += np.einsum("jtk,tk->tj", instruments, error)
        squares[0, 1:] += (stretches**2).sum(axis=0)
        return scores

    def _summary(
        self, scores: Floats, weights: Floats, information: Floats, squares: Floats, variance: float
    ) -> Measured:
        pairs, size, stretches = len(scores), scores.shape[-1], len(self.starts)
        # In units in which the information is the identity.
        scales = np.sqrt(information.diagonal())
        root = scales[:, None] * _power(information / np.outer(scales, scales), 0.5)
        scores = scores @ np.linalg.inv(root).T

        def gram(rows: Floats, power: int = 1) -> Floats:
            flat = (rows.T * weights ** (power / 2)).T.reshape(-1, size)
            return np.asarray(flat.T @ flat)

        excess = (scores[:, :, :, 0] - scores[:, :, :, 2]).sum(axis=2)
        parts, gaps = excess.mean(axis=1) * weights[:, None], (excess[:, 0] - excess[:, 1]) / 2
        error = gram(gaps, 2)
        if pairs < stretches:
            error = gram(parts - parts.mean(axis=0), 0) * pairs / (pairs - 1)

        observed, pure, close = np.moveaxis(scores[:, 0] - scores[:, 1], 2, 0) / math.sqrt(2)
        # The noise alone should have the information for its spread, which cancels chance.
        correction = _power(gram(pure), -0.5)
        meat = correction @ gram(observed) @ correction
        if self.span > 1:
            # Hidden modes act alike over many steps.
            meat = meat + _power(2 * gram(gaps) - gram(observed - close), 1)

        def largest(matrix: Floats) -> float:
            shrink = _power(meat, -0.5)
            return float(np.linalg.eigvalsh(shrink @ matrix @ shrink).max())

        unrelated = float(gram(observed - pure).trace()) / size
        for_spread = _STEPS_FOR_SPREAD * min(unrelated, 1) / self.span
        for_offset = pairs * largest(error) / _ADDED_VARIANCE
        if for_offset > stretches:
            rounds = largest(gram(gaps)) / _ADDED_VARIANCE
            for_offset = stretches * min(max(rounds, 1), _MOST_ROUNDS)
        return Measured(
            variance * root @ parts.sum(axis=0),
            root @ error @ root.T,
            root @ meat @ root.T,
            (squares[0] / np.where(squares[1] > 0, squares[1], np.inf)).max(axis=0),
            self.rounded(max(for_spread, for_offset, self.least)),
        )


def _power(matrix: Floats, power: float) -> Floats:
    """Of a symmetric matrix, without its negative part."""
    sizes, directions = np.linalg.eigh(matrix)
    sizes = np.maximum(sizes, 1e-14 * abs(sizes).max() + 1e-300)
    return np.asarray(directions * sizes**power @ directions.T)
