"""Whether values on a grid hold modes beyond it, which would bias a fit of their projection.

Under white noise the modes' variances fall only as 1 / k**2, so the grid folds much onto each one.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ... import continuum, fields
from ...errors import InputError
from ...exponentials import exprel
from ...model import Model
from ...path import COMPLETE, Path
from ..fit import Fit

# In standard errors: the evidence of aliasing, and a bias that matters.
_EVIDENT, _HARMFUL = 4.5, 0.5
_FOLDS = 64
# More would cost more than the fit, and aliasing that matters shows in far fewer.
_MOST_VALUES, _MOST_MODES = 2**18, 2048


def require_unaliased(fit: Fit, field: Any, refit: Callable[[Model, Path], Fit]) -> None:
    """`fit` is that of the field's projection on its model's modes."""
    model, values = fit.model, fit.parameters
    if not (
        fields.is_labelled(field)
        and COMPLETE not in field.attrs
        and model.family == "diagonal"
        and model.basis.dimension == 1
        and continuum.is_white(model)
        and model.derived(continuum.has_laplacian)
        and values["diffusivity"] > 0
    ):
        return
    field = fields.arranged(field, ("time", "x"))
    steps = np.diff(fields.seconds(field["time"].values))
    spacing = float(np.ptp(field["x"].values)) / (field.sizes["x"] - 1)
    excess = _excess(model, values, float(np.median(steps)), spacing)
    if not excess > _HARMFUL * math.sqrt(2 / (len(steps) * model.basis.size)):
        return
    field = field.dropna("time", how="all")[: max(_MOST_VALUES // field.sizes["x"], 16)]
    widest = model.basis.with_modes([max(min(field.sizes["x"], _MOST_MODES), *model.basis.modes)])
    path = fields.read_path(field, model.basis, widest)
    wide = model.on(path.basis)
    # The first estimates are too rough for so many modes, but they will do if there are no others.
    with suppress(InputError):
        values = refit(wide, path).parameters
    if _evidence(wide, values, path) > _EVIDENT:
        raise InputError(
            "These values hold detail finer than their grid, or measurement noise, which would be "
            f"mistaken for the model's modes and add about {excess:.1%} to their noise's variance. "
            'Use a method for points, such as "variation", "lattice" or "sensors".'
        )


def _excess(model: Model, values: Mapping[str, float], step: float, spacing: float) -> float:
    """The mean share that a field's aliased modes would add to each innovation's variance."""
    rates = np.maximum(-model.diagonal(values), 1e-12 / step)
    folds = 2 * np.pi / spacing * np.r_[-_FOLDS:0, 1 : _FOLDS + 1][:, None]
    others = values["diffusivity"] * (folds + np.sqrt(model.basis.eigenvalues)) ** 2
    kept = np.exp(-rates * step)
    added = np.sum((1 + kept**2 - 2 * kept * np.exp(-others * step)) / others, axis=0)
    return float(np.mean(added * rates / -np.expm1(-2 * rates * step)))


def _evidence(model: Model, values: Mapping[str, float], path: Path) -> float:
    """The larger of two standard normals, if the path's modes are the model's.

    Aliasing soon dies out, so each innovation undoes part of the last. Where the last modes die
    out too, it shows in their variance.
    """
    steps, u = np.diff(path.times)[:, None], path.coefficients
    growth = model.diagonal(values) * steps
    spreads = values["sigma"] * model.spectrum(values) * np.sqrt(steps * exprel(2 * growth))
    errors = (u[1:] - np.exp(growth) * u[:-1]) / spreads
    pairs, last = errors[1:] * errors[:-1], errors[:, -max(path.basis.size // 4, 1) :]
    undoing = -pairs.sum() / math.sqrt(np.sum(pairs**2) or 1)
    # A quarter of the squares beside them all: a variance of (2 - 2 / 4) / their number.
    surplus = np.log(np.mean(last**2) / np.mean(errors**2)) / math.sqrt(1.5 / last.size)
    return float(max(undoing, surplus))
