"""An SPDE as data: a basis, a noise, and a drift that is linear in named parameters."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from . import checks, operators
from .arrays import Floats
from .basis import Basis
from .errors import InputError
from .operators import Operator
from .terms import FieldTerm, Noise

type Term = Callable[[Basis], Floats | Operator | FieldTerm]
# Amplitudes further apart than exp(this) would overflow once squared and multiplied.
_WIDEST_LOG_AMPLITUDE = 150


class Model:
    """du = sum of parameter * term(u) dt + sigma * eigenvalue**-gamma dW. It holds no values.

    `terms` maps each parameter's name to a function of a basis, which returns the term's diagonal,
    its matrix or a LinearOperator. Being a function, a term can be built with more modes than are
    observed. `gamma=None` makes gamma a parameter. `nonnegative` names parameters bounded by zero.

    `amplitudes`, also a function of a basis, multiplies each mode's noise. With a `hurst` index
    other than 1/2 the modes of W are fractional Brownian motions, and the terms must be diagonal.

    `pyspde.terms` makes nonlinear terms, and a `noise` that is multiplied by the field. `fixed`
    maps labels to terms with no parameter. `dividing={"b": "a"}` gives term b the factor a / b.
    """

    def __init__(
        self,
        basis: Basis,
        terms: Mapping[str, Term],
        *,
        gamma: float | None = 0.0,
        nonnegative: Collection[str] = (),
        amplitudes: Callable[[Basis], Floats] | None = None,
        hurst: float = 0.5,
        noise: Noise | None = None,
        fixed: Mapping[str, Term] | None = None,
        dividing: Mapping[str, str] | None = None,
    ) -> None:
        checks.instance("basis", basis, Basis)
        if not (_are_terms(terms) and terms) or {"sigma", "gamma"} & set(terms):
            raise InputError(
                "terms must map one or more names, other than sigma and gamma, to functions of a "
                "basis, such as {'diffusivity': lambda basis: -basis.eigenvalues}."
            )
        fixed = {} if fixed is None else fixed
        dividing = {} if dividing is None else dividing
        _check_extras(basis, terms, noise, fixed, dividing)
        self.noise, self.fixed, self.dividing = noise, dict(fixed), dict(dividing)
        if isinstance(nonnegative, str):
            nonnegative = [nonnegative]
        if not isinstance(nonnegative, Collection) or not all(
            isinstance(n, str) for n in nonnegative
        ):
            raise InputError(f"nonnegative = {nonnegative!r} is no list of names. Give one.")
        if not (amplitudes is None or callable(amplitudes)):
            raise InputError("amplitudes is not a function. Give one that takes a basis.")
        gamma = None if gamma is None else checks.number("gamma", gamma, least=0)
        if basis.constant and gamma != 0 and not noise:
            raise InputError(
                f"gamma = {gamma} gives the constant mode infinite noise, as its eigenvalue is 0. "
                "Use gamma = 0, or constant = false."
            )
        if not 0 < checks.number("hurst", hurst) < 1:
            raise InputError(f"hurst = {hurst} is out of range. Give a number between 0 and 1.")
        self.basis, self.amplitudes, self.hurst = basis, amplitudes, float(hurst)
        self.terms = dict(terms)
        self.gamma = None if gamma is None else self._checked_gamma(gamma)
        self.nonnegative = frozenset({*nonnegative, "gamma", "sigma"})
        self.parameters = (*terms, *(["gamma"] if gamma is None else []), "sigma")
        self._resized: dict[Basis, Model] = {}
        self._derived: dict[Any, Any] = {}
        if hurst != 0.5 and (noise or self.fixed or self.field_terms):
            raise InputError(
                f"hurst = {hurst} needs a linear drift and additive noise. Use hurst = 0.5."
            )
        if hurst != 0.5 and self.couplings:
            raise InputError(
                f"hurst = {hurst} needs modes that do not interact, and "
                f"{next(iter(self.couplings))} couples them. Leave it out, or use hurst = 0.5."
            )

    def __repr__(self) -> str:
        return f"Model({', '.join(self.parameters)}; {self.basis})"

    def on(self, basis: Basis) -> Model:
        """The same equation in another basis."""
        checks.instance("basis", basis, Basis)
        if basis == self.basis:
            return self
        if basis not in self._resized:
            self._resized[basis] = self.changed(basis=basis)
        return self._resized[basis]

    def changed(self, **changes: Any) -> Model:
        """A model with these of its arguments replaced."""
        names = checks.signature(Model).parameters
        return Model(**{name: getattr(self, name) for name in names} | changes)

    @property
    def family(self) -> str:
        """What decides the methods that apply."""
        if self.hurst != 0.5:
            return "fractional"
        if self.noise:
            kinds = {"common": "geometric", "modes": "bilinear"}
            return kinds.get(self.noise.kind, "multiplicative")
        if self.field_terms or self.fixed or self.dividing:
            is_flow = [term.flow is not None for term in self.field_terms.values()]
            return "unsteady" if is_flow and all(is_flow) else "nonlinear"
        return "coupled" if self.couplings else "diagonal"

    def derived[T](self, make: Callable[[Model], T]) -> T:
        """make(model), which is worked out once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast(T, self._derived[make])

    @cached_property
    def _built(self) -> dict[str, Any]:
        size, built = self.basis.size, dict[str, Any]()
        checks.fits_in_memory(600 * size, f"A model of {size:,} modes", "Use fewer modes.")
        for name, term in (self.terms | self.fixed).items():
            if isinstance(value := term(self.basis), FieldTerm):
                built[name] = value
                continue
            if np.shape(value) not in ((size,), (size, size)):
                raise InputError(
                    f"The term {name!r} has shape {np.shape(value)}. "
                    f"Return a diagonal of {size} values or a {size} x {size} matrix."
                )
            if np.ndim(value) == 1:
                value = checks.finite_array(f"The term {name!r}", value)
            elif not isinstance(value, LinearOperator):
                value = sparse.csr_array(value, copy=True)
                # SciPy would otherwise sort the entries in place later, while threads share them.
                value.sum_duplicates()
                value.data = checks.finite_array(f"The term {name!r}", value.data)
            built[name] = value
        return built

    @cached_property
    def diagonals(self) -> dict[str, Floats]:
        return {name: term for name, term in self._built.items() if _rank(term) == 1}

    @cached_property
    def couplings(self) -> dict[str, Operator]:
        return {name: term for name, term in self._built.items() if _rank(term) == 2}

    @cached_property
    def field_terms(self) -> dict[str, FieldTerm]:
        return {name: term for name, term in self._built.items() if isinstance(term, FieldTerm)}

    @cached_property
    def log_eigenvalues(self) -> Floats:
        """The constant mode takes the lowest that is positive, and so has that mode's noise."""
        eigenvalues = self.basis.eigenvalues
        lowest = eigenvalues[1] if self.basis.constant and self.basis.size > 1 else 1
        return np.log(np.where(eigenvalues > 0, eigenvalues, lowest))

    def _checked_gamma(self, gamma: object) -> float:
        value = checks.number("gamma", gamma, least=0)
        if value * np.abs(self.log_eigenvalues).max() > _WIDEST_LOG_AMPLITUDE:
            raise InputError(
                f"gamma = {value:g} makes eigenvalue**-gamma overflow. "
                "Use a smaller gamma, or a unit of length nearer the domain's size."
            )
        return value

    def checked(self, values: Mapping[str, float], *, partial: bool = False) -> dict[str, float]:
        """Parameter values as floats. Unless `partial`, every parameter must have one."""
        if not isinstance(values, Mapping):
            raise InputError(f"{values!r} is not a table of values. Give {{name: value, ...}}.")
        result = {}
        for name, value in values.items():
            if name == "gamma" and self.gamma is not None:
                if value == self.gamma:
                    continue
                raise InputError(
                    f"gamma = {value!r} was given, but the model fixes it at {self.gamma:g}. "
                    "Build the model with gamma=None."
                )
            checks.choice("parameter", name, self.parameters)
            least = 0 if name in self.nonnegative else -np.inf
            result[name] = checks.number(name, value, least=least)
            if name in self.dividing:
                checks.positive(name, value)
        if "gamma" in result:
            self._checked_gamma(result["gamma"])
        if not partial and (missing := [name for name in self.parameters if name not in result]):
            raise InputError(f"No value is given for {', '.join(missing)}. Add to the parameters.")
        return result

    def require_times(self, start: float, end: float) -> None:
        """Refuse times at which a flow is not known."""
        for term in self.field_terms.values():
            if term.flow:
                term.flow.require_times(start, end)

    def factors(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What multiplies each term, the fixed ones too."""
        ratios = {name: values[top] / values[name] for name, top in self.dividing.items()}
        return {name: values[name] for name in self.terms} | ratios | dict.fromkeys(self.fixed, 1.0)

    def diagonal(self, values: Mapping[str, Any]) -> Floats:
        """The drift's diagonal terms, summed. Arrays of values give a row each."""
        parts = (np.multiply.outer(values[name], term) for name, term in self.diagonals.items())
        return sum(parts, np.zeros(self.basis.size))

    def coupling(self, values: Mapping[str, float]) -> Operator:
        """The drift's other terms, summed."""
        factors = [values[name] for name in self.couplings]
        return operators.combined(factors, list(self.couplings.values()), self.basis.size)

    def spectrum(self, values: Mapping[str, Any]) -> Floats:
        """Each mode's noise amplitude at sigma = 1."""
        gamma = values["gamma"] if self.gamma is None else self.gamma
        return np.asarray(np.exp(np.multiply.outer(-gamma, self.log_eigenvalues)) * self._factors)

    @cached_property
    def _factors(self) -> Floats | float:
        if self.amplitudes is None:
            return 1.0
        factors = checks.finite_array("amplitudes", self.amplitudes(self.basis))
        if factors.shape != (self.basis.size,) or factors.min() <= 0:
            raise InputError(
                f"amplitudes must be {self.basis.size} positive numbers. Give one for each mode."
            )
        return factors


def _rank(term: Any) -> int:
    return 0 if isinstance(term, FieldTerm) else int(term.ndim)


def _are_terms(terms: object) -> bool:
    return isinstance(terms, Mapping) and all(
        isinstance(name, str) and callable(term) for name, term in terms.items()
    )


def _check_extras(
    basis: Basis, terms: Mapping[str, Term], noise: object, fixed: Any, dividing: object
) -> None:
    if not isinstance(noise, Noise | None):
        raise InputError(f"noise = {noise!r} is not a noise. Make one with pyspde.terms.")
    if not _are_terms(fixed) or fixed.keys() & {*terms, "sigma", "gamma"}:
        raise InputError("fixed must map labels that are not parameters to terms. Rename them.")
    if not isinstance(dividing, Mapping):
        raise InputError(f"dividing = {dividing!r} is not a table. Give {{term: numerator}}.")
    for name, numerator in dividing.items():
        checks.choice("term", name, terms)
        checks.choice("numerator", numerator, [n for n in terms if n not in dividing])
    if noise and noise.on_cells:
        if basis.boundary == "periodic" and not all(count % 2 for count in basis.modes):
            raise InputError(
                f"modes = {basis.modes} leaves a cosine without its sine, and multiplicative "
                "noise needs both. Give odd numbers of periodic modes."
            )
        if noise.kind == "positive" and basis.size < np.prod(basis.modes):
            raise InputError(
                "A field without its constant mode cannot be positive. Use constant = true."
            )
