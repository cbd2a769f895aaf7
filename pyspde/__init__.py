"""Simulation and parameter estimation for stochastic PDEs."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# A checkout has no compiled extension; this lets it find the installed one.
__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from . import flows as flows
    from . import initial as initial
    from . import models as models
    from . import profiles as profiles
    from . import terms as terms
    from . import theory as theory
    from .arrival import forecast_arrival as forecast_arrival
    from .basis import Basis as Basis
    from .errors import InputError as InputError
    from .errors import NumericalError as NumericalError
    from .errors import ResolutionWarning as ResolutionWarning
    from .inference import estimate as estimate
    from .inference.fit import Fit as Fit
    from .measured import FieldFit as FieldFit
    from .measured import fill as fill
    from .measured import fit as fit
    from .measured import forecast as forecast
    from .measured import load_fit as load_fit
    from .model import Model as Model
    from .path import Path as Path
    from .simulation import brownian_motion as brownian_motion
    from .simulation import simulate as simulate
    from .simulation import simulate_sums as simulate_sums
    from .study import Study as Study
    from .sums import Sums as Sums

    __version__: str

# Loaded on first use, so that `import pyspde` and `pyspde --help` are quick.
_MODULES = ("flows", "initial", "models", "plots", "profiles", "terms", "theory")
_HOMES = {
    "Basis": "basis",
    "FieldFit": "measured",
    "Fit": "inference.fit",
    "InputError": "errors",
    "Model": "model",
    "NumericalError": "errors",
    "Path": "path",
    "ResolutionWarning": "errors",
    "Study": "study",
    "Sums": "sums",
    "brownian_motion": "simulation",
    "estimate": "inference",
    "fill": "measured",
    "fit": "measured",
    "forecast": "measured",
    "forecast_arrival": "arrival",
    "load_fit": "measured",
    "simulate": "simulation",
    "simulate_sums": "simulation",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pyspde-inference")
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module 'pyspde' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
