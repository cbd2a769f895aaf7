"""Kalman's filter and Rauch's smoother, for a state that each frame sees in part and with noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from ..arrays import Floats, Ints, Mask
from ..transition import Transition

# A covariance that changes by less than this share has reached its steady state.
_STEADY = 1e-10
# Up to this size of state, a product for each frame is mostly the cost of calling it.
_SMALL_STATE = 100


@dataclass(frozen=True, eq=False)
class View:
    """A frame's values are `rows` @ state + white noise + noise of covariance `aliasing`.

    The first rows, one for each of `modes`, count in the likelihood. Later ones only inform the
    state. In a `whole` view the rows are the identity.
    """

    rows: Floats
    modes: Ints
    aliasing: Floats | None = None
    whole: bool = False


@dataclass(frozen=True)
class Series:
    """`values` are (frame, copy, row), padded with zeros. Copies are records with the same views.

    The first `counted` entries of the state are those whose equations are fitted.
    """

    times: Floats
    views: Sequence[View]
    values: Floats
    counted: int

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, frames: Ints) -> Series:
        views = [self.views[frame] for frame in frames]
        return replace(self, times=self.times[frames], views=views, values=self.values[frames])

    @cached_property
    def seen(self) -> Mask:
        """(frame, mode): the innovations that count. The first frame only starts the filter."""
        seen = np.zeros((len(self), self.counted), bool)
        for frame, view in enumerate(self.views[1:], 1):
            seen[frame, view.modes] = True
        return seen

    @cached_property
    def is_whole(self) -> bool:
        return all(view.whole for view in self.views)


@dataclass(frozen=True)
class System:
    """The step from frame t to t + 1 is `transitions[steps[t]]`.

    The rest are variances: of the first state, of the white noise, and of what is aliased.
    """

    transitions: Sequence[Transition]
    steps: Ints
    prior: Floats
    noise: float
    aliased: float


@dataclass(frozen=True)
class Run:
    """Consecutive frames that share a covariance. Their arrays are (frame, copy, ...)."""

    frames: slice
    means: Floats
    covariance: Floats
    whitened: Floats
    log_scales: Floats


def filtered(system: System, series: Series) -> Iterator[Run]:
    """The state at each frame, given the frames up to it."""
    if series.is_whole and not system.noise:
        nothing = np.zeros((len(system.prior),) * 2)
        yield Run(slice(0, len(series)), series.values, nothing, nothing[:0], nothing[0])
        return
    is_like_last = [
        series.views[t] is series.views[t - 1] and system.steps[t - 1] == system.steps[t - 2]
        for t in range(2, len(series))
    ]
    ends = np.append(np.flatnonzero(np.logical_not(is_like_last)) + 2, len(series))
    mean, covariance = np.zeros((series.values.shape[1], len(system.prior))), np.diag(system.prior)
    if series.views[0].whole:
        mean, covariance = series.values[0], system.noise * np.eye(len(system.prior))
        yield Run(slice(0, 1), mean[None], covariance, np.zeros((1, *mean.shape)), mean[0] * 0)
    start, last = int(series.views[0].whole), None
    while start < len(series):
        stop, propagator, predicted = start + 1, np.eye(len(covariance)), covariance
        if start:
            step = system.transitions[system.steps[start - 1]]
            propagator, predicted = step.propagator, step.carried(covariance) + step.covariance
            if last is not None and _is_steady(predicted, last) and is_like_last[start - 2]:
                stop = int(ends[np.searchsorted(ends, start, "right")])
            last = predicted
        frames, view = slice(start, stop), series.views[start]
        noise = system.noise * np.eye(len(view.rows))
        if view.aliasing is not None:
            noise += system.aliased * view.aliasing
        values = series.values[frames, :, : len(view.rows)]
        run = _updated(frames, mean, propagator, predicted, view.rows, noise, values)
        yield run
        start, mean, covariance = stop, run.means[-1], run.covariance


def _root(covariance: Floats) -> Floats:
    """The lower Cholesky factor, in Fortran order. The transposes spare LAPACK a copy."""
    root, failed = lapack.dpotrf(covariance.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError("A covariance is not positive definite.")
    return np.asarray(root)


def _solved(root: Floats, right: Floats) -> Floats:
    """inv(root) @ right."""
    if not right.size:
        return right
    return np.asarray(blas.dtrsm(1, root, right.T, side=True, lower=True, trans_a=True).T)


def _is_steady(covariance: Floats, last: Floats) -> bool:
    return bool((abs(covariance.diagonal() - last.diagonal()) <= _STEADY * last.diagonal()).all())


def _updated(
    frames: slice,
    mean: Floats,
    propagator: Floats,
    predicted: Floats,
    rows: Floats,
    noise: Floats,
    values: Floats,
) -> Run:
    cross = rows @ predicted
    root = _root(cross @ rows.T + noise)
    gain = _solved(root, cross)
    if len(values) == 1:
        ahead = mean @ propagator.T
        whitened = _solved(root, (values[0] - ahead @ rows.T).T).T[None]
        means = ahead + whitened @ gain
    else:
        whitening = _solved(root, np.eye(len(rows)))
        expected = (whitening @ rows @ propagator).T
        whitened = products(values, whitening.T)
        means, carry = products(whitened, gain), propagator.T - expected @ gain
        _recur(means, mean, carry)
        whitened -= products(np.concatenate([mean[None], means[:-1]]), expected)
    return Run(frames, means, predicted - gain.T @ gain, whitened, np.log(root.diagonal()))


def _recur(terms: Floats, before: Floats, carry: Floats) -> None:
    """terms[t] += terms[t - 1] @ carry, in place. Stretches of a long run go side by side."""
    length = math.isqrt(len(terms) // 2)
    if length > 3 and len(carry) <= _SMALL_STATE:
        whole = len(terms) // length * length
        stretches, terms = terms[:whole].reshape(-1, length, *before.shape), terms[whole:]
        ends = stretches[:, 0].copy()
        for frame in range(1, length):
            ends = stretches[:, frame] + products(ends, carry)
        _recur(ends, before, np.linalg.matrix_power(carry, length))
        starts, before = np.concatenate([before[None], ends[:-1]]), ends[-1]
        for frame in range(length):
            stretches[:, frame] += products(starts, carry)
            starts = stretches[:, frame]
    for now in terms:
        now += before @ carry
        before = now


def products(stack: Floats, matrix: Floats) -> Floats:
    """stack @ matrix as one product; NumPy would take a product for each frame."""
    flat = stack.reshape(stack.shape[0] * stack.shape[1], len(matrix))
    return (flat @ matrix).reshape(*stack.shape[:2], matrix.shape[1])


def innovations(system: System, series: Series) -> tuple[Floats, Floats]:
    """Whitened errors of prediction, (frame, copy, mode), and (frame, mode) their log scales.

    Both are zero where `series.seen` is false.
    """
    count, values = series.counted, series.values
    whitened, logs = np.zeros((*values.shape[:2], count)), np.zeros((len(series), count))
    if series.is_whole and not system.noise:
        # Each frame gives the state exactly, so steps of one length are worked together.
        for length in np.unique(system.steps):
            step, starts = system.transitions[length], np.flatnonzero(system.steps == length)
            # A slice spares the copies.
            is_run = starts[-1] - starts[0] < len(starts)
            before, after = (slice(s[0], s[-1] + 1) if is_run else s for s in (starts, starts + 1))
            root = _root(step.covariance[:count, :count])
            errors = products(values[before], -step.propagator[:count].T)
            errors += values[after, :, :count]
            whitened[after] = _solved(root, errors.reshape(-1, count).T).T.reshape(errors.shape)
            logs[after] = np.log(root.diagonal())
        return whitened, logs
    for run in filtered(system, series):
        if run.frames.start:
            modes = series.views[run.frames.start].modes
            whitened[run.frames, :, modes] = run.whitened[..., : len(modes)]
            logs[run.frames, modes] = run.log_scales[: len(modes)]
    return whitened, logs


def smoothed(
    system: System, series: Series, *, covariances: bool
) -> Iterator[tuple[int, Floats, Floats]]:
    """From the last frame back: its number, and the state's mean and covariance given all frames.

    Unless `covariances`, the filter's is given instead, which saves most of the work.
    """
    runs = list(filtered(system, series))
    mean, covariance = runs[-1].means[-1], runs[-1].covariance
    yield len(series) - 1, mean, covariance
    for run in reversed(runs):
        length = -1
        for frame in reversed(range(run.frames.start, min(run.frames.stop, len(series) - 1))):
            if length != system.steps[frame]:
                length = system.steps[frame]
                step = system.transitions[length]
                predicted = step.carried(run.covariance) + step.covariance
                root = _root(predicted)
                gain = None
                if covariances:
                    gain = lapack.dpotrs(root, step.propagator @ run.covariance, lower=True)[0]
            own = run.means[frame - run.frames.start]
            surprise = lapack.dpotrs(root, (mean - own @ step.propagator.T).T, lower=True)[0]
            mean = own + surprise.T @ step.propagator @ run.covariance
            if gain is None:
                covariance = run.covariance
            else:
                covariance = run.covariance + gain.T @ (covariance - predicted) @ gain
            yield frame, mean, covariance
