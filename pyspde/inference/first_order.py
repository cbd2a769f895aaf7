"""The likelihood from running sums: exact on the diagonal, and first order in the coupling.

Over a step h, mode k with diagonal rate d has mean exp(d h) (u + h (B u)_k) and variance
sigma**2 spectrum**2 (exp(2 d h) - 1) / (2 d). Without coupling, that is the exact transition.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import exponentials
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


class FirstOrder:
    """Arrays are (replication, group, mode), for the given modes, which may have `weights`."""

    def __init__(
        self, sums: Sums, modes: Mask, known: Mapping[str, float], weights: Floats | None = None
    ) -> None:
        self.model, self.known = sums.model, known
        self.names = searched(self.model, known)
        self.modes = np.flatnonzero(modes)
        self.sums = sums if modes.all() else sums.of_modes(self.modes)
        self.steps, self.counts = (
            sums.steps[:, None],
            sums.counts[:, None] * np.ones(len(self.modes)),
        )
        self.weights = weights
        if weights is not None:
            self.counts *= weights
        self.diagonals = {name: term[self.modes] for name, term in self.model.diagonals.items()}
        self.log_eigenvalues = self.model.log_eigenvalues[self.modes]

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
        sums = self.sums if len(rows) == len(self.sums.products) else self.sums.of_rows(rows)
        rates, growth, variances, slopes, left, squares = self.residuals(sums, values)
        series = range(len(slopes))

        # For each parameter: the derivatives of the slopes, by series, and of the log variance.
        derivatives: list[tuple[dict[int, Floats], Floats | None]] = []
        tilt = exponentials.tilt(rates, growth)
        for name in self.names:
            if name in self.diagonals:
                term = self.steps * self.diagonals[name]
                factors = enumerate([growth, *slopes[1:]])
                derivatives.append(({i: term * f for i, f in factors}, term * tilt))
            elif name == "gamma":
                derivatives.append(({}, -2 * self.log_eigenvalues[None, None]))
            else:
                index = 1 + list(self.model.couplings).index(name)
                derivatives.append(({index: self.steps * growth}, None))
        derivatives.append(({}, np.full((1, 1, len(self.modes)), 2.0)))

        weights, size = (1 if self.weights is None else self.weights) / variances, len(derivatives)
        squares = squares * weights
        d_squares, d_log_det = np.zeros((2, len(rows), len(self.steps), size))
        mean, noise = np.zeros((2, len(rows), len(self.steps), size, size))
        for a, (d_slopes, d_log) in enumerate(derivatives):
            if d_slopes:
                weighted = {i: d_slope * weights for i, d_slope in d_slopes.items()}
                d_squares[..., a] -= 2 * sum(np.vecdot(weighted[i], left[i]) for i in weighted)
                moved = [_dot(weighted, [sums.product(i, j) for i in series]) for j in series]
            if d_log is not None:
                counted = self.counts * d_log
                d_squares[..., a] -= np.vecdot(squares, d_log)
                d_log_det[..., a] = np.vecdot(self.counts, d_log)
            for b, (others, other_log) in enumerate(derivatives[: a + 1]):
                if d_slopes and others:
                    total = sum(np.vecdot(others[i], moved[i]) for i in others)
                    mean[..., a, b] = mean[..., b, a] = total
                if d_log is not None and other_log is not None:
                    noise[..., a, b] = noise[..., b, a] = np.vecdot(counted, other_log) / 2
        return Local(
            float(self.counts.sum()),
            squares.sum(-1),
            np.vecdot(self.counts, np.log(variances)),
            d_squares[..., :-1],
            d_log_det[..., :-1],
            mean,
            noise,
        )

    def residuals(
        self, sums: Sums, values: Mapping[str, Floats]
    ) -> tuple[Floats, Floats, Floats, list[Floats], list[Floats], Floats]:
        """d h, exp(d h), variances, slopes, and the residual's sums with each series and itself."""
        count = len(sums.products)
        columns = {name: values[name].reshape(count, -1, 1) for name in self.model.terms}
        rates = np.zeros((count, len(self.steps), len(self.modes)))
        for name, term in self.diagonals.items():
            rates += columns[name] * (self.steps * term)
        # Denormal numbers are slow, and a mode that decays by exp(-40) has forgotten its past.
        change = np.expm1(np.maximum(rates, -40))
        growth = change + 1
        relative = np.divide(
            change * (growth + 1), 2 * rates, np.ones_like(rates), where=rates != 0
        )
        spectrum = self.model.spectrum(values)[..., None, :].take(self.modes, axis=-1)
        slopes = [change]
        slopes += [columns[name] * self.steps * growth for name in self.model.couplings]
        series = range(len(slopes))
        by_series = dict(enumerate(slopes))
        left = [
            sums.product(j, -1) - _dot(by_series, [sums.product(i, j) for i in series])
            for j in series
        ]
        squares = sums.product(-1, -1) - _dot(
            by_series, [sums.product(i, -1) + left[i] for i in series]
        )
        return rates, growth, relative * (self.steps * spectrum**2), slopes, left, squares


def _dot(factors: Mapping[int, Floats], arrays: list[Floats]) -> Floats:
    first, *rest = (factor * arrays[index] for index, factor in factors.items())
    for term in rest:
        first += term
    return first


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
        _, _, variances, _, _, squares = rest.residuals(rest.sums, values)
        density, result.nuisances = dropped_density(
            (squares / variances).sum(1), sums.counts.sum(), values["sigma"] ** 2
        )
        result.log_likelihood += density - _total(rest.counts * np.log(variances)) / 2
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
