"""Whittle's likelihood for sensors on a lattice, after Markussen.

A sine transform splits the sensors into independent series. Each is a few modes, and white noise
for all its later ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import fft, sparse
from scipy.special import chdtrc

from ... import continuum
from ...arrays import Floats, Ints
from ...design import Design
from ...errors import InputError
from ...model import Model
from ...readings import Readings
from ..fit import NO_NOISE, Estimates, Test
from ..scoring import Local, log_density, maximise
from .increments import Axis
from .method import Answer, PointMethod, each, only
from .scaling import widening

LEAST_FRAMES = 32
_MOST_MODES = 20_000
# Frequencies within this share of each other have one value of the spectrum.
_BAND = 0.01
_OTHERWISE = 'For other sensors, use method = "sensors".'


class _Periodogram:
    """`powers` are (series, band): means over the `counts` frequencies of each band."""

    def __init__(self, series: Floats, step: float, *, has_peaks: bool) -> None:
        series = series - series.mean(axis=0)
        if not series.any(axis=0).all():
            raise InputError(NO_NOISE)
        # Unless a slow mode is filtered out first, its power leaks to every frequency.
        memory = np.sum(series[1:] * series[:-1], axis=0) / np.sum(series**2, axis=0)
        count = len(series) - 1
        waves = fft.rfft(series[1:] - memory * series[:-1], axis=0)[1 : (count + 1) // 2]
        frequencies = 2 * np.pi / count * np.arange(1, len(waves) + 1)
        gains = (1 - memory) ** 2 + 4 * np.outer(np.sin(frequencies / 2) ** 2, memory)
        starts = np.geomspace(1, len(waves), math.ceil(math.log(len(waves)) / _BAND))
        if has_peaks:
            starts = np.append(starts, np.linspace(1, len(waves), 1000))
        starts = np.unique(starts.astype(int)) - 1
        self.step, self.counts = step, np.diff(starts, append=len(waves))
        self.sines = 4 * np.sin(np.add.reduceat(frequencies, starts) / self.counts / 2) ** 2
        self.powers = np.add.reduceat(abs(waves) ** 2 / (gains * count), starts).T / self.counts
        self.size = 2 * len(waves) * series.shape[1]

    def of_decay(self, rates: Any) -> Any:
        """(mode, band): the spectrum of the autocorrelation exp(-rate |t|)."""
        lost = -np.expm1(-self.step * rates)[:, None]
        return lost * (2 - lost) / (lost**2 + (1 - lost) * self.sines)


class Lattice(PointMethod):
    """For models.damped_wave it also tests that the equation is parabolic, with inertia = 0."""

    name = "lattice"

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        super().__init__(model, known)
        probe = model.basis.with_modes([4])
        self.growth = {name: np.asarray(term(probe)) for name, term in model.terms.items()}
        del self.growth["diffusivity"]
        if self.boundary != "dirichlet" or any(map(np.ptp, self.growth.values())):
            raise InputError(
                'method = "lattice" is for diffusion and damping between "dirichlet" walls. '
                'For other models use "sensors".'
            )
        self.tests = "inertia" in self.names

    def keeps(self, design: Design) -> Any:
        kind = super().keeps(design)
        self._interior(self.planned(design))
        self.names += ("rejects_parabolic",) * self.tests
        return kind

    def targets(self, design: Design) -> Mapping[str, Any]:
        """The test's share of rejections at 5% is set beside its size, or beside full power."""
        rejections = 1.0 if design.parameters.get("inertia") else 0.05
        return {**super().targets(design), "rejects_parabolic": rejections}

    def cost(self, design: Design) -> tuple[float, float]:
        seconds, memory = super().cost(design)
        return 0.01 + 0.2 * self.tests + 10 * seconds, 6 * memory

    def _interior(self, record: Readings) -> Ints:
        x = record.positions / self.length
        inside = np.flatnonzero(np.minimum(x, 1 - x) > 1e-6)
        nodes = np.arange(1, len(inside) + 1)
        if not inside.size or abs(x[inside] * (len(inside) + 1) - nodes).max() > 2e-3:
            raise InputError(
                'method = "lattice" needs n sensors at length * j / (n + 1), for j from 1 to n. '
                + _OTHERWISE
            )
        if record.width or not Axis(record.times).is_even or not np.isfinite(record.values).all():
            raise InputError(
                'method = "lattice" needs values at single points, at even steps and with no gaps. '
                + _OTHERWISE
            )
        if len(record.times) < LEAST_FRAMES:
            raise InputError(f'method = "lattice" needs {LEAST_FRAMES} or more frames. Give more.')
        return inside

    def answers(self, records: Sequence[Readings]) -> Sequence[Answer | str]:
        record = only(self, records)
        inside, step = self._interior(record), Axis(record.times).step
        scale = math.sqrt(2) * self.model.basis.height * (len(inside) + 1)

        def answer(values: Floats) -> Answer:
            series = fft.dst(values[:, inside], 1) / scale
            return self._answer(_Periodogram(series, step, has_peaks=self.form == "wave"))

        return each(answer, record.values)

    def _modes(self, data: _Periodogram, values: Mapping[str, float]) -> int:
        wavenumber = math.sqrt(10 / (values["diffusivity"] * data.step))
        if inertia := values.get("inertia"):
            waves = continuum.wave_cut_off(values["diffusivity"], inertia, data.step, 3e-4)
            wavenumber = max(wavenumber, waves)
        return math.ceil(min(wavenumber * self.length / math.pi + 8, _MOST_MODES + 1))

    def _spectrum(self, data: _Periodogram, values: Mapping[str, float], modes: int) -> Floats:
        """(series, band), at sigma = 1."""
        cells, diffusivity = len(data.powers) + 1, values["diffusivity"]
        damping = -sum(values[name] * term[0] for name, term in self.growth.items())
        rates = diffusivity * (np.arange(1, modes + 1) * np.pi / self.length) ** 2 + damping
        if not min(diffusivity, rates[0]) > 0:
            return np.full(data.powers.shape, np.nan)
        if inertia := values.get("inertia"):
            # The two roots are kept apart, at an error of 1e-8.
            root = np.sqrt(1 - 4 * inertia * rates + 0j)
            root[abs(root) < 1e-4] = 1e-4
            slow, fast = 2 * rates / (1 + root), (1 + root) / (2 * inertia)
            share = (slow / fast)[:, None]
            shapes = ((data.of_decay(slow) - share * data.of_decay(fast)) / (1 - share)).real
        else:
            shapes = data.of_decay(rates)
        places = continuum.lattice_classes(modes, cells), np.arange(modes)
        sums = sparse.coo_array((1 / rates, places), (cells + 1, modes)) @ shapes
        decay = math.sqrt(max(damping / diffusivity, 1e-12 / self.length**2))
        white = continuum.lattice_remainders(self.length, cells, modes, decay) / diffusivity
        return np.asarray((sums[1:-1] + white[:, None]) / 2)

    def _local(
        self, data: _Periodogram, values: Mapping[str, float], names: Sequence[str], modes: int
    ) -> Local:
        spectrum = self._spectrum(data, values, modes)
        slowest = values["diffusivity"] * (np.pi / self.length) ** 2
        sizes = {"diffusivity": 0, "inertia": data.step}
        slopes = np.full((len(names) + 1, *spectrum.shape), 2.0)
        for slope, name in zip(slopes, names, strict=False):
            nudge = 1e-6 * max(abs(values[name]), sizes.get(name, slowest))
            moved = self._spectrum(data, {**values, name: values[name] + nudge}, modes)
            slope[:] = (moved / spectrum - 1) / nudge
        ratios, counts = data.powers / spectrum, 2 * data.counts
        information = np.tensordot(slopes * data.counts, slopes, ((1, 2), (1, 2)))
        parts = (
            ratios.sum(axis=0) @ counts,
            np.log(spectrum).sum(axis=0) @ counts,
            -(ratios * slopes[:-1]).sum(axis=1) @ counts,
            slopes[:-1].sum(axis=1) @ counts,
            0 * information,
            information,
        )
        return Local(data.size, *(np.asarray(part)[None] for part in parts))

    def _height(self, data: _Periodogram, values: Mapping[str, float]) -> float:
        """The log-likelihood, roughly."""
        local = self._local(data, values, [], min(self._modes(data, values), _MOST_MODES // 20))
        variance = self.known.get("sigma", 0) ** 2 or local.squares / local.count
        value = log_density(local.squares, local.log_det, local.count, np.asarray(variance))[0]
        return float(np.nan_to_num(value, nan=-np.inf))

    def _search(
        self, data: _Periodogram, start: Mapping[str, float], names: list[str]
    ) -> Estimates:
        values, modes = dict(start), 0

        def evaluate(points: Floats, _: Ints) -> Local:
            return self._local(
                data, values | dict(zip(names, points[0], strict=True)), names, modes
            )

        while (needed := self._modes(data, values)) > modes:
            if needed > _MOST_MODES:
                raise InputError(
                    f"At this step the likelihood needs over {_MOST_MODES:,} modes. Keep fewer "
                    'frames, or use method = "double_increments", which suits such fine steps.'
                )
            modes, point = needed + needed // 4, np.array([[values[name] for name in names]])
            result = maximise(
                evaluate, point, names, self.model.nonnegative, self.known.get("sigma"), secant=True
            )
            if result.problems:
                raise InputError(result.problems[0])
            values |= dict(zip(names, result.values[0], strict=False))
        return result

    def _answer(self, data: _Periodogram) -> Answer:
        names = [name for name in self.model.terms if name not in self.known]
        # The slowest mode lasts from a tenth of a step to several times the record.
        lives = data.step * np.geomspace(0.1, 6 * data.counts.sum(), 9)
        rest = dict.fromkeys(names, 0.0)
        starts = [
            rest | {"diffusivity": (self.length / np.pi) ** 2 / t, **self.known} for t in lives
        ]
        height = partial(self._height, data)
        result = self._search(
            data, max(starts, key=height), [name for name in names if name != "inertia"]
        )
        values, tests = starts[0] | dict(zip(result.names, result.values[0], strict=True)), {}
        if self.tests:
            null, diffusivity = float(result.log_likelihood[0]), values["diffusivity"]
            factors = (1, 0.5, 2, 4, 8) if "diffusivity" in names else (1,)
            best = values
            for inertia in data.step * 0.1 * 3.0 ** np.arange(8):
                tried = (
                    values | {"inertia": inertia, "diffusivity": f * diffusivity} for f in factors
                )
                best = max([best, *tried], key=height)
                if best["inertia"] < inertia and inertia > data.step / 4:
                    break
            result = self._search(data, best, names)
            values |= dict(zip(result.names, result.values[0], strict=True))
            # On its bound the statistic is zero half the time, and otherwise chi-squared.
            statistic = max(2 * (result.log_likelihood[0] - null), 0) * (values["inertia"] > 0)
            pvalue = float(chdtrc(1, statistic)) / 2 if statistic else 1.0
            tests["parabolic"] = Test(float(statistic), 1, pvalue)
        factor, notes = self._widening(data, values)
        answer = Answer(
            result.values[0],
            factor * result.covariance[0],
            float(result.log_likelihood[0]),
            bool(result.converged[0]),
            notes,
            tests,
        )
        if "rejects_parabolic" not in self.names:
            return answer
        columns = np.append(answer.values, tests["parabolic"].pvalue < 0.05)
        covariance = np.pad(answer.covariance, (0, 1), constant_values=np.nan)
        return replace(answer, values=columns, covariance=covariance)

    def _widening(self, data: _Periodogram, values: Mapping[str, float]) -> tuple[float, list[str]]:
        """From the periodogram over the spectrum, in a few groups of series and of frequencies."""
        spectrum = values["sigma"] ** 2 * self._spectrum(data, values, self._modes(data, values))
        edges = np.cumsum(data.counts) / data.counts.sum()
        bands = np.unique(np.append(0, np.searchsorted(edges, [0.05, 0.2, 0.5], "right")))
        series = np.unique(np.arange(3) * len(spectrum) // 3)
        counts, sums = (
            np.add.reduceat(np.add.reduceat(part * data.counts, bands, axis=1), series)
            for part in (np.ones_like(spectrum), data.powers / spectrum)
        )
        # The cube root of a mean of exponential variables is nearly normal.
        misfits = 3 * (np.cbrt(sums / counts) - 1) + 1 / (3 * counts)
        remedy = (
            'Measurement noise, coloured noise or wide sensors need method = "sensors"; '
            "inertia needs models.damped_wave."
        )
        return widening(misfits, counts**-0.5, len(self.names), remedy)
