"""Local measurements, after Altmeyer and Reiss, and Altmeyer, Tiepner and Wahl.

With X = (u, K) and Z = (u, A* K), dX = parameters . Z dt + noise, whatever the walls and the rest
of the field do. Ito sums of this are biased by the step. Here the integral of Z over two steps is
Simpson's, and Z at their start is the instrument, which leaves a bias of fourth order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ... import checks, continuum, fields
from ...arrays import Floats
from ...basis import AXES, Basis
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...path import COMPLETE, Path
from ...readings import Readings
from ..fit import NO_NOISE, Estimates, Fit, inverted
from ..method import Method
from .increments import Axis
from .method import Answer, as_fit, each, stacked
from .windows import Bumps, Meter, filled_share, images

LEAST_FRAMES = 40
# The share of a measurement that a step renews: what the radius aims at, and what is refused.
_RENEWAL, _MOST_RENEWAL = 0.35, 1.0
# The least radius times the last wavenumber, over the bump's smoothness + 1. Sums over cells need
# the kernel's derivatives resolved too.
_RADIUS_FOR_MODES, _RADIUS_FOR_CELLS = 1.25, 2
_BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class _Source:
    """`block` gives frames (frame, x, y): of values on `axes`, or of coefficients in `basis`.

    If `is_clean`, they hold no aliasing and no measurement noise.
    """

    times: Floats
    block: Callable[[slice], Floats]
    basis: Basis
    axes: Sequence[Floats] | None
    is_clean: bool

    @property
    def extents(self) -> list[tuple[float, float]]:
        if self.axes is None:
            return [(0.0, length) for length in self.basis.lengths]
        return [(axis[0], axis[-1]) for axis in self.axes]

    @property
    def shape(self) -> list[int]:
        return list(self.basis.modes) if self.axes is None else [len(axis) for axis in self.axes]


class LocalMeasurements(Method):
    """`radius` is each kernel's reach: by default the least that the grid and the step allow.

    Centres are `spacing` apart, by default one radius. At twice that, supports are disjoint.
    `region` gives (low, high) on each axis.
    """

    name = "local_measurements"

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        radius: float | None = None,
        spacing: float | None = None,
        region: Any = None,
    ) -> None:
        super().__init__(model, known)
        if model.basis.dimension > 2 or not model.derived(continuum.has_laplacian):
            raise InputError(
                'method = "local_measurements" is for diffusion on one or two axes. '
                'Use "likelihood".'
            )
        self.radius = None if radius is None else checks.positive("radius", radius)
        self.spacing = None if spacing is None else checks.positive("spacing", spacing)
        self.region = np.tile([-np.inf, np.inf], (model.basis.dimension, 1))
        if region is not None:
            given = np.atleast_2d(checks.finite_array("region", region))
            if given.shape != self.region.shape:
                raise InputError(
                    f"region = {region} is not a [low, high] for each axis. Give that."
                )
            self.region = given
        gamma = known.get("gamma", model.gamma)
        if gamma is None:
            self.names = tuple(name for name in self.names if name not in ("gamma", "sigma"))
        # So many Laplacians in the kernel make its noise as local as white noise is.
        self.power = min(math.ceil(1 if gamma is None else gamma), 3)
        self.smoothness = 6 + 2 * self.power
        self.images = images(model, self.power)
        self.drift = [name for name in model.terms if name not in known]

    def __call__(self, data: Any) -> Fit:
        if not self.names:
            raise InputError("known leaves nothing that local measurements can estimate.")
        return as_fit(self, _Fitter(self, self._source(data)).answer())

    def keeps(self, design: Design) -> Any:
        if design.paths > 1:
            raise InputError('method = "local_measurements" takes one path. Leave out paths.')
        return "path" if design.settings.get("points") is None else "points"

    def batch(self, kept: Readings) -> Estimates:
        def answer(values: Floats) -> Answer:
            source = self._on_grid(kept.times, values, [kept.positions], is_clean=False)
            return _Fitter(self, source).answer()

        return stacked(self, each(answer, kept.values))

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = super().cost(design)
        return 0.02 + 2 * seconds, memory / 3

    def _source(self, data: Any) -> _Source:
        basis = self.model.basis
        if isinstance(data, Path):
            own = data.basis
            own.locate(basis.with_modes(np.minimum(basis.modes, own.modes).tolist()))
            order = np.zeros(math.prod(own.modes), np.int64)
            order[own.places] = np.arange(own.size)

            def block(frames: slice) -> Floats:
                array = data.coefficients[frames].take(order, axis=1)
                array[:, : len(order) - own.size] = 0
                return array.reshape(-1, *own.modes)

            return _Source(data.times, block, own, None, is_clean=True)
        if not fields.is_labelled(data):
            raise InputError(
                f"Cannot estimate from {type(data).__name__}. Give one Path, or one DataArray with "
                "coordinates time, x and y."
            )
        field = fields.arranged(data, ("time", *AXES[: basis.dimension]))
        times, axes = fields.seconds(field["time"].values), fields.positions(field, basis.dimension)
        return self._on_grid(times, field.values, axes, is_clean=COMPLETE in field.attrs)

    def _on_grid(
        self, times: Floats, values: Any, axes: Sequence[Floats], *, is_clean: bool
    ) -> _Source:
        basis, modes = self.model.basis, []
        for name, axis, length in zip(AXES, axes, basis.lengths, strict=False):
            even = np.linspace(axis[0], axis[-1], len(axis))
            if (
                axis.ndim > 1
                or len(axis) < 8
                or abs(axis - even).max() > 0.02 * (even[1] - even[0])
            ):
                raise InputError(
                    f"Local measurements need a fine and even grid along {name}. For scattered "
                    'points on one axis, use method = "sensors" or "double_increments".'
                )
            if min(axis[0], length - axis[-1]) < -1e-6 * length:
                raise InputError(
                    f"{name} runs from {axis[0]:g} to {axis[-1]:g}, outside the basis's 0 to "
                    f"{length:g}. Shift it to the basis's frame, or change the lengths."
                )
            modes.append(math.ceil(length / (even[1] - even[0])) + 1)
        if (np.diff(times) <= 0).any():
            raise InputError("A time comes twice. Drop one of its frames.")

        def block(frames: slice) -> Floats:
            return checks.real_array("The field", values[frames])

        axes = [np.linspace(axis[0], axis[-1], len(axis)) for axis in axes]
        return _Source(times, block, basis.with_modes(modes), axes, is_clean)


class _Fitter:
    def __init__(self, method: LocalMeasurements, source: _Source) -> None:
        self.method, self.source = method, source
        if len(source.times) < LEAST_FRAMES:
            raise InputError(
                f"Local measurements need {LEAST_FRAMES} or more frames for their standard errors, "
                f"and the data hold {len(source.times)}. Give more."
            )
        self.step = Axis(source.times).step
        low, high = np.transpose(source.extents)
        self.ends = np.maximum(low, method.region[:, 0]), np.minimum(high, method.region[:, 1])
        self.widest = float(np.min(self.ends[1] - self.ends[0])) / 2
        finest = min(source.basis.wavenumbers(axis)[-1] for axis in range(len(low)))
        size = (method.smoothness + 1) / max(finest, 1e-300)
        least = _RADIUS_FOR_MODES * size
        if source.axes is not None:
            frames = source.block(slice(-2 - 2**16 // math.prod(source.shape), None))
            least = max(_RADIUS_FOR_CELLS * size, least / filled_share(frames, 2 * method.power))
        self.radius = method.radius or least
        if not least <= self.radius <= self.widest:
            raise InputError(
                f"A kernel's radius must be {least:.3g} or more for these data to resolve it, and "
                f"{self.widest:.3g} or less to fit in the region. Give a finer grid or more modes, "
                "a wider region or another radius."
            )

    def _bumps(self) -> list[Bumps]:
        spacing, smoothness = self.method.spacing or self.radius, self.method.smoothness
        return [
            Bumps.across(*ends, self.radius, spacing, smoothness)
            for ends in zip(*self.ends, strict=True)
        ]

    def _measured(self, names: Sequence[str], first: int = 0) -> Floats:
        """(frame, name, kernel), from frame `first` on. It is NaN where a kernel has a gap."""
        source, method, bumps = self.source, self.method, self._bumps()
        makers: list[Callable[[Any], Floats]]
        if source.axes is None:
            makers = [each.on_modes(source.basis, axis) for axis, each in enumerate(bumps)]
        else:
            degree = 2 * method.power + 3
            makers = [each.on_cells(x, degree) for each, x in zip(bumps, source.axes, strict=True)]
        meter, count = Meter([method.images[name] for name in names], makers), len(source.times)
        checks.fits_in_memory(
            40 * count * len(names) * meter.kernels,
            f"Measuring {meter.kernels:,} kernels in {count:,} frames",
            "Give a larger radius or spacing, or a smaller region.",
        )
        result = np.empty((count - first, len(names), meter.kernels))
        rows, gauge = max(1, _BLOCK_VALUES // math.prod(source.shape)), None
        for start in range(0, len(result), rows):
            frames, out = (
                source.block(slice(first + start, first + start + rows)),
                result[start:][:rows],
            )
            out[:] = meter(frames)
            if not np.isfinite(out).all():
                gaps, nothing = ~np.isfinite(frames), list[Any]([None] * len(makers))
                gauge = gauge or Meter([[(1, tuple(nothing))]], makers)
                out[:] = np.where(gauge(gaps * 1.0) > 0, np.nan, meter(np.where(gaps, 0, frames)))
        return result * source.basis.height if source.axes is None else result

    def _renewal(self, series: Floats) -> float:
        """-log of the correlation over one step."""
        before, after = series[:-1], series[1:]
        total = np.nansum(before**2 + after**2)
        if not total:
            raise InputError(f"{NO_NOISE} Each kernel needs all its cells, without gaps.")
        if not np.isfinite(total):
            raise InputError("The data are too large to square. Change their units.")
        return -math.log(max(1 - np.nansum((after - before) ** 2) / total, 1e-3))

    def _choose_radius(self) -> None:
        while self.method.radius is None and self.radius < self.widest:
            kernels = math.prod(len(bumps.centres) for bumps in self._bumps())
            first = max(len(self.source.times) - 4 - 20_000 // kernels, 0)
            renewal = self._renewal(self._measured(["diffusivity"], first))
            if renewal <= _RENEWAL:
                return
            self.radius = min(self.radius * 1.1 * math.sqrt(renewal / _RENEWAL), self.widest)

    @cached_property
    def _windows(self) -> tuple[Floats, Floats]:
        """For each pair of steps: the second one's length, and Simpson's weights, or NaN."""
        steps = np.diff(self.source.times)
        steps[abs(np.log(steps / self.step)) > math.log(2.5)] = np.nan
        left, right = steps[:-1], steps[1:]
        whole = left + right
        return right, whole / 6 * [2 - right / left, whole**2 / (left * right), 2 - left / right]

    def answer(self) -> Answer:
        method, terms = self.method, list(self.method.model.terms)
        self._choose_radius()
        measured = self._measured(["", *terms])
        renewal = self._renewal(measured[:, 1 + terms.index("diffusivity")])
        if renewal > _MOST_RENEWAL:
            raise InputError(
                f"The data are too coarse in time, or too noisy, for kernels of radius "
                f"{self.radius:.3g}: a measurement keeps {math.exp(-renewal):.0%} of itself over a "
                'step. Sample more often, give a larger radius, or use method = "likelihood".'
            )
        # (window, [change of X, integral of each Z], kernel)
        second, weights = self._windows
        sides: Any = sum(w[:, None, None] * measured[i:][: len(w)] for i, w in enumerate(weights))
        sides[:, 0] = measured[2:, 0] - measured[:-2, 0]
        is_seen = np.isfinite(sides[:, 1])
        sides = np.where(is_seen[:, None], sides, 0)
        free = [1 + terms.index(name) for name in method.drift]
        instruments = np.nan_to_num(measured[:, free], copy=False)
        factors = np.array([1, *(-method.known.get(name, 0.0) for name in terms)])

        # A frame's own noise and aliasing would tie the instrument to the change that starts there.
        delay = int(not self.source.is_clean)
        values, influences = self._regress(instruments, sides, factors, free, delay)
        if delay and free:
            self._compare(values, influences, *self._regress(instruments, sides, factors, free, 2))
        factors[free] = -values
        if "sigma" in method.names:
            drift = dict(zip(terms, -factors[1:], strict=True))
            grams = sides[:-1] @ sides[1:].mT
            grams = (grams + grams.mT) / 2
            sizes = np.nan_to_num(second[:-1]) * np.sum(is_seen[:-1] & is_seen[1:], axis=1)
            sizes *= self._noise({**method.known, **drift})
            squares = grams @ factors @ factors
            variance = squares.sum() / sizes.sum()
            if not variance > 0:
                raise InputError(f"The data show no noise at the kernels' scale. {_SMOOTH}")
            own = np.append(squares - variance * sizes, 0)
            own -= 2 * influences @ (grams.sum(axis=0) @ factors)[free]
            values = np.append(values, math.sqrt(variance))
            influences = np.column_stack([influences, own / (2 * sizes.sum() * values[-1])])
        covariance = _long_run(influences, 2 + delay)
        # What Simpson's rule may leave.
        covariance += np.diag((values * renewal**4 / 20) ** 2)
        note = f"{measured.shape[2]:,} kernels of radius {self.radius:.3g} were used."
        return Answer(values, covariance, notes=[note])

    def _regress(
        self, instruments: Floats, sides: Floats, factors: Floats, free: list[int], delay: int
    ) -> tuple[Floats, Floats]:
        """The drift's parameters, and (window, parameter) each window's part in their error."""
        products = np.zeros((len(sides), len(free), len(factors)))
        products[delay:] = instruments[: len(sides) - delay] @ sides[delay:].mT
        totals = products.sum(axis=0)
        if problems := inverted(
            np.tensordot(sides[:, free], sides[:, free], ((0, 2), (0, 2)))[None], self.method.drift
        )[1]:
            raise InputError(problems[0])
        inverse = np.linalg.inv(totals[:, free])
        values = inverse @ totals @ factors
        return values, (products @ factors - products[:, :, free] @ values) @ inverse.T

    def _compare(self, values: Floats, influences: Floats, later: Floats, others: Floats) -> None:
        """Refuse if an instrument one frame earlier tells another story."""
        gaps, errors = abs(later - values), np.sqrt(_long_run(others - influences, 4).diagonal())
        own = np.sqrt(_long_run(influences, 3).diagonal())
        if ((gaps > 5 * errors) & (gaps > own / 2) & (gaps > 0.01 * abs(values))).any():
            raise InputError(
                "The estimates change with the lag, so the data do not follow this equation at the "
                "kernels' scale. If the grid is too coarse to hold all the field's detail, keep "
                'fewer frames, so that what it misses is new in each; or use method = "variation".'
            )

    def _noise(self, values: Mapping[str, float]) -> float:
        """For each unit of time, what two overlapping windows' residuals share at sigma = 1."""
        method, basis = self.method, self.source.basis
        model, squares = method.model, []
        for axis, bumps in enumerate(self._bumps()):
            shares = np.mean(basis.functions(axis, bumps.centres) ** 2, axis=0)
            squares.append(shares * bumps.transform(basis.wavenumbers(axis)) ** 2)
        weights = basis.from_array(np.asarray(math.prod(np.ix_(*squares))))
        plain = Model(
            basis,
            {"diffusivity": model.terms["diffusivity"]},
            gamma=model.gamma,
            amplitudes=model.amplitudes,
        )
        weights *= (
            model.basis.height * plain.spectrum(values) * basis.eigenvalues**method.power
        ) ** 2
        rates = self.step * np.maximum(values["diffusivity"] * basis.eigenvalues, 1e-9 / self.step)
        rule = [rates / 3 - 1, 4 * rates / 3, rates / 3 + 1]
        lost = [np.expm1(-lag * rates) for lag in range(4)]
        shared = sum(
            a * b * lost[abs(i - j - 1)] for i, a in enumerate(rule) for j, b in enumerate(rule)
        )
        return float(weights @ (shared / (2 * rates) + 2 * rates))


def _long_run(influences: Floats, lags: int) -> Floats:
    """The covariance of a sum whose terms are independent beyond so many lags."""
    own = influences.T @ influences
    total = own.copy()
    for lag in range(1, lags):
        cross = influences[lag:].T @ influences[:-lag]
        total += cross + cross.T
    # Few frames can make it negative by chance.
    root = np.sqrt(np.maximum(own.diagonal(), 1e-300))
    sizes, directions = np.linalg.eigh(total / np.outer(root, root))
    total = directions * np.maximum(sizes, 0.02) @ directions.T * np.outer(root, root)
    return np.asarray(total * (1 + 4 * lags / len(influences)))


_SMOOTH = "Give sigma in `known`, or a larger radius."
