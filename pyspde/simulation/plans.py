"""The plan that suits a model."""

from collections.abc import Mapping
from typing import Any

from ..model import Model
from .plan import Plan, Request
lazy from .bilinear import BilinearPlan
lazy from .gridded import GridPlan


def make_plan(
    model: Model, parameters: Mapping[str, Any], *, start: float = 0.0, **settings: Any
) -> Request:
    family = model.family if isinstance(model, Model) else ""
    varies = isinstance(parameters, Mapping) and any(map(callable, parameters.values()))
    if family in ("bilinear", "geometric"):
        return BilinearPlan(model, parameters, **settings)
    if family in ("nonlinear", "unsteady", "multiplicative") or (family == "coupled" and varies):
        return GridPlan(model, parameters, start=start, **settings)
    return Plan(model, parameters, **settings)
