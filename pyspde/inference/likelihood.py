"""Maximum likelihood by the cheapest route whose bias is under a tenth of a standard error."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Mask
from ..errors import InputError
from ..model import Model
from ..path import Path
from ..small_steps import clean_modes, enough_clean
from ..sums import Sums
from ..transition import Blocks
from . import exact, first_order
from .fit import NO_NOISE, Estimates

_SLOW_BLOCK = 500


def from_sums(
    sums: Sums, used: Mask, known: Mapping[str, float], paths: Sequence[Path] = ()
) -> tuple[Estimates, Mask]:
    """First-order estimates, and the rows for which they stand."""
    clean = clean_modes(sums.model, used, sums.complete)
    if not enough_clean(sums.model, used, clean):
        # Biased, but a start for the exact route.
        result = first_order.fit(sums, used, used, known)
        return result, np.zeros_like(result.converged)
    result = first_order.fit(sums, clean, used, known)
    stands = first_order.suffices(result, sums, known, ())
    # Where the exact route is slow or too large, a sharper bound is worth a pass over the path.
    if paths and not stands[0] and sums.model.derived(Blocks).sizes.max() > _SLOW_BLOCK:
        stands = first_order.suffices(result, sums, known, paths)
    return result, stands


def from_paths(
    model: Model, paths: Sequence[Path], used: Mask, known: Mapping[str, float]
) -> Estimates:
    sums = Sums.of(model, paths)
    result, stands = from_sums(sums, used, known, paths)
    if stands[0] or result.problems.get(0) == NO_NOISE:
        return result
    pilot = exact.first_row(result, known)
    # A path without noise leaves residuals that the sums cannot resolve.
    if not pilot["sigma"] > 0:
        pilot["sigma"] = 1e-8 * float(np.sqrt(sums.product(-1, -1).mean() / sums.duration))
    if not np.isfinite(list(pilot.values())).all():
        raise InputError("The data are too large or too small to square. Change their units.")
    compress = bool(first_order.is_precise(result, sums, known)[0])
    return exact.fit(model, paths, used, known, pilot, compress)
