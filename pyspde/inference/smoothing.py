"""Linear estimates of a curve from noisy observations of its mean in each window of time."""

import math

import numpy as np

from ..arrays import Floats
from ..exponentials import exprel
from ..profiles import Gaussian
from .windows import Observations


def epanechnikov(places: Floats) -> Floats:
    return np.asarray(0.75 * np.maximum(1 - places * places, 0))


def local_weights(places: Floats, precisions: Floats, degree: int) -> Floats:
    """(replication, time, window): what multiplies each score in a local polynomial at each time.

    `places` are the windows' distances from those times, in bandwidths.
    """
    powers = np.polynomial.polynomial.polyvander(places.clip(-1, 1), degree).swapaxes(2, 3)
    weighted = np.ascontiguousarray(powers * epanechnikov(places)[:, :, None])
    gram = (weighted * precisions[:, None, None]) @ np.ascontiguousarray(powers.swapaxes(2, 3))
    is_sound = np.isfinite(gram).all(axis=(2, 3)) & (np.linalg.det(gram) != 0)
    inverse = np.linalg.inv(np.where(is_sound[..., None, None], gram, np.eye(degree + 1)))
    return np.where(is_sound[..., None], (inverse[:, :, :1] @ weighted)[:, :, 0], np.nan)


class Bandwidths:
    """Candidates, from which each replication takes the best for a local line.

    Schwarz's penalty keeps noise from choosing a narrow one. A local parabola with that bandwidth
    has a bias well below its error, so its bands cover.
    """

    def __init__(self, times: Floats, least: float, most: float) -> None:
        self.times, self.penalty = times, max(2, math.log(len(times)))
        self.candidates = most * 2 ** (-np.arange(max(1, np.ceil(2 * np.log2(most / least)))) / 2)
        # A wide kernel gives a smooth curve, which need not be worked out at every window.
        self.parts = []
        for width in self.candidates:
            stride = max(1, int(min(width / least, len(times) / 32)))
            places = (times - times[stride // 2 :: stride, None]) / width
            kernels = epanechnikov(places) * places ** np.arange(3)[:, None, None]
            self.parts.append((stride, kernels.reshape(-1, len(times)).T))

    def best(self, seen: Observations) -> Floats:
        risks = []
        columns = np.stack([seen.precisions, seen.scores], axis=1)
        for stride, kernels in self.parts:
            moments = (columns @ kernels).reshape(len(columns), 2, 3, -1)
            (level, tilt, bend), (mean, slope, _) = np.moveaxis(moments, 0, 2)
            determinant = level * bend - tilt**2
            coarse = (bend * mean - tilt * slope) / determinant, 0.75 * bend / determinant
            curve, own = (_between(self.times, stride, part) for part in coarse)
            misfit = curve * (seen.precisions * curve - 2 * seen.scores)
            risk = (misfit + self.penalty * own * seen.variances).sum(1)
            risks.append(np.where((determinant > 0).all(1) & np.isfinite(risk), risk, np.inf))
        # The penalty widens the best bandwidth by a known factor, which is taken out again.
        return np.asarray(self.candidates[np.argmin(risks, axis=0)] * (2 / self.penalty) ** 0.2)


def _between(times: Floats, stride: int, values: Floats) -> Floats:
    """Values at every `stride`-th time, joined by straight lines that run on at the ends."""
    if stride == 1:
        return values
    nodes = times[stride // 2 :: stride]
    left = np.clip(np.searchsorted(nodes, times) - 1, 0, len(nodes) - 2)
    share = (times - nodes[left]) / (nodes[left + 1] - nodes[left])
    return np.asarray(
        values.take(left, axis=1) * (1 - share) + values.take(left + 1, axis=1) * share
    )


def filtered(
    seen: Observations, edges: Floats, times: Floats, process: Gaussian
) -> tuple[Floats, Floats, Floats]:
    """Kalman's mean and variance at `times`, given the windows that have ended by then.

    The last result, (replication, time, name), is how the mean falls with the other parameters.
    """
    lengths, count = np.diff(edges), len(seen.scores)
    rates, noise = process.reversion * lengths, process.volatility**2 * lengths
    # Given the start, the window's mean and its end are jointly normal.
    to_end, to_mean, at_end = np.exp(-rates), exprel(-rates), noise * exprel(-2 * rates)
    shape = (1 - 2 * to_mean + exprel(-2 * rates)) / np.maximum(rates, 1e-3) ** 2
    in_mean = noise * np.where(rates < 1e-3, 1 / 3 - rates / 4, shape)
    shared = noise * to_mean**2 / 2
    data = np.dstack([seen.scores - process.level * seen.precisions, seen.sensitivities])
    means = np.zeros((len(edges), count, data.shape[2]))
    variances = np.full((len(edges), count, 1), process.sd**2)
    means[0, :, 0] = process.mean - process.level
    for i, precision in enumerate(seen.precisions.T[..., None]):
        link = to_end[i] * to_mean[i] * variances[i] + shared[i]
        gain = link / (1 + precision * (to_mean[i] ** 2 * variances[i] + in_mean[i]))
        means[i + 1] = (to_end[i] - gain * precision * to_mean[i]) * means[i] + gain * data[:, i]
        variances[i + 1] = to_end[i] ** 2 * variances[i] + at_end[i] - gain * link * precision
    last = np.searchsorted(edges, times + 1e-9 * lengths.min(), "right") - 1
    decay, added = np.array([process.step(max(gap, 0)) for gap in times - edges[last]]).T
    ahead = np.ascontiguousarray(np.moveaxis(means[last], 1, 0)) * decay[:, None]
    return ahead[..., 0] + process.level, variances[last, :, 0].T * decay**2 + added, ahead[..., 1:]
