"""Estimation of a model's parameters."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from .. import checks
from ..errors import InputError
from ..model import Model
from .fit import Fit
from .method import Method

_LINEAR = ("diagonal", "coupled")
_POINTS = (*_LINEAR, "pointwise", "multiplicative", "nonlinear", "unsteady")
# For each method and each `Model.family` that it applies to, "module:Class" in this package.
METHODS: dict[str, dict[str, str]] = {
    "likelihood": {
        **dict.fromkeys(_LINEAR, "likelihood:Likelihood"),
        "fractional": "fractional:Fractional",
        **dict.fromkeys(("nonlinear", "unsteady", "multiplicative"), "nonlinear.default:Trapezoid"),
        "bilinear": "bilinear:Independent",
        "geometric": "bilinear:Common",
    },
    "ito": dict.fromkeys(_LINEAR, "ito:Ito"),
    "full_field": {"nonlinear": "nonlinear.survey:FullField"},
    "galerkin": {"nonlinear": "nonlinear.survey:Galerkin"},
    "linearized": {"nonlinear": "nonlinear.survey:Linearized"},
    "one_mode": dict.fromkeys(("geometric", "bilinear"), "bilinear:OneMode"),
    "two_modes": {"geometric": "bilinear:TwoModes"},
    "modified": {"diagonal": "modified:Modified"},
    "energy": {"diagonal": "modified:Energy"},
    "trajectory": {"diagonal": "trajectory:Trajectory"},
    "likelihood_ratio": {"diagonal": "ratio:LikelihoodRatio"},
    "local": {"diagonal": "varying:Local"},
    "kernel": {"diagonal": "varying:Kernel"},
    "sieve": {"diagonal": "varying:Sieve"},
    "filter": {"diagonal": "varying:Filter"},
    "spatial_variation": dict.fromkeys(_POINTS, "points.variation:SpatialVariation"),
    "temporal_variation": dict.fromkeys(_POINTS, "points.variation:TemporalVariation"),
    "variation": dict.fromkeys(_POINTS, "points.variation:Variation"),
    "realized_volatility": dict.fromkeys(_POINTS, "points.volatility:RealizedVolatility"),
    "log_linear": dict.fromkeys(_POINTS, "points.volatility:LogLinear"),
    "double_increments": dict.fromkeys(_POINTS, "points.volatility:DoubleIncrements"),
    "lattice": dict.fromkeys(("diagonal", "hyperbolic"), "points.lattice:Lattice"),
    "sensors": dict.fromkeys(_LINEAR, "points.sensors:Sensors"),
    "local_measurements": dict.fromkeys(_LINEAR, "points.local:LocalMeasurements"),
}
METHODS["bayes"] = dict.fromkeys(METHODS["likelihood"], "bayes:Bayes")


def estimate(
    model: Model,
    data: Any,
    *,
    method: str = "likelihood",
    known: Mapping[str, float] | None = None,
    **options: Any,
) -> Fit:
    """Estimate the parameters that are not `known`.

    `data` is a Path, a DataArray over time and x, y at cell centres or nodes, a list of those to
    pool, or Sums. Dates count in seconds.

    "likelihood" maximises the likelihood given the first frame. It is free of bias from the time
    step and from the field's unobserved modes. The manual lists the other methods and `options`.
    """
    estimator = make(model, method, known, options)
    with np.errstate(all="ignore"):
        return estimator(data)


def find(model: Model, method: str) -> type[Method]:
    if not isinstance(model, Model):
        raise InputError(f"model = {model!r} is not a Model. Make one with pyspde.models.")
    homes = METHODS[checks.choice("method", method, METHODS)]
    if model.family not in homes:
        others = (f'"{name}"' for name, families in METHODS.items() if model.family in families)
        raise InputError(
            f'method = "{method}" applies to {" or ".join(homes)} models, and this one is '
            f"{model.family}. Use one of {', '.join(others)}."
        )
    module, _, name = homes[model.family].partition(":")
    found: type[Method] = getattr(import_module(f".{module}", __name__), name)
    return found


def make(
    model: Model, method: str, known: Mapping[str, float] | None, options: Mapping[str, Any]
) -> Method:
    kind = find(model, method)
    fixed = model.checked({} if known is None else known, partial=True)
    if fixed.get("sigma") == 0:
        raise InputError("A known sigma = 0 leaves no likelihood. Let sigma be estimated.")
    accepted = dict(list(checks.signature(kind).parameters.items())[2:])
    for key in options.keys() - accepted.keys():
        raise checks.unknown(f'option of method "{method}":', key, ["known", *accepted])
    for key, argument in accepted.items():
        if argument.default is argument.empty and key not in options:
            raise InputError(f'method = "{method}" needs the option `{key}`. Give it.')
    return kind(model, fixed, **options)
