"""Measured fields, from a user's file to a clean record and back to the file's own grid."""

from .clock import Clock
from .currents import read_current
from .layout import axis_names, clock_of, on_input_grid
from .options import Options
from .record import Record, open_record
from .sensors import SensorRecord, read_sensors

__all__ = [
    "Clock",
    "Options",
    "Record",
    "SensorRecord",
    "axis_names",
    "clock_of",
    "on_input_grid",
    "open_record",
    "read_current",
    "read_sensors",
]
