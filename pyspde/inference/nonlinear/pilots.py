"""First estimates, near enough for twins to start from even where most equations are spoilt."""

from collections.abc import Sequence

import numpy as np

from ... import noise
from ...arrays import Floats
from ...errors import InputError
from .equations import Equations
from .series import Products, Reader, Record
from .stretches import TOO_COARSE, seed_of

# A pilot takes about so many values, in no fewer and no more steps than these.
_PILOT_VALUES, _PILOT_STEPS = 2**14, (16, 128)
_ROUNDS = 8
# The factor by which multiplicative noise may usually grow or fade within a step.
_MOST_CHANGE = 2
# A purpose for `noise.streams`.
_MASKS = (7,)


def _started(equations: Equations, products: Products) -> Floats:
    pilot = equations.pilot(products)
    for problem in pilot.problems.values():
        raise InputError(problem)
    points, _, converged = equations.solve(products, pilot.values)
    if not np.isfinite(point := (points if converged[0] else pilot.values)[0]).all():
        raise InputError(TOO_COARSE)
    return np.asarray(point)


def screened(equations: Equations, products: Products, blur: float) -> Floats:
    """From the equations whose errors are not far above the smallest.

    `blur` is the variance that measurement adds to each coefficient, as the errors scale it.
    """
    if blur:
        return _above_blur(equations, products, blur)
    limit = 3 + 40 / products.counts.sum()
    for _ in range(_ROUNDS):
        point = _started(equations, products)
        squares = equations.mean_squares(point, products)
        usual = max(np.quantile(squares[equations.used], 0.25), least(equations, squares))
        is_far = squares > limit * usual
        equations.used = equations.used & ~is_far
        if squares[is_far].sum() < 0.1 * squares.sum():
            break
    equations.used = np.ones_like(equations.used)
    return point


def _above_blur(equations: Equations, products: Products, blur: float) -> Floats:
    """Leave in use only the modes whose own noise over a step exceeds that of measurement."""
    ranks, fewest = np.arange(len(equations.used)), 4 * len(equations.unknowns.names)
    equations.used = ranks < fewest
    point = _started(equations, products)
    equations.used = ranks >= 0
    w = equations.weights(point[None], products.lengths)
    equations.used = (ranks < fewest) | (2 * blur * w.precision[0].max(axis=0) < w.variance[0])
    return _started(equations, products)


def least(equations: Equations, values: Floats) -> float:
    """What enough equations to fit the unknowns do not exceed."""
    own = np.sort(values[equations.used])
    return float(own[min(2 * len(equations.unknowns.names), len(own) - 1)])


def whitened(
    equations: Equations, reader: Reader, records: Sequence[Record], blur: float
) -> tuple[Products, Floats]:
    """The sums under multiplicative noise, which need the diagonal rates, and a first estimate."""
    model, unknowns = equations.layout.model, equations.unknowns
    steps = int(np.clip(_PILOT_VALUES // model.basis.size, *_PILOT_STEPS))
    stride = -(-sum(len(record.times) for record in records) // steps)
    before = np.concatenate([record.coefficients[:-1:stride] for record in records])
    after = np.concatenate([record.coefficients[1::stride] for record in records])
    if (factor := reader.amplitude_change(before, after)) > _MOST_CHANGE:
        raise InputError(
            f"The noise's amplitude changes by a factor of {factor:.3g} from frame to frame, so a "
            "frame says too little of the noise that follows. Use a smaller dt."
        )
    draws = noise.normals(noise.streams(seed_of(records), 0, 1, _MASKS), *before.shape)[0]
    reader.rates, values = np.zeros_like(reader.rates), {"gamma": 0.5, **unknowns.known}
    blur = blur**2 * reader.gain(before) if blur else 0.0
    for _ in range(_ROUNDS):
        shocks = draws * model.spectrum(values)
        pure = shocks.take(equations.layout.modes, axis=1)
        equations.inflation = (reader.masked(before, shocks) ** 2).sum(0) / (pure**2).sum(0)
        if not (equations.inflation > 0).all():
            raise InputError("The noise's amplitude is zero in these data. Check the record.")
        products = reader.products([records], steps)
        point = screened(equations, products, blur)
        last, values = values, {n: v[0] for n, v in unknowns.values(point[None]).items()}
        rates = equations.rates(point[None], equations.layout.whole_diagonals)[0] + 0 * reader.rates
        change, reader.rates = abs(rates - reader.rates), rates
        is_settled = (change < 0.05 * (abs(rates) + 4 / products.lengths.max())).all()
        if is_settled and abs(values.get("gamma", 0.5) - last.get("gamma", 0.5)) < 0.05:
            break
    products = reader.products([records])
    return products, screened(equations, products, blur)
