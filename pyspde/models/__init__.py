"""Ready models. Noise amplitude is sigma * eigenvalue**-gamma; `gamma=None` estimates gamma."""

from .linear import advection_diffusion, diagonal, heat
from .multiplicative import bilinear, concentration, geometric_heat, multiplicative_heat
from .nonlinear import burgers, logistic, navier_stokes
from .points import bibinger_trabs, damped_wave, heat_on_line, variable_diffusivity

__all__ = [
    "advection_diffusion",
    "bibinger_trabs",
    "bilinear",
    "burgers",
    "concentration",
    "damped_wave",
    "diagonal",
    "geometric_heat",
    "heat",
    "heat_on_line",
    "logistic",
    "multiplicative_heat",
    "navier_stokes",
    "variable_diffusivity",
]
