"""The likelihood under fractional noise of known Hurst index, at any time step.

A mode's innovations are stationary, with a correlation R(z) that depends on its decay z in a step.
Through the inverse of R, its three sums give the same likelihood as under white noise. At small
steps R(0) serves all modes. Otherwise each mode's sums are interpolated between four values of z.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft, optimize

from .. import fractional, spectral
from ..arrays import Floats, Ints
from ..design import Design
from ..hidden import ALLOWED_BIAS
from ..model import Model
from ..path import Frames
from ..sums import Sums
from . import first_order
from .first_order import FirstOrder
from .fit import Estimates, Fit, by_name, inverted
from .method import Method, constant_parameters
from .records import as_frames, require_even_design
from .scoring import Local, log_density, searched
from .toeplitz import Whitener

_SPACING, _NODES, _MOST_NODES = 0.25, 4, 240
_NUDGE, _REMAINDER, _ONE_ROW = 1e-2, 1e-2, np.zeros(1, np.int64)
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_NODES), increasing=True))
# Values in the series that are transformed together, and in the whiteners that are kept.
_CHUNK, _KEPT = 2**15, 2**24


class _Lattice:
    """The values of z at which R is inverted, for records of `count` steps.

    R's spectrum is nearly linear in z**2, so its inverse is smooth in log(1 + z**2 / scale), where
    the scale is the least z**2 that doubles the spectrum anywhere.
    """

    def __init__(self, hurst: float, count: int) -> None:
        self.hurst, self.count, self._whiteners = hurst, count, dict[int, Whitener]()
        small = 1e-2 / count**0.5
        spectra = fft.dct(fractional.covariances(hurst, np.array([0, small]), count + 1), 1)
        slopes = abs(spectra[1] / spectra[0] - 1) / small**2
        self.scale = min(9.0, float(1 / slopes.max()))
        self.sensitivity = float(np.sqrt(np.mean(slopes**2)))

    def place(self, rates: Floats) -> Floats:
        return np.asarray(np.log1p(rates * rates / self.scale) / _SPACING)

    def whitener(self, node: int) -> Whitener:
        if (found := self._whiteners.get(node)) is None:
            rate = np.sqrt(self.scale * np.expm1([_SPACING * node]))
            found = Whitener(fractional.covariances(self.hurst, rate, self.count)[0])
            if 6 * self.count * len(self._whiteners) < _KEPT:
                self._whiteners[node] = found
        return found


class Fractional(Method):
    name = "likelihood"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.require_terms()
        self._lattice: _Lattice | None = None

    def __call__(self, data: Any) -> Fit:
        return self.as_fit(self.batch(as_frames(self.model, data, self.name)))

    def keeps(self, design: Design) -> str:
        require_even_design(design, self.name)
        return "frames"

    def lattice(self, count: int) -> _Lattice:
        if self._lattice is None or self._lattice.count != count:
            self._lattice = _Lattice(self.model.hurst, count)
        return self._lattice

    def whitened(self, paths: Floats, modes: Ints, node: int, step: float) -> tuple[Floats, float]:
        """The sums (3, mode) of pooled `paths` (path, time, mode), and a mode's log determinant."""
        count = paths.shape[1] - 1
        whitener, scale = self.lattice(count).whitener(node), step ** (2 * self.model.hurst - 1)
        sums, stride = np.zeros((3, len(modes))), max(1, _CHUNK // count)
        for path in paths:
            for first in range(0, len(modes), stride):
                part = slice(first, first + stride)
                sums[:, part] += whitener.products(path.T[modes[part]]) / scale
        return sums, len(paths) * (whitener.log_det + count * np.log(scale))

    def batch(self, kept: Frames) -> Estimates:
        model, count = self.model, len(kept.times) - 1
        step, modes = float(np.ptp(kept.times) / count), np.arange(model.basis.size)
        groups = kept.coefficients.reshape(-1, kept.paths, *kept.coefficients.shape[1:])
        products, log_dets = zip(*(self.whitened(g, modes, 0, step) for g in groups), strict=True)
        sums = Sums(
            model, np.array([step]), np.array([float(count * kept.paths)]),
            np.array(products)[:, None], kept.complete, kept.times[:1], groups[:, 0, 0] ** 2,
        )  # fmt: skip
        everything = np.ones(len(modes), bool)
        result = first_order.fit(sums, everything, everything, self.known)
        result.log_likelihood -= len(modes) * log_dets[0] / 2

        # The change in R's log spectrum bounds the bias that R(0) leaves, in standard errors.
        rates = step * model.diagonal(result.columns(self.known))
        bias = np.sqrt(sums.counts[0] / 2 * (rates**4).sum(1)) * self.lattice(count).sensitivity
        for row in np.flatnonzero((bias > ALLOWED_BIAS) | ~result.converged):
            if row not in result.problems:
                _Interpolated(self, groups[row], sums.of_rows(np.array([row]))).improve(
                    result, int(row)
                )
        return result

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        """At small steps and from rest, the drift's information tends to that under white noise."""
        values = constant_parameters(design)
        if values is None or not isinstance(design.settings.get("initial"), str | None):
            return {}
        rates = -self.model.diagonal(values)
        if rates.max() * design.step > 0.3 or rates.mean() * design.duration < 10:
            return {}
        parts = spectral.mode_information(
            self.model, values, self.names, 0 * rates, design.step, design.frames
        )
        errors = np.sqrt(np.linalg.inv(design.paths * parts.sum(0)).diagonal())
        return {n: sd for n, sd in zip(self.names, errors, strict=True) if n in self.model.terms}

    def cost(self, design: Design) -> tuple[float, float]:
        values = design.paths * (design.frames + 1) * self.model.basis.size
        return 1e-4 + 3e-8 * values, 24 * values


class _Interpolated:
    """One replication's exact likelihood."""

    def __init__(self, method: Fractional, paths: Floats, sums: Sums) -> None:
        self.method, self.paths, self.sums = method, paths, sums
        self.step, self.size = float(sums.steps[0]), sums.model.basis.size
        self.lattice = method.lattice(paths.shape[1] - 1)
        self.names = searched(sums.model, method.known)
        # (node, [three sums, log determinant], mode), filled as they are needed.
        self.table = np.full((_MOST_NODES, 4, self.size), np.nan)

    def _at(self, rates: Floats) -> tuple[Floats, Floats]:
        """The table's rows at each mode's rate, and their derivatives by it."""
        place, modes = np.fmin(self.lattice.place(rates), _MOST_NODES - 3), np.arange(self.size)
        first = np.maximum(place.astype(int) - 1, 0)
        nodes = first + np.arange(_NODES)[:, None]
        is_new = np.isnan(self.table[nodes, 3, modes])
        for node in np.unique(nodes[is_new]).tolist():
            new = np.flatnonzero((is_new & (nodes == node)).any(axis=0))
            sums, self.table[node, 3, new] = self.method.whitened(self.paths, new, node, self.step)
            self.table[node, :3, new] = sums.T
        powers = np.einsum("pn,nmr->prm", _TO_POWERS, self.table[nodes, :, modes])
        x = place - first
        values = powers[0] + x * (powers[1] + x * (powers[2] + x * powers[3]))
        slopes = powers[1] + x * (2 * powers[2] + x * 3 * powers[3])
        return values, slopes * 2 * rates / (self.lattice.scale + rates * rates) / _SPACING

    def __call__(self, points: Floats, rows: Ints = _ONE_ROW) -> Local:
        model, values = self.sums.model, by_name(self.names, points, self.method.known)
        table, slopes = self._at(self.step * model.diagonal(values)[0])
        sums = replace(self.sums, products=table[None, None, :3])
        everything, known = np.ones(self.size, bool), self.method.known
        local = FirstOrder(sums, everything, known)(points, rows)
        moved = replace(sums, products=slopes[None, None, :3])
        _, _, variances, squares = FirstOrder(moved, everything, known).by_mode(values)
        local.log_det += table[3].sum()
        for column, name in enumerate(self.names):
            if name in model.diagonals:
                term = self.step * model.diagonals[name]
                local.d_squares[0, column] += (squares / variances)[0, 0] @ term
                local.d_log_det[0, column] += slopes[3] @ term
        return local

    def _score(self, values: Floats, sigma: float | None) -> tuple[float, Floats, float]:
        """The log-likelihood, its gradient with sigma's part last, and sigma, known or best."""
        local = self(values[None, : len(self.names)])
        variance = local.squares / local.count if sigma is None else np.array([sigma**2])
        density = float(log_density(local.squares, local.log_det, local.count, variance)[0])
        slopes = -(local.d_squares[0] / variance + local.d_log_det[0]) / 2
        last = (local.squares / variance - local.count) / np.sqrt(variance)
        return density, np.append(slopes, last), float(np.sqrt(variance[0]))

    def improve(self, result: Estimates, row: int) -> None:
        """Scoring leaves out how R changes, so the search and the errors use the true curvature."""
        count, sigma = len(self.names), self.method.known.get("sigma")
        values, scales = result.values[row], result.stderr[row]

        def cost(point: Floats) -> tuple[float, Floats]:
            density, slopes, _ = self._score(point * scales[:count], sigma)
            return -density, -slopes[:-1] * scales[:count]

        lowest = np.where([name in self.sums.model.nonnegative for name in self.names], 0, -np.inf)
        if count:
            values[:count] = scales[:count] * optimize.minimize(
                cost, (values / scales)[:count], jac=True, bounds=optimize.Bounds(lowest),
                method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-4},
            ).x  # fmt: skip
        result.log_likelihood[row], gradient, best = self._score(values, sigma)
        values[count:] = best
        changes = [
            np.subtract(*(self._score(at, sigma or at[-1])[1] for at in (values - n, values + n)))
            for n in np.diag(_NUDGE * scales)
        ]
        curvature = np.array(changes)[:, : len(values)] / (2 * _NUDGE * scales[:, None])
        covariance, problems = inverted((curvature + curvature.T)[None] / 2, result.names)
        is_held = np.append(values[:count] == lowest, False)[: len(values)]
        # On a bound the likelihood need not be concave, and the pilot's errors must do.
        if not problems:
            result.covariance[row] = covariance[0]
        elif not is_held.any():
            result.problems[row] = problems[0]
        gradient = gradient[: len(values)] * ~is_held
        result.converged[row] = gradient @ result.covariance[row] @ gradient < _REMAINDER
