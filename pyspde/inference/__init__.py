"""Estimation of a model's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import checks, fields, operators
from ..errors import InputError
from ..model import Model
from ..path import Path
from ..sums import Regression, Sums
from . import ito, likelihood
from .fit import Estimates, Fit, unidentified

METHODS = ("likelihood", "ito")


def estimate(
    model: Model, data: Any, *, method: str = "likelihood", known: Mapping[str, float] | None = None
) -> Fit:
    """Estimate the parameters that are not `known`.

    `data` is a Path, a DataArray over time and x, y at cell centres or nodes, a list of those to
    pool, or Sums. Dates count in seconds.

    "likelihood" maximises the likelihood given the first frame. It is free of bias from the time
    step and from the field's unobserved modes. "ito" gives the closed forms for continuous
    observation of a closed system, and has both biases.
    """
    fixed = checked_known(model, method, known)
    with np.errstate(all="ignore"):
        if isinstance(data, Sums):
            return _from_sums(model, data, method, fixed).as_fit(model, method, fixed)
        if method == "ito":
            sums = Sums.of(model, _paths(model, data, widen=False))
            return _from_sums(model, sums, method, fixed).as_fit(model, method, fixed)
        paths = _paths(model, data, widen=bool(model.couplings))
        wide = model.on(paths[0].basis)
        used = np.zeros(wide.basis.size, bool)
        used[wide.basis.locate(model.basis)] = True
        return likelihood.from_paths(wide, paths, used, fixed).as_fit(model, method, fixed)


def checked_known(model: Model, method: str, known: Mapping[str, float] | None) -> dict[str, float]:
    """Refuse a request that no data could meet."""
    if not isinstance(model, Model):
        raise InputError(f"model = {model!r} is not a Model. Make one with pyspde.models.")
    checks.choice("method", method, METHODS)
    fixed = model.checked({} if known is None else known, partial=True)
    if fixed.get("sigma") == 0:
        raise InputError("A known sigma = 0 leaves no likelihood. Let sigma be estimated.")
    if method == "ito":
        ito.check(model, fixed)
    for name in model.terms:
        term = model.diagonals.get(name)
        is_zero = operators.is_zero(model.couplings[name]) if term is None else not term.any()
        if is_zero and name not in fixed:
            raise InputError(f"{unidentified([name])} Its term is zero in these modes.")
    return fixed


def _from_sums(model: Model, sums: Sums, method: str, known: Mapping[str, float]) -> Estimates:
    if (sums.model.basis, sums.model.terms) != (model.basis, model.terms):
        raise InputError("These sums belong to another model. Estimate with `sums.model`.")
    sums = Sums(model, sums.steps, sums.counts, sums.products, sums.complete)
    if method == "ito":
        return ito.fit(model, Regression.of(sums, model.spectrum(known)), known)
    result, stands = likelihood.from_sums(sums, np.ones(model.basis.size, bool), known)
    if not stands[0] and not result.problems:
        raise InputError(
            f"Sums over steps of {sums.steps.max():g} would give a biased estimate for this flow "
            "and noise. Estimate from the path that `simulate` returns, or use a smaller dt."
        )
    return result


def _paths(model: Model, data: Any, *, widen: bool) -> Sequence[Path]:
    """The data in one basis. If `widen`, it has some modes beyond the model's, as regressors."""
    basis = model.basis
    wanted = basis.with_modes([n + widen * max(4, n // 4) for n in basis.modes])
    paths = []
    for record in data if isinstance(data, list | tuple) else [data]:
        if not isinstance(record, Path) and not fields.is_labelled(record):
            raise InputError(
                f"Cannot estimate from {type(record).__name__}. Give a Path, or a DataArray with "
                "coordinates time, x and y; from a Dataset, choose one variable."
            )
        path = record if isinstance(record, Path) else fields.read_path(record, basis, wanted)
        path.basis.locate(basis)
        paths.append(path)
    if not paths or min(map(len, paths)) < 2:
        raise InputError("A record has fewer than two frames, so it holds no step. Give more.")
    modes = np.min([wanted.modes, *(path.basis.modes for path in paths)], axis=0)
    return [path.on(basis.with_modes(modes.tolist())) for path in paths]
