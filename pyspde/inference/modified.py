"""The survey's modified MLEs, which weight each mode's equation, and the energy estimator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import checks, spectral
from ..arrays import Floats
from ..design import Design
from ..model import Model
from ..sums import Regression, Sums
from . import first_order, ito
from .fit import Estimates, Fit
from .method import FORMS, Method, constant_parameters
from .records import as_sums


class Modified(Method):
    """Mode k has the weight nu**alpha q**(2 rho), where nu belongs to the first unknown term.

    `form` "corrected" weights the exact likelihood. "published" takes Ito sums, and "ito_formula"
    replaces the stochastic integral by Ito's formula.
    """

    name = "modified"

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        alpha: float = 1.0,
        rho: float = -1.0,
        form: str = "corrected",
    ) -> None:
        super().__init__(model, known)
        self.require_known("gamma")
        self.require_terms()
        self.form = checks.choice("form", form, (*FORMS, "ito_formula"))
        self.spectrum = model.spectrum(known)
        powers = checks.number("alpha", alpha), checks.number("rho", rho)
        self.weights = spectral.modified_weights(
            model, self.drift_parameter(), self.spectrum, *powers
        )

    def __call__(self, data: Any) -> Fit:
        return self.as_fit(self.batch(as_sums(self.model, data)))

    def keeps(self, design: Design) -> str:
        return "sums"

    def batch(self, kept: Sums) -> Estimates:
        result = self._corrected(kept) if self.form == "corrected" else self._published(kept)
        result.log_likelihood[:] = math.nan
        return result

    def _corrected(self, sums: Sums) -> Estimates:
        everything = np.ones(self.model.basis.size, bool)
        result = first_order.fit(sums, everything, everything, self.known, self.weights)
        squared = first_order.FirstOrder(sums, everything, self.known, self.weights**2)
        result.covariance = result.covariance @ squared.information(result) @ result.covariance
        return result

    def _published(self, sums: Sums) -> Estimates:
        result = ito.fit(self.model, Regression.of(sums, self.spectrum), self.known)
        variance = result.columns(self.known)["sigma"] ** 2
        if self.form == "ito_formula":
            sums = ito.by_formula(sums, variance[:, None] * self.spectrum**2)
        weighted = Regression.of(sums, self.spectrum / np.sqrt(self.weights))
        drift, inverse, problems = ito.solve(weighted, self.known)
        free = [index for index, name in enumerate(weighted.names) if name not in self.known]
        middle = Regression.of(sums, self.spectrum / self.weights).gram[:, free][:, :, free]
        result.values[:, : len(free)] = drift[:, free]
        sandwich = inverse @ middle @ inverse * variance[:, None, None]
        result.covariance[:, : len(free), : len(free)] = sandwich
        if self.form == "ito_formula" and "sigma" in self.names:
            # Ito's formula carries the error in sigma into the drift.
            terms = np.array([self.model.diagonals[weighted.names[i]] for i in free])
            slopes = -inverse @ (terms @ self.weights) * sums.duration * np.sqrt(variance)[:, None]
            slopes = np.column_stack([slopes, np.ones(len(slopes))])
            error = result.covariance[:, -1, -1].copy()
            result.covariance[:, -1, -1] = 0
            result.covariance += slopes[:, None] * slopes[:, :, None] * error[:, None, None]
        result.problems |= problems
        return result

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        if (values := constant_parameters(design)) is None:
            return {}
        starts = spectral.start_squares(self.model, values, design.settings.get("initial"))
        parts = spectral.mode_information(
            self.model, values, self.names, starts, design.step, design.frames,
            exact=self.form == "corrected",
        )  # fmt: skip
        inverse = np.linalg.inv(np.tensordot(self.weights, parts, 1))
        covariance: Floats = inverse @ np.tensordot(self.weights**2, parts, 1) @ inverse
        return dict(zip(self.names, np.sqrt(covariance.diagonal() / design.paths), strict=True))

    def cost(self, design: Design) -> tuple[float, float]:
        return 3e-6 + 2e-7 * self.model.basis.size, 2**23


class Energy(Modified):
    """From the balance of energy: alpha = rho = 0. As published, it uses Ito's formula."""

    name = "energy"

    def __init__(
        self, model: Model, known: Mapping[str, float], *, form: str = "corrected"
    ) -> None:
        is_published = checks.choice("form", form, FORMS) == "published"
        super().__init__(model, known, alpha=0, rho=0, form="ito_formula" if is_published else form)
