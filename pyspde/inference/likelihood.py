"""Maximum likelihood by the cheapest route whose bias is under a tenth of a standard error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..path import Frames, Path
from ..small_steps import LARGEST_TURN, SmallSteps, clean_modes, enough_clean
from ..sums import Sums
from ..transition import SPARSE_BLOCK, Blocks
from . import exact, first_order
from .fit import NO_NOISE, Estimates, Fit
from .method import Method, predicted_by_information
from .records import as_paths, as_sums

_SLOW_BLOCK = 500
# Entries of the transition matrices, and values of the frames, that are fitted together.
_STACK_ENTRIES, _STACK_VALUES = 2**16, 2**20
_OUT_OF_RANGE = "The data are too large or too small to square. Change their units."


class Likelihood(Method):
    name = "likelihood"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.require_terms()

    def __call__(self, data: Any) -> Fit:
        model = self.model
        if isinstance(data, Sums):
            result = self.batch(as_sums(model, data))
            if np.any(result.unsettled) and not result.problems:
                raise InputError(
                    f"Sums over steps of {data.steps.max():g} would give a biased estimate for "
                    "this flow and noise. Estimate from the path that `simulate` returns, or use "
                    "a smaller dt."
                )
            return self.as_fit(result)
        paths = as_paths(model, data, widen=bool(model.couplings))
        wide = model.on(paths[0].basis)
        used = np.zeros(wide.basis.size, bool)
        used[wide.basis.locate(model.basis)] = True
        return self.as_fit(from_paths(wide, paths, used, self.known))

    def keeps(self, design: Design) -> str:
        """Sums where they are likely to do. Replications where they do not are run again."""
        model = self.model
        if not model.couplings or design.varying:
            return "sums"
        used = np.ones(model.basis.size, bool)
        values = {name: np.array([value]) for name, value in design.parameters.items()}
        strengths = np.array([[abs(design.parameters[name]) for name in model.couplings]])
        turn = model.derived(SmallSteps).turn(values, strengths, design.step)[0]
        clean = clean_modes(model, used, design.complete)
        if turn <= LARGEST_TURN and enough_clean(model, used, clean):
            return "sums"
        model.derived(Blocks).require_dense(
            f"At dt = {design.settings['dt']:g} the fit needs the exact transition, which",
            "Use fewer modes or a smaller dt.",
        )
        return "path"

    def together(self, design: Design) -> int:
        size = self.model.derived(Blocks).sizes.max()
        if not design.complete or size >= SPARSE_BLOCK:
            return 0
        values = design.paths * (design.frames + 1) * self.model.basis.size
        return int(min(_STACK_ENTRIES / size**2, _STACK_VALUES / values))

    def batch(self, kept: Sums | Frames) -> Estimates:
        if isinstance(kept, Frames):
            return from_frames(self.model, kept, self.known)
        result, stands = from_sums(kept, np.ones(self.model.basis.size, bool), self.known)
        result.unsettled = ~stands
        return result

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        return predicted_by_information(self, design, "likelihood")

    def cost(self, design: Design) -> tuple[float, float]:
        if self.keeps(design) == "sums":
            return 2e-6 + 1e-7 * self.model.basis.size, 2**23
        sizes = self.model.derived(Blocks).sizes
        seconds = float(np.sum(5e-3 + 1e-6 * sizes**2 + 1e-9 * sizes**3))
        return seconds, super().cost(design)[1] + 120 * sizes.max() ** 2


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


def _pilot(result: Estimates, sums: Sums, known: Mapping[str, float]) -> dict[str, Floats]:
    pilot = result.columns(known)
    # A path without noise leaves residuals that the sums cannot resolve.
    least = 1e-8 * np.sqrt(sums.product(-1, -1).mean(axis=(1, 2)) / sums.duration)
    return pilot | {"sigma": np.where(pilot["sigma"] > 0, pilot["sigma"], least)}


def from_paths(
    model: Model, paths: Sequence[Path], used: Mask, known: Mapping[str, float]
) -> Estimates:
    sums = Sums.of(model, paths)
    result, stands = from_sums(sums, used, known, paths)
    if stands[0] or result.problems.get(0) == NO_NOISE:
        return result
    pilot = {name: float(column[0]) for name, column in _pilot(result, sums, known).items()}
    if not np.isfinite(list(pilot.values())).all():
        raise InputError(_OUT_OF_RANGE)
    compress = bool(first_order.is_precise(result, sums, known)[0])
    return exact.fit(model, paths, used, known, pilot, compress)


def from_frames(model: Model, frames: Frames, known: Mapping[str, float]) -> Estimates:
    """`from_paths` for many complete replications at once."""

    def pooled(rows: Ints | slice) -> list[Frames]:
        stacks = (frames.coefficients[k :: frames.paths][rows] for k in range(frames.paths))
        return [Frames(frames.times, stack, complete=True) for stack in stacks]

    sums, used = Sums.of(model, pooled(slice(None))), np.ones(model.basis.size, bool)
    result, stands = from_sums(sums, used, known)
    stands[[row for row, problem in result.problems.items() if problem == NO_NOISE]] = True
    pilot, is_precise = _pilot(result, sums, known), first_order.is_precise(result, sums, known)
    is_finite = np.isfinite(list(pilot.values())).all(axis=0)
    result.problems |= dict.fromkeys(np.flatnonzero(~stands & ~is_finite).tolist(), _OUT_OF_RANGE)
    for compress in True, False:
        if (rows := np.flatnonzero(~stands & is_finite & (is_precise == compress))).size:
            start = {name: column[rows] for name, column in pilot.items()}
            result.put(rows, exact.fit(model, pooled(rows), used, known, start, compress))
    return result
