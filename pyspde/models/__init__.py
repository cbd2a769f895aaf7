"""Ready models. Noise amplitude is sigma * eigenvalue**-gamma; `gamma=None` estimates gamma."""

from .linear import advection_diffusion, diagonal, heat
from .multiplicative import bilinear, concentration, geometric_heat, multiplicative_heat
from .nonlinear import burgers, logistic, navier_stokes

__all__ = [
    "advection_diffusion",
    "bilinear",
    "burgers",
    "concentration",
    "diagonal",
    "geometric_heat",
    "heat",
    "logistic",
    "multiplicative_heat",
    "navier_stokes",
]
