"""Arrays without labels, from NumPy and MATLAB files."""

import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
lazy from scipy.io import matlab

from pyspde.errors import InputError

from . import names
from .options import Options, Remarks

SUFFIXES = (".npy", ".npz", ".mat")
MOST_BYTES = 2_000_000_000

Arrays = dict[str, NDArray[Any]]


def read(path: Path) -> Arrays:
    try:
        if path.suffix.lower() == ".npy":
            return {"field": np.lib.format.open_memmap(path, mode="r")}
        return _npz(path) if path.suffix.lower() == ".npz" else _matlab(path)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Save it again, with arrays of numbers "
            "and no Python objects."
        ) from None


def _require_small(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, and this format is read whole, up to "
            f"{MOST_BYTES / 1e9:g} GB. Save it as NetCDF or .npy, which are read in pieces."
        )


def _npz(path: Path) -> Arrays:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip
        _require_small(path, sum(member.file_size for member in archive.zip.infolist()))
        return {name: np.asarray(archive[name]) for name in archive}


def _matlab(path: Path) -> Arrays:
    _require_small(path, path.stat().st_size)
    try:
        with warnings.catch_warnings(action="ignore", category=matlab.MatReadWarning):
            content = matlab.loadmat(path, squeeze_me=True)
    except NotImplementedError:
        raise InputError(
            f"{path} is a MATLAB 7.3 file. Save it with save(name, '-v7'), or as NetCDF."
        ) from None
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(error) from None
    return {name: np.asarray(value) for name, value in content.items() if name[:2] != "__"}


def labelled(arrays: Arrays, options: Options, remarks: Remarks) -> tuple[xr.Dataset, Options]:
    """Name the field's axes axis0, axis1, ..., and attach the other arrays where they fit."""
    # SciPy returns a MATLAB datetime as an opaque record that names its class.
    if any(array.dtype.names and "datetime" in str(array) for array in arrays.values()):
        dated = options.dt is not None or options.times is not None
        vectors = {n: a for n, a in arrays.items() if a.ndim == 1 and not a.dtype.names}
        timed = any(names.evidence("time", name, {}) for name in vectors)
        if not (dated or timed or not str(options.time or 0).isdecimal()):
            remarks.doubts.append(
                "The file's times are a MATLAB datetime, which cannot be read. Give --dt or "
                "--times, or save them as numbers with posixtime."
            )
    arrays = {name: array for name, array in arrays.items() if array.dtype.kind in "biufMU"}
    ranks = {
        name: array.ndim * (array.ndim > 1 and not names.is_mask(name, {}))
        for name, array in arrays.items()
    }
    variable = names.field_name(ranks, options, remarks)
    field = arrays.pop(variable)
    if np.ma.isMaskedArray(field):
        field = np.ma.filled(field.astype(float), np.nan)
    sizes = {f"axis{number}": size for number, size in enumerate(field.shape)}
    dataset = xr.Dataset({variable: (list(sizes), field)})
    vectors = {name: _vector(array) for name, array in arrays.items()}
    vectors = {name: vector for name, vector in vectors.items() if vector.ndim == 1}
    chosen: dict[str, Any] = {}
    for role in names.ROLES:
        given = getattr(options, role)
        if given is None or str(given).isdecimal():
            axes = list(sizes) if given is None else [f"axis{given}"]
            found = [name for name in vectors if names.evidence(role, name, {})]
        else:
            axes, found = list(sizes), [names.find(f"--{role}", given, vectors)]
        # A vector belongs to an axis only if no other axis has its length.
        pairs = [(n, axis) for n in found for axis in axes if sizes.get(axis) == len(vectors[n])]
        if len(pairs) == 1:
            name, axis = pairs[0]
            dataset.coords[name], chosen[role] = (axis, vectors[name]), name
        elif given is not None and not str(given).isdecimal():
            raise InputError(
                f"{found[0]} has {len(vectors[found[0]])} values, which does not single out an "
                f"axis of {variable}, of shape {field.shape}. Give --{role} as an axis number."
            )
    for name, array in arrays.items():
        if name == options.mask or names.is_mask(name, {}):
            dataset[name] = ([f"{name}_axis{number}" for number in range(array.ndim)], array)
    return dataset, replace(options, variable=variable, **chosen)


def _vector(array: NDArray[Any]) -> NDArray[Any]:
    """A row, a column or one output of meshgrid as a vector."""
    if array.ndim == 2:
        for lines in (array, array.T):
            if lines.size and lines.shape[1] > 1 and (lines == lines[0]).all():
                return np.asarray(lines[0])
    return array
