"""Forecasts and gap-filled fields, as CF datasets on the input's own grid."""

import os
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from pyspde import checks
from pyspde.arrays import Floats
from pyspde.errors import InputError, NumericalError
from pyspde.observations import Record
from pyspde.observations.record import opened

from .equation import MONTH
from .fitting import workers
from .prediction import Predictor, recent_frames
from .reduction import Reduced
from .result import FieldFit
from .storage import load_fit, provenance

USUAL_QUANTILES = (0.05, 0.5, 0.95)
MOST_STEPS = 10_000


def forecast(
    fit: FieldFit | str | os.PathLike[str],
    steps: int = 6,
    *,
    dt: float | None = None,
    quantiles: ArrayLike = USUAL_QUANTILES,
    thresholds: ArrayLike = (),
    threads: int | None = None,
) -> xr.Dataset:
    """What will be measured after the record's last frame: `mean`, `sd`, `quantiles`, `exceedance`.

    `dt` is in seconds, or in the file's numbers if they have no units. It defaults to the
    record's usual step. `exceedance` is the probability of a value above each threshold.
    """
    fit, steps = _usable(fit), checks.integer("steps", steps, most=MOST_STEPS)
    levels = _Levels(quantiles, thresholds, steps * fit.reduced.places.size)
    return levels.dataset(fit, *predicted(fit, steps, dt, threads), "forecast")


def predicted(
    fit: FieldFit, steps: int, dt: float | None, threads: int | None
) -> tuple[Floats, Floats, Floats]:
    """The times, and (time, place) the means and standard deviations."""
    reduced = fit.reduced
    step = (
        float(np.median(np.diff(reduced.even_times))) if dt is None else checks.positive("dt", dt)
    )
    counts = np.arange(1, steps + 1)
    times = reduced.times[-1] + step * counts
    if dt is None and reduced.even_times is not reduced.times and reduced.clock.calendar:
        months = max(round(step / MONTH), 1)
        step, times = months * MONTH, reduced.clock.months_after(reduced.times, months * counts)
    frames, lengths = recent_frames(fit), np.full(steps, step)
    lengths[0] += reduced.even_times[-1] - reduced.even_times[frames[-1]]
    with workers(threads) as pool:
        predictor = Predictor(fit, frames, pool)
        mean, variance = predictor.moments(
            lambda field, own, variances: predictor.ahead(field, own, lengths, variances)
        )
    if not np.isfinite(variance).all():
        raise NumericalError("The fitted equation grows until it overflows. Give fewer steps.")
    return times, mean + reduced.removed(times), np.sqrt(variance)


def fill(
    fit: FieldFit | str | os.PathLike[str],
    data: Any = None,
    *,
    quantiles: ArrayLike = USUAL_QUANTILES,
    thresholds: ArrayLike = (),
    threads: int | None = None,
    **reading: Any,
) -> xr.Dataset:
    """The field at the record's own times, given all of them, in the form of a `forecast`.

    A fit holds no measurements, so all values are the model's. Give the fitted `data` again, as
    to `fit`, to keep the measured ones.
    """
    if reading and data is None:
        raise InputError(f"{', '.join(reading)} describe the data. Give those with --data.")
    fit = _usable(fit)
    reduced, times = fit.reduced, fit.reduced.times
    levels = _Levels(quantiles, thresholds, len(times) * reduced.places.size)
    measured = None
    if data is not None:
        with opened(data, reading) as record:
            measured = _measurements(reduced, record)
    with workers(threads) as pool:
        predictor = Predictor(fit, np.arange(len(times)), pool)
        mean, variance = predictor.moments(predictor.within)
    mean += reduced.removed(times)
    if measured is not None:
        is_kept = np.isfinite(measured)
        mean[is_kept], variance[is_kept] = measured[is_kept], 0
    return levels.dataset(fit, times, mean, np.sqrt(variance), "gap-filled field")


def _usable(fit: FieldFit | str | os.PathLike[str]) -> FieldFit:
    if isinstance(fit, str | os.PathLike):
        fit = load_fit(fit)
    if not isinstance(fit, FieldFit):
        raise InputError(
            f"Cannot predict from {type(fit).__name__}. Give the result of pyspde.fit."
        )
    if not fit.converged:
        raise InputError("The fit did not converge, so it predicts nothing. Fit a simpler model.")
    return fit


def _measurements(reduced: Reduced, data: Record) -> Floats:
    if not (
        np.array_equal(data.times, reduced.times)
        and data.clock == reduced.clock
        and all(data.layout[name].equals(reduced.layout[name]) for name in ("input_x", "input_y"))
    ):
        raise InputError(
            f"{data!r} has other times or places than the fit. Give the data and the reading "
            "options that it was fitted with."
        )
    return np.concatenate([values.reshape(len(values), -1) for _, values in data.chunks()])


class _Levels:
    def __init__(self, quantiles: ArrayLike, thresholds: ArrayLike, size: int) -> None:
        self.quantiles = checks.probabilities("quantiles", quantiles)
        self.thresholds = np.unique(checks.finite_array("thresholds", thresholds))
        checks.fits_in_memory(
            16 * size * (4 + self.quantiles.size + self.thresholds.size),
            f"A result of {size:,} values a variable",
            "Give fewer steps or quantiles, or fit a smaller --box or --period.",
        )

    def dataset(
        self, fit: FieldFit, times: Floats, mean: Floats, sd: Floats, kind: str
    ) -> xr.Dataset:
        reduced = fit.reduced
        sd = np.where(np.isnan(mean), np.nan, sd)
        centre, spread = (reduced.on_input_grid(values, times) for values in (mean, sd))
        shared = {
            key: centre.attrs[key] for key in ("units", "grid_mapping") if key in centre.attrs
        }

        def described(array: xr.DataArray, what: str, **more: str) -> xr.DataArray:
            array = array.transpose(..., *centre.dims).copy(deep=False)
            array.attrs = {"long_name": f"{what} of {reduced.name}", **shared, **more}
            return array

        variables = {
            "mean": described(centre, "mean"),
            "sd": described(spread, "standard deviation"),
        }
        if self.quantiles.size:
            normal = xr.DataArray(ndtri(self.quantiles), {"quantile": self.quantiles})
            variables["quantiles"] = described(centre + normal * spread, "quantile")
        if self.thresholds.size:
            threshold = xr.DataArray(self.thresholds, {"threshold": self.thresholds})
            with np.errstate(divide="ignore", invalid="ignore"):
                above = ndtr((centre - threshold) / spread).where(spread != 0, centre > threshold)
            variables["exceedance"] = described(above, "probability of exceedance", units="1")
        attributes = {"Conventions": "CF-1.8", "title": f"{kind.capitalize()} of {reduced.name}"}
        dataset = xr.Dataset(variables, attrs=attributes | provenance(f"pyspde {kind}"))
        for name, coordinate in dataset.coords.items():
            # Arithmetic drops attributes, and CF allows no fill value in a coordinate.
            coordinate.encoding["_FillValue"] = None
            if name in centre.coords:
                coordinate.attrs = centre[name].attrs
            elif name == "threshold" and reduced.units:
                coordinate.attrs["units"] = reduced.units
        return dataset.assign_attrs(comment=" ".join(fit.verdicts))
