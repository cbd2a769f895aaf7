"""Users' data in all the modes that they resolve."""

from typing import Any

import numpy as np

from ... import fields
from ...arrays import Ints
from ...basis import AXES, Basis
from ...errors import InputError
from ...model import Model
from ...path import COMPLETE, Frames, Path, describe
from ..aliasing import require_unaliased
from ..records import as_list, as_paths
from .series import Layout, Record


def _read(model: Model, record: Any, is_noisy: bool) -> Any:
    """A field as a path. Anything else is left for `as_paths` to accept or refuse."""
    if not fields.is_labelled(record):
        return record
    basis = model.basis
    record = fields.arranged(record, ("time", *AXES[: basis.dimension]))
    wanted = basis.with_modes(np.maximum(record.shape[1:], basis.modes).tolist())
    path = fields.read_path(record, basis, wanted)
    path.complete |= record.attrs.get(COMPLETE) == describe(path.basis)
    if not is_noisy:
        require_unaliased(model, record)
    return path


def read(model: Model, data: Any, *, is_noisy: bool = False) -> tuple[Layout, list[Record]]:
    """Noise of measurement that the fit allows for would look like aliasing."""
    records = [_read(model, record, is_noisy) for record in as_list(data)]
    as_paths(model, records)
    modes: Ints = np.min([record.basis.modes for record in records], axis=0)
    if model.noise and model.basis.boundary == "periodic":
        modes -= 1 - modes % 2
    wide = model.basis.with_modes(modes.tolist())
    paths: list[Path] = [record.on(wide) for record in records]
    if not all(np.isfinite(np.square(path.coefficients).sum()) for path in paths):
        raise InputError("The data are too large to square. Change their units.")
    for path in paths:
        model.require_times(path.times[0], path.times[-1])
    layout = layout_of(model, wide, all(path.complete for path in paths))
    return layout, [Record(path.times, path.coefficients) for path in paths]


def noise_per_value(model: Model, data: Any) -> float:
    """In each coefficient, from white noise of size 1 in the data's values."""
    first = as_list(data)[0]
    if not fields.is_labelled(first):
        return 1.0
    frame = fields.arranged(first, ("time", *AXES[: model.basis.dimension]))[0]
    return float(1 / (model.basis.height * np.sqrt(frame.size)))


def layout_of(model: Model, wide: Basis, complete: bool) -> Layout:
    return Layout(model.on(wide), wide.locate(model.basis), complete)


def rows_of(frames: Frames) -> list[list[Record]]:
    records = [Record(frames.times, path) for path in frames.coefficients]
    return [records[i : i + frames.paths] for i in range(0, len(records), frames.paths)]
