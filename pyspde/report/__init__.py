"""Reports, each one HTML page that needs no other file and no network."""

lazy from .field import render_fit, write_fit
lazy from .study import render, write

__all__ = ["render", "render_fit", "write", "write_fit"]
