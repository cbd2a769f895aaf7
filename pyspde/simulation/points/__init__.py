"""Values at points. Under white noise, the modes beyond a cut-off are replaced and not dropped."""

from collections.abc import Mapping
from typing import Any

from ...errors import InputError
from .plan import PointPlan

__all__ = ["PointPlan", "at_points"]

KEYS = ("points", "width", "measurement_noise", "replacement")


def at_points(settings: Mapping[str, Any]) -> bool:
    """Whether these settings of a simulation ask for points."""
    if settings.get("points") is not None:
        return True
    for key in settings.keys() & KEYS[1:]:
        raise InputError(f"{key} describes values at points. Give `points` too, or leave it out.")
    return False
