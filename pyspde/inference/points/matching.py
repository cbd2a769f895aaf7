"""What the estimators from sums of increments share: match their means, and test their scaling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ... import continuum, profiles
from ...arrays import Floats
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...readings import Readings
from .increments import Grid, Increment
from .method import Answer, PointMethod, each
from .moments import Expectation, Layout, Moment, Record, Search, Walls, covariances
from .scaling import Comparison

LEAST_INCREMENTS = 16
# Diffusion may cross this share of the domain in a step, and the nearest images still suffice.
_LONGEST_REACH = 0.25
_LONGEST_KEPT_AXIS = 10**5


@dataclass
class Equations:
    """The moments to match, and the pairs of lags that test them."""

    moments: list[Moment] = field(default_factory=list)
    tests: list[tuple[Moment, Moment]] = field(default_factory=list)


class Matching(PointMethod):
    """A subclass says which `equations` a record gives, and what they `identify`."""

    # Whether sigma may vary in time, so that its mean square is what is estimated.
    averages = False

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        if continuum.conductions(model):
            raise InputError(
                f'method = "{self.name}" takes the diffusivity to be the same everywhere. '
                'Use "sensors".'
            )
        lacks_constant = self.boundary in ("neumann", "periodic") and not model.basis.constant
        self.walls = Walls(self.boundary, self.length, lacks_constant)
        self.multiplier = continuum.multiplier(model)
        self.density = continuum.noise_density(model)
        self.has_ratio = self.form == "weighted" and "advection" not in known
        self.free = np.array(["sigma" not in known, "diffusivity" not in known, self.has_ratio])
        fitted = ("diffusivity", "sigma", *["advection"] * self.has_ratio)
        self.names = tuple(name for name in self.names if name in fitted)

    def equations(self, record: Record, point: Floats | None) -> Equations:
        """`point` is a first estimate, once there is one."""
        raise NotImplementedError

    def start(self, records: Sequence[Record]) -> float:
        """A diffusivity, by default so small that no wall is felt."""
        grid = records[0].grid
        return 1e-6 * min(grid.space.step, self.length) ** 2 / grid.time.step

    def require_identified(self, ratio: str, joint: str) -> None:
        if self.free[0] and self.free[1]:
            raise InputError(
                f'method = "{self.name}" identifies only {ratio}. Give sigma or diffusivity in '
                f'`known`, or estimate both with method = "{joint}", from several places and times.'
            )

    def require_no_ratio(self) -> None:
        if self.has_ratio:
            raise InputError(
                f'method = "{self.name}" cannot tell sigma from the weight that advection gives '
                'each place. Give advection in `known`, or use method = "double_increments".'
            )

    def answers(self, records: Sequence[Readings]) -> list[Answer | str]:
        if any(record.width for record in records):
            raise InputError(
                f'method = "{self.name}" needs values at single points, and these are means over '
                'a width. Use "sensors".'
            )
        grids = [self._layout(r) for r in records]
        return each(
            lambda values: self._answer(list(map(self._record, grids, values, strict=True))),
            zip(*(record.values for record in records), strict=True),
        )

    def _layout(self, readings: Readings) -> Layout:
        axes = readings.times, readings.positions
        if max(map(len, axes)) > _LONGEST_KEPT_AXIS:
            return Layout(*axes, self.walls, by_duration=self.averages)
        return _kept_layout(*(axis.tobytes() for axis in axes), self.walls, self.averages)

    def _record(self, grid: Layout, values: Floats) -> Record:
        # The first step from a flat start is smaller than the rest, which many places would show.
        is_flat = grid.space.size > 8 < grid.time.size and not np.ptp(values[0])
        return Record(grid, values, self.multiplier, start=int(is_flat))

    def _gathered(self, records: Sequence[Record], point: Floats | None) -> Equations:
        parts = [self.equations(record, point) for record in records]
        return Equations([m for p in parts for m in p.moments], [t for p in parts for t in p.tests])

    def _settle(self, points: Floats) -> Floats:
        known = self.known
        if "sigma" in known:
            points[:, 0] = math.log(known["sigma"] ** 2 * self.density)
        if "diffusivity" in known:
            points[:, 1] = math.log(known["diffusivity"])
        if self.form == "weighted" and "advection" in known:
            points[:, 2] = known["advection"] * np.exp(-points[:, 1])
        return points

    def _answer(self, records: Sequence[Record]) -> Answer:
        equations = self._gathered(records, None)
        self.require_moments(equations.moments)
        extent = max(float(np.ptp(np.nan_to_num(r.grid.space.coordinates))) for r in records)
        search = Search(self.free, self._settle, np.array([1, 1, 1 / (extent or 1)]))
        longest = max(m.increment.lag * m.record.grid.time.step for m in equations.moments)
        highest = math.inf
        if longest and self.boundary != "line":
            highest = math.log((_LONGEST_REACH * self.length) ** 2 / longest)
        start = np.array([0, min(math.log(self.start(records)), highest), 0])
        start = self._first_guess(equations.moments, start, highest)
        unweighted = np.diag([(search.units[2] if m.slope else 1) ** 2 for m in equations.moments])
        point, _ = search.solve(equations.moments, start, unweighted, highest, 0.1)

        equations = self._gathered(records, point)
        moments, points = equations.moments, search.nudged(point)
        kurtosis = self._kurtosis(moments, points)
        comparisons = [Comparison.of(*pair, points, kurtosis) for pair in equations.tests]
        for comparison in comparisons:
            comparison.require()
        if point[1] >= highest:
            is_sparse = any(moment.increment.lag > 2 for moment in moments)
            axis, remedy = ("space", "Add places") if is_sparse else ("time", "Sample more often")
            raise InputError(
                f"The data are too coarse in {axis} for this method: in its lag of {longest:g}, "
                f"diffusion crosses over a quarter of the domain. {remedy}, or use "
                'method = "lattice" or "sensors".'
            )
        errors = kurtosis * covariances(moments, math.exp(point[1]))
        doubtful = max(comparisons, key=lambda comparison: comparison.doubt)
        errors += np.diag([(doubtful.doubt * m.power / 2 * (not m.slope)) ** 2 for m in moments])
        point, spread = search.solve(moments, point, errors, highest, 3e-3)

        duration = float(sum(np.ptp(record.grid.time.coordinates) for record in records))
        results = self._results(search.nudged(point), duration)
        rows = np.array([results[name] for name in self.names])
        slopes = search.slopes(rows)
        notes = [f"{doubtful} The intervals are widened for it."] if doubtful.doubt else []
        if unseen := [n for n in self.model.parameters if n not in {*self.known, *results}]:
            notes.append(f"Small increments say nothing of {' or '.join(unseen)}.")
        return Answer(rows[:, 0], slopes @ spread @ slopes.T, notes=notes)

    def _first_guess(self, moments: Sequence[Moment], start: Floats, highest: float) -> Floats:
        """With a known advection, a tiny diffusivity would weight the places beyond all range."""
        if self.free[1] and self.form == "weighted" and self.known.get("advection"):
            plain = Search(self.free, lambda p: self._settle(p) * [1, 1, 0], np.ones(3))
            start = plain.solve(moments, start, np.eye(len(moments)), highest, 0.1)[0]
        return self._settle(start[None])[0]  # type: ignore[no-any-return]

    def require_moments(self, moments: Sequence[Moment]) -> None:
        """Refuse records that together leave something unidentified."""

    def _kurtosis(self, moments: Sequence[Moment], points: Floats) -> float:
        """What a varying sigma, or heavy tails, multiply all variances by."""
        if self.multiplier is not None:
            return 1.0
        first = moments[0]
        kurtosis = first.kurtosis(points)
        chance = 0 if self.averages else 5 * math.sqrt(8 / 3 / first.sums[0].sum())
        return kurtosis if kurtosis > 1 + chance else 1.0

    def _results(self, points: Floats, duration: float) -> dict[str, Floats]:
        variance, diffusivity = np.exp(points[:, 0]) / self.density, np.exp(points[:, 1])
        results = {
            "diffusivity": diffusivity,
            "sigma": np.sqrt(variance),
            "integrated_volatility": variance * duration,
            "scaled_volatility": variance * duration / np.sqrt(diffusivity),
        }
        if self.form == "weighted":
            results |= {"advection": points[:, 2] * diffusivity, "advection_ratio": points[:, 2]}
        return results

    def _true_point(self, design: Design) -> Floats:
        values = dict(design.parameters)
        if self.averages and callable(values["sigma"]):
            times = (np.arange(2**14) + 0.5) * (design.duration / 2**14)
            squares = profiles.evaluate("sigma", values["sigma"], times) ** 2
            values["sigma"] = math.sqrt(squares.mean())
        values = dict(super().targets(replace(design, parameters=values)))
        variance, diffusivity = values["sigma"] ** 2 * self.density, values["diffusivity"]
        ratio = values["advection"] / diffusivity if self.form == "weighted" else 0
        with np.errstate(divide="ignore"):
            return np.array([*np.log([variance, diffusivity]), ratio])

    def targets(self, design: Design) -> Mapping[str, Any]:
        results = self._results(self._true_point(design)[None], design.duration)
        fixed = {name: value for name, value in design.parameters.items() if not callable(value)}
        return {name: float(value[0]) for name, value in results.items()} | fixed

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        if self.multiplier is not None:
            return {}
        planned = self.planned(design)
        record = Expectation(self._layout(planned), planned.values, None)
        record.point = self._true_point(design)
        try:
            variances = self._answer([record]).covariance.diagonal()
        except InputError:
            return {}
        return dict(zip(self.names, np.sqrt(variances), strict=True))

    def in_time(self, record: Record, increment: Increment, point: Floats | None) -> Moment:
        """At the places that move, and that the walls leave alone if most of them are so."""
        moment = record.kept(increment, lambda: self._moving(record, increment))
        if point is not None and self.boundary in ("dirichlet", "neumann"):
            reach = math.sqrt(math.exp(point[1]) * increment.lag * record.grid.time.step)
            is_near = moment.used & (record.grid.geometry(increment).clearances < reach)
            if 0 < 2 * np.count_nonzero(is_near) < np.count_nonzero(moment.used):
                return replace(moment, used=moment.used & ~is_near)
        return moment

    def _moving(self, record: Record, increment: Increment) -> Moment:
        increment = increment._replace(start=record.start)
        record.add([increment])
        counts, squares = record.sums[increment][:2]
        used = counts > 0
        if self.boundary == "dirichlet" and used.any():
            used &= ~(record.grid.geometry(increment).clearances < 1e-6 * self.length)
            if not used.any():
                raise InputError(
                    "The data lie on the model's walls, where the field is zero. Give x in the "
                    "basis's frame, or use models.heat_on_line."
                )
        _require_enough(counts @ used, "time")
        # Noise that depends on the field may vanish in places, but not in all.
        still, used = used & (squares == 0), used & (squares > 0)
        if not used.any() or (still.any() and self.multiplier is None):
            raise InputError(
                f"The values at x = {record.grid.space.coordinates[still.argmax()]:g} never "
                "change, as no field under noise would do. Leave that sensor out, or give the "
                'model a "dirichlet" wall there.'
            )
        return Moment(record, increment, used)

    def temporal(
        self, record: Record, point: Floats | None, lag: int = 1, order: int = 0
    ) -> tuple[Moment, Moment]:
        """At a lag and at twice that."""
        record.add(Increment(times * lag, order, start=record.start) for times in (1, 2))
        short, long = (self.in_time(record, Increment(k * lag, order), point) for k in (1, 2))
        return short, long

    def spatial(self, record: Record, point: Floats | None) -> Equations:
        """First differences for one instant. Second ones, which no smooth part of the field
        reaches, for several instants or where the first ones show such a part."""
        grid = record.grid
        # The first of several frames may be a given state, and not one that the noise has shaped.
        start = int(grid.time.size > 1)
        orders = (1, 2) if grid.time.size - start == 1 else (2,)
        if point is not None and orders == (2,):
            start = _first_settled_frame(grid, math.exp(point[1]))
        wanted = [Increment(0, order, span, start) for order in orders for span in (1, 2)]
        record.add(wanted)
        moments = [Moment(record, one, record.sums[one][0] > 0) for one in wanted]
        _require_enough(min(moments[0].sums[0].sum(), 2 * moments[-1].sums[0].sum()), "space")
        if not moments[-2].sums[1].any():
            raise InputError("The data are flat or straight along x, so they identify nothing.")
        tests = [(moments[-2], moments[-1])]
        if point is not None and len(orders) == 2:
            points = point[None]
            kurtosis = self._kurtosis(moments, points)
            first = Comparison.of(moments[0], moments[1], points, kurtosis)
            if first.score < 2.5 and not _has_smooth_part(moments[0], points, kurtosis):
                return Equations(moments[:1], tests)
            if first.misfit < -0.2:
                tests.append((moments[0], moments[1]))
        return Equations([moments[-2]], tests)


@lru_cache(maxsize=4)
def _kept_layout(times: bytes, positions: bytes, walls: Walls, by_duration: bool) -> Layout:
    return Layout(np.frombuffer(times), np.frombuffer(positions), walls, by_duration=by_duration)


def _require_enough(count: float, axis: str) -> None:
    if count < LEAST_INCREMENTS:
        other = "spatial_variation" if axis == "time" else "temporal_variation"
        raise InputError(
            f"The data hold {count:.0f} usable increments in {axis}, and this method needs "
            f'{LEAST_INCREMENTS} or more. Give more, or use method = "{other}".'
        )


def _has_smooth_part(short: Moment, points: Floats, kurtosis: float) -> bool:
    """Its share of a squared difference grows with the span, so a long one shows it first."""
    record = short.record
    increment = short.increment._replace(span=max(record.grid.space.size // 10, 2))
    record.add([increment])
    long = Moment(record, increment, record.sums[increment][0] > 0)
    if not long.used.any():
        return False
    comparison = Comparison.of(short, long, points, kurtosis)
    return comparison.misfit > 2 * comparison.stderr


def _first_settled_frame(grid: Grid, diffusivity: float) -> int:
    """After a smooth start, second differences take a few times dx**2 / diffusivity to grow."""
    ages = (grid.time.coordinates[1:] - grid.time.coordinates[0]) * diffusivity / grid.space.step**2
    deficits = np.minimum(0.05 * ages**-1.5, 1)
    left = np.arange(len(ages), 0, -1)
    biases = np.cumsum(deficits[::-1])[::-1] / left
    errors = np.sqrt(3 / (grid.space.size * np.minimum(left, 1 + 8 * (ages[-1] - ages))))
    return 1 + int(np.argmax(np.append(biases[:-1] < errors[:-1] / 5, True)))
