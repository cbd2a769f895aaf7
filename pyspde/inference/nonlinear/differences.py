"""Data from a solver by finite differences, whose finest modes decay 2.5 times too slowly."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ... import fields, grids, terms
from ...arrays import Floats, Ints
from ...basis import AXES, Basis
from ...errors import InputError, ResolutionWarning
from ...model import Model, Term
from ...multiplied import SpectralPath, own_points
from ...terms import FieldTerm, Product, Through
from ..records import as_list
from .equations import Equations
from .pilots import whitened
from .series import Layout, Reader, Record
from .unknowns import Unknowns

# A wrong choice gains this much log-likelihood less than once in a thousand times.
_DECISIVE = 5
_SHARES, _ROUNDS, _UNREACHED = np.arange(1001) / 1000, 4, 0.7
_MOST_VALUES, _LEAST_FRAMES = 2**20, 17
ON_A_GRID = (
    "The finest modes decay as they would under finite differences on the data's grid, so the "
    "fit takes that grid's derivatives."
)
ON_A_FINER_GRID = (
    "The finest modes decay as they would under finite differences on a grid about {:.2g} times as "
    "fine as the data, so the fit takes that grid's derivatives. The field on its solver's own "
    "grid would give smaller errors."
)


def likeliest(
    layout: Layout, unknowns: Unknowns, data: Any, records: Sequence[Record]
) -> tuple[Layout, Floats]:
    """This layout, or one with the derivatives of the data's grid or of a finer one.

    Then the covariance that not knowing the finer grid adds to an estimate.
    """
    model, basis, none = layout.model, layout.model.basis, np.zeros(())
    first = as_list(data)[0]
    is_known = layout.complete or isinstance(first, SpectralPath)
    if is_known or terms.laplacian not in model.terms.values() or min(basis.modes) < 4:
        return layout, none
    spacings = np.array(_spacings(basis, first))
    frames = max(_LEAST_FRAMES, _MOST_VALUES // (basis.size * len(records)))
    short = [Record(times[:frames], coefficients[:frames]) for times, coefficients in records]

    @cache
    def tried(share: float, reach: float = 1.0) -> _Trial:
        """With this share of the data's squared spacing, in which the rates are nearly linear."""
        own = _on_grid(model, spacings * math.sqrt(share)) if share else model
        modes = np.flatnonzero((basis.indices <= reach * np.array(basis.modes)).all(axis=1))
        return _trial(Layout(own, layout.modes, share == 1), modes, unknowns, short)

    # Values at points under white noise hold all the finer modes, and so have the grid's rates.
    is_matched = model.noise is not None and model.noise.kind == "matched"
    is_field = fields.is_labelled(first)
    usual = is_matched and is_field and np.allclose(spacings, _spacings(basis))
    end = int(usual != (tried(1 - usual).height - tried(int(usual)).height > _DECISIVE))

    # Transport by hidden modes would pass for a slight grid in the last modes.
    is_carried = any(part.second for term in model.field_terms.values() for part in term.products)
    inner = partial(tried, reach=_UNREACHED) if is_carried else tried
    heights, slopes = _profile(inner)
    share, heights = float(_SHARES[heights.argmax()]), heights - inner(end).height
    # A field is most likely on its solver's own grid, and a path is as likely to have been cut.
    least = 0 if end and not is_field else _DECISIVE
    if 0 < share < 1 and inner(share).height - inner(end).height > least:
        warnings.warn(ON_A_FINER_GRID.format(share**-0.5), ResolutionWarning, stacklevel=4)
        return inner(share).layout, np.outer(slopes, slopes) * (
            softmax(heights) @ (_SHARES - share) ** 2
        )
    if end and not is_matched:
        warnings.warn(ON_A_GRID, ResolutionWarning, stacklevel=4)
    if is_field or not slopes.any():
        return tried(end).layout, none
    # The data may be too few to tell. This end had even odds against all the finer grids.
    chances = softmax(np.append(heights - math.log(len(heights)), 0))[:-1]
    return tried(end).layout, np.outer(slopes, slopes) * (chances @ (_SHARES - end) ** 2)


class _Trial(NamedTuple):
    layout: Layout
    height: float
    point: Floats


def _profile(tried: Callable[[float], _Trial]) -> tuple[Floats, Floats]:
    """The log-likelihood at `_SHARES`, as a parabola near its peak, and the estimate's slope."""
    shares = [0.0, 0.3, 1.0]
    for _ in range(_ROUNDS):
        trials = [tried(share) for share in shares]
        if not np.isfinite([trial.height for trial in trials]).all():
            return np.zeros(len(_SHARES)), np.zeros(1)
        heights = np.polyval(np.polyfit(shares, [trial.height for trial in trials], 2), _SHARES)
        slopes = (trials[1].point - trials[0].point) / (shares[1] - shares[0])
        best = float(_SHARES[heights.argmax()])
        if abs(tried(best).height - heights.max()) < 0.1:
            break
        shares = sorted({best, *shares}, key=lambda share: abs(share - best))[:3]
    return np.asarray(heights), slopes


def _on_grid(model: Model, spacings: Floats) -> Model:
    noise = model.noise
    return model.changed(
        terms={name: partial(_differenced, t, spacings) for name, t in model.terms.items()},
        fixed={name: partial(_differenced, t, spacings) for name, t in model.fixed.items()},
        noise=replace(noise, kind="field") if noise and noise.kind == "matched" else noise,
    )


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
    return np.sinc(np.minimum(_wavenumbers(basis, axis) * spacing / np.pi, 1))


def _differenced(term: Term, spacings: Floats, basis: Basis) -> Any:
    """The term, with central differences for the Laplacian and for plain first derivatives."""
    if term is terms.laplacian:
        waves = np.transpose([_wavenumbers(basis, axis) for axis in range(basis.dimension)])
        # Twins may have modes beyond the grid, which then decay faster than all of its own.
        return -np.sum((waves * np.sinc(np.minimum(waves * spacings / np.pi, 1) / 2)) ** 2, axis=1)
    if not isinstance(built := term(basis), FieldTerm):
        return built
    slopes = {
        Through((axis,)): Through((axis,), partial(_central, axis, spacing))
        for axis, spacing in enumerate(spacings)
    }

    def changed(part: Any) -> Any:
        return slopes.get(part, part) if isinstance(part, Through) else part

    return replace(built, products=tuple(Product(*map(changed, p)) for p in built.products))


def _trial(layout: Layout, modes: Ints, unknowns: Unknowns, records: Sequence[Record]) -> _Trial:
    """Of these of the data's modes, which tell grids apart better than the few that are fitted."""
    whole = Layout(layout.model, modes, layout.complete)
    equations, reader = Equations(whole, unknowns), Reader(whole)
    try:
        if layout.model.noise:
            products = whitened(equations, reader, records, 0)[0]
        else:
            products = reader.products([records])
    except InputError:
        return _Trial(layout, -math.inf, np.zeros(0))
    pilot = equations.pilot(products)
    return _Trial(layout, float(pilot.log_likelihood[0]), pilot.values[0])
