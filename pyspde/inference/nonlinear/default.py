"""The default fit: the trapezoid rule's equations, less the bias that twins measure in them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import checks, noise
from ...arrays import Floats
from ...design import Design
from ...errors import InputError
from ...hidden import ALLOWED_BIAS
from ...model import Model
from ...path import Frames
from ...pseudospectral.integrator import step_seconds
from ...sums import Tally
from ..fit import Estimates, Fit
from ..method import Method, independent
from .equations import Equations, Unknowns, sandwich
from .reading import layout_of, read, rows_of
from .series import Layout, Products, Reader, Record
from .twins import Twins, seed_of

# A pilot takes about so many values, in no fewer and no more steps than these.
_PILOT_VALUES, _PILOT_STEPS = 2**14, (16, 128)
# Of the fastest mode in one step. Below this, twins are seldom needed.
_SMALL_DECAY = 0.1
# An equation is dropped if its error beyond the noise has this share of the noise's variance,
# and is far above that of the best.
_MOST_CONTAMINATION = 0.25
# A purpose for `noise.streams`.
_MASKS = (7,)
_ROUNDS = 8
# Where the bias is more than this share of an estimate, it changes with the estimate.
_STEEP = 0.03
TOO_COARSE = (
    "The frames are too far apart for this drift: correcting for the time step did not settle. "
    "Use a smaller dt, or fix a parameter with `known`."
)


class Trapezoid(Method):
    """`measurement_noise` is the standard deviation of white noise in each coefficient."""

    name = "likelihood"

    def __init__(
        self, model: Model, known: Mapping[str, float], *, measurement_noise: float = 0.0
    ) -> None:
        super().__init__(model, known)
        self.require_terms()
        self.blur = checks.number("measurement_noise", measurement_noise, least=0)
        self.unknowns = Unknowns(model, known)

    def __call__(self, data: Any) -> Fit:
        layout, records = read(self.model, data)
        return self.as_fit(self._fit(layout, [records]))

    def keeps(self, design: Design) -> str:
        """Sums where twins are unlikely to be needed. Replications that need them run again."""
        model = self.model
        if model.noise or self.blur or design.varying or not design.complete:
            return "frames"
        factors = model.factors(design.parameters)
        explicit = [factor for name, factor in factors.items() if name not in model.diagonals]
        decay = design.step * sum(
            abs(factors[n] * term).max() for n, term in model.diagonals.items()
        )
        is_even = math.isclose(design.frames * design.step, design.duration, rel_tol=1e-12)
        is_simple = len(explicit) == 1 and abs(explicit[0]) > 1e-100 and is_even
        return "tally" if is_simple and decay < _SMALL_DECAY else "frames"

    def batch(self, kept: Frames | Tally) -> Estimates:
        if isinstance(kept, Frames):
            return self._fit(layout_of(self.model, self.model.basis, kept.complete), rows_of(kept))
        products = Products.of(kept.pairs[:, None], np.array([kept.length]), np.array([kept.count]))
        result = self._plain(layout_of(self.model, self.model.basis, True), products)
        return self.unknowns.reported(result)

    def cost(self, design: Design) -> tuple[float, float]:
        if self.keeps(design) == "tally":
            return 5e-4 + 1e-6 * self.model.basis.size, 2000 * self.model.basis.size
        seconds, memory = super().cost(design)
        twins = 2 if design.complete else 8 * 2**self.model.basis.dimension
        return 0.01 + seconds + twins * design.paths * design.frames * step_seconds(
            self.model
        ), memory / 2

    def _plain(self, layout: Layout, products: Products) -> Estimates:
        """Under additive noise. The rows that need twins are `unsettled`."""
        equations = Equations(layout, self.unknowns)
        result = equations.pilot(products)
        result.values, slopes, result.converged = equations.solve(products, result.values)
        result.covariance = sandwich(slopes, equations.information(result.values, products))
        result.log_likelihood[:], result.equations = math.nan, len(layout.modes)
        is_clean = result.converged & (layout.complete and not self.blur)
        result.unsettled = ~(
            is_clean & (equations.bias_bound(result.values, products) < ALLOWED_BIAS)
        )
        return result

    def _fit(self, layout: Layout, rows: Sequence[Sequence[Record]]) -> Estimates:
        count, size, model = len(rows), len(self.names), layout.model
        if not size:
            raise InputError("known fixes every parameter. Leave at least one to estimate.")
        # The noise in the field, once its coefficients are summed.
        blur = self.blur * model.basis.height * math.sqrt(model.basis.size)
        reader = Reader(layout, 3 * blur)
        nothing = np.full((count, size), math.nan)
        result = independent(self.names, nothing, nothing, len(layout.modes))
        if not model.noise:
            products = reader.products(rows)
            if layout.complete and not self.blur:
                result = self._plain(layout, products)
        pending = range(count) if result.unsettled is None else np.flatnonzero(result.unsettled)
        result.unsettled = None
        for row in map(int, pending):
            equations = Equations(layout, self.unknowns)
            result.problems.pop(row, None)
            try:
                if model.noise:
                    sums, point = _whitened(equations, reader, rows[row])
                else:
                    point = _screened(equations, sums := products.of_rows([row]))
                twins = Twins(equations, reader, rows[row], point, self.blur)
                result.values[row], result.covariance[row] = _corrected(twins, sums, point)
                result.converged[row], result.equations = True, int(equations.used.sum())
            except InputError as error:
                result.problems[row] = str(error)
        return self.unknowns.reported(result)


def _started(equations: Equations, products: Products) -> Floats:
    pilot = equations.pilot(products)
    for problem in pilot.problems.values():
        raise InputError(problem)
    points, _, converged = equations.solve(products, pilot.values)
    if not np.isfinite(point := (points if converged[0] else pilot.values)[0]).all():
        raise InputError(TOO_COARSE)
    return np.asarray(point)


def _screened(equations: Equations, products: Products) -> Floats:
    """A start for the twins, from the equations whose errors are not far above the smallest."""
    limit = 3 + 40 / products.counts.sum()
    for _ in range(_ROUNDS):
        point = _started(equations, products)
        squares = equations.mean_squares(point, products)
        usual = max(np.quantile(squares[equations.used], 0.25), _least(equations, squares))
        is_far = squares > limit * usual
        equations.used = equations.used & ~is_far
        if squares[is_far].sum() < 0.1 * squares.sum():
            break
    equations.used = np.ones_like(equations.used)
    return point


def _least(equations: Equations, values: Floats) -> float:
    """What enough equations to fit the unknowns do not exceed."""
    own = np.sort(values[equations.used])
    return float(own[min(2 * len(equations.unknowns.names), len(own) - 1)])


def _whitened(
    equations: Equations, reader: Reader, records: Sequence[Record]
) -> tuple[Products, Floats]:
    """The sums under multiplicative noise, which need the diagonal rates, and a first estimate."""
    model, unknowns = equations.layout.model, equations.unknowns
    steps = int(np.clip(_PILOT_VALUES // model.basis.size, *_PILOT_STEPS))
    stride = -(-sum(len(record.times) for record in records) // steps)
    before = np.concatenate([record.coefficients[:-1:stride] for record in records])
    draws = noise.normals(noise.streams(seed_of(records), 0, 1, _MASKS), *before.shape)[0]
    reader.rates, values = np.zeros_like(reader.rates), {"gamma": 0.5, **unknowns.known}
    for _ in range(_ROUNDS):
        shocks = draws * model.spectrum(values)
        pure = shocks.take(equations.layout.modes, axis=1)
        equations.inflation = (reader.masked(before, shocks) ** 2).sum(0) / (pure**2).sum(0)
        if not (equations.inflation > 0).all():
            raise InputError("The noise's amplitude is zero in these data. Check the record.")
        products = reader.products([records], steps)
        point = _screened(equations, products)
        last, values = values, {n: v[0] for n, v in unknowns.values(point[None]).items()}
        rates = equations.rates(point[None], equations.layout.whole_diagonals)[0] + 0 * reader.rates
        change, reader.rates = abs(rates - reader.rates), rates
        is_settled = (change < 0.05 * (abs(rates) + 4 / products.lengths.max())).all()
        if is_settled and abs(values.get("gamma", 0.5) - last.get("gamma", 0.5)) < 0.05:
            break
    products = reader.products([records])
    return products, _screened(equations, products)


def _corrected(twins: Twins, products: Products, point: Floats) -> tuple[Floats, Floats]:
    """The root at which the score is what twins say it should be, and its covariance."""
    equations, unknowns = twins.equations, twins.equations.unknowns
    found = twins.measure(point, products, twins.least)
    while found.is_under_resolved and twins.widen():
        found = twins.measure(point, products, twins.least)
    limit = max(_MOST_CONTAMINATION, 3 * _least(equations, found.contamination))
    is_used = found.contamination <= limit
    if equations.layout.model.noise:
        # Errors that are mostly other modes' noise repeat one another.
        is_used &= equations.inflation <= max(1.5, 3 * _least(equations, equations.inflation))
    if not is_used.all() and is_used.sum() > len(point):
        equations.used = is_used
        found = twins.measure(point, products, twins.least)

    pairs, size = twins.least, len(point)
    offset_slopes, is_sloped = np.zeros((size, size)), np.zeros(size, bool)
    for _ in range(_ROUNDS):
        given = offset_slopes if is_sloped.any() else None
        roots, slopes, converged = equations.solve(products, point[None], found.offset, given)
        covariance = sandwich(slopes, (found.meat + found.error)[None])[0]
        errors, moved = np.sqrt(covariance.diagonal()), abs(roots[0] - point)
        is_sound = converged[0] and np.isfinite(errors).all()
        if found.wanted > 2 * pairs:
            # A small step can be trusted even from too few twins.
            if is_sound and (moved < 0.1 * _scales(unknowns, point, errors)).all():
                point = roots[0]
            found = twins.measure(point, products, pairs := found.wanted)
            continue
        if not is_sound:
            break
        scales = _scales(unknowns, point, errors)
        shares, point = moved / scales, roots[0]
        is_steep = (shares > _STEEP) & ~is_sloped
        # What the bias would change by, were it measured at the new root.
        left = (moved / errors).max() * max(
            2 * shares[~is_sloped].max(initial=0), is_sloped.any() / 5
        )
        if left < ALLOWED_BIAS and not is_steep.any():
            return point, covariance
        found = twins.measure(point, products, pairs)
        for index in np.flatnonzero(is_steep):
            nudge = max(0.1 * scales[index] - 0.8 * errors[index], 2 * errors[index])
            nudged = twins.measure(point + nudge * np.eye(size)[index], products, pairs)
            offset_slopes[:, index], is_sloped[index] = (nudged.offset - found.offset) / nudge, True
    raise InputError(TOO_COARSE)


def _scales(unknowns: Unknowns, point: Floats, errors: Floats) -> Floats:
    """Log sigma and gamma have no units, and a factor near zero has only its error for a scale."""
    return np.where(np.arange(len(point)) < len(unknowns.drift), abs(point) + 10 * errors, 1)
