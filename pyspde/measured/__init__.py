"""From a measured field to a checked fit and a forecast."""

from .fitting import fit
from .forecasting import fill, forecast
from .result import FieldFit
from .storage import load_fit, save_fit

__all__ = ["FieldFit", "fill", "fit", "forecast", "load_fit", "save_fit"]
