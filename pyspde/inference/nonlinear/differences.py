"""Data from a solver by finite differences, whose finest modes decay 2.5 times too slowly."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ... import fields, grids, terms
from ...arrays import Floats
from ...basis import AXES, Basis
from ...errors import InputError, ResolutionWarning
from ...model import Term
from ...multiplied import own_points
from ...terms import FieldTerm, Product, Through
from .equations import Equations, Unknowns
from .pilots import whitened
from .series import Layout, Reader, Record

# A wrong choice gains this much log-likelihood less than once in a thousand times.
_DECISIVE = 5
_MOST_VALUES, _LEAST_FRAMES = 2**20, 17
ON_A_GRID = (
    "The finest modes decay as they would under finite differences on the data's grid, so the "
    "fit takes that grid's derivatives."
)


def likelier(layout: Layout, unknowns: Unknowns, data: Any, records: Sequence[Record]) -> Layout:
    """This layout, or one with the derivatives of the data's grid and no hidden modes."""
    model, basis = layout.model, layout.model.basis
    if layout.complete or terms.laplacian not in model.terms.values() or min(basis.modes) < 4:
        return layout
    first = data[0] if isinstance(data, list | tuple) else data
    spacings, noise = _spacings(basis, first), model.noise
    is_matched = noise is not None and noise.kind == "matched"
    on_grid = model.changed(
        terms={name: partial(_differenced, t, spacings) for name, t in model.terms.items()},
        fixed={name: partial(_differenced, t, spacings) for name, t in model.fixed.items()},
        noise=replace(noise, kind="field") if noise and is_matched else noise,
    )
    layouts = layout, Layout(on_grid, layout.modes, True)
    # Values at points under white noise hold all the finer modes, and so have the grid's rates.
    is_usual = is_matched and fields.is_labelled(first) and np.allclose(spacings, _spacings(basis))
    frames = max(_LEAST_FRAMES, _MOST_VALUES // (basis.size * len(records)))
    short = [Record(times[:frames], coefficients[:frames]) for times, coefficients in records]
    usual, other = (_log_likelihood(layouts[i], unknowns, short) for i in (is_usual, not is_usual))
    is_on_grid = is_usual != (other - usual > _DECISIVE)
    if is_on_grid and not is_matched:
        warnings.warn(ON_A_GRID, ResolutionWarning, stacklevel=4)
    return layouts[is_on_grid]


def _spacings(basis: Basis, data: Any = None) -> list[float]:
    """Those of a field's grid, or else of a grid with a point for each mode."""
    axes = own_points(basis)
    if fields.is_labelled(data):
        field = fields.arranged(data, ("time", *AXES[: basis.dimension]))
        given = enumerate(fields.positions(field, basis.dimension))
        axes = [grids.quadrature(basis, *pair)[0][0] for pair in given]
    return [float(axis[1] - axis[0]) for axis in axes]


def _wavenumbers(basis: Basis, axis: int) -> Floats:
    return basis.wavenumbers(axis)[np.unravel_index(basis.places, basis.modes)[axis]]


def _central(axis: int, spacing: float, basis: Basis) -> Floats:
    """A central difference over the derivative."""
    return np.sinc(_wavenumbers(basis, axis) * spacing / np.pi)


def _differenced(term: Term, spacings: Sequence[float], basis: Basis) -> Any:
    """The term, with central differences for the Laplacian and for plain first derivatives."""
    if term is terms.laplacian:
        each = enumerate(spacings)
        return -sum((2 / dx * np.sin(_wavenumbers(basis, a) * dx / 2)) ** 2 for a, dx in each)
    if not isinstance(built := term(basis), FieldTerm):
        return built
    slopes = {
        Through((axis,)): Through((axis,), partial(_central, axis, spacing))
        for axis, spacing in enumerate(spacings)
    }

    def changed(part: Any) -> Any:
        return slopes.get(part, part) if isinstance(part, Through) else part

    return replace(built, products=tuple(Product(*map(changed, p)) for p in built.products))


def _log_likelihood(layout: Layout, unknowns: Unknowns, records: Sequence[Record]) -> float:
    """Of all the data's modes, which tell the two apart better than the few that may be fitted."""
    layout = Layout(layout.model, np.arange(layout.model.basis.size), layout.complete)
    equations, reader = Equations(layout, unknowns), Reader(layout)
    try:
        if layout.model.noise:
            products = whitened(equations, reader, records, 0)[0]
        else:
            products = reader.products([records])
    except InputError:
        return -math.inf
    return float(equations.pilot(products).log_likelihood[0])
