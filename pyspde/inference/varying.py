"""Estimators of a drift parameter that varies in time, after Huebner and Lototsky."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from .. import checks, profiles
from .._kernels import kernels
from ..arrays import Floats
from ..design import Design
from ..errors import InputError
from ..exponentials import exprel
from ..model import Model
from ..path import Frames
from ..sums import Sums, Windows
from . import smoothing
from .curve import Curve
from .fit import Estimates
from .method import FORMS, Method
from .records import as_frames, as_paths, frame_sums, require_even_design
from .windows import Observations, Series, Timeline, legendre

_WINDOWS, _MOST_WINDOWS, _LEAST_WINDOWS, _MOST_TIMES = 128, 2048, 4, 2001


@dataclass(eq=False)
class _Varying(Method):
    """`parameter` varies, by default the first that is unknown, and is estimated at `times`.

    The record is cut into at most so many `windows` of whole steps.
    """

    model: Model
    known: Mapping[str, float]
    _: KW_ONLY
    parameter: str = ""
    times: Sequence[float] | None = None
    windows: int | None = None
    form: str = "corrected"

    def __post_init__(self) -> None:
        super().__init__(self.model, self.known)
        self.require_terms()
        self.is_corrected = checks.choice("form", self.form, FORMS) == "corrected"
        if not self.is_corrected:
            self.require_known("gamma")
        free = [name for name in self.model.terms if name not in self.known]
        self.parameter = checks.choice(
            "unknown drift parameter", self.parameter or self.drift_parameter(), free
        )
        self.constants = tuple(name for name in self.names if name != self.parameter)
        self.wanted = None
        if self.times is not None:
            self.wanted = np.unique([checks.number("times", t) for t in checks.listed(self.times)])
            checks.integer("The number of times", len(self.wanted), most=_MOST_TIMES)
        if self.windows is not None:
            self.windows = checks.integer(
                "windows", self.windows, least=_LEAST_WINDOWS, most=_MOST_WINDOWS
            )

    def _default_windows(self, duration: float) -> int:
        return _WINDOWS

    def _settle(self, frames: int, span: tuple[float, float], count: int) -> None:
        """Fix the steps in a window, and the times: `count` of them, unless they were given."""
        if frames < _LEAST_WINDOWS:
            raise InputError(
                f'method = "{self.name}" needs at least {_LEAST_WINDOWS} steps, and has {frames}. '
                'Give more, or use method = "likelihood".'
            )
        windows = self.windows or self._default_windows(span[1] - span[0])
        self.window = min(-(-frames // windows), frames // _LEAST_WINDOWS)
        self.moments = np.linspace(*span, count) if self.wanted is None else self.wanted
        slack = 1e-9 * (span[1] - span[0])
        if self.moments[0] < span[0] - slack or self.moments[-1] > span[1] + slack:
            raise InputError(
                f"times run from {self.moments[0]:g} to {self.moments[-1]:g}, and the record from "
                f"{span[0]:g} to {span[1]:g}. Give times within it."
            )
        self.moments = self.moments.clip(*span)
        digits = next(
            n
            for n in range(6, 18)
            if len({f"{t:.{n}g}" for t in self.moments}) == len(self.moments)
        )
        self.names = (*(f"{self.parameter}({t:.{digits}g})" for t in self.moments), *self.constants)

    def __call__(self, data: Any) -> Curve:
        paths = as_paths(self.model, data)
        times = np.unique(np.concatenate([path.times for path in paths]))
        self._settle(len(times) - 1, (times[0], times[-1]), 101)
        self.edges = np.append(times[: -1 : self.window], times[-1])
        result, tuning = self._curves(self._kept(paths))
        single = {key: value[0] for key, value in tuning.items()}
        fit = vars(self.as_fit(result))
        return Curve(**fit, parameter=self.parameter, times=self.moments, tuning=single)

    def _kept(self, paths: Any) -> Any:
        return Sums.of(self.model, paths, self.edges)

    def keeps(self, design: Design) -> Any:
        require_even_design(design, self.name)
        self._settle(design.frames, (0, design.duration), 5)
        self.edges = design.step * np.append(
            np.arange(0, design.frames, self.window), design.frames
        )
        return Windows(self.window)

    def batch(self, kept: Any) -> Estimates:
        return self._curves(kept)[0]

    def _curves(self, kept: Any) -> tuple[Estimates, Mapping[str, Any]]:
        raise NotImplementedError

    def _timeline(self, sums: Sums) -> Timeline:
        return Timeline(sums, self.edges, self.parameter, self.known, self.is_corrected)

    def _joined(
        self, values: Floats, covariance: Floats, falls: Floats, others: Estimates
    ) -> Estimates:
        """With the constants, by whose errors the curve `falls`, (replication, time, name)."""
        identity = np.broadcast_to(np.eye(len(others.names)), others.covariance.shape)
        carried = np.concatenate([-falls, identity], axis=1)
        whole = carried @ np.ascontiguousarray(others.covariance) @ carried.swapaxes(1, 2)
        whole[:, : len(self.moments), : len(self.moments)] += covariance
        values, nothing = np.hstack([values, others.values]), np.full(len(values), math.nan)
        return replace(
            others, names=self.names, values=values, covariance=whole, log_likelihood=nothing
        )

    def targets(self, design: Design) -> Mapping[str, Any]:
        rest = {name: value for name, value in design.parameters.items() if name != self.parameter}
        truth = design.parameters[self.parameter]
        curve = (profiles.at(self.parameter, truth, time) for time in self.moments.tolist())
        constants = super().targets(replace(design, parameters=rest))
        return {**constants, **dict(zip(self.names, curve, strict=False))}

    def cost(self, design: Design) -> tuple[float, float]:
        values = len(self.edges) * self.model.basis.size
        return 2e-5 + 3e-8 * values, 80 * values + 80 * len(self.edges) * (len(self.moments) + 5)


@dataclass(eq=False, kw_only=True)
class Sieve(_Varying):
    """The MLE among polynomials with `size` coefficients, by default as many as suit the data."""

    name = "sieve"
    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.size = None if self.size is None else checks.integer("size", self.size, most=100)

    def _default_windows(self, duration: float) -> int:
        return max(_WINDOWS // 2, 10 * self.size) if self.size else _WINDOWS

    def _curves(self, kept: Sums) -> tuple[Estimates, Mapping[str, Any]]:
        sieve = Series(self._timeline(kept), self.size)
        joint, most, others = sieve.joint, sieve.most, len(self.constants)
        shapes = np.zeros((len(self.names), most + others))
        shapes[: len(self.moments), :most] = legendre(self.moments, sieve.timeline.span, most)
        shapes[len(self.moments) :, most:] = np.eye(others)
        values, covariance = (
            (shapes @ joint.values[..., None])[..., 0],
            shapes @ joint.covariance @ shapes.T,
        )
        result = replace(joint, names=self.names, values=values, covariance=covariance)
        # AIC counts the coefficients, not the times.
        result.nuisances = (sieve.sizes - len(self.moments)).astype(float)
        size = int(sieve.sizes[0])
        errors = np.sqrt(joint.covariance[:, range(size), range(size)])
        tuning = {"size": sieve.sizes.tolist(), "coefficients": joint.values[:, :size]}
        return result, tuning | {"coefficient_stderr": errors}


@dataclass(eq=False, kw_only=True)
class Local(_Varying):
    """The MLE near each time, weighted by Epanechnikov's kernel of half-width `bandwidth`.

    It fits a polynomial of `degree`: a line if the bandwidth is given, a parabola if the data
    choose it, and in the published form a level.
    """

    name = "local"
    bandwidth: float | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bandwidth is not None:
            self.bandwidth = checks.positive("bandwidth", self.bandwidth)
        usual = self.is_corrected * (1 + (self.bandwidth is None))
        degree = usual if self.degree is None else self.degree
        self._degree = checks.integer("degree", degree, least=0, most=2)
        self._bandwidths: smoothing.Bandwidths | None = None

    def _default_windows(self, duration: float) -> int:
        needed = 10 * duration / self.bandwidth if self.bandwidth else _WINDOWS
        return math.ceil(min(max(_WINDOWS // 2, needed), _MOST_WINDOWS))

    def _observed(self, kept: Any) -> tuple[Timeline, Observations, Floats]:
        """With each replication's bandwidth."""
        timeline = self._timeline(kept)
        seen = Series(timeline, None, pilot=True).observations()
        return timeline, seen, self._widths(timeline, seen)

    def _widths(self, timeline: Timeline, seen: Observations) -> Floats:
        longest, duration = float(np.diff(timeline.edges).max()), float(np.ptp(timeline.span))
        if self.bandwidth is None:
            if self._bandwidths is None:
                least = 4 * longest
                self._bandwidths = smoothing.Bandwidths(timeline.times, least, max(duration, least))
            return self._bandwidths.best(seen)
        if self.bandwidth < (least := (self._degree + 1) * longest):
            raise InputError(
                f"bandwidth = {self.bandwidth:g} spans too few steps or windows. "
                f"Give at least {least:.3g}."
            )
        return np.full(len(seen.scores), self.bandwidth)

    def _weights(self, places: Floats, seen: Observations, widths: Floats) -> Floats:
        return smoothing.local_weights(places, seen.precisions, self._degree)

    def _curves(self, kept: Any) -> tuple[Estimates, Mapping[str, Any]]:
        timeline, seen, widths = self._observed(kept)
        places = (timeline.times - self.moments[:, None]) / widths[:, None, None]
        weights = self._weights(places, seen, widths)
        covariance = (weights * seen.variances[:, None]) @ weights.swapaxes(1, 2)
        falls = weights @ np.ascontiguousarray(seen.sensitivities)
        values = np.vecdot(weights, seen.scores[:, None])
        tuning = {"bandwidth": widths.tolist(), "degree": [self._degree]}
        return self._joined(values, covariance, falls, seen.others), tuning


