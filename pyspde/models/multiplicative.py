"""Linear equations whose noise is multiplied by the state, in Ito's sense."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import flows, terms
from ..basis import Basis
from ..errors import InputError
from ..model import Model, Term
from ..terms import Noise


def _heat(basis: Basis, noise: Noise, gamma: float | None, **others: Term) -> Model:
    own = {"diffusivity": terms.laplacian, **others}
    return Model(basis, own, gamma=gamma, nonnegative=["diffusivity"], noise=noise)


def geometric_heat(basis: Basis) -> Model:
    """du = diffusivity Lap(u) dt + sigma u dw, with one Brownian motion w for the whole field."""
    return _heat(basis, Noise("common"), 0.0)


def bilinear(basis: Basis, *, gamma: float | None = 0.0) -> Model:
    """du_k = -diffusivity eigenvalue_k u_k dt + sigma eigenvalue_k**-gamma u_k dw_k."""
    return _heat(basis, Noise("modes"), gamma)


def multiplicative_heat(basis: Basis, *, amplitude: Callable[..., Any] = np.positive) -> Model:
    """du = diffusivity u_xx dt + sigma amplitude(u) dW, with W white in space and time.

    `amplitude` is u itself by default. The scheme is matched to the variance of point values on a
    grid of as many points as modes, which is where `Path.field` gives them.
    """
    if isinstance(basis, Basis) and basis.dimension > 1:
        raise InputError(
            "Under white noise a field has point values only on one axis. Use one, or "
            "models.concentration, whose noise is smoother."
        )
    if isinstance(basis, Basis):
        basis = replace(basis, constant=True)
    return _heat(basis, replace(terms.multiplicative(amplitude), kind="matched"), 0.0)


def concentration(
    basis: Basis, *, flow: flows.Flow | None = None, gamma: float | None = 1.0
) -> Model:
    """du = [diffusivity Lap(u) - advection flow . grad(u)] dt + sigma u dW, with u non-negative.

    The basis gains the constant mode if it lacks it.
    """
    if isinstance(basis, Basis):
        basis = replace(basis, constant=True)
    carried = {} if flow is None else {"advection": terms.transport(flow)}
    return _heat(basis, terms.positive(), gamma, **carried)
