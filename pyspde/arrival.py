"""When a field will pass a threshold, from an ensemble over threads and MPI ranks."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import xarray as xr

lazy import pyspde

from . import checks, fields, grids
from . import initial as initial_states
from .arrays import Floats
from .basis import AXES
from .cores import launched_ranks, thread_count
from .errors import InputError, NumericalError
from .inference.fit import Fit
from .model import Model
from .multiplied import own_points
from .path import Path
from .progress import Progress
from .regions import weights_of
from .simulation.plans import make_plan
from .study import mpi
from .study.resources import one_blas_thread

FORMAT_VERSION = 1
MOST_MEMBERS = 10**6
_MOST_DRAWS = 1000
_CHUNK_VALUES = 2**20
_TITLES = {
    "exceedance": "probability of being above the threshold",
    "arrived": "probability of having passed the threshold",
    "probability_map": "probability of passing the threshold by the end",
    "parameters": "each member's parameters",
    **dict.fromkeys(("arrival", "member_arrival", "arrival_map"), "time of first passage"),
}


@dataclass(frozen=True)
class Member:
    """`levels` are (time, region), and `arrivals` are each point's. A failed one has neither."""

    values: dict[str, float]
    levels: Floats
    arrivals: Floats
    failure: str = ""


def forecast_arrival(
    model: Model,
    parameters: Fit | Mapping[str, float],
    *,
    initial: Any,
    threshold: float,
    dt: float,
    steps: int,
    seed: int,
    region: Any = None,
    statistic: str = "mean",
    members: int = 200,
    quantiles: ArrayLike = (0.05, 0.5, 0.95),
    start: float | None = None,
    modes: Sequence[int] | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> xr.Dataset | None:
    """The chance that the field exceeds `threshold`, and bands for when it first does.

    Given a `Fit`, each member draws its parameters from the fit's normal law, cut to their ranges.
    `initial` is as for `simulate`; a Path or a field over time gives its last frame, and `start`.
    `region` is a box [x0, x1, y0, y1], a mask, a function of position that gives one, or a mapping
    from names to those. A region has arrived when its "mean" or "max" exceeds the threshold.

    Under mpirun or srun every rank makes this call. Rank zero gets the result, and the others None.
    No bit of it depends on the number of ranks or threads.
    """
    if not (comm is None or hasattr(comm, "allgather")):
        raise InputError(f"comm = {comm!r:.80} is not an mpi4py communicator. Give one, or None.")
    is_rank = comm is not None or launched_ranks() > 0
    mpi.abort_on_uncaught_errors()
    comm = mpi.world() if comm is None else comm
    rank, size = (0, 1) if comm is None else (comm.rank, comm.size)
    count = checks.integer("members", members, least=2, most=MOST_MEMBERS)
    if not (levels := checks.probabilities("quantiles", quantiles)).size:
        raise InputError("quantiles is empty. Give one or more between 0 and 1, as in 0.95.")
    ensemble = _Ensemble(
        model, parameters, initial, threshold, dt, steps, seed, region, statistic, start, modes
    )
    checks.fits_in_memory(
        24 * count * (math.prod(map(len, ensemble.axes)) + (steps + 1) * len(ensemble.regions)),
        f"An ensemble of {count:,} members",
        "Use fewer members, modes or steps.",
    )
    mine, outcome = range(rank, count, size), list[Any]()
    pool = ThreadPoolExecutor(thread_count(threads, is_rank=is_rank))
    try:
        with one_blas_thread(), Progress(0 if rank else len(mine), "Forecasting") as bar:
            for member in pool.map(ensemble.member, mine):
                outcome.append(member)
                bar.advance()
    except Exception as error:
        # The other ranks would otherwise wait for ever.
        if size == 1:
            raise
        outcome = [error]
    finally:
        ensemble.is_stopped = True
        pool.shutdown(cancel_futures=True)
    if size > 1:
        own = [item for item in outcome if isinstance(item, Exception)]
        for shared in (item for errors in comm.allgather(own) for item in errors):
            raise mpi.mark_shared(shared, rank)
        parts = comm.gather(outcome)
        if rank:
            return None
        outcome = [parts[number % size][number // size] for number in range(count)]
    return ensemble.summary(outcome, levels)


class _Ensemble:
    def __init__(
        self,
        model: Model,
        parameters: Fit | Mapping[str, float],
        initial: Any,
        threshold: float,
        dt: float,
        steps: int,
        seed: int,
        region: Any,
        statistic: str,
        start: float | None,
        modes: Sequence[int] | None,
    ) -> None:
        if not isinstance(model, Model) or type(model) is not Model:
            raise InputError(
                f"model = {model!r} cannot be simulated. Make one with pyspde.models; for the "
                "result of pyspde.fit, use pyspde.forecast with `thresholds`."
            )
        self.fit = parameters if isinstance(parameters, Fit) else None
        if self.fit is not None and not self.fit.converged:
            raise InputError("The fit did not converge, so it predicts nothing. Fit again.")
        self.values = model.checked(
            parameters.parameters if isinstance(parameters, Fit) else parameters
        )
        self.model = model if modes is None else model.on(model.basis.with_modes(modes))
        basis = self.model.basis
        self.initial, last = _last_frame(self.model, model, initial)
        self.start = last if start is None else checks.number("start", start)
        self.threshold, self.seed = (
            checks.number("threshold", threshold),
            checks.integer("seed", seed, least=0),
        )
        self.is_mean = checks.choice("statistic", statistic, ("mean", "max")) == "mean"
        self.settings = {"dt": dt, "steps": steps, "initial": self.initial, "start": self.start}
        plan = make_plan(self.model, self.values, **self.settings)
        checks.fits_in_memory(24 * plan.steps * basis.size, f"steps = {steps:,}", "Use fewer.")
        self.times = self.start + plan.times()
        on_cells = self.model.noise and self.model.noise.on_cells
        self.axes = (
            own_points(basis) if on_cells else grids.centres(basis, [2 * n for n in basis.modes])
        )
        named = (
            region
            if isinstance(region, Mapping) and not hasattr(region, "dims")
            else {"region": region}
        )
        if not named:
            raise InputError("region names no region. Give one, or leave it out for the domain.")
        self.regions = {str(name): weights_of(own, basis, self.axes) for name, own in named.items()}
        self.is_stopped = False

    def draw(self, number: int) -> dict[str, float]:
        if (fit := self.fit) is None:
            return self.values
        errors = np.sqrt(fit.covariance.diagonal())
        scales = np.where(errors > 0, errors, 1)
        sizes, directions = np.linalg.eigh(fit.covariance / np.outer(scales, scales))
        root = errors[:, None] * directions * np.sqrt(np.maximum(sizes, 0))
        generator = np.random.default_rng([self.seed, number])
        for _ in range(_MOST_DRAWS):
            drawn = fit.estimates + root @ generator.standard_normal(len(errors))
            try:
                return self.model.checked(self.values | dict(zip(fit.names, drawn, strict=True)))
            except InputError:
                continue
        raise InputError("The fit leaves its parameters almost no valid values. Fix some of them.")

    def member(self, number: int) -> Member:
        values = self.draw(number)
        run = make_plan(self.model, values, **self.settings).run("path", self.seed, number, 1)
        for _ in run.slices():
            if self.is_stopped:
                return Member(values, np.zeros(0), np.zeros(0), "Stopped.")
        for failure in run.failures().values():
            return Member(values, np.zeros(0), np.zeros(0), failure)
        coefficients, points = run.path(0).coefficients, math.prod(map(len, self.axes))
        levels, arrivals = np.empty((len(self.times), len(self.regions))), np.full(points, np.inf)
        length = max(1, _CHUNK_VALUES // points)
        for first in range(0, len(self.times) - 1, length):
            part = slice(first, first + length + 1)
            field = grids.evaluate(self.model.basis, coefficients[part], self.axes).reshape(
                -1, points
            )
            arrivals = np.minimum(arrivals, crossings(self.times[part], field, self.threshold))
            for index, weights in enumerate(self.regions.values()):
                inside = field[:, weights > 0]
                own = (inside * weights[weights > 0]).sum(axis=1)
                levels[part, index] = own if self.is_mean else inside.max(axis=1)
        return Member(values, levels, arrivals)

    def summary(self, members: Sequence[Member], quantiles: Floats) -> xr.Dataset:
        # Leaving them out would hide the members that grow fastest.
        if failures := [member.failure for member in members if member.failure]:
            raise NumericalError(f"{len(failures)} of {len(members)} members failed. {failures[0]}")
        levels = np.stack([member.levels for member in members], axis=1)
        regional = crossings(self.times, levels, self.threshold)
        local = np.array([member.arrivals for member in members])
        local = local.reshape(len(members), *map(len, self.axes))
        space = AXES[: len(self.axes)]

        def bands(times: Floats) -> Floats:
            return np.asarray(np.quantile(times, quantiles, axis=0, method="inverted_cdf"))

        drawn = [[member.values[name] for name in self.values] for member in members]
        variables = {
            "exceedance": (("time", "region"), (levels > self.threshold).mean(axis=1)),
            "arrived": (("time", "region"), (regional <= self.times[:, None, None]).mean(axis=1)),
            "arrival": (("quantile", "region"), bands(regional)),
            "member_arrival": (("member", "region"), regional),
            "arrival_map": (("quantile", *space), bands(local)),
            "probability_map": (space, np.isfinite(local).mean(axis=0)),
            "parameters": (("member", "parameter"), drawn),
        }
        coordinates = {"time": self.times, "region": list(self.regions), "quantile": quantiles}
        return xr.Dataset(
            {name: (*own, {"long_name": _TITLES[name]}) for name, own in variables.items()},
            coordinates
            | {"parameter": list(self.values)}
            | dict(zip(space, self.axes, strict=True)),
            {
                "content": "pyspde arrival forecast",
                "format_version": FORMAT_VERSION,
                "package_version": pyspde.__version__,
                "threshold": self.threshold,
                "statistic": "mean" if self.is_mean else "max",
                "comment": "A time of inf is later than the forecast's end.",
            },
        )


def _last_frame(model: Model, observer: Model, initial: Any) -> tuple[Any, float]:
    """The start as coefficients, and its time."""
    basis, time = model.basis, 0.0
    if initial_states.is_stationary(initial):
        return initial, time
    if fields.is_labelled(initial):
        if "time" in (str(dim).lower() for dim in initial.dims):
            initial = fields.arranged(initial, ("time", *AXES[: basis.dimension]))
            initial = fields.read_path(initial, observer.basis, basis)
        else:
            if "time" in initial.coords and initial["time"].dtype.kind in "iuf":
                time = float(initial["time"])
            initial = fields.arranged(initial, AXES[: basis.dimension]).drop_vars(
                "time", errors="ignore"
            )
            initial = fields.read_path(initial.expand_dims(time=[time]), observer.basis, basis)
    if isinstance(initial, Path):
        shared = basis.with_modes(np.minimum(basis.modes, initial.basis.modes).tolist())
        last = initial[-1:].on(shared)
        return initial_states.coefficients(basis, last.coefficients[0], shared), float(
            last.times[0]
        )
    return initial_states.coefficients(basis, initial, observer.basis), time


def crossings(times: Floats, values: Floats, threshold: float) -> Floats:
    """When each of (time, ...) first exceeds the threshold, on straight lines; inf if never."""
    is_above = values > threshold
    first = is_above.argmax(axis=0)
    earlier = np.maximum(first - 1, 0)
    low, high = (np.take_along_axis(values, index[None], 0)[0] for index in (earlier, first))
    share = (threshold - low) / np.where(first > 0, high - low, np.inf)
    passage = times[earlier] + share * (times[first] - times[earlier])
    return np.where(is_above.any(axis=0), passage, np.inf)
