"""Equations with a nonlinear drift."""

from dataclasses import replace

import numpy as np

from .. import flows, terms
from ..arrays import Floats
from ..basis import Basis
from ..errors import InputError
from ..model import Model, Term
from ..terms import FieldTerm, Product, Through


def burgers(basis: Basis, *, gamma: float | None = 0.0) -> Model:
    """du = (viscosity u_xx - u u_x) dt + noise, between Dirichlet walls or on a circle."""
    if isinstance(basis, Basis) and (basis.dimension > 1 or basis.boundary == "neumann"):
        raise InputError(
            'Burgers\' equation needs one axis, with boundary = "dirichlet" or "periodic". '
            f"The basis has {basis.dimension}, with {basis.boundary!r}."
        )
    # By parts, (-u u_x, h) = (u**2 / 2, h_x).
    advection = FieldTerm((Product(Through((0,)), 0.5, Through(), Through()),), degree=2)
    return Model(
        basis,
        {"viscosity": terms.laplacian},
        gamma=gamma,
        nonnegative=["viscosity"],
        fixed={"advection": advection},
    )


def _inverse_eigenvalues(basis: Basis) -> Floats:
    return 1 / basis.eigenvalues


def _wavenumbers(basis: Basis) -> Floats:
    return np.sqrt(basis.eigenvalues)


def _strain(basis: Basis) -> Floats:
    along_x, along_y = (basis.wavenumbers(axis)[basis.indices[:, axis]] for axis in (0, 1))
    return np.asarray(along_y**2 - along_x**2)


def navier_stokes(basis: Basis, *, gamma: float | None = 1.0) -> Model:
    """dw = (viscosity Lap(w) - v . grad(w)) dt + noise, for the vorticity w = curl v on a torus.

    The noise of the velocity has the amplitude sigma eigenvalue**-gamma, so that of the vorticity
    has sigma eigenvalue**(1/2 - gamma).
    """
    if isinstance(basis, Basis) and (
        (basis.dimension, basis.boundary, basis.constant) != (2, "periodic", False)
    ):
        raise InputError(
            'Navier-Stokes needs two axes, boundary = "periodic" and no constant mode. '
            "No-slip walls are not supported."
        )
    # With (p, q) the gradient of the stream function, Basdevant's form needs only four transforms:
    # -v . grad(w) = (d_xx - d_yy)(p q) + d_xy (q**2 - p**2).
    p, q = (Through((axis,), _inverse_eigenvalues) for axis in (0, 1))
    products = (
        Product(Through((), _strain), 1.0, p, q),
        Product(Through((0, 1)), 1.0, q, q),
        Product(Through((0, 1)), -1.0, p, p),
    )
    return Model(
        basis,
        {"viscosity": terms.laplacian},
        gamma=gamma,
        nonnegative=["viscosity"],
        amplitudes=_wavenumbers,
        fixed={"advection": FieldTerm(products, degree=2)},
    )


def _unit(basis: Basis) -> Floats:
    return np.ones(basis.size)


def logistic(basis: Basis, *, flow: flows.Flow | None = None, gamma: float | None = 1.0) -> Model:
    """`concentration`, with growth u (1 - u / capacity) added to the drift.

    The noise is sigma u dW in Ito's sense, and u stays non-negative. The basis gains the constant
    mode if it lacks it.
    """
    if isinstance(basis, Basis) and not basis.constant:
        basis = replace(basis, constant=True)
    own: dict[str, Term] = {"diffusivity": terms.laplacian}
    if flow is not None:
        own["advection"] = terms.transport(flow)
    own |= {"growth": _unit, "capacity": FieldTerm(powers=(0.0, 0.0, -1.0), degree=2)}
    return Model(
        basis,
        own,
        gamma=gamma,
        nonnegative=["diffusivity"],
        noise=terms.positive(),
        dividing={"capacity": "growth"},
    )
