"""Equations on one axis under white noise, to be observed at points."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks, continuum
from ..arrays import Floats
from ..basis import Basis
from ..continuum import Conduction, PointModel
from ..errors import InputError
from ..model import Model, Term
from .linear import advection_diffusion, heat

_MOST_SHAPES = 64


def _no_diagonal(basis: Basis) -> Floats:
    """Stands for a term that the methods for points know by its name."""
    return np.zeros(basis.size)


def _require_dirichlet(name: str, basis: Basis) -> None:
    if basis.boundary != "dirichlet":
        raise InputError(f'{name} is zero at the walls. Give a basis with boundary = "dirichlet".')


def heat_on_line(basis: Basis | None = None, *, damping: bool = False) -> Model:
    """du = diffusivity u'' dt + sigma dW on the whole line. `damping` adds -damping u.

    Points may lie anywhere. The basis only gives the stretch that a number of points divides.
    """
    plain = heat(Basis(1, 1, "dirichlet") if basis is None else basis, damping=damping)
    return PointModel(plain.basis, plain.terms, "line", plain.nonnegative)


def bibinger_trabs(basis: Basis) -> Model:
    """du = (diffusivity u'' - advection u' + reaction u) dt + sigma w(x) dW, zero at the walls.

    w(x) = exp(advection x / (2 diffusivity)), which makes the equation's own modes independent.
    """
    plain = heat(basis, reaction=True)
    _require_dirichlet("bibinger_trabs", basis)
    terms = {"diffusivity": plain.terms["diffusivity"], "advection": _no_diagonal} | plain.terms
    return PointModel(basis, terms, "weighted", plain.nonnegative)


def damped_wave(basis: Basis) -> Model:
    """inertia u_tt + u_t = diffusivity u'' + sigma W_t. It is the heat equation at inertia = 0."""
    plain = heat(basis)
    _require_dirichlet("damped_wave", basis)
    terms = plain.terms | {"inertia": _no_diagonal}
    return PointModel(basis, terms, "wave", {*plain.nonnegative, "inertia"})


def _cosine(wavenumber: float, x: Floats) -> Floats:
    return np.cos(wavenumber * x)


def variable_diffusivity(
    basis: Basis,
    *,
    shapes: int | Sequence[Callable[..., Any]] = 1,
    gamma: float | None = 0.0,
    damping: bool = False,
) -> Model:
    """du = (theta(x) u')' dt + noise, with theta = diffusivity + diffusivity_1 f_1(x) + ...

    `shapes` lists the functions f_j. A number takes so many of cos(j pi x / length).
    """
    plain = advection_diffusion(basis, gamma=gamma, damping=damping)
    if basis.dimension != 1:
        raise InputError(f"variable_diffusivity has one axis, and the basis has {basis.dimension}.")
    functions: Any = shapes
    if not isinstance(shapes, Sequence):
        orders = range(1, checks.integer("shapes", shapes, most=_MOST_SHAPES) + 1)
        functions = [partial(_cosine, order * np.pi / basis.lengths[0]) for order in orders]
    if not 0 < len(functions) <= _MOST_SHAPES or not all(map(callable, functions)):
        raise InputError(f"shapes must be a number, or 1 to {_MOST_SHAPES} functions of x.")
    varying: dict[str, Term] = {
        f"diffusivity_{j}": Conduction(f) for j, f in enumerate(functions, 1)
    }
    terms = {"diffusivity": plain.terms["diffusivity"]} | varying | plain.terms
    return Model(basis, terms, gamma=gamma, nonnegative=plain.nonnegative)


def diffusivity_profile(fit: Any, x: ArrayLike) -> tuple[Floats, Floats]:
    """The diffusivity at these positions, and its standard error, from a Fit."""
    positions = np.ravel(checks.finite_array("x", x))
    shapes = {name: term.at(positions) for name, term in continuum.conductions(fit.model).items()}
    shapes["diffusivity"] = np.ones(len(positions))
    slopes = np.transpose([shapes.get(name, 0 * positions) for name in fit.names])
    values = np.sum([fit[name].value * shape for name, shape in shapes.items()], axis=0)
    return values, np.sqrt(np.vecdot(slopes @ fit.covariance, slopes))
