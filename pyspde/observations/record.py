"""A measured field in space and time, ready to fit."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pyspde import checks
from pyspde.arrays import Floats
from pyspde.errors import InputError

from . import layout, sources
from .clock import Clock, span, timeline
from .field import Field, locate
from .frames import Window, blank_gaps, refuse_undeclared_fill
from .masks import find_land
from .options import Options, Remarks, remarking
from .plane import flatten


class Record:
    """Frames of a field in the box [0, Lx] x [0, Ly]. Made by `open_record`.

    `times` start at 0 and increase. They are in seconds if `time_unit` is "s", and `x`, `y` and
    `lengths` are in metres if `length_unit` is "m"; otherwise they are the file's own numbers.
    If `gridded`, `x` and `y` are evenly spaced cell centres and frames are (x, y). If not, they
    have one entry for each place, and so has a frame.
    """

    def __init__(self, field: Field, options: Options, remarks: Remarks, files: ExitStack) -> None:
        self._field, self._files, self._closed = field, files, False
        self._missing = checks.real_array("--missing", options.missing).ravel()
        self.name = str(field.values.name)
        self.units: str | None = str(field.values.attrs.get("units", "")) or None
        self.notes: list[str] = remarks.notes

        self.clock, self.times = Clock("time", "", "", 0, 1), np.zeros(1)
        self._frames = np.zeros(1, np.int64)
        if field.time is not None:
            self.clock, self.times, self._frames = timeline(field.time, options, remarks)
        self.time_unit = self.clock.time_unit

        self.plane = plane = flatten(field, options, remarks)
        self.gridded, self.length_unit = plane.gridded, plane.length_unit
        self.lengths, self.distortion = (plane.x.length, plane.y.length), plane.distortion
        self.x, self.y = plane.x.in_frame(self.gridded), plane.y.in_frame(self.gridded)
        if len(plane.shape) == 2 and not self.gridded:
            self.x, self.y = (each.ravel() for each in np.meshgrid(self.x, self.y, indexing="ij"))
        self.shape = (len(self.times), *(plane.shape if self.gridded else self.x.shape))

        self._window = Window(plane, None if field.time is None else str(field.time.dims[0]))
        self._land = find_land(field, self._window, self._frames, options, remarks, files)
        fixed = np.zeros(plane.shape, bool)
        if self._land and self._window.time_dimension not in self._land.array.dims:
            fixed = self._land.read(self._window, self._frames)[0]
        self.layout = layout.describe(field, plane, self.clock, fixed)

    @cached_property
    def phase(self) -> Floats | None:
        """The fraction of the calendar year at each frame; None without dates."""
        return self.clock.phase(self.times)

    def time_coordinate(self, times: ArrayLike) -> xr.DataArray:
        """Times like `times`, later ones included, as the file's own dates or numbers."""
        return self.clock.coordinate(times)

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Consecutive frames as new arrays, NaN where unobserved, with their slice of `times`."""
        count, observed = self._window.frames_per_chunk, False
        for start in range(0, len(self.times), count):
            if self._closed:
                raise InputError("The record is closed. Read it inside its `with` block.")
            part = slice(start, min(start + count, len(self.times)))
            values = self._window.read(self._field.values, self._frames[part])
            blank_gaps(values, self._field.values, self._missing)
            if self._land:
                np.copyto(values, np.nan, where=self._land.read(self._window, self._frames[part]))
            if not self._missing.size:
                refuse_undeclared_fill(values, self.name)
            observed = observed or not np.isnan(values).all()
            yield part, values.reshape(-1, *self.shape[1:])
        if not observed:
            raise InputError(f"{self.name} has no values in the box. Check --box and --mask.")

    def close(self) -> None:
        self._closed = True
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        places = " x ".join(map(str, self.shape[1:])) + (" cells" if self.gridded else " places")
        period = span(self.clock, self.times)
        return f"<Record of {self.name}: {len(self.times)} frames {period}, {places}>"


def open_record(data: sources.Source, **options: Any) -> Record:
    """Open a path, a Dataset, a DataArray or an array. Use the result in a `with` block.

    The keywords are the fields of `Options`: variable, x, y, time, select, box, period, frames,
    every, mask, land, missing, dx, dy, space_units, dt, times, time_units, calendar, date_format,
    decimal and encoding.
    """
    with ExitStack() as files:
        with remarking() as remarks:
            dataset, left = sources.load(data, Options.of(options), remarks, files)
            record = Record(locate(dataset, left, remarks, timed=True), left, remarks, files)
            if len(record.times) < 2:
                raise InputError(
                    f"{record.name} has one frame, {span(record.clock, record.times)}, and a "
                    "record needs two or more. Give a time series, or choose more of it."
                )
        record._files = files.pop_all()
    return record


def opened(data: Any, options: Mapping[str, Any]) -> AbstractContextManager[Record]:
    """A record that was already open is left so."""
    if not isinstance(data, Record):
        return open_record(data, **options)
    if options:
        raise InputError(f"The record is already open. Give {', '.join(options)} to open_record.")
    return nullcontext(data)
