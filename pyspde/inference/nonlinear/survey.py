"""The survey's estimators 2.3, 2.4 and 2.5, after Cialenco and Glatt-Holtz.

theta = sum of w (int u du - int u (known drift) dt) / sum of w d int u**2 dt, where d is the
unknown's diagonal and w = |d|**alpha q**(2 rho). Integrals are Ito sums. The three differ in the
nonlinear term, and all have the standard error of the first.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import checks
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...path import Frames
from ..fit import NO_NOISE, Estimates, Fit
from ..method import Method, independent
from .reading import layout_of, read, rows_of
from .series import Layout, Reader, Record


class Galerkin(Method):
    """2.4: the nonlinear term comes from the model's modes alone."""

    name = "galerkin"
    has_nonlinear_term = True

    def __init__(
        self, model: Model, known: Mapping[str, float], *, alpha: float = 1.0, rho: float = -1.0
    ) -> None:
        super().__init__(model, known)
        self.require_known("gamma")
        self.unknown = self.drift_parameter(only=True)
        if self.unknown not in model.diagonals or model.dividing:
            raise InputError(
                f'method = "{self.name}" estimates the factor of a diagonal term, and '
                f'{self.unknown} is not one. Use method = "likelihood".'
            )
        self.require_terms()
        self.spectrum, sizes = model.spectrum(known), abs(model.diagonals[self.unknown])
        self.weights = np.where(sizes > 0, sizes, 1) ** checks.number("alpha", alpha) * (sizes > 0)
        self.weights *= self.spectrum ** (2 * checks.number("rho", rho))
        self.basis = model.basis

    def __call__(self, data: Any) -> Fit:
        layout, records = read(self.model, data)
        own = [Record(times, frames.take(layout.modes, axis=1)) for times, frames in records]
        return self.as_fit(self._fit(layout_of(self.model, self.basis, True), [own]))

    def keeps(self, design: Design) -> str:
        return "frames"

    def batch(self, kept: Frames) -> Estimates:
        return self._fit(layout_of(self.model, self.basis, True), rows_of(kept))

    def _fit(self, layout: Layout, rows: Sequence[Sequence[Record]]) -> Estimates:
        products, weights = Reader(layout).products(rows), self.weights
        sums, dt = products.sums, products.lengths[:, None]
        own = layout.diagonals[self.unknown]
        # The error of a step, as a combination of the series, with the unknown at zero.
        error = np.zeros(sums.shape[:3] + sums.shape[4:])
        error[:, :, 0] = 1
        for name, factor in self.model.factors({**self.known, self.unknown: 0.0}).items():
            if self.has_nonlinear_term or name not in self.model.field_terms:
                error[:, :, layout.series[name]] -= dt * factor * layout.scale(name)
        energies = (dt * sums[:, :, 1, 1]).sum(1)
        divisor = (weights * own * energies).sum(-1)
        theta = (weights * (error * sums[:, :, 1]).sum(2).sum(1)).sum(-1) / divisor
        error[:, :, 1] -= dt * own * theta[:, None, None]
        squares = ((sums * error[:, :, :, None]).sum(2) * error).sum(2) / (dt * self.spectrum**2)
        count = products.counts.sum() * len(own)
        variance = squares.sum(-1).sum(1) / count
        if "sigma" in self.known:
            variance = np.full(len(rows), self.known["sigma"] ** 2)
        spread = variance * ((weights * self.spectrum) ** 2 * energies).sum(-1) / divisor**2
        size = len(self.names)
        values = np.column_stack([theta, np.sqrt(variance)])[:, :size]
        variances = np.column_stack([spread, variance / (2 * count)])[:, :size]
        result = independent(self.names, values, variances, len(own))
        result.problems = dict.fromkeys(np.flatnonzero(~(spread > 0)).tolist(), NO_NOISE)
        return result


class Linearized(Galerkin):
    """2.5: the nonlinear term is dropped."""

    name = "linearized"
    has_nonlinear_term = False


class FullField(Galerkin):
    """2.3: the nonlinear term comes from the whole field, all of which a study then keeps."""

    name = "full_field"

    def __call__(self, data: Any) -> Fit:
        layout, records = read(self.model, data)
        if not layout.complete and layout.model is self.model:
            raise InputError(
                'method = "full_field" needs the modes beyond the model\'s, and these data have '
                'none. Give the whole field, or use method = "likelihood".'
            )
        return self.as_fit(self._fit(layout, [records]))

    def keeps(self, design: Design) -> str:
        self.basis = self.model.basis.with_modes(design.settings.get("modes") or self.basis.modes)
        return "field"

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = super().cost(design)
        return seconds, memory * self.basis.size / self.model.basis.size
