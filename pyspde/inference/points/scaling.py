"""Whether increments grow with their lag as they do under white noise."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from ...arrays import Floats
from ...errors import InputError
from .moments import Moment, covariances

# In standard errors: a misfit that widens the intervals, and one that is refused.
_DOUBTFUL, _REFUSED = 3.0, 4.5
# A misfit below this only widens them, however sure it is.
_SLIGHT = 0.02
# Measurement noise or lost modes move the shorter lag's sum by this many times the misfit.
_LEVERAGE = 3.5


@dataclass(frozen=True)
class Comparison:
    """`misfit` is the log of the longer lag's sum over the shorter's, less what is expected."""

    short: Moment
    misfit: float
    stderr: float

    @classmethod
    def of(cls, short: Moment, long: Moment, points: Floats, kurtosis: float) -> Comparison:
        """At the first of `points`."""
        misfit = float(long.residuals(points)[0] - short.residuals(points)[0])
        contrast = np.array([-1, 1])
        variance = contrast @ covariances([short, long], math.exp(points[0, 1])) @ contrast
        return cls(short, misfit, math.sqrt(kurtosis * max(variance, 1e-30)))

    @property
    def score(self) -> float:
        return abs(self.misfit) / self.stderr

    @property
    def doubt(self) -> float:
        """An error to add to the sums' own, so that a 95% interval reaches the likely bias."""
        return _LEVERAGE * abs(self.misfit) / 2 if self.score > _DOUBTFUL else 0.0

    def __str__(self) -> str:
        axis = "time" if self.short.increment.lag else "space"
        return (
            f"Doubling the lag in {axis} gives squared increments {math.exp(self.misfit):.3g} "
            f"times what white noise would ({self.score:.1f} standard errors off)."
        )

    def require(self) -> None:
        if self.score < _REFUSED or abs(self.misfit) < _SLIGHT:
            return
        if self.misfit > 0:
            raise InputError(
                f"The data are too smooth for this method. {self} The noise may be coloured, the "
                "sensors may average, or a simulation may lack its high modes. Keep fewer frames "
                'or places, or use method = "sensors" with their `width`, or "likelihood".'
            )
        raise InputError(
            f"The data are too coarse or too noisy for this method. {self} Sample more finely, or "
            'use method = "sensors", which allows for measurement noise and for any step.'
        )


def widening(misfits: Floats, errors: Floats, fitted: int, remedy: str) -> tuple[float, list[str]]:
    """What to multiply a likelihood's covariance by, and a note, from independent `misfits` of
    its residuals that should be zero. A large misfit is refused."""
    statistic, df = float(np.sum((misfits / errors) ** 2)), max(misfits.size - fitted / 2, 1)
    score = -ndtri(chdtrc(df, statistic) / 2)
    if score < _DOUBTFUL:
        return 1.0, []
    worst = np.unravel_index(np.argmax(abs(misfits / errors)), misfits.shape)
    finding = (
        f"The residuals are not white noise: a variance or a correlation is off by "
        f"{abs(misfits[worst]):.2g}, which is {abs(misfits / errors)[worst]:.1f} standard errors."
    )
    if score > _REFUSED and abs(misfits[worst]) > 2.5 * _SLIGHT:
        raise InputError(f"The data do not follow this model. {finding} {remedy}")
    return statistic - df + 1, [f"{finding} The intervals are widened for it."]
