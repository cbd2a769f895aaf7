"""Closed-form theory for models whose modes do not interact."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import checks
from . import initial as initial_states
from .arrays import Floats
from .errors import InputError
from .exponentials import exact_step, exprel
from .model import Model
from .operators import norm

# Orders that are measured from finitely many modes may miss a boundary by this much.
_ORDER_SLACK = 0.05


def require_in_range(model: Model, values: Mapping[str, float], duration: float) -> None:
    if not (1e-100 < duration < 1e100 and duration * abs(model.diagonal(values)).max() < 1e50):
        raise InputError(
            f"A time of {duration:g} is beyond double precision for these rates. Check the units."
        )


def start_squares(model: Model, values: Mapping[str, float], initial: Any) -> Floats:
    """Each mode's mean square at time 0."""
    if not initial_states.is_stationary(initial):
        return initial_states.coefficients(model.basis, initial, model.basis) ** 2
    rates = model.diagonal(values)
    if rates.max() >= 0:
        raise InputError(
            'initial = "stationary" needs every mode to decay. Give another initial state.'
        )
    return (values["sigma"] * model.spectrum(values)) ** 2 / (-2 * rates)


def summed_squares(logs: Floats, variances: Floats, starts: Floats, count: int) -> Floats:
    """The sum of m_i for i < count, where m_0 = starts and m_(i+1) = exp(logs) m_i + variances."""
    geometric = count * exprel(count * logs) / exprel(logs)
    with np.errstate(divide="ignore", invalid="ignore"):
        nested = (geometric - count) / np.expm1(logs)
    series = count * (count - 1) / 2 * (1 + (count - 2) / 3 * logs)
    nested = np.where(abs(count * logs) < 1e-5, series, nested)
    return np.asarray(starts * geometric + variances * nested)


def mode_information(
    model: Model,
    values: Mapping[str, float],
    names: Sequence[str],
    starts: Floats,
    step: float,
    count: int,
    *,
    exact: bool = True,
) -> Floats:
    """(mode, name, name): the information in `count` steps, or else in their Ito sums."""
    rates = step * model.diagonal(values)
    noise = step * (values["sigma"] * model.spectrum(values)) ** 2
    change, relative, tilt = exact_step(rates)
    variances, growth = noise * relative, change + 1
    squares = summed_squares(2 * rates, variances, starts, count)
    means, logs = np.zeros((2, len(rates), len(names)))
    for column, name in enumerate(names):
        if name in model.diagonals:
            term = step * model.diagonals[name]
            means[:, column] = term * (growth / np.sqrt(variances) if exact else noise**-0.5)
            logs[:, column] = exact * term * tilt
        else:
            logs[:, column] = 2 / values[name] if name == "sigma" else -2 * model.log_eigenvalues
    means *= np.sqrt(squares)[:, None]
    return means[:, None] * means[:, :, None] + count / 2 * logs[:, None] * logs[:, :, None]


def modified_weights(model: Model, name: str, spectrum: Floats, alpha: float, rho: float) -> Floats:
    """Each mode's weight nu**alpha q**(2 rho) over the MLE's, scaled so that the largest is 1."""
    sizes = abs(model.diagonals[name])
    if max(abs(alpha), abs(rho)) > 100:
        raise InputError(f"alpha = {alpha:g} or rho = {rho:g} is too large. Give -100 to 100.")
    logs = (alpha - 1) * np.log(np.where(sizes > 0, sizes, 1)) + (2 * rho + 2) * np.log(spectrum)
    logs = np.where((sizes > 0) | (alpha == 1), logs, -np.inf)
    return np.asarray(np.exp(logs - logs.max()))


def limit_variance(
    model: Model,
    parameters: Mapping[str, float],
    *,
    duration: float,
    alpha: float = 1.0,
    rho: float = -1.0,
    parameter: str | None = None,
) -> float:
    """The variance of a modified MLE as N or T grows, under continuous observation (2.11).

    It is for the drift `parameter`, by default the first, when the others are known.
    """
    checks.instance("model", model, Model)
    values, duration = model.checked(parameters), checks.positive("duration", duration)
    if model.couplings or (rates := -model.diagonal(values)).min() <= 0:
        raise InputError("The limit needs modes that decay and do not interact. Use `information`.")
    require_in_range(model, values, duration)
    name = model.parameters[0] if parameter is None else parameter
    checks.choice("parameter", name, model.diagonals)
    powers = checks.number("alpha", alpha), checks.number("rho", rho)
    weights = modified_weights(model, name, model.spectrum(values), *powers)
    information = duration * model.diagonals[name] ** 2 / (2 * rates)
    return float(weights**2 @ information / (weights @ information) ** 2)


def _order(model: Model, name: str) -> float:
    """Of a term as a differential operator: it grows as eigenvalue**(order / 2)."""
    basis = model.basis
    if name in model.couplings:
        bases = (basis.with_modes([count] * basis.dimension) for count in (8, 16))
        small, large = (norm(model.on(each).couplings[name]) for each in bases)
        return round(math.log2(large / small)) if small else -math.inf
    upper = slice(basis.size // 2 if basis.size > 7 else 0, None)
    sizes, eigenvalues = abs(model.diagonals[name][upper]), basis.eigenvalues[upper]
    sizes, eigenvalues = (side[(sizes > 0) & (eigenvalues > 0)] for side in (sizes, eigenvalues))
    if len(set(eigenvalues)) < 2:
        return math.nan
    return 2 * float(np.polyfit(np.log(eigenvalues), np.log(sizes), 1)[0])


def regimes(
    model: Model, parameters: Mapping[str, float], *, initial: Any = None
) -> dict[str, tuple[str, ...]]:
    """For each parameter, the limits in which its error vanishes.

    "modes" is N to infinity under continuous observation, which needs condition 2.16: the term's
    order is at least (the drift's order - dimension) / 2. "time" is T to infinity. "small noise"
    needs an initial state that the term acts on. "sampling" is dt to zero.
    """
    checks.instance("model", model, Model)
    values, terms = model.checked(parameters), {**model.diagonals, **model.couplings}
    orders = {name: _order(model, name) for name in terms}
    highest = max((orders[name] for name in terms if values[name]), default=0)
    start = initial_states.coefficients(model.basis, initial, model.basis)
    result = dict.fromkeys(model.parameters, ("modes", "time", "sampling"))
    found: dict[str, tuple[str, ...]] = {}
    for name, term in terms.items():
        holds = {
            "modes": orders[name] + _ORDER_SLACK >= (highest - model.basis.dimension) / 2,
            "time": True,
            "small noise": np.any(term * start if term.ndim == 1 else term @ start),
        }
        found[name] = tuple(regime for regime in holds if holds[regime])
    return {**result, **found}
