"""Ready models. Noise amplitude is sigma * eigenvalue**-gamma; `gamma=None` estimates gamma."""

lazy from .linear import advection_diffusion, diagonal, heat
lazy from .multiplicative import bilinear, concentration, geometric_heat, multiplicative_heat
lazy from .nonlinear import burgers, logistic, navier_stokes
lazy from .points import (
    bibinger_trabs,
    damped_wave,
    diffusivity_profile,
    heat_on_line,
    variable_diffusivity,
)

__all__ = [
    "advection_diffusion",
    "bibinger_trabs",
    "bilinear",
    "burgers",
    "concentration",
    "damped_wave",
    "diagonal",
    "diffusivity_profile",
    "geometric_heat",
    "heat",
    "heat_on_line",
    "logistic",
    "multiplicative_heat",
    "navier_stokes",
    "variable_diffusivity",
]
