"""What `pyspde fit --json` prints, for fields and sensors alike."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pyspde.inference.fit import Fit

FORMAT_VERSION = 1


def as_dict(fit: Fit, units: Callable[[str], str], more: Mapping[str, Any]) -> dict[str, Any]:
    """A number that is not finite is None, as JSON has no other."""
    parameters = {
        name: {"value": estimate.value, "stderr": estimate.stderr, "units": units(name)}
        for name, estimate in fit.items()
    }
    shared = ("method", "converged", "on_bound", "log_likelihood", "aic")
    head = {"format_version": FORMAT_VERSION, "parameters": parameters}
    return dict(_finite(head | {name: getattr(fit, name) for name in shared} | dict(more)))


def _finite(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
