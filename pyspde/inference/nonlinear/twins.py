"""The bias and the spread of the estimating equations, measured on simulated stretches of record.

A twin starts from a frame of the data and follows the fitted equation, with hidden modes if the
data have any. Its own noise is known, so the score that this noise alone would give can be taken
from its score. What is left is the effect of the time step and of the hidden modes, and a short
run measures it well. Twins come in pairs from one start, whose difference gives the spread.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ... import noise
from ...arrays import Floats, Ints
from ...errors import InputError
from ...path import step_groups
from ...pseudospectral.integrator import Integrator, Walkers
from .equations import Equations, Weights
from .series import Products, Reader, Record, steps_at

# In the time that hidden modes take to forget: the run-in of a stretch, and the part that counts.
_RUN_IN, _STRETCH = 2, 6
_LEAST_PAIRS, _LEAST_STEPS, _MOST_ROUNDS = 4, 16, 4
# The variance that the twins' own error may add to an estimate's, as a share of it.
_ADDED_VARIANCE = 0.04
# Enough steps to know the spread to a few per cent, if noise and score were unrelated.
_STEPS_FOR_SPREAD = 1000
# The rule's error is wanted to a few per cent, not the path to four digits.
_TOLERANCE = 3e-4
# Twins that their modes do not resolve get more, up to so many for each of the data's, and in all.
_MOST_WIDENING, _MOST_MODES = 10, 2**16
# Of the hidden modes' energy, in the highest of them.
_MOST_TAIL = 0.003
_BATCH_VALUES = 2**21
# A step that needs more than this has forgotten the frame that it started from.
_MOST_SUBSTEPS = 2**13
TOO_COARSE = (
    "The frames are too far apart for this drift: correcting for the time step did not settle. "
    "Use a smaller dt, or fix a parameter with `known`."
)
BLEW_UP = (
    "The fitted equation blows up within a step, so its bias cannot be measured. "
    "Use frames that are closer in time, or fix a parameter with `known`."
)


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


def seed_of(records: Sequence[Record]) -> int:
    """From the signs of some changes, which differ from record to record but not with units."""
    return zlib.crc32(np.packbits(np.diff(records[0].coefficients[:65, :8], axis=0) > 0).tobytes())


class Twins:
    """`blur` is the standard deviation of white noise in each observed coefficient."""

    def __init__(
        self,
        equations: Equations,
        reader: Reader,
        records: Sequence[Record],
        point: Floats,
        blur: float,
    ) -> None:
        self.equations, self.reader, self.records, self.blur = equations, reader, records, blur
        layout = equations.layout
        self.model = seen = layout.model
        self.lengths, self.groups = step_groups([record.times for record in records])
        self.steps, longest = sum(map(len, self.groups)), max(map(len, self.groups))
        self.run_in, self.span = 0, 1
        self.observed = np.arange(seen.basis.size)
        if not layout.complete:
            self.widen()
            rates = equations.rates(point[None], self.model.diagonals)[0]
            slowest = -np.delete(rates + np.zeros(self.model.basis.size), self.observed).max()
            step = float(np.median(self.lengths[np.concatenate(self.groups)]))
            memory = 1 / max(slowest * step, 1 / longest)
            self.run_in = math.ceil(_RUN_IN * memory)
            self.span = math.ceil(longest / max(1, longest // math.ceil(_STRETCH * memory)))
        self.seed = seed_of(records)
        # Geometric noise in the constant mode scales all the rest, to no effect on average.
        is_geometric = seen.noise and seen.noise.kind == "positive" and seen.basis.constant
        self._level = seen.basis.height if is_geometric else 0.0
        firsts = [np.arange(0, len(own), self.span) for own in self.groups]
        which = np.repeat(np.arange(len(firsts)), [len(own) for own in firsts])
        self.starts = starts = np.column_stack([which, np.concatenate(firsts)])
        activity = np.concatenate([*map(np.add.reduceat, _activity(records), firsts, strict=True)])
        self.chances = (activity / activity.sum() + 0.5 / len(starts)) / 1.5
        self.least = self.rounded(
            max(_LEAST_PAIRS, max(_LEAST_STEPS, 4 * len(point)) / self.span, min(len(starts), 16))
        )

    def widen(self) -> bool:
        """Double the modes on each axis, or later add half, unless that would be too many."""
        seen, basis = self.equations.layout.model, self.model.basis
        modes = [
            count + 2 * max(count // (2 if self.model is seen else 4), 2) for count in basis.modes
        ]
        most = min(_MOST_WIDENING * seen.basis.size, _MOST_MODES)
        if self.model is not seen and math.prod(modes) > most:
            return False
        self.model = seen.on(basis.with_modes(modes))
        self.observed = self.model.basis.locate(seen.basis)
        return True

    def rounded(self, pairs: float) -> int:
        """Whole packs, or whole rounds of the record."""
        count = len(self.starts)
        if pairs > 0.8 * count:
            return count * math.ceil(pairs / count)
        return min(_LEAST_PAIRS * math.ceil(pairs / _LEAST_PAIRS), count)

    def _sample(self, pairs: int) -> tuple[Ints, Floats]:
        """Stretches, and how many each stands for. Lively ones hold most of the bias."""
        count = len(self.starts)
        if pairs >= count:
            return np.tile(self.starts, (pairs // count, 1)), np.full(pairs, count / pairs)
        marks = (np.arange(pairs) + np.random.default_rng(self.seed).random()) / pairs
        chosen = np.minimum(np.cumsum(self.chances).searchsorted(marks), count - 1)
        return self.starts[chosen], 1 / (pairs * self.chances[chosen])

    def measure(self, point: Floats, products: Products, pairs: int) -> Measured:
        equations, size = self.equations, len(point)
        w = equations.weights(point[None], self.lengths)
        values = {n: float(v[0]) for n, v in equations.unknowns.values(point[None]).items()}
        # (pair, twin, step, [as observed, from the noise alone, a closer control], unknown)
        scores = np.zeros((pairs, 2, self.span, 3, size))
        chosen, weights = self._sample(pairs)
        # [beyond the noise, the noise] in the errors, and in each unknown's score for a stretch.
        squares = np.zeros((2, 1 + w.instruments.shape[2], len(equations.used)))
        spectrum = np.zeros(self.model.basis.size)
        room = _BATCH_VALUES // (self.model.basis.size * 4 + len(self.observed) * self.span * 4)
        batch = max(room // _LEAST_PAIRS * _LEAST_PAIRS, 1)
        integrators: dict[int, Integrator] = {}

        def integrator(group: int) -> Integrator:
            if group not in integrators:
                if len(integrators) > 8:
                    integrators.clear()
                complete, length = equations.layout.complete, self.lengths[group]
                integrators[group] = Integrator(
                    self.model, values, length, complete=complete, tolerance=_TOLERANCE
                )
            return integrators[group]

        for first in range(0, pairs, batch):
            part = slice(first, min(first + batch, pairs))
            times, groups, frames, shocks, last = self._simulated(chosen[part], first, integrator)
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
        is_short = next(iter(integrators.values())).is_under_resolved(spectrum, duration, most)
        return replace(found, is_under_resolved=is_short and not equations.layout.complete)

    def _simulated(
        self, starts: Ints, pair: int, integrator: Callable[[int], Integrator]
    ) -> tuple[Floats, Ints, Floats, Floats, Floats]:
        """(twin, frame, ...) of the part that counts. Group -1 starts no step. Then the ends."""
        chosen = np.repeat(starts, 2, axis=0)
        count, width = len(chosen), self.run_in + self.span
        times, groups = np.zeros((count, width + 1)), np.full((count, width + 1), -1)
        start = np.zeros((count, self.model.basis.size))
        for row, (index, first) in enumerate(chosen):
            record, own = self.records[index], self.groups[index]
            at = first - self.run_in + np.arange(width + 1)
            times[row] = record.times.take(at, mode="clip")
            groups[row, :-1] = np.where((at >= 0) & (at < len(own)), own.take(at, mode="clip"), -1)[
                :-1
            ]
            start[row, self.observed] = record.coefficients[max(at[0], 0)]
        streams = noise.streams(self.seed, 2 * pair, count)
        walkers = Walkers.at(self.model, start, streams)
        frames, shocks = np.zeros((2, count, width + 1, len(self.observed)))
        frames[:, 0] = start[:, self.observed]
        # Steps go in one call for as long as no twin changes its length of step.
        edges = [0, *np.flatnonzero(np.diff(groups[:, :-1]).any(axis=0)) + 1, width]
        for begin, end in pairwise(edges):
            frames[:, begin + 1 : end + 1] = frames[:, begin, None]
            for group in np.unique(groups[groups[:, begin] >= 0, begin]):
                rows = np.flatnonzero(groups[:, begin] == group)
                own_walkers, kept = (
                    walkers[rows],
                    np.zeros((2, len(rows), end - begin + 1, len(self.observed))),
                )
                own_walkers.restart(times[rows, begin])
                while not integrator(group).advance(
                    own_walkers, end - begin, kept[0], self.observed, shocks=kept[1]
                ):
                    spent = (own_walkers.substeps - walkers.substeps[rows]).mean()
                    if spent > _MOST_SUBSTEPS * (1 + own_walkers.steps.mean()):
                        raise InputError(TOO_COARSE)
                walkers[rows] = own_walkers
                frames[rows, begin + 1 : end + 1], shocks[rows, begin:end] = kept[:, :, 1:]
        if walkers.failed.any():
            raise InputError(BLEW_UP)
        part = slice(self.run_in, None)
        frames = frames[:, part]
        if self.blur:
            frames = frames + self.blur * noise.normals(walkers.streams, *frames.shape[1:])
        return (
            times[:, part],
            groups[:, part],
            frames,
            shocks[:, part],
            walkers.coefficients(self.model),
        )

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


def _activity(records: Sequence[Record]) -> list[Floats]:
    """For each step, the fourth powers of some modes over their usual size. Bursts stand out."""
    stride = -(-records[0].coefficients.shape[1] // 64)
    squares = [record.coefficients[:-1, ::stride] ** 2 for record in records]
    usual = np.mean([own.mean(axis=0) for own in squares], axis=0) + 1e-300
    return [1 + ((own / usual) ** 2).mean(axis=1) for own in squares]


def _power(matrix: Floats, power: float) -> Floats:
    """Of a symmetric matrix, without its negative part."""
    sizes, directions = np.linalg.eigh(matrix)
    sizes = np.maximum(sizes, 1e-14 * abs(sizes).max() + 1e-300)
    return np.asarray(directions * sizes**power @ directions.T)
