"""The likelihood from running sums: exact on the diagonal, and first order in the coupling.

Over a step h, mode k with diagonal rate d has mean exp(d h) (u + h (B u)_k) and variance
sigma**2 spectrum**2 (exp(2 d h) - 1) / (2 d). Without coupling, that is the exact transition.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._kernels import kernels
from ..arrays import Floats, Ints, Mask
from ..hidden import ALLOWED_BIAS
from ..path import Path
from ..small_steps import SmallSteps
from ..sums import Regression, Sums
from . import ito
from .fit import NO_NOISE, Estimates, by_name
from .scoring import Local, dropped_density, maximise, searched

# Residuals below this share of the increments are lost to cancellation in the sums.
LEAST_RESIDUAL = 1e-7


# `by_mode_columns` in fortran/likelihood.f90, and those of them that are results.
_SCRATCH_COLUMNS, _MODE_COLUMNS = 7, 4


class FirstOrder:
    """Of the given modes, which may have `weights`. fortran/likelihood.f90 has the arithmetic."""

    def __init__(
        self, sums: Sums, modes: Mask, known: Mapping[str, float], weights: Floats | None = None
    ) -> None:
        model = sums.model
        self.model, self.known = model, known
        self.names = searched(model, known)
        self.modes = np.flatnonzero(modes)
        self.sums = sums if modes.all() else sums.of_modes(self.modes)
        self.weights = np.ones(len(self.modes)) if weights is None else weights
        self.log_eigenvalues = model.log_eigenvalues[self.modes]
        self._terms = [*model.diagonals, *model.couplings]
        self._free = np.array([*([*self._terms, "gamma"].index(n) + 1 for n in self.names), 0])
        diagonals = [term[self.modes] for term in model.diagonals.values()]
        self._diagonals = np.reshape(diagonals, (-1, len(self.modes)))
        self._products = np.ascontiguousarray(self.sums.products)

    def __call__(self, points: Floats, rows: Ints) -> Local:
        count, *parts = vars(self.by_group(by_name(self.names, points, self.known), rows)).values()
        return Local(count, *(part.sum(axis=1) for part in parts))

    def information(self, result: Estimates) -> Floats:
        """At the estimates, in the order of their names."""
        count = len(self.names)
        local = self(result.values[:, :count], np.arange(len(result.values)))
        sigma = result.columns(self.known)["sigma"][:, None, None]
        matrix = local.mean_information / sigma**2 + local.noise_information
        matrix[:, -1:] /= sigma
        matrix[:, :, -1:] /= sigma
        return np.ascontiguousarray(matrix[:, : len(result.names), : len(result.names)])

    def by_group(self, values: Mapping[str, Floats], rows: Ints) -> Local:
        """Each group's own likelihood. A drift parameter may have a value for each group."""
        return self._weighed(values, rows, 0)[0]

    def by_mode(self, values: Mapping[str, Floats]) -> Floats:
        """d h, exp(d h) - 1, the variances and the residuals' sums of squares.

        Each is (replication, group, mode).
        """
        rows = np.arange(len(self._products))
        return np.moveaxis(self._weighed(values, rows, _MODE_COLUMNS)[1], 2, 0)

    def _weighed(
        self, values: Mapping[str, Floats], rows: Ints, columns: int
    ) -> tuple[Local, Floats]:
        sums, size, count = self.sums, len(self.modes), len(self._free)
        shape, couplings = (len(rows), len(sums.steps)), len(self.model.couplings)
        factors = np.empty((*shape, len(self._terms)))
        for index, name in enumerate(self._terms):
            factors[..., index] = values[name].reshape(len(rows), -1)
        noise = self.model.spectrum(values).take(self.modes, axis=-1).reshape(-1, size) ** 2
        level, slope, information, modes = (
            np.empty((*shape, *rest))
            for rest in [(2,), (2, count), (2, count, count), (columns, size)]
        )
        kernels.first_order(
            self._diagonals.T,
            couplings,
            self._free,
            factors.T,
            sums.steps,
            sums.counts,
            self._products.T,
            rows,
            noise.T,
            -2 * self.log_eigenvalues,
            self.weights,
            level.T,
            slope.T,
            information.reshape(*shape, -1).T,
            modes.T,
            np.empty((_SCRATCH_COLUMNS + 2 * couplings + 2 * count + 3, size)).T,
        )
        parts = (a[:, :, half] for a in (level, slope[..., :-1], information) for half in (0, 1))
        return Local(float(sums.counts.sum() * self.weights.sum()), *parts), modes


def _total(array: Floats) -> Floats:
    return np.asarray(np.ascontiguousarray(array).reshape(len(array), -1).sum(-1))


