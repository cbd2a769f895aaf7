"""Velocity fields. A stream function psi gives v = (-d psi/dy, d psi/dx)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks, fields
from ..errors import InputError
from .base import Flow as Flow
from .moving import Frames, Moving, takes_time
from .steady import MOST_HALF_WAVES, Components, SineTerms, StreamFunction, Surface, Uniform

__all__ = ["cellular", "frames", "sine_terms", "stream_function", "uniform", "velocity"]


def _by_frames(make: Callable[..., Flow], *sources: Any) -> Flow | None:
    """The flow of DataArrays that have several times; None for any other sources."""
    if not all(map(fields.is_labelled, sources)):
        return None
    if not any(str(dim).lower() == "time" and n > 1 for dim, n in sources[0].sizes.items()):
        return None
    arrays = [fields.arranged(source, ("time", "x", "y")) for source in sources]
    times = arrays[0]["time"].values
    if not np.array_equal(times, arrays[-1]["time"].values):
        raise InputError("u and v have different times. Interpolate one to those of the other.")
    flows = [make(*(array[frame] for array in arrays)) for frame in range(len(times))]
    return frames(fields.seconds(times), flows)


def frames(times: ArrayLike, flows: Sequence[Flow]) -> Flow:
    """A flow that is each of `flows` at its time, and changes linearly between them."""
    moments = checks.finite_array("times", times)
    flows = checks.listed(flows)
    if not all(isinstance(flow, Flow) and flow.is_steady for flow in flows):
        raise InputError("flows must be steady flows. Make them with pyspde.flows.")
    if moments.shape != (len(flows),) or len(flows) < 2 or (np.diff(moments) <= 0).any():
        raise InputError(
            f"{moments.size} times do not match {len(flows)} flows. "
            "Give two or more increasing times, one for each flow."
        )
    return Frames(moments.copy(), list(flows))


def cellular(r: int = 1, s: int = 1, amplitude: float = 1.0) -> Flow:
    """r x s gyres: psi = amplitude * 2 sin(pi r x / L1) sin(pi s y / L2)."""
    return sine_terms([(r, s, amplitude)])


def sine_terms(terms: Sequence[Sequence[float]]) -> Flow:
    """A sum of cellular flows, each given as (r, s, amplitude)."""
    rows = np.array(terms, dtype=object)
    if rows.ndim != 2 or rows.shape[1] != 3 or not len(rows):
        raise InputError(f"terms = {terms!r} is not a list of [r, s, amplitude]. Give one.")
    wavenumbers = [
        [checks.integer(name, n, most=MOST_HALF_WAVES) for name, n in (("r", r), ("s", s))]
        for r, s, _ in rows
    ]
    amplitudes = [checks.number("amplitude", amplitude) for amplitude in rows[:, 2]]
    return SineTerms(np.array(wavenumbers, np.int64), np.array(amplitudes))


def uniform(velocity: float | Sequence[float]) -> Flow:
    """The same velocity everywhere, one component for each axis. It passes through the walls."""
    return Uniform(tuple(checks.number("velocity", speed) for speed in checks.listed(velocity)))


def stream_function(
    psi: Callable[..., ArrayLike] | ArrayLike,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Flow:
    """psi as a function of arrays (x, y), a DataArray, or values (x, y) at the given positions.

    A function of (x, y, t), or a DataArray with a time axis, gives a flow that varies in time.
    """
    if takes_time(psi):
        return Moving(psi)
    if moving := _by_frames(stream_function, psi):
        return moving
    return StreamFunction(Surface("psi", psi, x, y))


def velocity(
    u: Callable[..., ArrayLike] | ArrayLike,
    v: Callable[..., ArrayLike] | ArrayLike,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Flow:
    """Components along x and y, each in a form that `stream_function` takes."""
    if takes_time(u) or takes_time(v):
        if not (callable(u) and callable(v)):
            raise InputError("One component is a function of time. Give the other as a function.")
        return Moving(u=u, v=v)
    if moving := _by_frames(velocity, u, v):
        return moving
    return Components(Surface("u", u, x, y), Surface("v", v, x, y))
