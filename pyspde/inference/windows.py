"""A drift parameter that varies in time, as the likelihood sees it in short windows.

Within a window the parameter is taken for constant. Its likelihood there, expanded about a pilot
curve, is that of one normal observation. The sieve, the local MLE and the filter combine those.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..hidden import ALLOWED_BIAS
from ..sums import Regression, Sums
from . import first_order, ito
from .first_order import FirstOrder
from .fit import Estimates, by_name
from .scoring import Local, maximise

MOST_TERMS = 24
_ROUNDS = 3


def legendre(times: Floats, span: tuple[float, float], size: int) -> Floats:
    """(time, degree): the polynomials of mean square 1 on the span."""
    places = 2 * (times - span[0]) / (span[1] - span[0]) - 1
    heights = np.sqrt(2 * np.arange(size) + 1)
    return np.asarray(np.polynomial.legendre.legvander(places, size - 1) * heights, float)


@lru_cache(maxsize=64)
def _shapes(times: bytes, span: tuple[float, float], size: int) -> Floats:
    return np.ascontiguousarray(legendre(np.frombuffer(times), span, size))


def rowwise(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix by one product for each row, so that its bits do not depend on the others."""
    return np.asarray((np.ascontiguousarray(rows)[:, None] @ matrix)[:, 0])


@dataclass
class Observations:
    """For each replication and window, `precisions` and `scores` = precision * observed value.

    `variances` are those of the scores. A score falls by `sensitivities`, (replication, window,
    name), for each unit of the other parameters, whose estimates are in `others`.
    """

    precisions: Floats
    scores: Floats
    variances: Floats
    sensitivities: Floats
    others: Estimates


class Timeline:
    """Sums in windows between `edges`. The parameter `name` varies, and the rest do not.

    Unless `corrected`, the likelihood is that of Ito's sums.
    """

    def __init__(
        self, sums: Sums, edges: Floats, name: str, known: Mapping[str, float], corrected: bool
    ) -> None:
        self.sums, self.name, self.known, self.corrected = sums, name, known, corrected
        windows = np.searchsorted(edges, sums.times) - 1
        # Groups come in order of window, and a window with uneven steps has several.
        self.firsts = np.flatnonzero(np.diff(windows, prepend=-1))
        self.edges = np.append(edges[windows[self.firsts]], edges[-1])
        self.span = float(edges[0]), float(edges[-1])
        durations = sums.steps * sums.counts
        self.times = (
            self.by_window(sums.times[None] * durations)[0] / self.by_window(durations[None])[0]
        )
        self.likelihood = FirstOrder(sums, np.ones(sums.model.basis.size, bool), known)
        self.column = self.likelihood.names.index(name)
        self.constants = [other for other in self.likelihood.names if other != name]

    def shapes(self, size: int) -> Floats:
        """(group, degree)."""
        return _shapes(self.sums.times.tobytes(), self.span, size)

    def by_window(self, array: Floats) -> Floats:
        if len(self.firsts) == array.shape[1]:
            return array
        return np.add.reduceat(array, self.firsts, axis=1)

    def _groups(self, curves: Floats, values: Mapping[str, Floats], rows: Ints) -> Local:
        values = {**values, self.name: curves}
        if self.corrected:
            return self.likelihood.by_group(values, rows)
        return _ito_groups(self.sums.of_rows(rows), values, self.likelihood.names)

    def series(self, start: Floats, rows: Ints, size: int) -> Estimates:
        """The MLE of `size` Legendre coefficients, and then of the constants."""
        names = [*(f"{self.name}[{degree}]" for degree in range(size)), *self.constants]
        # From the coefficients, constants and log sigma to each group's parameters and log sigma.
        chain = np.zeros((len(self.sums.times), len(self.constants) + 2, len(names) + 1))
        chain[:, self.column, :size] = shapes = self.shapes(size)
        others = np.delete(np.arange(chain.shape[1]), self.column)
        chain[:, others, size + np.arange(len(others))] = 1
        flat, slopes = chain.reshape(-1, len(names) + 1), chain[:, :-1, :-1].reshape(-1, len(names))

        def evaluate(points: Floats, which: Ints) -> Local:
            values = by_name(self.constants, points[:, size:], self.known)
            local = self._groups(rowwise(points[:, :size], shapes.T), values, rows[which])
            return Local(
                local.count,
                local.squares.sum(1),
                local.log_det.sum(1),
                rowwise(local.d_squares.reshape(len(points), -1), slopes),
                rowwise(local.d_log_det.reshape(len(points), -1), slopes),
                flat.T @ (local.mean_information @ chain).reshape(-1, *flat.shape),
                flat.T @ (local.noise_information @ chain).reshape(-1, *flat.shape),
            )

        model = self.sums.model
        sigma, bounded = self.known.get("sigma"), model.nonnegative
        return maximise(evaluate, start, names, bounded, sigma, model.basis.size)

    def constant(self) -> Estimates:
        sums, everything = self.sums, np.ones(self.sums.model.basis.size, bool)
        if np.ptp(sums.steps) == 0:
            merged = sums.products.sum(axis=1, keepdims=True)
            sums = replace(
                sums, steps=sums.steps[:1], counts=sums.counts.sum()[None], products=merged
            )
        if self.corrected:
            return first_order.fit(sums, everything, everything, self.known)
        return ito.fit(sums.model, Regression.of(sums, sums.model.spectrum(self.known)), self.known)

    def observe(self, curves: Floats, others: Estimates, rows: Ints) -> Observations:
        """About `curves`, (row, group), for the given rows. `others` has those rows alone."""
        values = others.columns(self.known)
        local, variance = self._groups(curves, values, rows), values["sigma"][:, None] ** 2
        slope = (
            -(local.d_squares[..., self.column] / variance + local.d_log_det[..., self.column]) / 2
        )
        information = local.mean_information[:, :, self.column] / variance[..., None]
        information += local.noise_information[:, :, self.column]
        information[..., -1] /= values["sigma"][:, None]
        precisions = information[..., self.column]
        shared = np.delete(information, self.column, axis=-1)[..., : len(others.names)]
        scores, precisions = self.by_window(precisions * curves + slope), self.by_window(precisions)
        return Observations(precisions, scores, precisions.copy(), self.by_window(shared), others)


