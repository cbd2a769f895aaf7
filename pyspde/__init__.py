"""Simulation and parameter estimation for stochastic PDEs."""

from pkgutil import extend_path
lazy from importlib.metadata import version

lazy from . import (
    flows,
    initial,
    models,
    observations,
    plots,
    profiles,
    report,
    study,
    terms,
    theory,
)
lazy from .arrival import forecast_arrival
lazy from .basis import Basis
lazy from .errors import InputError, NumericalError, ResolutionWarning
lazy from .inference import estimate
lazy from .inference.fit import Fit
lazy from .measured import FieldFit, SensorFit, fill, fit, forecast, load_fit
lazy from .model import Model
lazy from .path import Path
lazy from .simulation import brownian_motion, simulate, simulate_sums
lazy from .study import Study
lazy from .sums import Sums

# A checkout has no compiled extension; this lets it find the installed one.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "Basis",
    "FieldFit",
    "Fit",
    "InputError",
    "Model",
    "NumericalError",
    "Path",
    "ResolutionWarning",
    "SensorFit",
    "Study",
    "Sums",
    "brownian_motion",
    "estimate",
    "fill",
    "fit",
    "flows",
    "forecast",
    "forecast_arrival",
    "initial",
    "load_fit",
    "models",
    "observations",
    "plots",
    "profiles",
    "report",
    "simulate",
    "simulate_sums",
    "study",
    "terms",
    "theory",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version("pyspde-inference")
    raise AttributeError(f"module 'pyspde' has no attribute {name!r}")
