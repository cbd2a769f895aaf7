"""The model that all of the slides' figures share."""

from .. import flows, initial, models
from ..basis import Basis
from ..model import Model

FLOW = flows.cellular(1, 1)
# The slides project on just as many cells as there are modes.
BUMP = initial.bump((1.25, 3.0), 1.25, oversample=1)
TABLES_TRUTH = {"diffusivity": 0.1, "advection": 0.1, "sigma": 1.0}
SEED = 1


def basis(side: int) -> Basis:
    return Basis((5, 5), (side, side), "neumann", "mean")


def model(side: int, gamma: float = 1.0) -> Model:
    """With `side` x `side` modes."""
    return models.advection_diffusion(basis(side), flow=FLOW, gamma=gamma)
