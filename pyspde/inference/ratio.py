"""The most powerful test between two values of a drift parameter, after Cialenco and Xu."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks, spectral
from ..arrays import Floats
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..ratio_law import Chain, RatioLaw
from ..sums import Sums
from . import first_order, ito
from .fit import Estimates, Fit
from .method import FORMS, Method, constant_parameters, predicted_by_information
from .records import as_frames, as_sums, frame_sums, require_even_design, uneven


@dataclass(frozen=True, repr=False, eq=False)
class RatioTest(Fit):
    """The default fit, and a test that rejects where `statistic`, ln L, reaches `threshold`.

    `pvalue`, `size` and `power` are exact, given the first frame.
    """

    null: float
    alternative: float
    statistic: float
    threshold: float
    pvalue: float
    size: float
    power: float

    @property
    def rejected(self) -> bool:
        return self.statistic >= self.threshold

    def __repr__(self) -> str:
        chance = f"p = {self.pvalue:.3g}" if self.pvalue > 1e-8 else "p < 1e-8"
        return (
            f"{super().__repr__()}\n{self.names[0]} = {self.null:g} is "
            f"{'' if self.rejected else 'not '}rejected for {self.alternative:g}: {chance}.\n"
            f"ln L = {self.statistic:.4g}, threshold {self.threshold:.4g}, "
            f"size {self.size:.4f}, power {self.power:.4f}"
        )


class LikelihoodRatio(Method):
    """`threshold` is "exact", or the approximation for "large_n" (with `delta`) or "large_t".

    The published form takes the record for continuous, with ln L from Ito's formula.
    """

    name = "likelihood_ratio"

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        null: float,
        alternative: float,
        level: float = 0.05,
        threshold: str = "exact",
        delta: float = 0.0,
        form: str = "corrected",
    ) -> None:
        super().__init__(model, known)
        self.require_known("gamma", "sigma")
        self.require_terms()
        self.parameter = self.drift_parameter(only=True)
        self.pair = checks.number("null", null), checks.number("alternative", alternative)
        self.hypotheses = [model.checked({**known, self.parameter: value}) for value in self.pair]
        if math.isclose(null, alternative, rel_tol=1e-9):
            raise InputError(f"null and alternative are both {null:g}. Give two different values.")
        if not 1e-6 <= (level := checks.number("level", level)) <= 0.5:
            raise InputError(f"level = {level} is out of range. Give from 1e-6 to 0.5.")
        self.level, self.delta = level, checks.number("delta", delta)
        self.kind = checks.choice("threshold", threshold, ("exact", "large_n", "large_t"))
        if self.kind != "exact" and model.diagonal(self.hypotheses[0]).max() >= 0:
            raise InputError(
                f'threshold = "{threshold}" needs every mode to decay under the null. Use "exact".'
            )
        self.is_corrected = checks.choice("form", form, FORMS) == "corrected"
        self._latest: tuple[bytes, float] = b"", math.nan

    def _law(
        self, truth: Mapping[str, float], step: float, count: int, paths: int, starts: Floats
    ) -> RatioLaw:
        if not self.is_corrected:
            # Steps this short differ from continuous observation by about a millionth.
            rate = max(abs(self.model.diagonal(values)).max() for values in self.hypotheses)
            pieces = math.ceil(1e6 * max(rate * step, 1 / count))
            step, count = step / pieces, count * pieces
        chains = (Chain(self.model, values, step) for values in (truth, *self.hypotheses))
        first, null, alternative = chains
        return RatioLaw(first, null, alternative, count, paths, starts)

    def _threshold(self, step: float, count: int, paths: int, starts: Floats) -> float:
        key, latest = np.append(starts, (step, count, paths)).tobytes(), self._latest
        if key != latest[0]:
            law = self._law(self.hypotheses[0], step, count, paths, starts)
            correction = self.delta / math.sqrt(abs(self.model.diagonals[self.parameter]).sum())
            self._latest = latest = key, law.threshold(self.level, self.kind, correction)
        return latest[1]

    def _statistic(self, sums: Sums) -> Floats:
        step = float(sums.steps[0])
        if not self.is_corrected:
            noise = (self.known["sigma"] * self.model.spectrum(self.known)) ** 2
            uu, ud, _ = ito.by_formula(sums, noise[None]).products[:, 0].swapaxes(0, 1)
            old, new = (self.model.diagonal(values) for values in self.hypotheses)
            return np.asarray(((new - old) * (ud - (new + old) / 2 * step * uu) / noise).sum(1))
        uu, ud, dd = sums.products[:, 0].swapaxes(0, 1)
        null, other = (Chain(self.model, values, step) for values in self.hypotheses)
        squares = [(dd - c.change * (2 * ud - c.change * uu)) / c.variance for c in (null, other)]
        logs = sums.counts[0] * np.log(other.variance / null.variance)
        return np.asarray((squares[0] - squares[1] - logs).sum(1) / 2)

    def _fit(self, sums: Sums) -> Estimates:
        everything = np.ones(self.model.basis.size, bool)
        return first_order.fit(sums, everything, everything, self.known)

    def __call__(self, data: Any) -> RatioTest:
        if not isinstance(data, Sums):
            data = frame_sums(self.model, as_frames(self.model, data, self.name))
        if len((sums := as_sums(self.model, data)).steps) > 1:
            raise uneven(self.name)
        record = (*_shape(sums), sums.starts[0])
        statistic, threshold = float(self._statistic(sums)[0]), self._threshold(*record)
        null, alternative = (self._law(values, *record) for values in self.hypotheses)
        return RatioTest(
            **vars(self.as_fit(self._fit(sums))),
            null=self.pair[0],
            alternative=self.pair[1],
            statistic=statistic,
            threshold=threshold,
            pvalue=null.exceeds(statistic),
            size=null.exceeds(threshold),
            power=alternative.exceeds(threshold),
        )

    def keeps(self, design: Design) -> str:
        require_even_design(design, self.name)
        if constant_parameters(design) is None:
            raise InputError("A test's size and power need constant parameters, and sigma above 0.")
        is_null = design.parameters[self.parameter] == self.pair[0]
        self.names = (self.parameter, "size" if is_null else "power")
        return "sums"

    def batch(self, kept: Sums) -> Estimates:
        result = self._fit(kept)
        shared = kept.starts[:1] if (kept.starts == kept.starts[0]).all() else kept.starts
        thresholds = [self._threshold(*_shape(kept), starts) for starts in shared]
        result.values = np.column_stack([result.values, self._statistic(kept) >= thresholds])
        result.covariance = np.pad(
            result.covariance, [(0, 0), (0, 1), (0, 1)], constant_values=np.nan
        )
        return result

    def targets(self, design: Design) -> Mapping[str, float]:
        """With the chance of rejection. A stationary start is put at its mean square."""
        starts = spectral.start_squares(
            self.model, design.parameters, design.settings.get("initial")
        )
        record = design.step, design.frames, design.paths, design.paths * starts
        chance = self._law(design.parameters, *record).exceeds(self._threshold(*record))
        return {**design.parameters, self.names[1]: round(chance, 8)}

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        chance = self.targets(design)[self.names[1]]
        errors = predicted_by_information(self, design, "likelihood")
        return {**errors, self.names[1]: math.sqrt(chance * (1 - chance))}

    def cost(self, design: Design) -> tuple[float, float]:
        return 3e-6 + 2e-7 * self.model.basis.size, 2**23 + 2e4 * self.model.basis.size


def _shape(sums: Sums) -> tuple[float, int, int]:
    return float(sums.steps[0]), round(sums.counts[0] / sums.paths), sums.paths
