"""Ready models. Noise amplitude is sigma * eigenvalue**-gamma; `gamma=None` estimates gamma."""

from .linear import advection_diffusion, diagonal, heat

__all__ = ["advection_diffusion", "diagonal", "heat"]
