"""Trajectory fitting, after Cialenco, Gong and Huang.

With e(t) the integral of u**2, each mode obeys u(t)**2 - u(0)**2 = s**2 t - 2 a e(t) + noise,
and least squares gives the rate a. At a step h that holds with the trapezoid rule for e, once the
left side is multiplied by a h / tanh(a h).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks
from ..arrays import Floats
from ..design import Design
from ..exponentials import exprel
from ..model import Model
from ..sums import Regression, Sums
from ..trajectories import Trajectories
from . import first_order, ito
from .fit import Estimates, Fit
from .method import FORMS, Method, constant_parameters
from .records import as_frames, require_even_design

_ROUNDS, _NUDGE, _SETTLED = 40, 1e-5, 1e-4


class Trajectory(Method):
    """`weights` is "efficient", a / q**4 for each mode, or "plain", as published.

    The corrected form allows for the time step and, with efficient weights, for the bias of
    order 1 / (a T).
    """

    name = "trajectory"

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        weights: str = "efficient",
        form: str = "corrected",
    ) -> None:
        super().__init__(model, known)
        self.require_known("gamma")
        self.require_terms()
        self.parameter = self.drift_parameter(only=True)
        self.is_plain = checks.choice("weights", weights, ("efficient", "plain")) == "plain"
        self.is_corrected = checks.choice("form", form, FORMS) == "corrected"
        self.term = -model.diagonals[self.parameter]
        self.rest = -model.diagonal({**known, self.parameter: 0.0})
        self.noise = model.spectrum(known) ** 2

    def __call__(self, data: Any) -> Fit:
        return self.as_fit(self.batch(Trajectories.of(as_frames(self.model, data, self.name))))

    def keeps(self, design: Design) -> str:
        require_even_design(design, self.name)
        return "trajectories"

    def batch(self, kept: Trajectories) -> Estimates:
        squares = kept.totals[:, 0] + (kept.first**2 - kept.last**2) / 2
        products = np.concatenate([squares[:, None], kept.totals[:, -2:]], axis=1)[:, None]
        steps, counts = np.array([[kept.step], [kept.count]])
        sums = Sums(self.model, steps, counts, products, True, steps, kept.first**2)
        sums = sums.pooled(kept.paths)
        if self.is_corrected:
            everything = np.ones(self.model.basis.size, bool)
            result = first_order.fit(sums, everything, everything, self.known)
        else:
            result = ito.fit(self.model, Regression.of(sums, np.sqrt(self.noise)), self.known)
        equations = _Equations(self, kept, sums, result.values[:, 0])
        scales, count = result.stderr, len(self.names)
        point, result.converged = result.values, np.zeros(len(scales), bool)
        # Newton's method, in units of the pilot's errors. A row stands still once it has settled.
        for _ in range(_ROUNDS):
            here = equations(point)
            nudges = (point + _NUDGE * scales * unit for unit in np.eye(count))
            slopes = np.stack([equations(moved) - here for moved in nudges], axis=-1) / _NUDGE
            is_sound = np.isfinite(slopes).all(axis=(1, 2)) & (np.linalg.det(slopes) != 0)
            inverse = np.linalg.inv(np.where(is_sound[:, None, None], slopes, np.eye(count)))
            step = -(inverse @ here[..., None])[..., 0]
            result.converged = is_sound & (abs(step).max(axis=1) < _SETTLED)
            if (result.converged | ~is_sound).all():
                break
            point += scales * step * ~result.converged[:, None]
        inverse *= scales[:, :, None]
        result.covariance = inverse @ equations.covariance(point) @ inverse.swapaxes(1, 2)
        result.log_likelihood[:] = np.nan
        return result

    def mode_weights(self, value: Floats, duration: float) -> Floats:
        """g nu, (replication, mode), from a pilot value."""
        rates = np.maximum(value[:, None] * self.term + self.rest, 1 / duration)
        weights = np.ones_like(rates) if self.is_plain else rates / self.noise**2
        return np.asarray(self.term * weights / weights.max(axis=1, keepdims=True))

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        """The limit for a T >> 1 and a h << 1, where the start has no part."""
        if (values := constant_parameters(design)) is None:
            return {}
        rates = -self.model.diagonal(values)
        weights = self.mode_weights(np.array([values[self.parameter]]), design.duration)[0]
        parts = weights * (self.noise / self.noise.max() / rates) ** 2
        shares = parts * self.term / (parts @ self.term)
        start = design.settings.get("initial")
        is_limit = shares @ rates * design.step < 0.3 and shares @ rates * design.duration > 10
        if not is_limit or not isinstance(start, str | None):
            return {}
        variance = 12 / 5 * (parts**2 @ rates) / (design.duration * (parts @ self.term) ** 2)
        return {self.parameter: np.sqrt(variance / design.paths)}

    def cost(self, design: Design) -> tuple[float, float]:
        size = design.paths * self.model.basis.size
        return 1e-5 + size * (1e-6 + 1e-9 * design.frames), 1000 * size


@dataclass
class _Equations:
    """The estimating equations for the drift and for sigma, with time counted in steps."""

    method: Trajectory
    kept: Trajectories
    sums: Sums
    pilot: Floats

    def __post_init__(self) -> None:
        kept = self.kept
        self.step, self.count = kept.step, kept.count
        e, y, x, z, ends, c, cc, uc, ucc, _, _ = kept.totals.swapaxes(0, 1)
        squares = e + (kept.first**2 - kept.last**2) / 2
        # Each step's martingale increment enters with the weight y - c.
        parts = [
            kept.first**2 * y - ends,
            x,
            y,
            z,
            self.count * y - c,
            self.count * y * y - 2 * y * c + cc,
            squares * y * y - 2 * y * uc + ucc,
        ]
        pooled = np.array(parts).reshape(len(parts), len(self.pilot), kept.paths, -1).sum(2)
        self.boundary, self.x, self.y, self.z, self.w, self.ww, self.wwu = pooled
        self.weights = self.method.mode_weights(self.pilot, self.step * self.count)

    def _at(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """a h, s**2 h, a step's change and variance, and a h / tanh(a h)."""
        method = self.method
        rates = self.step * (point[:, :1] * method.term + method.rest)
        noise = self.step * method.noise * method.known.get("sigma", point[:, -1:]) ** 2 + 0 * rates
        if not method.is_corrected:
            return rates, noise, 0 * rates, noise, np.ones_like(rates)
        change, relative = np.expm1(-rates), exprel(-2 * rates)
        return rates, noise, change, noise * relative, (1 + (1 + change) ** 2) / (2 * relative)

    def __call__(self, point: Floats) -> Floats:
        rates, noise, change, variance, factor = self._at(point)
        drift = factor * self.boundary + noise * self.x - 2 * rates * self.z
        if self.method.is_corrected and not self.method.is_plain:
            drift += 4 * self.count * factor * noise * self.y * _lag(2 * self.count * rates)
        uu, ud, dd = self.sums.products[:, 0].swapaxes(0, 1)
        scatter = (dd - change * (2 * ud - change * uu)) / variance - self.sums.counts[0]
        return np.stack([(self.weights * drift).sum(1), scatter.sum(1)], 1)[:, : point.shape[1]]

    def covariance(self, point: Floats) -> Floats:
        _, _, change, variance, factor = self._at(point)
        kept = (1 + change) ** 2
        gains = self.weights * factor * 2 / (1 + kept)
        drift = (gains**2 * variance * (4 * kept * self.wwu + 2 * variance * self.ww)).sum(1)
        shared = -(2 * gains * variance * self.w).sum(1)
        scatter = np.full_like(drift, 2 * self.sums.counts[0] * change.shape[1])
        matrix = np.moveaxis(np.array([[drift, shared], [shared, scatter]]), -1, 0)
        return np.ascontiguousarray(matrix[:, : point.shape[1], : point.shape[1]])


def _lag(x: Floats) -> Floats:
    """(1 - 2 / x + 2 (1 - exp(-x)) / x**2) / x, held at its value for x = 0 where modes grow."""
    safe = np.maximum(x, 1e-2)
    return np.asarray((1 - 2 / safe * (1 - exprel(-safe))) / safe)
