"""Whether values on a grid hold modes beyond it, which would bias a fit of their projection.

The grid folds those onto its own modes. They soon die out, so each innovation undoes part of the
last; and they raise the variance of the grid's last modes. Both signs are sought without a fit of
the model, and must be as large as folding would make them: coefficients that vary in time, a flow
or a nonlinear term then do not pass for it.
"""

import math
from itertools import product

import numpy as np
lazy import xarray as xr

from .. import fields, grids
from ..arrays import Floats, Ints
from ..basis import AXES, Basis
from ..errors import InputError
from ..model import Model
from ..path import COMPLETE, MODES, Path, describe

# In standard errors: the evidence of aliasing, and a bias that matters.
_EVIDENT, _HARMFUL = 4.5, 0.5
# More than coefficients that vary in time can give, and under half of what folding does.
_LEAST_UNDOING, _LEAST_SURPLUS = 0.07, 1.25
# More would cost more than the fit, and aliasing that matters shows in far fewer.
_MOST_VALUES, _MOST_MODES, _FRAMES = 2**17, 2048, 17
_FOLDS = {1: 8, 2: 2, 3: 1}


def require_unaliased(model: Model, field: xr.DataArray) -> None:
    """For a field that `fields.read_path` has accepted."""
    basis = model.basis
    diffuses = any(np.array_equal(term, -basis.eigenvalues) for term in model.diagonals.values())
    if model.noise or model.hurst != 0.5 or not diffuses:
        return
    field = fields.arranged(field, ("time", *AXES[: basis.dimension]))
    counts = grids.resolved_modes(basis, fields.positions(field, basis.dimension))
    grid = basis.with_modes(np.minimum(counts, np.maximum(basis.modes, _MOST_MODES)).tolist())
    if field.attrs.get(COMPLETE) in (describe(basis), describe(grid)):
        return
    frames = np.flatnonzero(np.isfinite(field[(slice(None), *[0] * basis.dimension)].values))
    path = fields.read_path(field[frames[: max(_MOST_VALUES // grid.size, _FRAMES)]], basis, grid)
    # A field that lacks some of its grid's modes has none beyond them.
    if path.basis != grid or len(path) < 4 or grid.size < 4:
        return
    gamma = model.gamma or 0.0
    spectrum = model.changed(basis=grid, gamma=gamma).spectrum({})
    modes = _Modes(path, spectrum, damps=len(model.diagonals) > 1)
    own = grid.locate(basis)
    excess = float(modes.folded(own, counts, gamma)[0].mean())
    if not excess > _HARMFUL * math.sqrt(2 / (len(frames) * basis.size)):
        return
    is_nonlinear = model.family == "nonlinear"
    # Mode 2 n - k is the first that n points fold onto mode k.
    axes = zip(np.ravel(field.attrs.get(MODES, [])), counts, basis.modes, strict=False)
    is_thinned = any(held > 2 * count - fitted for held, count, fitted in axes)
    if is_thinned or modes.show_folding(counts, gamma, knows_differences=is_nonlinear):
        raise InputError(
            "These values hold detail finer than their grid, or measurement noise, which would be "
            f"mistaken for the model's modes and add about {excess:.1%} to their noise's variance. "
            f"Use {_REMEDIES[basis.dimension > 1]}."
            + " For noisy values, give `measurement_noise`."
            * is_nonlinear
        )


_REMEDIES = (
    'a method for points, such as "variation", "lattice" or "sensors"',
    'a grid that resolves all the modes of the field, or "local_measurements"',
)


class _Modes:
    """A path over its noise's `spectrum`, with rough `rates` of decay in its usual step."""

    def __init__(self, path: Path, spectrum: Floats, *, damps: bool) -> None:
        self.basis: Basis = path.basis
        steps = np.diff(path.times)
        step = np.quantile(steps, 0.5, method="lower")
        self.is_usual, self.ages = abs(steps / step - 1) < 0.1, (path.times - path.times[0]) / step
        self.u = u = path.coefficients / spectrum
        before, after = u[:-1][self.is_usual], u[1:][self.is_usual]
        scales = np.sum((after - before) ** 2, axis=0) + 1e-300
        squares, products = (np.sum(before * other, axis=0) / scales for other in (before, after))

        # Least squares for a memory of level * exp(-spread * eigenvalue).
        eigenvalues = self.basis.eigenvalues
        shortest, longest = 0.1 / (len(u) * eigenvalues[-1]), 5 / eigenvalues[eigenvalues > 0][0]
        spreads = np.geomspace(shortest, longest, 120)
        some = np.unique(np.geomspace(1, len(eigenvalues), 400).astype(int)) - 1
        shapes = np.exp(-np.minimum(np.outer(spreads, eigenvalues[some]), 40))
        gains, costs = shapes @ products[some], shapes**2 @ squares[some]
        levels = np.clip(gains / costs, 0.05, 1) if damps else np.ones(len(spreads))
        best = np.argmax(levels * (2 * gains - levels * costs))
        self.spread, self.damping = spreads[best], -math.log(levels[best]) + 1e-12
        self.rates = self.damping + self.spread * eigenvalues
        self.lasting = np.arange(max(int(self.rates.searchsorted(0.7)), 1))

    def folded(self, modes: Ints, counts: list[int], gamma: float) -> tuple[Floats, Floats]:
        """What folding would add to their innovations' variance, as a share, and their undoing."""
        basis, most = self.basis, _FOLDS[self.basis.dimension]
        modes = modes[:: -(-len(modes) // 256)]
        places = np.unravel_index(basis.places[modes], basis.modes)
        waves = np.transpose([basis.wavenumbers(axis)[own] for axis, own in enumerate(places)])
        folds = np.array([*filter(any, product(range(-most, most + 1), repeat=basis.dimension))])
        others = np.sum((waves + 2 * np.pi * folds[:, None] * counts / basis.lengths) ** 2, axis=-1)
        rates, faster = self.rates[modes], self.damping + self.spread * others
        kept, left = np.exp(-rates), np.exp(-faster)
        shares = (basis.eigenvalues[modes] / others) ** (2 * gamma) * rates / faster
        shares /= -np.expm1(-2 * rates)
        added = np.sum(shares * (1 + kept**2 - 2 * kept * left), axis=0)
        return added, np.sum(shares * (kept - left) * (1 - kept * left), axis=0) / (1 + added)

    def show_folding(self, counts: list[int], gamma: float, *, knows_differences: bool) -> bool:
        """Finite differences give the surplus too, but with independent innovations. A fit that
        `knows_differences` need not be refused where the record cannot tell them apart."""
        undoing, error = self.undoing()
        if undoing > max(_EVIDENT * error, _LEAST_UNDOING):
            return 4 * len(self.lasting) > 3 * self.basis.size or self.has_surplus()
        expected = self.folded(self.lasting, counts, gamma)[1].mean()
        return not (knows_differences or undoing + 3 * error < expected / 2) and self.has_surplus()

    def undoing(self) -> tuple[float, float]:
        """Minus the correlation of successive innovations in `lasting` modes, and its error."""
        u = self.u[:, self.lasting]
        errors = (u[1:] - np.exp(-self.rates[self.lasting]) * u[:-1]) * self.is_usual[:, None]
        errors /= np.sqrt(np.sum(errors**2, axis=0) * errors.shape[1])
        pairs = errors[1:] * errors[:-1]
        return -float(pairs.sum()), math.sqrt(np.sum(pairs**2)) or math.inf

    def has_surplus(self) -> bool:
        """Whether the last quarter of the modes has more variance than the second implies."""
        quarters = np.array_split(np.arange(self.basis.size), 4)
        logs, variance = [], 0.0
        for own in quarters[1], quarters[3]:
            rates = self.rates[own]
            # A field that started smooth takes time to gain its variance.
            grown = -np.expm1(-2 * np.outer(self.ages[1:], rates)).sum(axis=0)
            logs.append(np.log(np.mean(np.sum(self.u[1:, own] ** 2, axis=0) * rates / grown)))
            variance += np.mean(np.minimum(1 / np.tanh(rates) / len(self.u), 1)) * 2 / len(own)
        return bool(logs[1] - logs[0] > max(_EVIDENT * variance**0.5, math.log(_LEAST_SURPLUS)))
