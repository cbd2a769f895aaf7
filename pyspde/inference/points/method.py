"""What the methods for values at points share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import continuum, places
from ...arrays import Floats
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...readings import Readings
from ..fit import Estimate, Estimates, Fit, Interval, Test
from ..method import Method
from ..records import as_list

NOISE = "measurement_noise"


class Deviation(Estimate):
    """The root of a variance, whose estimate is nearly normal even where it may be zero."""

    @classmethod
    def of(cls, variance: float, error: float) -> Deviation:
        """Its error is the rise that one error of the variance gives, which is finite at zero."""
        return cls(math.sqrt(variance), error / (math.sqrt(variance + error) + math.sqrt(variance)))

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The roots of the variance's interval, cut off at zero."""
        variance = Estimate(self.value**2, self.stderr * (2 * self.value + self.stderr))
        ends = variance.confidence_interval(confidence_level)
        return Interval(*(math.sqrt(max(end, 0)) for end in ends))


@dataclass(frozen=True)
class Answer:
    """One replication's estimates, in the order of the method's `names`."""

    values: Floats
    covariance: Floats
    log_likelihood: float = math.nan
    converged: bool = True
    notes: Sequence[str] = ()
    tests: Mapping[str, Test] = field(default_factory=dict)


@dataclass(frozen=True, repr=False, eq=False)
class PointFit(Fit):
    """With `notes` on what was done to the data or the intervals, and `tests` by name."""

    notes: tuple[str, ...]
    tests: Mapping[str, Test]

    def __getitem__(self, name: str) -> Estimate:
        plain = super().__getitem__(name)
        return Deviation(plain.value, plain.stderr) if name == NOISE else plain

    def __repr__(self) -> str:
        tests = (f"{name}: p = {test.pvalue:.2g}" for name, test in self.tests.items())
        return "\n".join([super().__repr__(), *tests, *self.notes])


def stacked(method: Method, answers: Sequence[Answer | str]) -> Estimates:
    """A text stands for a replication that was refused."""
    count = len(method.names)
    blank = Answer(np.full(count, np.nan), np.full((count, count), np.nan))
    rows = [blank if isinstance(answer, str) else answer for answer in answers]
    return Estimates(
        method.names,
        np.array([row.values for row in rows]),
        np.array([row.covariance for row in rows]),
        np.array([row.log_likelihood for row in rows]),
        np.array([row.converged for row in rows]),
        method.model.basis.size,
        {row: answer for row, answer in enumerate(answers) if isinstance(answer, str)},
    )


def each(answer: Callable[[Any], Answer], replications: Iterable[Any]) -> list[Answer | str]:
    answers: list[Answer | str] = []
    for replication in replications:
        try:
            answers.append(answer(replication))
        except InputError as error:
            answers.append(str(error))
    return answers


def only(method: Method, records: Sequence[Readings]) -> Readings:
    if len(records) > 1:
        raise InputError(
            f'method = "{method.name}" takes one record. Join them along time, or fit each.'
        )
    return records[0]


def as_fit(method: Method, answer: Answer) -> Fit:
    fit = method.as_fit(stacked(method, [answer]))
    return PointFit(**vars(fit), notes=tuple(answer.notes), tests=dict(answer.tests))


class PointMethod(Method):
    """For diffusion on one axis. A subclass defines `answers`."""

    needs_white_noise = True

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        self.length, self.form = model.basis.lengths[0], continuum.form(model)
        self.boundary = "line" if self.form == "line" else model.basis.boundary
        if model.basis.dimension > 1 or (self.needs_white_noise and not continuum.is_white(model)):
            raise InputError(
                f'method = "{self.name}" is for white noise (gamma = 0) on one axis. For other '
                'models use "likelihood" or "local_measurements".'
            )
        if not model.derived(continuum.has_laplacian):
            raise InputError(
                f'method = "{self.name}" needs a term `diffusivity` that multiplies the Laplacian, '
                'as in models.heat. For other models use "likelihood".'
            )
        if known.get("diffusivity") == 0:
            raise InputError("A known diffusivity must be above zero. Give one, or leave it out.")

    def answers(self, records: Sequence[Readings]) -> Sequence[Answer | str]:
        """For each replication, from independent records. A text says why there is none."""
        raise NotImplementedError

    def __call__(self, data: Any) -> Fit:
        records = [Readings.of(record) for record in as_list(data)]
        if not records or not self.names:
            raise InputError("There are no data, or `known` leaves nothing to estimate.")
        for record in records:
            self.require_inside(record.positions, record.width)
        (answer,) = self.answers(records)
        if isinstance(answer, str):
            raise InputError(answer)
        return as_fit(self, answer)

    def require_inside(self, positions: Floats, width: float) -> None:
        first, last = positions[[0, -1]] + width / 2 * np.array([-1, 1])
        if self.boundary != "line" and min(first, self.length - last) < -1e-6 * self.length:
            raise InputError(
                f"The data reach from x = {first:g} to {last:g}, and the model's walls are at 0 "
                f"and {self.length:g}. Shift x, change the basis's length, or use "
                "models.heat_on_line if no wall is near."
            )

    def keeps(self, design: Design) -> Any:
        if design.settings.get("points") is None or design.paths > 1:
            raise InputError(
                f'method = "{self.name}" needs one path at points. Under [simulate], leave out '
                "paths, and give points = 99 or points = [0.25, 0.5]."
            )
        return "points"

    def batch(self, kept: Readings) -> Estimates:
        try:
            return stacked(self, self.answers([kept]))
        except InputError as error:
            return stacked(self, [str(error)] * len(kept.values))

    def planned(self, design: Design) -> Readings:
        """The design's times and places, with no values."""
        width = design.settings.get("width", 0.0)
        positions = places.positions(self.model, design.settings["points"], width)
        times = np.minimum(np.arange(design.frames + 1) * design.step, design.duration)
        return Readings(times, positions, np.empty((0, len(times), len(positions))), width)

    def cost(self, design: Design) -> tuple[float, float]:
        points = places.positions(self.model, design.settings["points"], 0.0)
        values = (design.frames + 1) * len(points)
        return 2e-3 + 3e-9 * values, 8 * values
