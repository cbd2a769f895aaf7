"""The options of every command that reads a measured field."""

from collections.abc import Callable
from typing import Any

import click

from pyspde.cli.options import assignments, commas

_AXIS = "dimension, coordinate or column, or its axis number from 0."
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "variable": ("V", "The variable or column that holds the field.", {}),
    "x": ("N", f"The x {_AXIS}", {}),
    "y": ("N", f"The y {_AXIS}", {}),
    "time": ("N", f"The time {_AXIS}", {}),
    "box": ("X0 X1 Y0 Y1", "The region, in the file's coordinates.", {"type": float, "nargs": 4}),
    "period": ("FIRST LAST", "The dates or times to keep, both included.", {"nargs": 2}),
    "frames": ("START STOP", "Keep frames START to STOP - 1, from 0.", {"type": int, "nargs": 2}),
    "every": ("N", "Keep every N-th frame.", {"type": int}),
    "mask": ("M", "The land mask: a variable, FILE, FILE:VARIABLE or none.", {}),
    "land": ("VALUE", "The value that marks land in the mask.", {"type": float}),
    "missing": ("VALUE", "Marks a gap. May be repeated.", {"type": float, "multiple": True}),
    "dx": ("SIZE", "The cell size along x, in place of positions.", {"type": float}),
    "dy": ("SIZE", "The cell size along y, in place of positions.", {"type": float}),
    "space_units": ("U", "The units of positions, such as km or degrees.", {}),
    "dt": ("STEP", "The time step, in place of the file's times.", {"type": float}),
    "times": ("T0,T1,...", "A number or date for each frame.", commas(str)),
    "time_units": ("U", "Such as days, or 'days since 2008-01-01'.", {}),
    "calendar": ("C", "A CF calendar, such as noleap.", {}),
    "date_format": ("F", "How dates are written, such as %d/%m/%Y.", {}),
    "decimal": ("MARK", "The decimal mark of a table.", {}),
    "encoding": ("E", "The text encoding of a table. Default: UTF-8.", {}),
}


def reading_options[Command: Callable[..., Any]](command: Command) -> Command:
    for name, (metavar, text, settings) in reversed(_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=text, **settings)(command)
    select = assignments("depth=0", "One value of another dimension.", str)
    return click.option("--select", **select)(command)
