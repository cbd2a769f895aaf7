"""Saved fits, as NetCDF. docs/formats.md describes them."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pyspde
from pyspde import checks
from pyspde.errors import InputError
from pyspde.study import files

from .baseline import Terms
from .current import Current
from .export import FORMAT_VERSION
from .places import Places
from .projection import Projection
from .reduction import Reduced
from .result import FieldFit, Uncertain
from .settings import Settings
from .truncation import Truncation

_KIND = "pyspde fit"
_PROJECTION = {
    "sums": ("frame", "i", "j"),
    "squares": ("frame",),
    "patterns": ("frame",),
    "masks": ("pattern", "mask_i", "mask_j"),
}
_REDUCED = {
    "times": ("frame",),
    "baseline": ("term", "place"),
    "counts": ("place",),
    "last": ("place",),
}
_RECORD = ("name", "units", "length_unit", "distortion")
_PLAIN = ("log_likelihood", "converged", "unresolved_variance", "checks", "notes")


def write(dataset: xr.Dataset, file: str | os.PathLike[str], *, overwrite: bool) -> None:
    file, overwrite = checks.file_name("file", file), checks.flag("overwrite", overwrite)
    with files.replacing(files.new(file, overwrite=overwrite)) as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")


def provenance(kind: str) -> dict[str, Any]:
    return {
        "content": kind,
        "format_version": FORMAT_VERSION,
        "package_version": pyspde.__version__,
    }


def save_fit(fit: FieldFit, file: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    reduced, places = fit.reduced, fit.reduced.places
    about = {
        **{name: getattr(fit, name) for name in _PLAIN},
        **{name: getattr(reduced, name) for name in _RECORD},
        "lengths": places.lengths,
        "gridded": places.gridded,
        "terms": asdict(reduced.terms),
        "settings": asdict(fit.settings),
        "modes": fit.truncation.modes,
        "carried": fit.truncation.carried,
        "outer": fit.truncation.outer,
        "field": asdict(fit.field),
        "domain_mean": fit.domain_mean and asdict(fit.domain_mean),
    }
    variables: dict[str, Any] = {
        **{name: (dims, getattr(reduced.projection, name)) for name, dims in _PROJECTION.items()},
        **{name: (dims, getattr(reduced, name)) for name, dims in _REDUCED.items()},
        "x": places.x,
        "y": places.y,
        "step_error": ("place", fit.step_error),
    }
    if fit.current:
        variables["current"] = (("to_mode", "from_mode"), fit.current.mean)
        if fit.current.moves:
            variables["current_times"] = ("current_frame", fit.current.times)
            variables["currents"] = (
                ("current_frame", "to_mode", "from_mode"),
                fit.current.matrices,
            )
    text = json.dumps(about, default=lambda array: array.tolist())
    dataset = reduced.layout.assign(variables).assign_attrs(provenance(_KIND), fit=text)
    for name in variables:
        dataset[name].encoding["fletcher32"] = bool(dataset[name].size)
    write(dataset, file, overwrite=overwrite)


def _uncertain(stored: dict[str, Any]) -> Uncertain:
    size = len(stored["names"])
    stored["covariance"] = np.reshape(stored["covariance"], (size, size))
    return Uncertain(**stored)


def _current(dataset: xr.Dataset, truncation: Truncation) -> Current | None:
    if "currents" in dataset:
        return Current(truncation.wide, dataset.current_times.values, dataset.currents.values)
    if "current" in dataset:
        return Current(truncation.wide, np.zeros(1), dataset.current.values[None])
    return None


def load_fit(file: str | os.PathLike[str]) -> FieldFit:
    """Read what `FieldFit.save` or `pyspde fit --out` wrote."""
    remedy = "Give a file written by `pyspde fit --out`."
    try:
        dataset = xr.load_dataset(
            Path(file), engine="netcdf4", decode_times=False, decode_timedelta=False
        )
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {file}: {cause}. {remedy}") from None
    if dataset.attrs.get("content") != _KIND:
        raise InputError(f"{file} is not a saved fit. {remedy}")
    if (version := dataset.attrs["format_version"]) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this pyspde reads {FORMAT_VERSION}. "
            "Upgrade pyspde."
        )
    about = json.loads(dataset.attrs["fit"])
    places = Places(dataset.x.values, dataset.y.values, tuple(about["lengths"]), about["gridded"])
    truncation = Truncation(places, about["modes"], about["carried"], about["outer"])
    parts = {name: about[name] for name in _RECORD}
    parts.update({name: dataset[name].values for name in _REDUCED})
    reduced = Reduced(
        layout=dataset[[name for name in dataset.variables if str(name).startswith("input_")]],
        places=places,
        terms=Terms(**about["terms"]),
        projection=Projection(**{name: dataset[name].values for name in _PROJECTION}),
        **parts,
    )
    return FieldFit.of(
        reduced=reduced,
        settings=Settings(**about["settings"]),
        truncation=truncation,
        current=_current(dataset, truncation),
        field=_uncertain(about["field"]),
        domain_mean=about["domain_mean"] and _uncertain(about["domain_mean"]),
        step_error=dataset.step_error.values,
        **{name: about[name] for name in _PLAIN},
    )
