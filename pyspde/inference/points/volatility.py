"""Realized volatility, and the estimators built on it. In all of them sigma may vary in time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...arrays import Floats
from ...errors import InputError
from ...model import Model
from .increments import Increment, classes, shared
from .matching import LEAST_INCREMENTS, Equations, Matching
from .moments import Moment, Record

# Neighbours whose changes have this correlation tell the diffusivity well.
_INFORMATIVE = 0.1


class RealizedVolatility(Matching):
    """The integral of sigma**2 over time, sqrt(pi diffusivity dt) sum(du**2), after Bibinger and
    Trabs. `sigma` is its root mean square. With a known sigma it gives the diffusivity."""

    name = "realized_volatility"
    averages = True

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        if self.name == RealizedVolatility.name:
            self.require_identified("sigma**2 / sqrt(diffusivity)", "double_increments")
        self.names = (*["integrated_volatility"] * int(self.free[0]), *self.names)

    def equations(self, record: Record, point: Floats | None) -> Equations:
        short, long = self.temporal(record, point)
        moments = [short]
        if self.has_ratio and short.used.sum() > 1:
            moments.append(replace(short, slope=True))
        return Equations(moments, [(short, long)])

    def require_moments(self, moments: Sequence[Moment]) -> None:
        if self.has_ratio and not any(moment.slope for moment in moments):
            raise InputError(
                "One place identifies only sigma**2 exp(advection x / diffusivity) / "
                "sqrt(diffusivity). Give two or more places, or advection in `known`."
            )

    def correlation(self, record: Record, lag: int) -> float:
        """Of neighbours' changes over a lag, or 0 if it may be chance."""
        record.add(Increment(lag, order, start=record.start) for order in (0, 1))
        single, double = (self.in_time(record, Increment(lag, order), None) for order in (0, 1))
        own, joint = (record.sums[moment.increment] for moment in (single, double))
        own, joint, used = own[1] / own[0], joint[1] / joint[0], double.used
        left, right = own[:-1][used], own[1:][used]
        correlation = float(np.mean((left + right - joint[used]) / (2 * np.sqrt(left * right))))
        return correlation * (correlation > 3 / math.sqrt(double.sums[0].sum()))

    def diffusivity(self, record: Record, lag: int, correlation: float) -> float:
        """That which gives this `correlation`."""
        space = record.grid.space
        logs, expected = _even_correlations()
        if not space.is_even:
            used = self.in_time(record, Increment(lag, 1), None).used
            gaps = np.diff(space.coordinates)[used] / space.step
            logs, expected = _correlations(*classes(gaps, np.ones(len(gaps))))
        spread = math.exp(np.interp(correlation, expected, logs)) * space.step**2
        return spread / (lag * record.grid.time.step)


def _correlations(gaps: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Logs of diffusivity times lag, and the mean correlation across these gaps at each."""
    logs = np.linspace(2 * math.log(gaps[0]) - 3.5, 2 * math.log(gaps[-1]) + 18, 200)
    return logs, shared(np.exp(logs)[:, None], gaps) @ shares * np.sqrt(np.pi / np.exp(logs))


@cache
def _even_correlations() -> tuple[Floats, Floats]:
    return _correlations(np.ones(1), np.ones(1))


class LogLinear(RealizedVolatility):
    """`advection_ratio` = advection / diffusivity, the slope along x of log sum(du**2), and
    `scaled_volatility`, the integral of sigma**2 over sqrt(diffusivity)."""

    name = "log_linear"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        if not self.has_ratio:
            raise InputError(
                'method = "log_linear" estimates the weight that an unknown advection gives the '
                'noise of models.bibinger_trabs. Use that model, or "realized_volatility".'
            )
        if self.free.all():
            # The diffusivity is then a rough one, for the walls and the standard errors alone.
            self.free[1], self.names = False, ("scaled_volatility",)
        self.names = ("advection_ratio", *self.names)

    def start(self, records: Sequence[Record]) -> float:
        if "scaled_volatility" not in self.names:
            return super().start(records)
        record = max(records, key=lambda record: record.grid.space.size)
        return self.diffusivity(record, 1, self.correlation(record, 1))


class DoubleIncrements(RealizedVolatility):
    """Increments in time of increments in space, beside plain ones, after Hildebrandt and Trabs.

    Their lag is the shortest over which diffusion joins neighbouring places.
    """

    name = "double_increments"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.names = tuple(name for name in self.names if name in model.parameters)

    def _joined(self, record: Record) -> tuple[int, float]:
        return record.kept("joining", lambda: self._joining(record))

    def _joining(self, record: Record) -> tuple[int, float]:
        if record.grid.space.size < 2:
            raise InputError(
                "One place identifies only sigma**2 / sqrt(diffusivity). Give two or more, or use "
                'method = "realized_volatility" with a known diffusivity.'
            )
        lag = 1
        while (correlation := self.correlation(record, lag)) < _INFORMATIVE:
            if (lag := 2 * lag) * LEAST_INCREMENTS > record.grid.time.size:
                raise InputError(
                    "Neighbouring places move independently over this record, which then "
                    "identifies only sigma**2 / sqrt(diffusivity). Give closer places or a longer "
                    'record, or use method = "realized_volatility" with a known diffusivity.'
                )
        return lag, self.diffusivity(record, lag, correlation)

    def start(self, records: Sequence[Record]) -> float:
        return self._joined(records[0])[1]

    def equations(self, record: Record, point: Floats | None) -> Equations:
        record.add(Increment(lag, order, start=record.start) for lag in (1, 2) for order in (0, 1))
        lag, equations = self._joined(record)[0], super().equations(record, point)
        doubles = self.temporal(record, point, lag, order=1)
        equations.moments += doubles
        equations.tests.append(doubles)
        if lag > 1:
            singles = self.temporal(record, point, lag)
            equations.moments.append(singles[0])
            equations.tests.append(singles)
        return equations