def _start(likelihood: FirstOrder) -> Floats:
    """Gamma from the slope of the increments' spectrum, and the drift from Ito's sums."""
    model, sums, known = likelihood.model, likelihood.sums, likelihood.known
    values = by_name([], np.zeros((len(sums.products), 0)), known)
    if "gamma" in likelihood.names:
        centred = likelihood.log_eigenvalues - likelihood.log_eigenvalues.mean()
        own = model.spectrum({"gamma": 0.0})[likelihood.modes] ** 2
        slope = (np.log(sums.product(-1, -1).sum(1) / own) * centred).sum(-1) / (centred**2).sum()
        values["gamma"] = np.nan_to_num(-slope / 2, posinf=0, neginf=0).clip(0, 10)
    if not model.couplings and len(sums.steps) == 1 and "gamma" not in likelihood.names:
        sums = _unbiased(sums, model.spectrum(values)[likelihood.modes], known.get("sigma"))
    regression = Regression.of(sums, model.spectrum(values), likelihood.modes)
    values |= dict(zip(regression.names, ito.solve(regression, known)[0].T, strict=True))
    return np.array([values[name] for name in likelihood.names]).reshape(-1, len(sums.products)).T


def _unbiased(sums: Sums, spectrum: Floats, sigma: float | None) -> Sums:
    """Where some mode is stiff, Ito's formula in place of his sums, with sigma from the others."""
    uu, ud, dd = sums.products[:, 0].swapaxes(0, 1)
    growth = 1 + ud / uu
    is_slow = growth >= np.minimum(growth.max(axis=1, keepdims=True), 0.7)
    # A step with little decay has about `growth` times the variance s**2 h.
    variances = (dd - ud * ud / uu) / (growth.clip(0.3) * spectrum**2 * sums.duration)
    variance = np.where(is_slow, variances, 0).sum(1) / is_slow.sum(1)
    noise = (variance[:, None] if sigma is None else np.full((1, 1), sigma**2)) * spectrum**2
    is_stiff = ((growth < 0.98).any(axis=1) & np.isfinite(variance))[:, None, None, None]
    products = np.where(is_stiff, ito.by_formula(sums, noise).products, sums.products)
    return replace(sums, products=products)


def fit(
    sums: Sums, clean: Mask, used: Mask, known: Mapping[str, float], weights: Floats | None = None
) -> Estimates:
    """Fit the `clean` modes. The rest of the `used` ones only complete the log-likelihood."""
    likelihood = FirstOrder(sums, clean, known, weights)
    start, names = _start(likelihood), likelihood.names
    bounded = sums.model.nonnegative
    result = maximise(likelihood, start, names, bounded, known.get("sigma"), int(clean.sum()))
    is_still = ~likelihood.sums.product(-1, -1).any(axis=(1, 2))
    result.problems |= dict.fromkeys(np.flatnonzero(is_still).tolist(), NO_NOISE)
    if (used & ~clean).any():
        rest, values = FirstOrder(sums, used & ~clean, known), result.columns(known)
        _, _, variances, squares = rest.by_mode(values)
        density, result.nuisances = dropped_density(
            (squares / variances).sum(1), sums.counts.sum(), values["sigma"] ** 2
        )
        result.log_likelihood += density - _total(sums.counts[:, None] * np.log(variances)) / 2
    return result


def strengths(result: Estimates, sums: Sums, known: Mapping[str, float]) -> Floats:
    """(replication, coupling): sizes that the true coupling parameters are unlikely to pass."""
    values, errors = result.columns(known), dict(zip(result.names, result.stderr.T, strict=True))
    return np.array([abs(values[n]) + 2 * errors.get(n, 0) for n in sums.model.couplings]).T


def is_precise(result: Estimates, sums: Sums, known: Mapping[str, float]) -> Mask:
    """Whether the residuals stand clear of rounding in the sums."""
    values = result.columns(known)
    increments = _total(sums.product(-1, -1) / sums.model.spectrum(values)[..., None, :] ** 2)
    noise = values["sigma"] ** 2 * sums.duration * sums.model.basis.size
    return np.asarray(noise > LEAST_RESIDUAL * increments)


def suffices(
    result: Estimates, sums: Sums, known: Mapping[str, float], paths: Sequence[Path]
) -> Mask:
    """The rows for which the exact transition could gain nothing."""
    model, is_sound = sums.model, is_precise(result, sums, known)
    if not model.couplings:
        return is_sound
    series = range(len(model.couplings) + 1)
    integrals = [(sums.product(i, i) * sums.steps[:, None]).sum(1) for i in series]
    bias = model.derived(SmallSteps).bias(
        result.columns(known),
        strengths(result, sums, known),
        float(sums.steps.max()),
        float(sums.counts.sum()),
        integrals,
        paths,
    )
    is_sound[list(result.problems)] = False
    return is_sound & result.converged & (bias <= ALLOWED_BIAS)
