"""The file results.nc. It holds no dates, so equal results give equal bytes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import netCDF4
lazy import xarray as xr

from pyspde.errors import InputError
from pyspde.study.manifest import FORMAT_VERSION, Manifest
from pyspde.study.results import PENDING, Results

Variables = dict[str, tuple[tuple[str, ...], NDArray[Any]]]

ROWS = ("case", "replication", "parameter")
ROWS_PER_CHUNK = 1 << 14


def write(path: Path, results: Results) -> None:
    coordinates, data, attributes = _layout(results)
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(attributes)
        for name, (dimensions, values) in (coordinates | data).items():
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            if values.dtype == object:
                variable = file.createVariable(name, str, dimensions)
            else:
                variable = file.createVariable(
                    name, values.dtype, dimensions, fletcher32=True, fill_value=False,
                    chunksizes=_chunk(dimensions, values.shape), chunk_cache=1 << 20,
                )  # fmt: skip
            variable[:] = values
            if name in data and "case" in dimensions and (swept := list(results.swept())):
                variable.setncattr("coordinates", " ".join(swept))


def read_manifest(path: Path) -> Manifest:
    with netCDF4.Dataset(path) as file:
        if "manifest" not in file.ncattrs():
            raise InputError(f"{path} is not from a pyspde study. Choose another output folder.")
        return Manifest.from_json(file.getncattr("manifest"))


def read_into(path: Path, results: Results) -> None:
    """Fill the rows that ``results`` lacks from a file of the same study, or a smaller one."""
    saved = read_manifest(path)
    count = min(saved.replications, results.manifest.replications)
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        names = list(file["parameter"][:])
        for source, case in enumerate(saved.cases):
            if (target := results.index.get(case.key)) is None:
                continue
            columns = [(names.index(name), results.parameters.index(name)) for name in case.truth]
            if not results.is_predicted[target]:
                for old, new in columns:
                    results.predicted_sd[target, new] = file["predicted_sd"][source, old]
                results.is_predicted[target] = True
            if not (results.status[target, :count] == PENDING).any():
                continue
            codes = np.array([results.code(reason) for reason in file["reason"][:]], np.int32)
            for first in range(0, count, ROWS_PER_CHUNK):
                rows = slice(first, min(first + ROWS_PER_CHUNK, count))
                estimate, stderr, status = (
                    file[name][source, rows] for name in ("estimate", "stderr", "status")
                )
                for old, new in columns:
                    results.estimate[target, rows, new] = estimate[:, old]
                    results.stderr[target, rows, new] = stderr[:, old]
                results.status[target, rows] = codes[status]
        results.package_versions.update(file.getncattr("package_version").split())
        results.simd_levels.update(file.getncattr("simd_level").split())


def provenance(manifest: Manifest) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "kernel_version": manifest.kernel_version,
        "study": manifest.text,
    }


def as_dataset(results: Results) -> xr.Dataset:
    coordinates, data, attributes = _layout(results)
    return xr.Dataset(data, coordinates, attributes)


def _layout(results: Results) -> tuple[Variables, Variables, dict[str, Any]]:
    manifest = results.manifest
    # Reasons are numbered as they arrive, which depends on the schedule: renumber them.
    reasons = ["", *sorted(results.failures())]
    position = {reason: code for code, reason in enumerate(reasons)}
    codes = np.array([*(position.get(reason, 0) for reason in results.reasons), PENDING], np.int32)
    true = [
        [case.truth.get(name, np.nan) for name in results.parameters] for case in manifest.cases
    ]
    coordinates: Variables = {
        "case": (("case",), np.arange(len(manifest.cases))),
        "replication": (("replication",), np.arange(manifest.replications, dtype=np.int32)),
        "parameter": (("parameter",), np.array(results.parameters, object)),
        **{key: (("case",), values) for key, values in results.swept().items()},
    }
    data: Variables = {
        "estimate": (ROWS, results.estimate),
        "stderr": (ROWS, results.stderr),
        "true": (ROWS[::2], np.array(true)),
        "predicted_sd": (ROWS[::2], results.predicted_sd),
        "status": (ROWS[:2], codes[results.status] if len(codes) > 2 else results.status),
        "reason": (("status_code",), np.array(reasons, object)),
    }
    attributes = {
        **provenance(manifest),
        "package_version": " ".join(sorted(results.package_versions)),
        "simd_level": " ".join(sorted(results.simd_levels)),
        "manifest": manifest.to_json(),
    }
    return coordinates, data, attributes


def _chunk(dimensions: tuple[str, ...], shape: tuple[int, ...]) -> list[int]:
    """Checksums are kept by chunk. One holds up to ``ROWS_PER_CHUNK`` replications."""
    sizes = dict(zip(dimensions, shape, strict=True))
    rows = min(sizes.get("replication", 1), ROWS_PER_CHUNK)
    limits = {"case": ROWS_PER_CHUNK // rows, "replication": rows}
    return [min(size, limits.get(name, size)) for name, size in sizes.items()]
