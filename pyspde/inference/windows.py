"""A drift parameter that varies in time, as the likelihood sees it in short windows.

Within a window the parameter is taken for constant. Its likelihood there, expanded about a pilot
curve, is that of one normal observation. The sieve, the local MLE and the filter combine those.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Ints, Mask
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

    def by_window(self, array: Floats) -> Floats:
        if len(self.firsts) == array.shape[1]:
            return array
        return np.add.reduceat(array, self.firsts, axis=1)

    def _groups(self, curves: Floats, values: Mapping[str, Floats], rows: Ints) -> Local:
        values = {**values, self.name: curves}
        if self.corrected:
            return self.likelihood.by_group(values, rows)
        return _ito_groups(self.sums.of_rows(rows), values, self.likelihood.names)

    def _series(self, start: Floats, rows: Ints, size: int) -> Estimates:
        """The MLE of `size` Legendre coefficients, and then of the constants."""
        names = [*(f"{self.name}[{degree}]" for degree in range(size)), *self.constants]
        # From the coefficients, constants and log sigma to each group's parameters and log sigma.
        chain = np.zeros((len(self.sums.times), len(self.constants) + 2, len(names) + 1))
        chain[:, self.column, :size] = shapes = legendre(self.sums.times, self.span, size)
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

    def _constant(self) -> Estimates:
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
        return Observations(precisions, scores, precisions, self.by_window(shared), others)

    def sieve(self, size: int | None) -> "Sieve":
        """With `size` terms, or as many as suit each replication."""
        constant = self._constant()
        count, most = len(constant.values), size or max(1, min(MOST_TERMS, len(self.times) // 3))
        order = [self.column, *np.delete(np.arange(len(constant.names)), self.column)]
        names = tuple(constant.names[index] for index in order[1:])
        values = np.zeros((count, most + len(names)))
        values[:, [0, *range(most, most + len(names))]] = constant.values[:, order]
        covariance = np.zeros((count, values.shape[1], values.shape[1]))
        covariance[:, most:, most:] = constant.covariance[:, order[1:]][:, :, order[1:]]
        joint = replace(constant, names=names, values=values, covariance=covariance)
        result = Sieve(self, joint, most, np.zeros(count, np.int64))
        rows = np.setdiff1d(np.arange(count), list(constant.problems))
        for _ in range(_ROUNDS):
            wanted = np.full(len(rows), size) if size else result.best_sizes(rows)
            # A size that has been enough stays, so that the rounds end.
            rows, wanted = (side[wanted > result.sizes[rows]] for side in (rows, wanted))
            for terms in np.unique(wanted).tolist():
                chosen = rows[wanted == terms]
                kept = np.array([*range(terms), *range(most, most + len(names))])
                start = values[chosen][:, kept[: terms + len(self.constants)]]
                fit = self._series(start, chosen, terms)
                values[np.ix_(chosen, kept)] = fit.values
                covariance[np.ix_(chosen, kept, kept)] = fit.covariance
                joint.converged[chosen], result.sizes[chosen] = fit.converged, terms
                joint.log_likelihood[chosen] = fit.log_likelihood
                joint.problems |= {int(chosen[row]): why for row, why in fit.problems.items()}
            if not rows.size:
                break
        return result


@dataclass
class Sieve:
    """`joint` has `most` Legendre coefficients, zero beyond each row's size, then the others."""

    timeline: Timeline
    joint: Estimates
    most: int
    sizes: Ints

    def others(self, rows: Ints) -> Estimates:
        values, covariance = self.joint.values[rows], self.joint.covariance[rows]
        rest = slice(self.most, None)
        return replace(self.joint, values=values[:, rest], covariance=covariance[:, rest, rest])

    def curves(self, rows: Ints) -> Floats:
        shapes = legendre(self.timeline.sums.times, self.timeline.span, self.most)
        return rowwise(self.joint.values[rows, : self.most], shapes.T)

    def observations(self, rows: Ints | None = None) -> Observations:
        rows = np.arange(len(self.sizes)) if rows is None else rows
        return self.timeline.observe(self.curves(rows), self.others(rows), rows)

    def best_sizes(self, rows: Ints) -> Ints:
        """The size that Schwarz's criterion prefers, and two more terms to make the bias small."""
        if not rows.size:
            return rows
        seen = self.observations(rows)
        shapes = legendre(self.timeline.times, self.timeline.span, self.most)
        gram = shapes.T @ (seen.precisions[..., None] * shapes)
        gram += 1e-12 * gram[:, :1, :1] * np.eye(self.most)
        is_sound: Mask = np.isfinite(gram).all(axis=(1, 2)) & (gram[:, 0, 0] > 0)
        root = np.linalg.cholesky(np.where(is_sound[:, None, None], gram, np.eye(self.most)))
        # Each further term lowers the weighted squares by the square of one of these.
        gains = np.linalg.solve(root, rowwise(seen.scores, shapes)[..., None])[..., 0] ** 2
        gains[:, 0] = 0
        best = np.nan_to_num(gains - math.log(len(shapes) + 1)).cumsum(axis=1).argmax(axis=1) + 1
        return np.asarray(np.minimum(best + 2, self.most))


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
