"""Equations as they act in space, for what is observed at points and not in modes."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import fields, grids
from .arrays import Floats, Ints
from .basis import Basis
from .errors import InputError
from .flows import Flow
from .model import Model, Term
from .operators import Operator
from .terms import FieldTerm, transport


class PointModel(Model):
    """An equation on one axis that has point values, but no independent noises in a basis.

    `form` is "line" (no walls), "weighted" (the noise of Bibinger and Trabs) or "wave".
    """

    def __init__(
        self, basis: Basis, terms: Mapping[str, Term], form: str, nonnegative: Collection[str]
    ) -> None:
        super().__init__(basis, terms, nonnegative=nonnegative)
        self.form = form
        if basis.dimension != 1:
            raise InputError(f"This equation has one axis, and the basis has {basis.dimension}.")

    @property
    def family(self) -> str:
        return "hyperbolic" if self.form == "wave" else "pointwise"

    def on(self, basis: Basis) -> Model:
        return (
            PointModel(basis, self.terms, self.form, self.nonnegative)
            if basis != self.basis
            else self
        )

    def spectrum(self, values: Mapping[str, Any]) -> Floats:
        raise InputError(
            "This equation is observed at points, and has no path of modes. Give `simulate` the "
            "`points`, as in points = 99 or points = [0.25, 0.5]."
        )


def form(model: Model) -> str:
    return model.form if isinstance(model, PointModel) else "modal"


def is_white(model: Model) -> bool:
    return (
        model.gamma == 0 and model.amplitudes is None and (not model.noise or model.noise.on_cells)
    )


def noise_density(model: Model) -> float:
    """The variance of white noise for each unit of length and time, at sigma = 1."""
    return 1.0 if form(model) == "line" else model.basis.height**2 * model.basis.lengths[0]


def laplacian_parts(diagonal: Floats, eigenvalues: Floats) -> tuple[float, float] | None:
    """(a, b) if the diagonal is that of a Lap(u) + b u."""
    slope = (diagonal[0] - diagonal[-1]) / (eigenvalues[-1] - eigenvalues[0])
    rest, rounding = diagonal + slope * eigenvalues, 1e-11 * abs(diagonal).max()
    if np.ptp(rest) > rounding:
        return None
    return float(slope), float(rest[0]) if abs(rest[0]) > rounding else 0.0


@dataclass(frozen=True, eq=False)
class Transport:
    """The term -flow . grad(u)."""

    flow: Flow

    def __call__(self, basis: Basis) -> Operator | FieldTerm:
        return -self.flow.matrix(basis) if self.flow.is_steady else transport(self.flow)(basis)


@dataclass(frozen=True)
class Conduction:
    """The term (shape(x) u')', which adds `shape` times its parameter to the diffusivity."""

    shape: Callable[..., Any]

    def at(self, positions: Floats) -> Floats:
        return fields.sample("A shape of the diffusivity", self.shape, [positions])

    def __call__(self, basis: Basis) -> Operator:
        (positions,) = grids.centres(basis, [max(4096, 4 * basis.modes[0])])
        slopes = basis.functions(0, positions, 1)[:, basis.places]
        matrix = (slopes.T * self.at(positions)) @ slopes / -len(positions)
        # What is left of an exact zero is rounding, and would hide the matrix's structure.
        return np.where(abs(matrix) > 1e-12 * abs(matrix).max(), matrix, 0)


def conductions(model: Model) -> dict[str, Conduction]:
    return {name: term for name, term in model.terms.items() if isinstance(term, Conduction)}


def varying_diffusivity(model: Model, values: Mapping[str, Any], positions: Floats) -> Floats:
    """What the terms of conduction add to the diffusivity."""
    parts = (values[name] * term.at(positions) for name, term in conductions(model).items())
    return sum(parts, np.zeros(len(positions)))


def averages(basis: Basis, positions: Floats, width: float) -> Floats:
    """(position, mode): each function's mean over an interval of this width."""
    shares = np.sinc(basis.wavenumbers(0) * (width / (2 * np.pi)))
    return (basis.functions(0, positions) * (shares * basis.height))[:, basis.places]


def has_laplacian(model: Model) -> bool:
    """Whether the parameter `diffusivity` multiplies the Laplacian."""
    probe = model.basis.with_modes([4] * model.basis.dimension)
    term = model.terms.get("diffusivity")
    diagonal = None if term is None else term(probe)
    return isinstance(diagonal, np.ndarray) and np.array_equal(diagonal, -probe.eigenvalues)


def multiplier(model: Model) -> Callable[[Floats], Floats] | None:
    """g, if the noise is sigma g(u) dW."""
    return model.noise.amplitude if model.noise else None


def lattice_classes(modes: int, cells: int) -> Ints:
    """For each sine mode, the first one that it equals at the nodes, up to its sign.

    Modes that vanish there are in class 0 or `cells`.
    """
    turned = np.arange(1, modes + 1) % (2 * cells)
    return np.minimum(turned, 2 * cells - turned)


def lattice_remainders(length: float, cells: int, modes: int, decay: float) -> Floats:
    """For each class, the sum of 1 / (eigenvalue + decay**2) over the modes after the first."""
    slope = math.tanh(decay * length / (2 * cells))
    sines = np.sin(np.arange(1, cells) * (np.pi / cells / 2))
    whole = length / (2 * cells * decay) * slope / (slope**2 + sines**2 * (1 - slope**2))
    own = 1 / ((np.arange(1, modes + 1) * (np.pi / length)) ** 2 + decay**2)
    first = np.bincount(lattice_classes(modes, cells), own, cells + 1)[1:-1]
    return np.asarray(np.maximum(whole - first, 0))


def wave_cut_off(diffusivity: float, inertia: float, step: float, tolerance: float) -> float:
    """A wavenumber beyond which waves may be taken for white noise.

    They outlive a step, but their phases largely cancel.
    """
    reach = math.sqrt(diffusivity * step * min(1, step / inertia))
    return math.exp(-step / inertia / 2) / (30 * tolerance * reach)
