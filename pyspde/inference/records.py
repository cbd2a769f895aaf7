"""Users' data as paths or sums in a model's modes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import fields
from ..errors import InputError
from ..model import Model
from ..path import Path
from ..sums import Sums


def as_paths(model: Model, data: Any, *, widen: bool = False) -> Sequence[Path]:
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


def as_sums(model: Model, data: Any) -> Sums:
    if not isinstance(data, Sums):
        return Sums.of(model, as_paths(model, data))
    if (data.model.basis, data.model.terms) != (model.basis, model.terms):
        raise InputError("These sums belong to another model. Estimate with `sums.model`.")
    return replace(data, model=model)
