"""Stretches of a record, simulated again from its own frames: the twins of `twins`."""

import math
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from ... import cores, noise
from ...arrays import Floats, Ints
from ...errors import InputError
from ...path import step_groups
from ...pseudospectral.integrator import Integrator, Walkers, step_seconds
from .equations import Equations
from .series import Reader, Record

# In the time that hidden modes take to forget: the run-in of a stretch, and the part that counts.
_RUN_IN, _STRETCH = 2, 6
LEAST_PAIRS, _LEAST_STEPS = 4, 16
# The rule's error is wanted to a few per cent, not the path to four digits.
_TOLERANCE = 3e-4
# Twins that their modes do not resolve get more, up to so many for each of the data's, and in all.
_MOST_WIDENING, _MOST_MODES = 10, 2**16
# A step that needs more than this has forgotten the frame that it started from.
_MOST_SUBSTEPS = 2**13
# Work that is worth sharing between threads.
_LONG_SECONDS = 0.1
TOO_COARSE = (
    "The frames are too far apart for this drift: correcting for the time step did not settle. "
    "Use a smaller dt, or fix a parameter with `known`."
)
BLEW_UP = (
    "The fitted equation blows up within a step, so its bias cannot be measured. "
    "Use frames that are closer in time, or fix a parameter with `known`."
)


def seed_of(records: Sequence[Record]) -> int:
    """From the signs of some changes, which differ from record to record but not with units."""
    return zlib.crc32(np.packbits(np.diff(records[0].coefficients[:65, :8], axis=0) > 0).tobytes())


class Stretches:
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
            max(LEAST_PAIRS, max(_LEAST_STEPS, 4 * len(point)) / self.span, min(len(starts), 16))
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
        return min(LEAST_PAIRS * math.ceil(pairs / LEAST_PAIRS), count)

    def sample(self, pairs: int) -> tuple[Ints, Floats]:
        """Stretches, and how many each stands for. Lively ones hold most of the bias."""
        count = len(self.starts)
        if pairs >= count:
            return np.tile(self.starts, (pairs // count, 1)), np.full(pairs, count / pairs)
        marks = (np.arange(pairs) + np.random.default_rng(self.seed).random()) / pairs
        chosen = np.minimum(np.cumsum(self.chances).searchsorted(marks), count - 1)
        return self.starts[chosen], 1 / (pairs * self.chances[chosen])

    def integrator(self, values: Mapping[str, float], group: int) -> Integrator:
        complete, length = self.equations.layout.complete, self.lengths[group]
        return Integrator(self.model, values, length, complete=complete, tolerance=_TOLERANCE)

    def simulated(self, starts: Ints, pair: int, values: Mapping[str, float]) -> list[Any]:
        """Times, groups of steps, frames and shocks, as (twin, frame, ...); then the last states.

        They are of the part that counts. Group -1 starts no step. `pair` numbers the first.
        """
        seconds = 2 * len(starts) * (self.run_in + self.span) * step_seconds(self.model)
        # The parts depend on the work alone, so no result depends on the threads.
        is_long = self.model.basis.dimension > 1 and seconds > _LONG_SECONDS
        parts = np.array_split(np.arange(len(starts)), min(len(starts), 4) if is_long else 1)
        threads = cores.path_threads.get()()

        def simulate(own: Ints) -> tuple[Any, ...]:
            with cores.path_threads.set(lambda: max(threads // len(parts), 1)):
                return self._simulated(starts[own], pair + own[0], values)

        if min(threads, len(parts)) == 1:
            results = list(map(simulate, parts))
        else:
            with ThreadPoolExecutor(threads, initializer=np.seterr, initargs=("ignore",)) as pool:
                results = list(pool.map(simulate, parts))
        return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]

    def _simulated(self, starts: Ints, pair: int, values: Mapping[str, float]) -> tuple[Any, ...]:
        integrator = lru_cache(8)(partial(self.integrator, values))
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


def _activity(records: Sequence[Record]) -> list[Floats]:
    """For each step, the fourth powers of some modes over their usual size. Bursts stand out."""
    stride = -(-records[0].coefficients.shape[1] // 64)
    squares = [record.coefficients[:-1, ::stride] ** 2 for record in records]
    usual = np.mean([own.mean(axis=0) for own in squares], axis=0) + 1e-300
    return [1 + ((own / usual) ** 2).mean(axis=1) for own in squares]