class Series:
    """The MLE with `size` Legendre terms, or as many as suit each replication.

    `joint` has `most` coefficients, zero beyond each row's size, and then the constants. A `pilot`
    serves only for `observations`, so it stays constant where the likelihood is quadratic.
    """

    def __init__(self, timeline: Timeline, size: int | None, *, pilot: bool = False) -> None:
        self.timeline, constant = timeline, timeline.constant()
        count, column = len(constant.values), timeline.column
        self.most = most = size or max(1, min(MOST_TERMS, len(timeline.times) // 3))
        rest = np.delete(np.arange(len(constant.names)), column)
        values = np.zeros((count, most + len(rest)))
        values[:, 0], values[:, most:] = constant.values[:, column], constant.values[:, rest]
        covariance = np.zeros((count, values.shape[1], values.shape[1]))
        covariance[:, most:, most:] = constant.covariance[:, rest][:, :, rest]
        names = tuple(constant.names[index] for index in rest)
        self.joint = replace(constant, names=names, values=values, covariance=covariance)
        self.sizes = np.zeros(count, np.int64)
        self.shapes = timeline.shapes(most)
        rows = np.setdiff1d(np.arange(count), list(constant.problems))
        if size:
            self._refit(rows, size)
            return
        self._seen = self._observe(np.arange(count))
        for turn in range(_ROUNDS):
            wanted, curves = self._best(rows)
            # A size that has been enough stays, so that the rounds end.
            is_new = wanted > self.sizes[rows]
            if pilot and not turn:
                is_new &= self._is_bent(rows, curves)
            if not (rows := rows[is_new]).size:
                break
            for terms in np.unique(wanted[is_new]).tolist():
                self._refit(rows[wanted[is_new] == terms], terms)
            for key, array in vars(self._observe(rows)).items():
                if key != "others":
                    getattr(self._seen, key)[rows] = array

    def _refit(self, rows: Ints, size: int) -> None:
        if not rows.size:
            return
        joint = self.joint
        kept = np.array([*range(size), *range(self.most, joint.values.shape[1])])
        start = joint.values[rows][:, kept[: size + len(self.timeline.constants)]]
        fit = self.timeline.series(start, rows, size)
        joint.values[np.ix_(rows, kept)] = fit.values
        joint.covariance[np.ix_(rows, kept, kept)] = fit.covariance
        joint.converged[rows], joint.log_likelihood[rows] = fit.converged, fit.log_likelihood
        joint.problems |= {int(rows[row]): why for row, why in fit.problems.items()}
        self.sizes[rows] = size

    def others(self, rows: Ints | slice = slice(None)) -> Estimates:
        values, covariance = self.joint.values[rows], self.joint.covariance[rows]
        rest = slice(self.most, None)
        return replace(self.joint, values=values[:, rest], covariance=covariance[:, rest, rest])

    def curves(self, rows: Ints | slice = slice(None)) -> Floats:
        """(row, group)."""
        return rowwise(self.joint.values[rows, : self.most], self.shapes.T)

    def _observe(self, rows: Ints) -> Observations:
        return self.timeline.observe(self.curves(rows), self.others(rows), rows)

    def observations(self) -> Observations:
        return replace(self._seen, others=self.others())

    def _best(self, rows: Ints) -> tuple[Ints, Floats]:
        """Two terms more than Schwarz's criterion prefers, to make the bias small, and the fit."""
        shapes, precisions = self.shapes[self.timeline.firsts], self._seen.precisions[rows]
        gram = shapes.T @ (precisions[..., None] * shapes)
        gram += 1e-12 * gram[:, :1, :1] * np.eye(self.most)
        is_sound: Mask = np.isfinite(gram).all(axis=(1, 2)) & (gram[:, 0, 0] > 0)
        root = np.linalg.cholesky(np.where(is_sound[:, None, None], gram, np.eye(self.most)))
        # Each further term lowers the weighted squares by the square of one of these.
        steps = np.linalg.solve(root, rowwise(self._seen.scores[rows], shapes)[..., None])
        gains = np.nan_to_num(steps[..., 0] ** 2 - math.log(len(shapes) + 1))
        gains[:, 0] = 0
        sizes = np.minimum(gains.cumsum(axis=1).argmax(axis=1) + 3, self.most)
        steps *= np.arange(self.most)[:, None] < sizes[:, None, None]
        return sizes, rowwise(np.linalg.solve(root.swapaxes(1, 2), steps)[..., 0], shapes.T)

    def _is_bent(self, rows: Ints, curves: Floats) -> Mask:
        """Whether an expansion about the constant leaves a bias at these curves."""
        timeline = self.timeline
        fastest = (
            timeline.sums.steps.max() * abs(timeline.sums.model.diagonals[timeline.name]).max()
        )
        errors = fastest * (curves - self.joint.values[rows, :1]) ** 2 / 2
        bias = np.sqrt(np.vecdot(self._seen.precisions[rows], errors**2))
        return np.asarray(timeline.corrected & ~(bias < ALLOWED_BIAS))


def _ito_groups(sums: Sums, values: Mapping[str, Floats], names: list[str]) -> Local:
    """Each group's likelihood as an Euler chain."""
    model, count = sums.model, len(sums.products)
    noise = sums.steps[:, None] * model.spectrum(values).reshape(-1, 1, model.basis.size) ** 2
    uu, ud, dd = np.moveaxis(sums.products, 2, 0) / noise
    terms = {name: sums.steps[:, None] * term for name, term in model.diagonals.items()}
    change = sum(values[name].reshape(count, -1, 1) * term for name, term in terms.items())
    slopes = np.stack([*(terms[name] for name in names), 0 * noise[0]], axis=1)
    gradient = -2 * (slopes @ (ud - change * uu)[..., None])[..., :-1, 0]
    mean = (slopes * uu[:, :, None]) @ slopes.swapaxes(1, 2)
    scatter = np.zeros_like(mean)
    scatter[..., -1, -1] = 2 * sums.counts * model.basis.size
    squares = (dd - change * (2 * ud - change * uu)).sum(-1)
    log_det = sums.counts * np.log(noise).sum(-1) + 0 * squares
    total = float(sums.counts.sum() * model.basis.size)
    return Local(total, squares, log_det, gradient, 0 * gradient, mean, scatter)
