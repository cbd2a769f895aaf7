"""Pictures of fields, estimates and studies.

Each function draws on the `ax` or `figure` that it is given, or else on a new figure that pyplot
does not know of. None needs a display or changes Matplotlib's settings.
"""

from .arrivals import arrival
from .fields import animation, field, flow
from .horizon import estimates
from .modes import sparsity, spectrum
from .replications import histogram, qq
from .sweeps import coverage, error

__all__ = [
    "animation",
    "arrival",
    "coverage",
    "error",
    "estimates",
    "field",
    "flow",
    "histogram",
    "qq",
    "sparsity",
    "spectrum",
]
