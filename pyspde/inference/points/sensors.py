"""The likelihood of any sensors on one axis, by Kalman's filter, after Aihara.

The state is the modes that outlive a step. All the others reach the sensors as white noise.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from ... import checks, continuum, operators
from ...arrays import Floats
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...path import step_groups
from ...readings import Readings
from ...transition import transition
from ..fit import NO_NOISE
from ..robust import Problem, find_maximum
from ..state_space import Series, System, View, innovations
from .method import NOISE, Answer, Deviation, PointMethod, each, only
from .scaling import widening

LEAST_FRAMES, MOST_SENSORS, MOST_MODES = 32, 300, 400
# A mode beyond the state keeps exp(-this) of itself over a step.
_FORGOTTEN = 6
_LATER_MODES = 2048
# Beyond so many distinct steps, they are rounded to a percent.
_MOST_STEPS = 64


class Sensors(PointMethod):
    """Each reading is the field's mean over `width`, with an error of sd `measurement_noise`.

    That sd is estimated unless it is given. `offsets` removes each sensor's mean, by default if it
    is evident. `smoothing` penalises the log-likelihood by that times half the integral of the
    diffusivity's squared slope.
    """

    name = "sensors"
    needs_white_noise = False

    def __init__(
        self,
        model: Model,
        known: Mapping[str, float],
        *,
        width: float | None = None,
        measurement_noise: float | None = None,
        offsets: bool | None = None,
        smoothing: float = 0.0,
    ) -> None:
        super().__init__(model, known)
        self.width = None if width is None else checks.number("width", width, least=0)
        self.offsets, self.fixed = offsets, dict(known)
        if measurement_noise is None:
            self.names += (NOISE,)
        else:
            if (noise := checks.number(NOISE, measurement_noise, least=0)) > 1e100:
                raise InputError(f"{NOISE} = {noise:g} is out of range. Check its units.")
            self.fixed[NOISE] = noise * noise
        self.nodes = np.linspace(0, self.length, 513)
        self.shapes = {n: term.at(self.nodes) for n, term in continuum.conductions(model).items()}
        self.roughness: Floats = np.zeros((0, len(self.shapes)))
        if checks.number("smoothing", smoothing, least=0):
            if not self.shapes:
                raise InputError("smoothing applies to models.variable_diffusivity. Leave it out.")
            slopes = np.diff(list(self.shapes.values())) * math.sqrt(smoothing / self.nodes[1])
            self.roughness = np.linalg.qr(slopes.T).R

    def targets(self, design: Design) -> Mapping[str, Any]:
        return {**super().targets(design), NOISE: design.settings.get(NOISE, 0.0)}

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = super().cost(design)
        return 0.1 + 5e-5 * design.frames + seconds, 20 * memory + 4000 * design.frames

    def answers(self, records: Sequence[Readings]) -> Sequence[Answer | str]:
        record = only(self, records)
        width = record.width if self.width is None else self.width
        self.require_inside(record.positions, width)
        if np.isnan(record.positions).any():
            raise InputError("The data do not say where the sensor is. Give them a coordinate x.")
        if len(record.positions) > MOST_SENSORS:
            raise InputError(
                f'method = "sensors" takes up to {MOST_SENSORS} sensors. Keep fewer, or use '
                '"double_increments" or "local_measurements".'
            )
        if len(record.positions) == 1 and abs(record.positions[0] / self.length - 0.5) < 1e-3:
            self._require_symmetric_terms()
        return each(lambda values: _Fitter(self, record, width, values).answer(), record.values)

    def _require_symmetric_terms(self) -> None:
        probe = self.model.on(self.model.basis.with_modes([9]))
        ends = probe.basis.functions(0, self.length * np.array([0.137, 0.863]))
        parities = np.sign(ends.prod(axis=0))[probe.basis.places]
        for name in (name for name in probe.couplings if name in self.names):
            matrix = operators.as_matrix(probe.couplings[name]).toarray()
            if abs(matrix + parities[:, None] * matrix * parities).max() < 1e-6 * abs(matrix).max():
                raise InputError(
                    f"One sensor in the middle cannot identify {name}, as it cannot tell the "
                    "equation from its mirror image. Move it, or add another."
                )


class _Fitter:
    def __init__(self, method: Sensors, record: Readings, width: float, values: Floats) -> None:
        self.method, self.width, self.is_closed = method, width, record.aliased is False
        if np.isinf(values).any():
            raise InputError("The data hold infinite values. Set them to NaN, which marks a gap.")
        is_live = np.isfinite(values).any(axis=0)
        if method.boundary == "dirichlet":
            x = record.positions
            is_live &= np.minimum(x, method.length - x) > 1e-6 * method.length
        frames = np.isfinite(values[:, is_live]).any(axis=1)
        self.times, self.positions = record.times[frames], record.positions[is_live]
        self.values, self.notes = values[np.ix_(frames, is_live)], []
        if len(self.times) < LEAST_FRAMES:
            raise InputError(
                f'method = "sensors" needs {LEAST_FRAMES} or more frames from inside the walls, '
                f"and the data hold {len(self.times)}. Give more."
            )
        if not np.nanstd(self.values, axis=0).all():
            raise InputError(f"{NO_NOISE} Leave out any sensor that is stuck.")
        if self._has_offsets() if method.offsets is None else method.offsets:
            self.values = self.values - np.nanmean(self.values, axis=0)
            self.notes.append("Each sensor's mean was removed.")
        self.lengths, (self.steps,) = step_groups([self.times])
        if len(self.lengths) > _MOST_STEPS:
            rounded = np.round(100 * np.log(np.diff(self.times)))
            self.steps = np.unique(rounded, return_inverse=True)[1]
            self.lengths = np.bincount(self.steps, np.diff(self.times)) / np.bincount(self.steps)
        self.step = float(np.quantile(np.diff(self.times), 0.1))
        self.duration = float(np.ptp(self.times))
        self.patterns, self.which = np.unique(np.isfinite(self.values), axis=0, return_inverse=True)

    def _has_offsets(self) -> bool:
        """Whether the means of eight stretches agree on a value other than zero."""
        stretches = np.array_split(np.ma.masked_invalid(self.values), 8)
        means = np.ma.stack([stretch.mean(axis=0) for stretch in stretches])
        return bool(np.any(abs(means.mean(axis=0)) > 4 * means.std(axis=0) / math.sqrt(7)))

    @cached_property
    def _packed(self) -> Floats:
        """(frame, 1, row): each frame's readings first, and zeros after them."""
        order = np.argsort(np.isnan(self.values), axis=1, kind="stable")
        return np.nan_to_num(np.take_along_axis(self.values, order, axis=1))[:, None]

    def _use(self, modes: int) -> None:
        """Set up for a state of so many modes."""
        model, basis = self.method.model, self.method.model.basis
        self.model = model.on(basis.with_modes([modes]))
        # Only the diagonal terms reach the later modes.
        terms = {name: model.terms[name] for name in self.model.diagonals}
        wide = basis.with_modes([modes + _LATER_MODES * (not self.is_closed)])
        self.wide = Model(wide, terms, gamma=model.gamma, amplitudes=model.amplitudes)
        self.rows = continuum.averages(wide, self.positions, self.width)
        self.couplings = {
            name: operators.as_matrix(term).toarray() for name, term in self.model.couplings.items()
        }

    def _needed(self, values: Mapping[str, float]) -> int:
        basis = self.method.model.basis
        if self.is_closed:
            count = float(basis.modes[0])
        else:
            slowest = self._diffusivity(values, self.method.nodes).min()
            count = math.sqrt(_FORGOTTEN / (slowest * self.step)) * self.method.length / math.pi
            if self.width:
                count = min(count, 4 * self.method.length / self.width * max(1, count / 200))
            count = max(count + 2, 24 * bool(self.method.model.couplings))
        if not count <= MOST_MODES:
            raise InputError(
                f"The filter would need over {MOST_MODES} modes, as the steps are short beside the "
                'time that diffusion takes. Keep fewer frames, or use method = "double_increments".'
            )
        return math.ceil(count) | (basis.boundary == "periodic" and not self.is_closed)

    def _diffusivity(self, values: Mapping[str, float], x: Floats) -> Floats:
        shapes = self.method.shapes.items()
        parts = (values[name] * np.interp(x, self.method.nodes, shape) for name, shape in shapes)
        return sum(parts, np.full(len(x), values["diffusivity"]))

    def _variances(self, values: Mapping[str, float]) -> Floats:
        """Each mode's own, as if none were coupled."""
        rates = np.maximum(-self.wide.diagonal(values), 1 / self.duration)
        return np.asarray((values["sigma"] * self.wide.spectrum(values)) ** 2 / (2 * rates))

    def _series(self, values: Mapping[str, float]) -> Series:
        size, variances = self.model.basis.size, self._variances(values)
        later = self.rows[:, size:]
        aliasing = later * variances[size:] @ later.T
        if not self.is_closed and not self.width and continuum.is_white(self.model):
            # The variances fall as 1 / k**2, which sums the rest.
            rest = variances[-1] * len(variances) * self.wide.basis.height**2
            aliasing += rest * np.eye(len(aliasing))
        local = np.sqrt(values["diffusivity"] / self._diffusivity(values, self.positions))
        aliasing *= np.outer(local, local)
        views = [
            View(self.rows[seen, :size], np.flatnonzero(seen), aliasing[np.ix_(seen, seen)])
            for seen in self.patterns
        ]
        frames = [views[pattern] for pattern in self.which.ravel().tolist()]
        return Series(self.times, frames, self._packed, len(self.positions))

    def _whiten(self, point: Floats) -> tuple[Floats, Floats]:
        method, model = self.method, self.model
        values = method.fixed | dict(zip(method.names, point.tolist(), strict=True))
        shape = len(self.times), max(len(self.positions), len(method.roughness))
        errors, logs = np.zeros((shape[0], 1, shape[1])), np.zeros(shape)
        if not min(self._diffusivity(values, method.nodes).min(), values["sigma"]) > 0:
            return errors + np.nan, logs
        parts = (values[name] * term for name, term in self.couplings.items())
        spectrum = model.spectrum(values)
        drift = sum(parts, np.diag(model.diagonal(values))) * (spectrum / spectrum[:, None])
        moves = [transition(drift, t).stretched(values["sigma"] * spectrum) for t in self.lengths]
        prior = self._variances(values)[: model.basis.size]
        system, count = System(moves, self.steps, prior, values[NOISE], 1), len(self.positions)
        try:
            errors[..., :count], logs[:, :count] = innovations(system, self._series(values))
        except np.linalg.LinAlgError:
            return errors + np.nan, logs
        # The first frame has no innovations of its own, which leaves room for the penalty.
        errors[0, 0, : len(method.roughness)] = method.roughness @ [
            values[n] for n in method.shapes
        ]
        return errors, logs

    def _start(self) -> dict[str, float]:
        """From the changes over one step, and over the lag at which half the variance is lost."""
        method, u = self.method, self.values
        variance, lag = float(np.nanvar(u, axis=0).mean()), 1
        changes = [np.nanmean(np.diff(u, axis=0) ** 2) / 2]
        while len(changes) < 2 or (changes[-1] < (variance + changes[0]) / 2 and 8 * lag < len(u)):
            changes.append(np.nanmean((u[(lag := 2 * lag) :] - u[:-lag]) ** 2) / 2)
        first, change = np.nan_to_num([changes[0], changes[-1]], nan=variance / 2)
        values = dict.fromkeys(method.names, 0.0) | {"gamma": 0.25, NOISE: first / 4} | method.fixed
        self._use(method.model.basis.modes[0] if self.is_closed else 9)
        squares, time = np.mean(self.rows**2, axis=0), lag * self.duration / len(u)

        def trial(diffusivity: float) -> tuple[float, float, float]:
            tried = values | {"diffusivity": diffusivity, "sigma": 1.0}
            shares = squares * self._variances(tried)
            rates = np.maximum(-self.wide.diagonal(tried), 1 / self.duration)
            lost = float(-shares @ np.expm1(-rates * time))
            wanted = (change - first / 4) / (variance - first / 4)
            return abs(lost / shares.sum() - min(wanted, 0.95)), diffusivity, lost

        lives = np.geomspace(self.step / 4, self.duration, 30)
        tried = [method.fixed["diffusivity"]] if "diffusivity" in method.fixed else None
        _, diffusivity, lost = min(map(trial, tried or (method.length / np.pi) ** 2 / lives))
        sigma = math.sqrt(max(change - first / 4, change / 4) / lost)
        self.noise_size = float(first)
        return values | {"diffusivity": diffusivity, "sigma": sigma} | method.fixed

    def _nudges(self, point: Floats) -> Floats:
        method = self.method
        values = method.fixed | dict(zip(method.names, point, strict=True))
        slowest = values["diffusivity"] * (np.pi / method.length) ** 2
        sizes = {"sigma": 0.0, "gamma": 1.0, NOISE: self.noise_size}
        for name, diagonal in self.model.diagonals.items():
            sizes[name] = slowest / (abs(diagonal[:3]).max() or 1)
        for name, matrix in self.couplings.items():
            sizes[name] = slowest / (abs(matrix[:3, :3]).max() or abs(matrix).max() or 1)
        return 1e-6 * np.maximum(abs(point), [sizes[name] for name in method.names])

    def answer(self) -> Answer:
        method, values, modes = self.method, self._start(), 0
        seen = np.zeros((len(self.times), max(len(self.positions), len(method.roughness))), bool)
        seen[1:, : len(self.positions)] = np.isfinite(self.values[1:])
        bounded = {*method.model.nonnegative, NOISE}
        with ThreadPoolExecutor(1, initializer=np.seterr, initargs=("ignore",)) as pool:
            problem = Problem(self._whiten, self._nudges, seen, method.names, bounded, False, pool)
            while (needed := self._needed(values)) > modes:
                modes = needed if self.is_closed else needed + needed // 8 * 2
                self._use(modes)
                found = find_maximum(problem, np.array([values[n] for n in method.names]), 1e-3)
                if found.doubt:
                    raise InputError(found.doubt)
                values |= dict(zip(method.names, found.point.tolist(), strict=True))
                if not found.converged:
                    break
        factor, notes = self._widening(self._whiten(found.tried.point)[0][:, 0], seen)
        estimates, slopes = found.point.copy(), np.ones(len(found.point))
        if NOISE in method.names:
            error = math.sqrt(factor * found.covariance[-1, -1])
            root = Deviation.of(estimates[-1], error)
            estimates[-1], slopes[-1] = root.value, root.stderr / error
        covariance = factor * found.covariance * np.outer(slopes, slopes)
        notes = [*self.notes, *notes]
        return Answer(estimates, covariance, found.log_likelihood, found.converged, notes)

    def _widening(self, errors: Floats, seen: Any) -> tuple[float, list[str]]:
        """From the innovations' correlations at a few lags, and each sensor's variance."""
        errors, counts = errors * seen, seen.sum(axis=0)
        sizes = np.sum(errors**2, axis=0)[counts > 0] / counts[counts > 0]
        # The cube root of a mean of squared normals is nearly normal.
        misfits = list(3 * (np.cbrt(sizes) - 1))
        spreads = list(np.sqrt(2 / counts[counts > 0]))
        for lag in 1, 2, 4, 8:
            if pairs := np.sum(seen[lag:] & seen[:-lag]):
                misfits.append(np.sum(errors[lag:] * errors[:-lag]) / pairs)
                spreads.append(pairs**-0.5)
        remedy = (
            "Check the walls and the sensors' `width`, and remove any cycle or trend. The model "
            "may need damping, a drift, gamma = None or a diffusivity that varies."
        )
        return widening(np.array(misfits), np.array(spreads), len(self.method.names), remedy)
