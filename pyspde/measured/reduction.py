"""Passes over a record, which find what to remove and project what is left."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from pyspde.arrays import Floats, Ints
from pyspde.basis import Basis
from pyspde.errors import InputError
from pyspde.observations import Clock, Record, axis_names, clock_of, on_input_grid
from pyspde.observations.clock import span
from pyspde.progress import Progress

from .baseline import Halves, Tally, Terms
from .equation import evened
from .places import Places, zero_gaps
from .projection import Projection, Projector
from .settings import Settings

USUAL_MODES = 108
WIDEST_MARGIN = 4


@dataclass(frozen=True)
class Reduced:
    """What is kept of a record. `baseline` is (term, place); `counts` and `last` are by place."""

    name: str
    units: str | None
    length_unit: str | None
    distortion: float
    layout: xr.Dataset
    places: Places
    times: Floats
    terms: Terms
    baseline: Floats
    counts: Ints
    last: Floats
    projection: Projection

    @cached_property
    def clock(self) -> Clock:
        return clock_of(self.layout)

    @cached_property
    def even_times(self) -> Floats:
        """The times that the equation sees."""
        return evened(self.times, self.clock.time_unit)

    @property
    def span(self) -> str:
        return span(self.clock, self.times)

    @property
    def axis_names(self) -> list[str]:
        return axis_names(self.layout)

    def on_input_grid(self, values: Floats, times: Floats) -> xr.DataArray:
        return on_input_grid(self.layout, values.reshape(-1, *self.places.shape), times)

    def removed(self, times: Floats) -> Floats:
        """(time, place), NaN at places that the fit never saw."""
        return np.where(self.counts > 0, self.terms.at(self.clock, times) @ self.baseline, np.nan)


def usual_modes(places: Places, measured: int) -> list[int]:
    """About as many half-waves for each metre along x as along y, and two cells for each."""
    most = [max(count // 2, min(count, 2)) for count in places.shape]
    total = USUAL_MODES
    if not places.gridded:
        most, total = [USUAL_MODES // 2] * 2, min(max(measured, 16), USUAL_MODES)
    along_y = math.sqrt(total * places.lengths[1] / places.lengths[0])
    along_y = min(max(round(max(along_y, total / most[0])), 2), most[1])
    return [min(max(round(total / along_y), 2), most[0]), along_y]


def _frames(record: Record, label: str) -> Iterator[tuple[slice, Floats]]:
    """One pass, as (frame, place)."""
    with Progress(len(record.times), label) as bar:
        for part, chunk in record.chunks():
            yield part, chunk.reshape(len(chunk), -1)
            bar.advance(len(chunk))


def _tallied(
    record: Record, design: Floats, stops: list[int], places: Places
) -> tuple[list[Tally], Halves]:
    tallies, halves = (
        [Tally(design, stop, places.size) for stop in stops],
        Halves(len(design), places.size),
    )
    for part, values in _frames(record, "Reading"):
        present = zero_gaps(values)
        halves.add(part, present, values)
        for tally in tallies:
            tally.add(part, present, values)
    if not halves.squares.max() < 1e200 or 0 < halves.squares.max() < 1e-200:
        raise InputError("The data are too large or too small to square. Change their units.")
    return tallies, halves


def _sampling_errors(
    record: Record, design: Floats, stops: list[int], places: Places, baseline: Floats, basis: Basis
) -> list[Floats]:
    """What each baseline gets wrong because places are seen at different times.

    Left in, that is a steady pattern, and it slows the fitted drift. It is found by treating a
    smooth field through each frame's measurements in both ways: with the gaps, and without.
    """
    tallies = [Tally(design, stop, places.size) for stop in stops]
    tables = np.zeros((len(design), *basis.modes))
    for part, values in _frames(record, "Averaging across gaps"):
        values -= design[part] @ baseline
        present = zero_gaps(values)
        tables[part] = places.smooth_fit(basis, values, present)
        smooth = places.values(tables[part]) * present
        for tally in tallies:
            tally.add(part, present, smooth)
    errors, scales = [], abs(design).max(axis=0)
    for tally, stop in zip(tallies, stops, strict=True):
        frames = np.flatnonzero(tables[:stop].any(axis=(1, 2)))
        weights = np.linalg.pinv(design[frames] / scales) / scales[:, None]
        errors.append(
            tally.coefficients() - places.values(np.tensordot(weights, tables[frames], 1))
        )
    return errors


def reduce(
    record: Record, settings: Settings, training: int
) -> tuple[Reduced, list[Projection], list[int]]:
    """Also the projections and the modes.

    A second projection, with the same gaps, has a baseline from the first `training` frames.
    """
    places, count = Places(record.x, record.y, record.lengths, record.gridded), len(record.times)
    if settings.modes and places.gridded and (np.array(settings.modes) > places.shape).any():
        raise InputError(
            f"modes = {settings.modes} is more than {places.shape[0]} x {places.shape[1]} cells "
            "resolve. Give no more modes than cells along each axis."
        )
    terms = Terms.asked(settings.removed, record.clock, record.times)
    design, stops = terms.at(record.clock, record.times), sorted({count, training}, reverse=True)
    tallies, halves = _tallied(record, design, stops, places)
    if settings.removed == {"auto"}:
        terms = Terms(halves.define_mean())
    baselines = [t.coefficients() for t in tallies] if terms.mean else [tallies[0].constant()]
    counts = np.where(np.isfinite(baselines[0][0]), tallies[0].counts, 0)
    if counts.sum() < tallies[0].counts.sum() / 2:
        raise InputError(
            f"Most places have too few measurements to define {terms}. Give --remove none."
        )
    usual = usual_modes(places, int(np.count_nonzero(counts)))
    if terms.mean and counts[counts > 0].mean() < 0.99 * counts.max():
        basis = places.basis(usual, constant=True)
        errors = _sampling_errors(record, design, stops, places, baselines[0], basis)
        baselines = [baseline - error for baseline, error in zip(baselines, errors, strict=True)]

    baselines[-1] = np.where(np.isnan(baselines[-1]), baselines[0], baselines[-1])
    modes = settings.modes or usual
    widest = np.add(modes, WIDEST_MARGIN)
    widest = np.minimum(widest, places.shape) if places.gridded else widest
    projectors = [Projector(places, widest.tolist(), count) for _ in baselines]
    for part, values in _frames(record, "Projecting"):
        for projector, baseline in zip(projectors, baselines, strict=True):
            projector.add(part, values - design[part] @ baseline)
    projections = [projector.result() for projector in projectors]
    reduced = Reduced(
        record.name, record.units, record.length_unit, record.distortion, record.layout, places,
        record.times, terms, baselines[0], counts, values[-1].copy(), projections[0],
    )  # fmt: skip
    return reduced, projections, modes
