"""Users' data as paths or sums in a model's modes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import fields
from .._kernels import kernels
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..path import Frames, Path, step_groups
from ..sums import Sums
from .aliasing import require_unaliased


def as_list(data: Any) -> Sequence[Any]:
    """The records to pool."""
    return data if isinstance(data, list | tuple) else [data]


def as_paths(model: Model, data: Any, *, widen: bool = False) -> Sequence[Path]:
    """The data in one basis. If `widen`, it has some modes beyond the model's, as regressors."""
    basis = model.basis
    wanted = basis.with_modes([n + widen * max(4, n // 4) for n in basis.modes])
    paths = []
    for record in as_list(data):
        if not isinstance(record, Path) and not fields.is_labelled(record):
            raise InputError(
                f"Cannot estimate from {type(record).__name__}. Give a Path, or a DataArray with "
                "coordinates time, x and y; from a Dataset, choose one variable."
            )
        path = record
        if not isinstance(record, Path):
            path = fields.read_path(record, basis, wanted)
            require_unaliased(model, record)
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


def uneven(method: str) -> InputError:
    return InputError(
        f'method = "{method}" needs evenly spaced frames with none missing, and records of one '
        'length. Use an unbroken stretch, or method = "likelihood" if the noise is white in time.'
    )


def require_even_design(design: Design, method: str) -> None:
    if not math.isclose(design.frames * design.step, design.duration, rel_tol=1e-12):
        raise InputError(f'method = "{method}" needs even frames. Make steps a multiple of every.')


def as_frames(model: Model, data: Any, method: str) -> Frames:
    """Evenly spaced records of one length, pooled."""
    paths = as_paths(model, data)
    if len(set(map(len, paths))) > 1 or len(step_groups([path.times for path in paths])[0]) > 1:
        raise uneven(method)
    stacked = np.array([path.coefficients for path in paths])
    return Frames(paths[0].times, stacked, all(path.complete for path in paths), len(paths))


def frame_sums(model: Model, frames: Frames, window: int = 0) -> Sums:
    """Of evenly spaced frames of a diagonal model: in all, or for each `window` of steps."""
    paths, count = frames.coefficients, len(frames.times) - 1
    edges = np.append(np.arange(0, count, window or count), count)
    products = np.zeros((len(paths), len(edges) - 1, 3, paths.shape[2]))
    kernels.sum_windows(paths.T, window or count, np.zeros((len(paths), 0)).T, products.T)
    times = frames.times[edges]
    steps = np.full(len(edges) - 1, (times[-1] - times[0]) / count)
    middles, counts = (times[1:] + times[:-1]) / 2, np.diff(edges).astype(float)
    sums = Sums(model, steps, counts, products, frames.complete, middles, paths[:, 0] ** 2)
    return sums.pooled(frames.paths)
