"""Terms and noises that act on the field's values, for building a `Model`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from . import checks
from .arrays import Floats
from .basis import AXES, Basis
from .errors import InputError
from .flows import Flow

__all__ = ["laplacian", "multiplicative", "pointwise", "positive", "transport"]

# The grid is exact for polynomials up to this degree. Other functions get that of a cubic.
_HIGHEST_DEGREE, _USUAL_DEGREE = 7, 3
ARGUMENTS = (*AXES, "t", *(f"u_{axis}" for axis in AXES))


class Through(NamedTuple):
    """A way between modes and grid: each mode times `symbol`, and derivatives along `axes`."""

    axes: tuple[int, ...] = ()
    symbol: Callable[[Basis], Floats] | None = None


class Velocity(NamedTuple):
    flow: Flow
    axis: int


class Function(NamedTuple):
    """A user's function of u, and of the `ARGUMENTS` that it names."""

    call: Callable[..., Any]
    arguments: tuple[str, ...]


Factor = Through | Velocity | Function


class Product(NamedTuple):
    """scale * first * second, projected on the modes as `output` changes them."""

    output: Through
    scale: float
    first: Factor
    second: Factor | None = None


@dataclass(frozen=True)
class FieldTerm:
    """A sum of products, and a polynomial in u with `powers` from 0 up. `degree` is in u."""

    products: tuple[Product, ...] = ()
    powers: tuple[float, ...] = ()
    degree: int = 1
    flow: Flow | None = None

    def __call__(self, basis: Basis) -> FieldTerm:
        return self


def laplacian(basis: Basis) -> Floats:
    """The term Lap(u)."""
    return -basis.eigenvalues


def _as_function(name: str, function: Callable[..., Any]) -> Function:
    if not callable(function):
        raise InputError(f"{name} = {function!r} is not a function. Give one, such as np.sin.")
    if isinstance(function, np.ufunc):
        return Function(function, ())
    try:
        others = list(checks.signature(function).parameters.values())[1:]
    except ValueError:
        others = []
    names = [p.name for p in others if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    names = [name for name in names if name != "kwargs"]
    return Function(function, tuple(checks.choice("argument", n, ARGUMENTS) for n in names))


def powers_of(function: Function) -> tuple[float, ...]:
    """The coefficients if it is a polynomial in u, which then runs without Python; else ()."""
    if function.arguments:
        return ()
    # A function that is handed a polynomial and only does arithmetic returns its own.
    try:
        with np.errstate(all="ignore"):
            traced = function.call(Polynomial([0.0, 1.0]))
            traced = traced if isinstance(traced, Polynomial) else Polynomial([float(traced)])
            points = np.array([-31.7, -1.3, -0.01, 0.0, 0.02, 0.9, 27.1])
            agrees = np.allclose(traced(points), function.call(points), rtol=1e-11, atol=0)
    except Exception:
        return ()
    if not agrees or traced.degree() > _HIGHEST_DEGREE:
        return ()
    return (*map(float, traced.coef), 0.0)[: max(2, len(traced.coef))]


def pointwise(function: Callable[..., Any]) -> FieldTerm:
    """The term f(u), for a NumPy function of the field's values: `lambda u: u - u**3`.

    Further arguments may be named x, y, z, t, or u_x, u_y, u_z for the gradient.
    """
    own = _as_function("function", function)
    if powers := powers_of(own):
        return FieldTerm(powers=powers, degree=len(powers) - 1)
    return FieldTerm((Product(Through(), 1.0, own),), degree=_USUAL_DEGREE)


def transport(flow: Flow) -> Callable[[Basis], FieldTerm]:
    """The term -v . grad(u), by transforms. The flow may vary in time."""
    if not isinstance(flow, Flow):
        raise InputError(f"flow = {flow!r} is not a flow. Make one with pyspde.flows.")

    def term(basis: Basis) -> FieldTerm:
        flow.require_fit(basis)
        along = (
            Product(Through(), -1.0, Velocity(flow, axis), Through((axis,)))
            for axis in range(basis.dimension)
        )
        return FieldTerm(tuple(along), flow=flow)

    return term


@dataclass(frozen=True)
class Noise:
    """Noise that is multiplied by the state, in Ito's sense.

    `kind` is "field" for amplitude(u(x)) dW(x), "matched" for the same with the rates of finite
    differences, "positive" for u(x) dW(x) on a field that stays non-negative, "common" for
    u dw with one Brownian motion, and "modes" for u_k dw_k.
    """

    kind: str
    amplitude: Callable[[Floats], Floats] = np.positive

    @property
    def on_cells(self) -> bool:
        return self.kind in ("field", "matched", "positive")


def multiplicative(amplitude: Callable[..., Any] = np.positive) -> Noise:
    """The noise sigma amplitude(u) dW, for a NumPy function of the field's values."""
    if _as_function("amplitude", amplitude).arguments:
        raise InputError("amplitude has several arguments. Give a function of u alone.")
    return Noise("field", amplitude)


def positive() -> Noise:
    """The noise sigma u dW, with a scheme that keeps the field non-negative and keeps its mass."""
    return Noise("positive")
