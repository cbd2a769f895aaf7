"""Values at points. Under white noise, the modes beyond a cut-off are replaced and not dropped."""

from collections.abc import Mapping
from typing import Any

from ...errors import InputError
from ...model import Model
lazy from .plan import PointPlan

__all__ = ["PointPlan", "at_points", "shared_plan"]

KEYS = ("points", "width", "measurement_noise", "replacement")
_MOST_KEPT_BYTES = 2**26


def at_points(settings: Mapping[str, Any]) -> bool:
    """Whether these settings of a simulation ask for points."""
    if settings.get("points") is not None:
        return True
    for key in settings.keys() & KEYS[1:]:
        raise InputError(f"{key} describes values at points. Give `points` too, or leave it out.")
    return False


def _last_plan(model: Model) -> dict[str, PointPlan]:
    return {}


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def shared_plan(model: Model, parameters: Mapping[str, Any], **settings: Any) -> PointPlan:
    """A model keeps its last plan, which a loop over seeds would otherwise make each time."""
    if not (isinstance(model, Model) and _is_plain([parameters, settings])):
        return PointPlan(model, parameters, **settings)
    kept, key = model.derived(_last_plan), repr((parameters, settings))
    if (plan := kept.get(key)) is None:
        plan = PointPlan(model, parameters, **settings)
        kept.clear()
        if plan.memory < _MOST_KEPT_BYTES:
            kept[key] = plan
    return plan
