"""The closed-form estimators for a continuously observed path, with left-point Ito sums."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats
from ..design import Design
from ..model import Model
from ..sums import Regression, Sums
from .fit import NO_NOISE, Estimates, Fit, inverted
from .method import Method, predicted_by_information
from .records import as_sums
from .scoring import log_density


class Ito(Method):
    """Right only for a closed system that is observed almost continuously."""

    name = "ito"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.require_known("gamma")
        self.require_terms()

    def __call__(self, data: Any) -> Fit:
        return self.as_fit(self.batch(as_sums(self.model, data)))

    def keeps(self, design: Design) -> str:
        return "totals"

    def batch(self, kept: Sums | Regression) -> Estimates:
        if isinstance(kept, Sums):
            kept = Regression.of(kept, self.model.spectrum(self.known))
        return fit(self.model, kept, self.known)

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        return predicted_by_information(self, design, "ito")

    def cost(self, design: Design) -> tuple[float, float]:
        return 2e-6 + 1e-8 * self.model.basis.size, 2**23


def by_formula(sums: Sums, noise: Floats) -> Sums:
    """With Ito's formula for the integral of u du, and the trapezoid rule for that of u u.

    `noise`, (replication, mode), holds the squared amplitudes.
    """
    uu, ud, dd = np.moveaxis(sums.products, 2, 0)
    rise = 2 * ud + dd
    integral = (rise - noise[:, None] * (sums.steps * sums.counts)[:, None]) / 2
    return replace(sums, products=np.stack([uu + rise / 2, integral, dd], axis=2))


def solve(sums: Regression, known: Mapping[str, float]) -> tuple[Floats, Floats, dict[int, str]]:
    """All the drift parameters, the inverse Gram matrix of the free ones, and each problem."""
    free = [index for index, name in enumerate(sums.names) if name not in known]
    drift = np.tile([known.get(name, 0.0) for name in sums.names], (len(sums.gram), 1))
    inverse, problems = inverted(sums.gram[:, free][:, :, free], [sums.names[i] for i in free])
    moment = sums.moment - (sums.gram * drift[:, None]).sum(-1)
    drift[:, free] = (inverse * moment[:, None, free]).sum(-1)
    problems |= dict.fromkeys(np.flatnonzero(sums.variation == 0).tolist(), NO_NOISE)
    return drift, inverse, problems


def fit(model: Model, sums: Regression, known: Mapping[str, float]) -> Estimates:
    """The drift by one linear solve, and sigma from the raw quadratic variation."""
    size, count = model.basis.size, sums.counts.sum()
    drift, inverse, problems = solve(sums, known)
    variance = sums.variation / (size * (sums.steps @ sums.counts))
    if "sigma" in known:
        variance = np.full_like(variance, known["sigma"] ** 2)

    names = [name for name in model.terms if name not in known]
    order = np.argsort(np.argsort([sums.names.index(name) for name in names]))
    values = drift[:, [sums.names.index(name) for name in names]]
    covariance = inverse[:, order][:, :, order] * variance[:, None, None]
    if "sigma" not in known:
        names.append("sigma")
        values = np.column_stack([values, np.sqrt(variance)])
        covariance = np.pad(covariance, [(0, 0), (0, 1), (0, 1)])
        effective_count = (sums.steps @ sums.counts) ** 2 / (sums.steps**2 @ sums.counts)
        covariance[:, -1, -1] = variance / (2 * size * effective_count)

    # That of the Euler chain.
    explained = (drift * (2 * sums.moment - (sums.gram * drift[:, None]).sum(-1))).sum(-1)
    log_det = size * np.log(sums.steps) @ sums.counts
    log_det += 2 * count * np.log(model.spectrum(known)).sum()
    log_likelihood = log_density(sums.squares - explained, log_det, size * count, variance)
    converged = np.ones(len(variance), bool)
    return Estimates(tuple(names), values, covariance, log_likelihood, converged, size, problems)
