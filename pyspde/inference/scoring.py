"""Fisher scoring for Gaussian likelihoods, on many replications at once.

Each row's search is its own, so its result does not depend on the others. The steps do not depend
on units. Sigma is solved for at every point.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..model import Model
from .fit import Estimates, inverted, standardised

_MOST_EVALUATIONS = 200
# The squared error, in standard errors, that may be left after the last step.
_REMAINDER = 1e-5
_SHORTEST_STEP = 1e-6


@dataclass
class Local:
    """A likelihood at one point for each row, at sigma = 1. Derivatives come last.

    The information is `mean_information` / sigma**2 + `noise_information`, and its last row and
    column are for log sigma.
    """

    count: float
    squares: Floats
    log_det: Floats
    d_squares: Floats
    d_log_det: Floats
    mean_information: Floats
    noise_information: Floats


def log_density(squares: Floats, log_det: Floats | float, count: float, variance: Floats) -> Floats:
    return np.asarray(-(squares / variance + log_det + count * np.log(2 * np.pi * variance)) / 2)


def searched(model: Model, known: Mapping[str, float]) -> list[str]:
    return [name for name in model.parameters[:-1] if name not in known]


def _profiled(local: Local, sigma: float | None) -> list[Floats]:
    """The log-likelihood, log sigma, gradient and information."""
    variance = (
        local.squares / local.count if sigma is None else np.full_like(local.squares, sigma**2)
    )
    value = log_density(local.squares, local.log_det, local.count, variance)
    gradient = -(local.d_squares / variance[:, None] + local.d_log_det) / 2
    information = local.mean_information / variance[:, None, None] + local.noise_information
    if sigma is None:
        gradient = np.column_stack([gradient, np.zeros(len(gradient))])
    else:
        information = information[:, :-1, :-1]
    is_sound = np.isfinite(value + gradient.sum(-1) + information.sum((1, 2)))
    return [np.where(is_sound, value, -np.inf), np.log(variance) / 2, gradient, information]


def direction(gradient: Floats, information: Floats, on_bound: Mask) -> Floats:
    """The scoring step, holding still each parameter that it would take past its bound."""
    correlation, scales = standardised(information)
    held, unit = on_bound & (gradient <= 0), np.eye(gradient.shape[1])
    while True:
        free = ~held
        matrix = correlation * (free[:, None] & free[:, :, None]) + unit * (held[:, None] + 1e-13)
        step = np.linalg.solve(matrix, (free * gradient / scales)[..., None])[..., 0] / scales
        if not (outward := on_bound & free & (step < 0)).any():
            return np.asarray(step)
        held = held | outward


def _corrected(information: Floats, correction: Floats, step: Floats, fall: Floats) -> Floats:
    """The BFGS update of what to add to the information, for a step and the gradient's fall."""
    curvature = information + correction
    if np.linalg.eigvalsh(standardised(curvature[None])[0]).min() <= 0:
        curvature = information
    along = curvature @ step
    if step @ along > 0:
        # Powell's damping keeps the curvature positive where the likelihood is not concave.
        ratio = step @ fall / (step @ along)
        fall = fall if ratio >= 0.2 else along + 0.8 / (1 - ratio) * (fall - along)
        change = np.outer(fall, fall) / (step @ fall) - np.outer(along, along) / (step @ along)
        curvature = curvature + change
    return curvature - information


def maximise(
    evaluate: Callable[[Floats, Ints], Local],
    start: Floats,
    names: Sequence[str],
    nonnegative: Collection[str],
    sigma: float | None,
    equations: int = 0,
    *,
    remainder: float = _REMAINDER,
    evaluations: int = _MOST_EVALUATIONS,
    secant: bool = False,
) -> Estimates:
    """`evaluate` takes points, with a column for each of `names`, and their rows' numbers.

    Where a model is wrong its information is not the curvature, and scoring crawls. `secant`
    then corrects it from the steps taken.
    """
    rows, count = np.arange(len(start)), len(names)
    bounded = np.array([name in nonnegative for name in names], bool)
    point = np.where(bounded, np.maximum(start, 0), start)
    state = _profiled(evaluate(point, rows), sigma)
    value, log_sigma, gradient, information = state
    lengths, converged = np.ones(len(start)), np.zeros(len(start), bool)
    gains, corrections = np.zeros(len(start)), np.zeros_like(information)
    for _ in range(evaluations):
        rows = np.flatnonzero(~converged & (lengths > _SHORTEST_STEP) & np.isfinite(value))
        if not rows.size:
            break
        here = point[rows]
        on_bound = np.zeros((len(rows), gradient.shape[1]), bool)
        on_bound[:, :count] = bounded & (here == 0)
        whole = direction(gradient[rows], information[rows] + corrections[rows], on_bound)
        step, gain = whole[:, :count], (whole * gradient[rows]).sum(-1)
        reach = np.where(bounded & (step < 0), -here / step, np.inf)
        length = np.minimum(lengths[rows], reach.min(-1, initial=1))
        trial = np.where(reach <= length[:, None], 0, here + length[:, None] * step)

        # Whole steps shrink geometrically or faster, which says how long the next would be.
        is_shrinking = (length == 1) & (gain**2 < remainder * gains[rows]) & (gain < 1)
        is_near = (gain < remainder) | is_shrinking
        # Without noise, standard errors shrink to rounding, and so must the steps.
        is_last = is_near | (abs(step) <= 1e-11 * abs(here)).all(-1)
        last = rows[is_last]
        converged[last], point[last] = True, trial[is_last]
        value[last] += (length * gain * is_near)[is_last] / 2
        if sigma is None:
            log_sigma[last] += (length * whole[:, -1] * is_near)[is_last]
        rows, trial, promised = rows[~is_last], trial[~is_last], (length * gain)[~is_last]
        if not rows.size:
            break

        local = evaluate(trial, rows)
        there = _profiled(local, sigma)
        is_better = there[0] - value[rows] >= 0.1 * promised - 1e-13 * local.count
        lengths[rows] = np.where(is_better, np.minimum(2 * lengths[rows], 1), length[~is_last] / 3)
        gains[rows] = promised * (is_better & (length[~is_last] == 1))
        # Far from the maximum, the curvature along one step says little about the next.
        for index in np.flatnonzero(secant & is_better & (promised < local.count / 100)):
            row = rows[index]
            moved = np.append(trial[index] - point[row], there[1][index] - log_sigma[row])
            fall = gradient[row] - there[2][index]
            corrections[row] = _corrected(
                there[3][index], corrections[row], moved[: len(fall)], fall
            )
        for kept, new in zip([point, *state], [trial, *there], strict=True):
            kept[rows[is_better]] = new[is_better]

    estimated = (*names, "sigma") if sigma is None else tuple(names)
    covariance, problems = inverted(information, estimated)
    if sigma is None:
        point = np.column_stack([point, np.exp(log_sigma)])
        covariance[:, -1] *= point[:, -1:]
        covariance[:, :, -1] *= point[:, -1:]
    return Estimates(estimated, point, covariance, value, converged, equations, problems)


def dropped_density(squares: Floats, count: float, variance: Floats) -> tuple[Floats, Floats]:
    """The log density of residuals that hidden modes reach, and the parameters that it fits.

    Each has its own variance, no less than the model's. This completes a likelihood to all the
    modes, so that models that drop different equations can be compared.
    """
    own = np.maximum(squares / count, variance[:, None])
    return log_density(squares, 0, count, own).sum(-1), (own > variance[:, None]).sum(-1, float)
