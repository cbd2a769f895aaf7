"""Linear equations with additive noise."""

from functools import partial

import numpy as np

from .. import flows
from ..arrays import Floats
from ..basis import AXES, Basis
from ..errors import InputError
from ..model import Model, Term
from ..operators import Operator


def _laplacian(basis: Basis) -> Floats:
    return -basis.eigenvalues


def _decay(basis: Basis) -> Floats:
    return np.full(basis.size, -1.0)


def _transport(flow: flows.Flow, basis: Basis) -> Operator:
    return -flow.matrix(basis)


def advection_diffusion(
    basis: Basis,
    *,
    flow: flows.Flow | None = None,
    gamma: float | None = 1.0,
    damping: bool = False,
    drift: bool = False,
) -> Model:
    """du = [diffusivity Lap(u) - advection flow . grad(u)] dt + noise.

    `damping` adds -damping u. `drift` adds a uniform velocity to estimate: `velocity_x`, ...
    """
    terms: dict[str, Term] = {"diffusivity": _laplacian}
    if damping:
        terms["damping"] = _decay
    if flow is not None:
        if not isinstance(flow, flows.Flow):
            raise InputError(f"flow = {flow!r} is not a flow. Make one with pyspde.flows.")
        terms["advection"] = partial(_transport, flow)
    if drift:
        for axis, direction in zip(AXES, np.eye(basis.dimension), strict=False):
            terms[f"velocity_{axis}"] = partial(_transport, flows.uniform(direction.tolist()))
    return Model(basis, terms, gamma=gamma, nonnegative=("diffusivity", "damping"))


def heat(basis: Basis, *, gamma: float | None = 0.0, damping: bool = False) -> Model:
    """du = diffusivity Lap(u) dt + noise, which is white in space by default."""
    return advection_diffusion(basis, gamma=gamma, damping=damping)