@dataclass(eq=False, kw_only=True)
class Kernel(Local):
    """The survey's 2.20, which divides each mode's change by its value, down to a `cutoff`.

    The default cutoff is half of each mode's root mean square. The corrected form divides by the
    weight that the cutoff leaves, and takes little from modes that decay within a step.
    """

    name = "kernel"
    cutoff: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_known("gamma")
        self.cutoff = None if self.cutoff is None else checks.positive("cutoff", self.cutoff)

    def _kept(self, paths: Any) -> Frames:
        return as_frames(self.model, paths, self.name)

    def keeps(self, design: Design) -> str:
        super().keeps(design)
        return "frames"

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = super().cost(design)
        values = design.paths * (design.frames + 1) * self.model.basis.size
        return seconds + 2e-9 * values, memory + 8 * values

    def _observed(self, kept: Frames) -> tuple[Timeline, Observations, Floats]:
        model, paths = self.model, kept.coefficients
        sums = frame_sums(model, kept, self.window)
        timeline = self._timeline(sums)
        sieve, rows = Series(timeline, None, pilot=True), np.arange(len(sums.products))
        cutoffs = np.sqrt(sums.product(0, 0).sum(1) / sums.counts.sum()) / 2
        cutoffs = np.where(cutoffs > 0, self.cutoff or cutoffs, np.inf).repeat(kept.paths, axis=0)
        products = np.zeros((len(paths), *sums.products.shape[1:]))
        kernels.sum_windows(paths.T, self.window, cutoffs.T, products.T)
        xu, xd, xx = np.moveaxis(
            products.reshape(len(rows), kept.paths, *products.shape[1:]).sum(1), 2, 0
        )

        others, curves, step = sieve.others(), sieve.curves(), float(sums.steps[0])
        values = others.columns(self.known) | {self.parameter: curves}
        rates, change, variances, _ = timeline.likelihood.by_mode(values)
        growth = change + 1
        if not self.is_corrected:
            growth, change, variances = 1 + 0 * rates, rates, step * model.spectrum(self.known) ** 2
        term = model.diagonals[self.parameter]
        # A mode that forgets its value within a step adds only noise.
        mean_rates = rates.mean(axis=1, keepdims=True) * self.is_corrected
        shares = np.sign(term) * np.exp(-abs(mean_rates)) / exprel(-2 * abs(mean_rates))
        slopes = step * shares * growth * xu
        precisions = np.vecdot(slopes, term)
        scores = precisions * curves + np.vecdot(xd - change * xu, shares)
        scatter = np.vecdot(xx * variances, shares**2) * values["sigma"][:, None] ** 2
        shared = np.zeros((*scores.shape, len(others.names)))
        for column, name in enumerate(timeline.constants):
            shared[..., column] = np.vecdot(slopes, model.diagonals[name])
        # The likelihood sees detail that these noisier scores would miss, and smooth away.
        widths = self._widths(timeline, sieve.observations())
        return timeline, Observations(precisions, scores, scatter, shared, others), widths

    def _weights(self, places: Floats, seen: Observations, widths: Floats) -> Floats:
        if self.is_corrected:
            return super()._weights(places, seen, widths)
        total = abs(self.model.diagonals[self.parameter]).sum()
        return np.asarray(smoothing.epanechnikov(places) / (total * widths[:, None, None]))


@dataclass(eq=False, kw_only=True)
class Filter(_Varying):
    """The law of a hidden Gaussian `process` given the record so far, after Lototsky."""

    name = "filter"
    process: profiles.Gaussian

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.process, profiles.Gaussian):
            raise InputError(
                f"process = {self.process!r} is not a random process. Make one with "
                'pyspde.profiles.gaussian, or use method = "local", which needs none.'
            )

    def _curves(self, kept: Sums) -> tuple[Estimates, Mapping[str, Any]]:
        timeline = self._timeline(kept)
        seen = Series(timeline, None, pilot=True).observations()
        means, variances, falls = smoothing.filtered(
            seen, timeline.edges, self.moments, self.process
        )
        covariance = variances[:, None] * np.eye(len(self.moments))
        return self._joined(means, covariance, falls, seen.others), {}
