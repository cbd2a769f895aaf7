"""The default fit: the trapezoid rule's equations, less the bias that twins measure in them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import checks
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
from .differences import likeliest
from .equations import Equations, sandwich
from .pilots import least, screened, whitened
from .reading import layout_of, noise_per_value, read, rows_of
from .series import Layout, Products, Reader, Record
from .stretches import TOO_COARSE
from .twins import Twins
from .unknowns import Unknowns

# Of the fastest mode in one step. Below this, twins are seldom needed.
_SMALL_DECAY = 0.1
# An equation is dropped if its error beyond the noise has this share of the noise's variance,
# and is far above that of the best.
_MOST_CONTAMINATION = 0.25
_ROUNDS = 8
# Dividing by an amplitude within so many times the noise of measurement would only magnify that.
_ABOVE_BLUR = 15
# Where the bias is more than this share of an estimate, it changes with the estimate.
_STEEP = 0.02


class Trapezoid(Method):
    """`measurement_noise` is the standard deviation of white noise in each value of a field,
    or in each coefficient of a path."""

    name = "likelihood"

    def __init__(
        self, model: Model, known: Mapping[str, float], *, measurement_noise: float = 0.0
    ) -> None:
        super().__init__(model, known)
        self.require_terms()
        self.blur = checks.number("measurement_noise", measurement_noise, least=0)
        self.unknowns = Unknowns(model, known)

    def __call__(self, data: Any) -> Fit:
        layout, records = read(self.model, data, is_noisy=bool(self.blur))
        blur, doubt = self.blur * noise_per_value(self.model, data), np.zeros(())
        if self.names and not blur:
            layout, doubt = likeliest(layout, self.unknowns, data, records)
        result = self._fit(layout, [records], blur)
        result.covariance += doubt
        return self.as_fit(self.unknowns.reported(result))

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
            layout = layout_of(self.model, self.model.basis, kept.complete)
            return self.unknowns.reported(self._fit(layout, rows_of(kept), self.blur))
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

    def _fit(self, layout: Layout, rows: Sequence[Sequence[Record]], blur: float) -> Estimates:
        count, size, model = len(rows), len(self.names), layout.model
        if not size:
            raise InputError("known fixes every parameter. Leave at least one to estimate.")
        reader = Reader(
            layout, _ABOVE_BLUR * blur * model.basis.height * math.sqrt(model.basis.size)
        )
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
                    sums, point = whitened(equations, reader, rows[row], blur)
                else:
                    point = screened(equations, sums := products.of_rows([row]), blur**2)
                twins = Twins(equations, reader, rows[row], point, blur)
                result.values[row], result.covariance[row] = _corrected(twins, sums, point)
                result.converged[row], result.equations = True, int(equations.used.sum())
            except InputError as error:
                result.problems[row] = str(error)
        return result


def _corrected(twins: Twins, products: Products, point: Floats) -> tuple[Floats, Floats]:
    """The root at which the score is what twins say it should be, and its covariance."""
    equations, unknowns = twins.equations, twins.equations.unknowns
    found = twins.measure(point, products, twins.least)
    while found.is_under_resolved and twins.widen():
        found = twins.measure(point, products, twins.least)
    # Modes were chosen already for the noise of measurement, which twins follow exactly.
    limit = max(
        _MOST_CONTAMINATION + 2 * bool(twins.blur), 3 * least(equations, found.contamination)
    )
    is_used = equations.used & (found.contamination <= limit)
    if equations.layout.model.noise:
        # Errors that are mostly other modes' noise repeat one another.
        is_used &= equations.inflation <= max(1.5, 3 * least(equations, equations.inflation))
    if equations.used.sum() > is_used.sum() > len(point):
        equations.used = is_used
        # The twins that chose the equations would understate the bias of those that they kept.
        twins.seed += 1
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
        variance = unknowns.values(roots)["sigma"] ** 2
        shares, point = abs(np.linalg.solve(slopes[0], found.offset / variance)) / scales, roots[0]
        is_steep = (shares > _STEEP) & ~is_sloped
        # What the bias would change by, were it measured at the new root.
        left = (moved / errors).max() * max(
            4 * shares[~is_sloped].max(initial=0), is_sloped.any() / 5
        )
        if left < ALLOWED_BIAS and not is_steep.any():
            return point, covariance
        found = twins.measure(point, products, pairs)
        # With the same noise on both sides, a difference needs far fewer twins.
        few = twins.rounded(max(pairs / 8, twins.least))
        base = twins.measure(point, products, few) if few < pairs and is_steep.any() else found
        for index in np.flatnonzero(is_steep):
            nudge = max(0.1 * scales[index] - 0.8 * errors[index], 2 * errors[index])
            nudged = twins.measure(point + nudge * np.eye(size)[index], products, min(few, pairs))
            offset_slopes[:, index], is_sloped[index] = (nudged.offset - base.offset) / nudge, True
    raise InputError(TOO_COARSE)


def _scales(unknowns: Unknowns, point: Floats, errors: Floats) -> Floats:
    """Log sigma and gamma have no units, and a factor near zero has only its error for a scale."""
    return np.where(np.arange(len(point)) < len(unknowns.drift), abs(point) + 10 * errors, 1)
