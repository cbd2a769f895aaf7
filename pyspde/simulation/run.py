"""Runs: replications advanced in slices short enough to answer Ctrl-C and to checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .. import noise
from .._kernels import LANES
from ..arrays import Floats, Mask, aligned_zeros
from ..path import Frames, Path
from ..sums import Adder, Regression, Sums, pair_count
from .diagonal import DiagonalStepper
from .steppers import KernelStepper
lazy from .plan import Plan

SLICE_SECONDS = 0.04
# Values of noise or frames that one slice may hold.
_SLICE_VALUES = 2**18
OVERFLOW = (
    "The path overflowed: the drift makes it grow without bound. Shorten the run, or add damping."
)


class Replications:
    """What `simulate` and studies ask of any run. `arrays` and `done` are all that it remembers."""

    arrays: dict[str, Any]
    done: int

    def snapshot(self) -> dict[str, Any]:
        return {"done": np.array(self.done), **{k: v.copy() for k, v in self.arrays.items()}}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.done = int(snapshot["done"])
        for name, array in self.arrays.items():
            array[...] = snapshot[name]

    def slices(self, steps: int | None = None) -> Iterator[float]:
        """Advance to the end, or to so many steps, yielding the steps that each slice took."""
        raise NotImplementedError

    def follow(self, increments: Floats) -> None:
        """Take these for the Brownian increments over the root of dt, (step, mode)."""
        raise NotImplementedError

    def path(self, row: int) -> Path:
        raise NotImplementedError

    def kept(self) -> Any:
        """What `Method.batch` takes."""
        raise NotImplementedError

    def failures(self) -> dict[int, str]:
        """Why each row that stopped early did."""
        return {}


class Run(Replications):
    """Replications of a linear plan, which are handed frame by frame to `record`."""

    def __init__(self, plan: Plan, seed: int, first: int, count: int) -> None:
        self.plan, self.stepper = plan, plan.stepper.for_run(seed, first, count)
        self.streams = noise.streams(seed, first, count)
        start = plan.start(self.streams)
        self.states = self.stepper.layout.spread(start / self.stepper.scales)
        self.start = start.take(plan.observed, axis=1)
        self.stride = plan.every * plan.scheme.substeps
        self.total = plan.steps * plan.scheme.substeps
        self._spare = np.empty((0, 0, 0))
        # Sub-steps taken.
        self.done = 0
        # Gives the draws that stand for the Brownian increments of a range of sub-steps.
        self.given: Callable[[int, int], Floats] | None = None
        self.arrays = {"streams": self.streams, "states": self.states, **self.stepper.arrays}
        # This depends on the plan alone, as BLAS may round by the shape of a slice.
        self.timely = max(1, int(SLICE_SECONDS * plan.scheme.substeps / plan.scheme.seconds))
        self.roomy = max(1, _SLICE_VALUES // (self.stepper.layout.size * plan.scheme.draws))
        if plan.profiles:
            self.timely = min(self.timely, self.roomy)

    def follow(self, increments: Floats) -> None:
        self.given = bridged(self, increments)

    def overflowed(self) -> Mask:
        return np.asarray(~(abs(self.states) < 1e140).all(axis=1))

    def slices(self, steps: int | None = None) -> Iterator[float]:
        stop = self.total if steps is None else steps * self.plan.scheme.substeps
        while self.done < stop and not self.overflowed().all():
            before = self.done
            self._slice(stop)
            yield (self.done - before) / self.plan.scheme.substeps

    def _slice(self, stop: int) -> None:
        frame, into_frame = divmod(self.done, self.stride)
        room = min(self.timely, stop - self.done)
        if self.given or not isinstance(self.stepper, KernelStepper | DiagonalStepper):
            room = min(room, self.roomy)
        stride, space = self.stride, self.space(frame + 1)
        frames = min(room // stride, self.roomy if space is None else room)
        if into_frame or not frames:
            frames, stride = 1, min(room, self.stride - into_frame)
        if space is None:
            # New memory for each slice would cost as much as the steps.
            if self._spare.shape[1] != frames:
                self._spare = np.empty((len(self.states), frames, len(self.plan.observed)))
            space = self._spare
        kept = space[:, :frames]
        end = self.done + frames * stride
        given = self.given(self.done, end) if self.given else None
        self.stepper.advance(self.states, self.streams, self.done, stride, kept, given)
        self.done = end
        if end % self.stride == 0 or end == self.total:
            self.record(frame + 1, kept)

    def space(self, first: int) -> Floats | None:
        """Where frames from this one on can be written in place."""
        return None

    def record(self, first: int, frames: Floats) -> None:
        raise NotImplementedError

    def failures(self) -> dict[int, str]:
        return dict.fromkeys(np.flatnonzero(self.overflowed()).tolist(), OVERFLOW)


class PathRun(Run):
    def __init__(self, plan: Plan, seed: int, first: int, count: int) -> None:
        super().__init__(plan, seed, first, count)
        self.frames = np.zeros((count, plan.frames + 1, len(plan.observed)))
        self.frames[:, 0] = self.start
        self.arrays["frames"] = self.frames

    def space(self, first: int) -> Floats | None:
        return self.frames[:, first:] if len(self.frames) == 1 else None

    def record(self, first: int, frames: Floats) -> None:
        if len(self.frames) > 1:
            self.frames[:, first : first + frames.shape[1]] = frames

    def path(self, row: int) -> Path:
        plan = self.plan
        return Path(plan.observer.basis, plan.times(), self.frames[row], complete=plan.complete)

    def kept(self) -> Frames:
        return Frames(self.plan.times(), self.frames, self.plan.complete)


class SumsRun(Run):
    """Keeps each mode's sums, and no path: in all, or for each `window` of so many frames."""

    def __init__(self, plan: Plan, seed: int, first: int, count: int, window: int = 0) -> None:
        super().__init__(plan, seed, first, count)
        model, stepper = plan.observer, self.stepper
        self.whole, rest = divmod(self.total, self.stride)
        self.window = window or self.whole
        # A last frame that comes early has a group of its own.
        groups = -(-self.whole // self.window) + (rest > 0)
        is_sparse = all(map(sparse.issparse, model.couplings.values()))
        self.by_terms = plan.by_terms if groups == 1 else None
        self.fused = (self.stride <= self.timely and not rest) and (
            isinstance(stepper, DiagonalStepper)
            or self.by_terms is not None
            or (isinstance(stepper, KernelStepper) and is_sparse and groups == 1)
        )
        self.adder = model.derived(Adder)
        size = (stepper if self.fused else self.adder).layout.size
        self.products = aligned_zeros(count, groups, pair_count(model), size)
        self.last = self.start.copy()
        self.arrays |= {"products": self.products, "last": self.last}

    def _slice(self, stop: int) -> None:
        stepper, states, streams, stride = self.stepper, self.states, self.streams, self.stride
        frames = min(self.timely, stop - self.done) // stride
        if not self.fused:
            edge = (self.done // stride // self.window + 1) * self.window * stride
            return super()._slice(min(stop, edge))
        if self.by_terms:
            self.by_terms.add_sums(states, streams, frames, self.products[:, 0])
        elif isinstance(stepper, DiagonalStepper):
            stepper.add_sums(states, streams, self.done, frames, stride, self.products, self.window)
        elif isinstance(stepper, KernelStepper):
            stepper.add_sums(states, streams, frames, stride, self.products[:, 0])
        self.done += frames * stride

    def record(self, first: int, frames: Floats) -> None:
        group = -1 if self.done % self.stride else (first - 1) // self.window
        with np.errstate(over="ignore", invalid="ignore"):
            for last, new, sums in zip(self.last, frames, self.products[:, group], strict=True):
                self.adder.add(np.vstack([last, new]), sums)
        self.last[:] = frames[:, -1]

    def kept(self) -> Sums:
        plan, products = self.plan, self.products
        if self.fused:
            products = self.stepper.by_mode(products)
        else:
            products = products.take(self.adder.layout.places, axis=-1)
        whole, rest = divmod(self.done // plan.scheme.substeps, plan.every)
        edges = np.append(np.arange(0.0, whole, self.window), whole)
        counts, steps = np.diff(edges), np.full(len(edges) - 1, plan.every * plan.dt)
        times = (edges[:-1] + counts / 2) * steps
        if rest:
            counts, steps = np.append(counts, 1), np.append(steps, rest * plan.dt)
            times = np.append(times, (whole * plan.every + rest / 2) * plan.dt)
        return Sums(
            plan.observer,
            steps,
            counts,
            products[:, : len(steps)],
            plan.complete,
            times,
            self.start**2,
        )


class TotalsRun(Run):
    """Keeps the six Ito sums over all modes, for a plan that has `euler_totals`."""

    def __init__(self, plan: Plan, seed: int, first: int, count: int) -> None:
        super().__init__(plan, seed, first, count)
        self.totals = aligned_zeros(count, 6, LANES)
        self.arrays["totals"] = self.totals

    def _slice(self, stop: int) -> None:
        assert self.plan.euler_totals
        steps = min(self.timely, stop - self.done)
        self.plan.euler_totals.add(self.states, self.streams, steps, self.totals)
        self.done += steps

    def kept(self) -> Regression:
        plan = self.plan
        totals = self.totals.sum(axis=-1) * (plan.values["sigma"] ** 2 * plan.dt)
        return Regression(
            (*plan.model.diagonals, *plan.model.couplings),
            totals[:, [[0, 1], [1, 3]]] * plan.dt,
            totals[:, [2, 4]],
            totals[:, 5],
            totals[:, 5] / plan.dt,
            np.array([plan.dt]),
            np.array([float(self.done)]),
        )


def bridged(run: Run, increments: Floats) -> Callable[[int, int], Floats]:
    """Draws for each sub-step that add up to the given standardised increments, (step, mode).

    Each is drawn given what is left of its step, so a step may end in a later slice.
    """
    substeps = run.plan.scheme.substeps
    left = np.zeros(increments.shape[1])

    def draws(start: int, stop: int) -> Floats:
        if substeps == 1:
            return increments[start:stop]
        result: Floats = noise.normals(run.streams, stop - start, len(left))[0]
        for index, draw in enumerate(result, start):
            step, taken = divmod(index, substeps)
            if not taken:
                left[:] = increments[step] * math.sqrt(substeps)
            remaining = substeps - taken
            draw[:] = left / remaining + draw * math.sqrt(1 - 1 / remaining)
            left[:] -= draw
        return result

    return draws
