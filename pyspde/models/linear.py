"""Linear equations with additive noise."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import checks, fields, flows, grids
from ..arrays import Floats
from ..basis import AXES, Basis
from ..continuum import Transport
from ..errors import InputError
from ..model import Model, Term
from ..operators import Operator


def _laplacian(basis: Basis) -> Floats:
    return -basis.eigenvalues


def _decay(basis: Basis) -> Floats:
    return np.full(basis.size, -1.0)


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
    checks.instance("basis", basis, Basis)
    terms: dict[str, Term] = {"diffusivity": _laplacian}
    if checks.flag("damping", damping):
        terms["damping"] = _decay
    if flow is not None:
        if not isinstance(flow, flows.Flow):
            raise InputError(f"flow = {flow!r} is not a flow. Make one with pyspde.flows.")
        terms["advection"] = Transport(flow)
    if checks.flag("drift", drift):
        for axis, direction in zip(AXES, np.eye(basis.dimension), strict=False):
            terms[f"velocity_{axis}"] = Transport(flows.uniform(direction.tolist()))
    return Model(basis, terms, gamma=gamma, nonnegative=("diffusivity", "damping"))


def _fractional_laplacian(power: float, basis: Basis) -> Floats:
    return -(basis.eigenvalues**power)


def _growth(basis: Basis) -> Floats:
    return np.ones(basis.size)


def _multiplication(shape: Callable[..., Any], basis: Basis) -> Operator:
    """The matrix of u -> shape(x) u, by the midpoint rule."""
    size = basis.size
    checks.fits_in_memory(40 * size**2, f"A reaction that varies, on {size:,} modes,", "Use fewer.")
    least = {1: 4096, 2: 256, 3: 32}[basis.dimension]
    axes = grids.centres(basis, [max(least, 4 * count) for count in basis.modes])
    table = fields.sample("reaction", shape, axes)
    # Each pass turns the first remaining position into a pair of indices at the end.
    for axis, positions in enumerate(axes):
        functions = basis.functions(axis, positions)
        table = (functions.T * np.moveaxis(table, 0, -1)[..., None, :]) @ functions / len(positions)
    pairs = np.arange(2 * basis.dimension)
    matrix = table.transpose(*pairs[::2], *pairs[1::2]).reshape(math.prod(basis.modes), -1)
    matrix = matrix[np.ix_(basis.places, basis.places)]
    # What is left of an exact zero is rounding, and would hide the matrix's structure.
    return np.where(abs(matrix) > 1e-13 * abs(matrix).max(), matrix, 0)


def heat(
    basis: Basis,
    *,
    gamma: float | None = 0.0,
    power: float = 1.0,
    damping: bool = False,
    reaction: bool | Callable[..., Any] = False,
    hurst: float = 0.5,
) -> Model:
    """du = -diffusivity (-Lap)**power u dt + noise, which is white in space by default.

    `damping` adds -damping u. `reaction` adds +reaction u, of either sign; a function c(x, ...)
    adds reaction c(x) u, which couples the modes. `hurst` makes the noise fractional in time.
    """
    power = checks.positive("power", power)
    terms: dict[str, Term] = {
        "diffusivity": _laplacian if power == 1 else partial(_fractional_laplacian, power)
    }
    if checks.flag("damping", damping):
        terms["damping"] = _decay
    if callable(reaction):
        terms["reaction"] = partial(_multiplication, reaction)
    elif not isinstance(reaction, bool):
        raise InputError(f"reaction = {reaction!r} is not true, false or a function of position.")
    elif reaction:
        terms["reaction"] = _growth
    return Model(basis, terms, gamma=gamma, nonnegative=("diffusivity", "damping"), hurst=hurst)


def _for_each_mode(name: str, given: Any, sign: float, basis: Basis) -> Floats:
    values = checks.finite_array(name, given(basis) if callable(given) else given)
    if values.shape != (basis.size,):
        raise InputError(
            f"{name} has shape {values.shape}, for {basis.size} modes. "
            "Give one number for each mode, or a function of the basis."
        )
    return sign * values


def diagonal(
    basis: Basis,
    eigenvalues: Any,
    *,
    amplitudes: Any = None,
    gamma: float | None = 0.0,
    hurst: float = 0.5,
) -> Model:
    """du_k = -theta eigenvalues_k u_k dt + sigma amplitudes_k dw_k, for any diagonal operator.

    Each is a number for each mode, or a function of the basis. For several parameters, give
    {name: eigenvalues}. The basis only numbers the modes, and shapes them in `Path.field`.
    """
    named = eigenvalues if isinstance(eigenvalues, Mapping) else {"theta": eigenvalues}
    terms = {
        name: partial(_for_each_mode, "eigenvalues", given, -1) for name, given in named.items()
    }
    factors = None if amplitudes is None else partial(_for_each_mode, "amplitudes", amplitudes, 1)
    return Model(basis, terms, gamma=gamma, amplitudes=factors, hurst=hurst)
