"""Any source as an xarray Dataset whose values are read on demand where the format allows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
lazy import netCDF4
lazy from netCDF4 import default_fillvals

from pyspde.errors import InputError

from . import bare, tables
from .options import Options, Remarks

type Source = str | os.PathLike[str] | xr.Dataset | xr.DataArray | np.ndarray[Any, Any]

NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5")
TABLES = (".csv", ".tsv", ".txt", ".dat", ".tab")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn a failure to read into a message that names the file."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        remedy = "Check that the file is whole and that its name ends as its format does."
        if "lock" in str(error).lower() or "HDF error" in str(error):
            remedy += (
                " Close any program that is writing it. If the file system has no locks, set "
                "HDF5_USE_FILE_LOCKING=FALSE."
            )
        raise InputError(f"Cannot read {name}: {error}. {remedy}") from None


def load(
    source: Source,
    options: Options,
    remarks: Remarks,
    files: ExitStack,
    *,
    is_current: bool = False,
) -> tuple[xr.Dataset, Options]:
    """The data, and the options that are left to apply to them."""
    if isinstance(source, xr.DataArray):
        name = "field" if source.name is None else str(source.name)
        source, options = source.to_dataset(name=name), replace(options, variable=name)
    if isinstance(source, xr.Dataset):
        for key, index in source.indexes.items():
            if getattr(index, "tz", None):  # Decoding cannot take a time zone.
                source = source.assign_coords({key: (source[key].dims, index.tz_convert(None))})
        return xr.decode_cf(source, decode_times=False, decode_timedelta=False), options
    if isinstance(source, np.ndarray):
        return bare.labelled({"field": source}, options, remarks)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path, a Dataset or a DataArray."
        )
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of one.")
    with reading(path):
        if path.suffix.lower() in TABLES:
            return tables.read(path, options, remarks, is_current=is_current)
        if path.suffix.lower() in bare.SUFFIXES:
            return bare.labelled(bare.read(path), options, remarks)
        if path.suffix.lower() in NETCDF or not path.suffix:
            return _netcdf(path, files), options
    raise InputError(
        f"{path} is in no format that pyspde reads. Save it as NetCDF (.nc), a table (.csv), "
        "NumPy arrays (.npy, .npz) or MATLAB arrays (.mat)."
    )


def _netcdf(path: Path, files: ExitStack) -> xr.Dataset:
    file = files.enter_context(netCDF4.Dataset(path.resolve()))
    # The library reads the lost end of a NetCDF-3 file as zeros.
    if file.data_model.startswith("NETCDF3") and path.stat().st_size < sum(
        int(variable.size) * variable.dtype.itemsize for variable in file.variables.values()
    ):
        raise InputError(f"{path} is cut short. Copy or download it again.")
    store = xr.backends.NetCDF4DataStore(file)  # type: ignore[no-untyped-call]
    dataset = xr.open_dataset(
        store, engine="store", decode_times=False, decode_timedelta=False, cache=False
    )
    for name, variable in dataset.variables.items():
        variable.encoding["valid"] = _valid_range(file[str(name)])
    return dataset


def _valid_range(stored: Any) -> tuple[float, float]:
    """Limits of the unpacked values. xarray heeds neither CF's nor NetCDF's default fill."""
    attributes, kind = stored.__dict__, np.dtype(stored.dtype)
    given = attributes.get("valid_range", [attributes.get(f"valid_{e}") for e in ("min", "max")])
    limits = [-np.inf, np.inf]
    if kind.kind not in "iuf" or np.shape(given) != (2,) or "_Unsigned" in attributes:
        return -np.inf, np.inf
    scale, offset = float(attributes.get("scale_factor", 1)), float(attributes.get("add_offset", 0))
    if kind.itemsize > 1 and not {"_FillValue", "missing_value", "scale_factor"} & set(attributes):
        fill = float(default_fillvals[kind.str[1:]])
        limits[fill > 0] = fill * (1 - 1e-6) + offset
    for end, limit in enumerate(given):
        if isinstance(limit, np.floating):
            limits[end] = float(limit) * scale + offset if kind.kind == "f" else float(limit)
        elif isinstance(limit, np.integer):
            # Half a step spares the limit itself from rounding in unpacking.
            slack = (end - 0.5) * (kind.kind != "f")
            limits[end] = (float(limit) + slack) * scale + offset
    return (limits[0], limits[1]) if scale > 0 else (-np.inf, np.inf)
