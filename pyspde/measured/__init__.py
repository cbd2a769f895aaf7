"""From measurements to a checked fit and a forecast."""

from collections.abc import Mapping
from typing import Any

lazy from pyspde.observations.options import READING
lazy from pyspde.observations.sensors import holds_sensors

lazy from .fitting import fit_field
lazy from .forecasting import fill, forecast
lazy from .result import FieldFit
lazy from .sensors import SensorFit, fit_sensors
lazy from .settings import SENSORS_ONLY, SensorSettings, Settings
lazy from .storage import load_fit

__all__ = ["FieldFit", "SensorFit", "fill", "fit", "forecast", "load_fit"]


def fit(
    data: Any, *, current: Any = None, threads: int | None = None, **options: Any
) -> FieldFit | SensorFit:
    """Fit advection and diffusion to a measured field, or to sensors on a line.

    `data` is a file, an xarray object, an array or a Record. The keywords are the options of
    `pyspde fit`: those of `observations.open_record`, and the fields of `measured.Settings` or
    `measured.SensorSettings`. `current` is a flow, a file or a Dataset, or a table such as
    {"file": "c.nc", "u": "ugos"} with keywords of `observations.read_current`.
    """
    reading = {name: value for name, value in options.items() if name in READING}
    if is_for_sensors(data, options):
        return fit_sensors(data, SensorSettings.of(options | {"current": current}), reading)
    return fit_field(data, Settings.of(options), reading, current, threads)


def is_for_sensors(data: Any, options: Mapping[str, Any]) -> bool:
    reading = {name: value for name, value in options.items() if name in READING}
    is_asked = any(options.get(name) is not None for name in SENSORS_ONLY)
    return is_asked or holds_sensors(data, **reading)
