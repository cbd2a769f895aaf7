"""From a record to estimates, with the checks that say how far to trust them."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pyspde.arrays import Floats, Ints
from pyspde.cores import thread_count
from pyspde.errors import InputError
from pyspde.flows import Flow
from pyspde.inference.state_space import Series, innovations
from pyspde.observations import read_current
from pyspde.observations.record import opened
from pyspde.observations.units import YEAR
from pyspde.progress import Progress
from pyspde.study.resources import one_blas_thread

from . import residuals, skill, stability
from .current import Current
from .fitter import Fitter, domain_means, measured
from .reduction import Reduced, reduce
from .result import FieldFit, Uncertain
from .settings import Settings
from .solution import Solution
from .truncation import Truncation, choose, outside_squares

# Measurement noise that was not asked for is fitted if it is so many standard errors above 0.
_EVIDENT = 3


@contextmanager
def workers(threads: int | None) -> Iterator[Executor]:
    count = thread_count(threads, is_rank=False)
    with one_blas_thread(), np.errstate(all="ignore"):
        pool = ThreadPoolExecutor(count, initializer=np.seterr, initargs=("ignore",))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def fit_field(
    data: Any, settings: Settings, reading: Mapping[str, Any], current: Any, threads: int | None
) -> FieldFit:
    about_current = dict(current) if isinstance(current, dict) else {"file": current}
    if (current := about_current.pop("file", None)) is None and about_current:
        keys = ", ".join(map(str, about_current))
        raise InputError(f"{keys} describe a current. Give its file with --current.")
    with workers(threads) as pool, opened(data, reading) as record:
        notes = list(record.notes)
        if current is not None and not isinstance(current, Flow):
            current, remarks = read_current(current, record, **about_current)
            notes += remarks
        training = _training(len(record.times), settings)
        reduced, projections, modes = reduce(record, settings, training)
        truncation, (series, *blind), remarks = choose(
            reduced.places, projections, reduced.even_times, modes, settings, pool
        )
        if current is not None:
            current = Current.of(current, truncation.wide, reduced.times, reduced.even_times, pool)
            if current.moves:
                notes.append("Past the current's last frame, forecasts take its mean.")
        fitter = Fitter(reduced, settings, current, pool)
        with Progress(3 + 2 * settings.checks, "Fitting") as bar:
            fitter, coarser, solution = _solved(fitter, truncation, series, notes)
            bar.advance(2)
            checks: dict[str, Any] = {}
            if settings.checks and solution.maximum.converged:
                own = stability.row(stability.modes_label(truncation), solution)
                checks["stability"] = {"truncation": [*coarser, own]}
                checks["stability"] |= stability.parts(fitter, truncation, series, solution)
                bar.advance()
                checks["skill"] = _skill(
                    fitter, truncation, [series, *blind][-1], training, solution
                )
                bar.advance()
            return _result(fitter, truncation, series, solution, checks, notes + remarks)


def _training(frames: int, settings: Settings) -> int:
    held = (frames - 1) // 4 if settings.holdout is None else settings.holdout
    if held > frames - 2:
        raise InputError(f"holdout = {held} leaves no step to fit. Give {frames - 2} or less.")
    return frames - held * settings.checks


def _solved(
    fitter: Fitter, truncation: Truncation, series: Series, notes: list[str]
) -> tuple[Fitter, list[stability.Row], Solution]:
    """With measurement noise if it was asked for or is needed; the fitter's settings say which."""
    settings = fitter.settings
    noisy, clean = (
        replace(fitter, settings=replace(settings, measurement_noise=choice))
        for choice in (True, False)
    )
    is_open = settings.measurement_noise is None
    # Across gaps, the modes that are not carried act on the others as noise.
    is_needed = (
        "measurement_noise" in (settings.known or {}) or not fitter.reduced.projection.is_whole
    )
    fitter = noisy if settings.measurement_noise or (is_open and is_needed) else clean
    rows, start = stability.coarser(fitter, truncation)
    solution = fitter.fine(truncation, series, start)
    if is_open and fitter is clean and _is_noisy(noisy, truncation, series, solution):
        notes.append("Measurement noise is evident, and so is fitted.")
        return _solved(noisy, truncation, series, notes)
    return fitter, rows, solution


def _is_noisy(fitter: Fitter, truncation: Truncation, series: Series, clean: Solution) -> bool:
    """A score test: one step from the fit without it."""
    try:
        trial = fitter.solve(truncation, series, clean.values, np.inf)
    except InputError:
        return False
    index = trial.coordinates.names.index("measurement_noise")
    return bool(
        trial.maximum.point[index] > _EVIDENT * trial.maximum.covariance[index, index] ** 0.5
    )


def _skill(
    fitter: Fitter, truncation: Truncation, series: Series, training: int, whole: Solution
) -> list[dict[str, float]]:
    """Both the parameters and what is removed from `series` come from the first frames alone."""
    frames = measured(series)
    known = int(np.sum(frames < training))
    if known == len(frames):
        return []
    try:
        solution = fitter.part(truncation, series, whole, slice(known), is_same=False).debiased(
            whole
        )
    except InputError:
        return []
    system = whole.coordinates.dynamics.system(solution.values)
    return skill.scores(system, series[frames], fitter.reduced.projection.shares[frames], known)


def _uncertain(solution: Solution) -> Uncertain:
    return Uncertain(
        solution.values, solution.coordinates.estimated, solution.covariance, solution.neighbours()
    )


def _result(
    fitter: Fitter,
    truncation: Truncation,
    series: Series,
    solution: Solution,
    checks: dict[str, Any],
    notes: list[str],
) -> FieldFit:
    reduced, frames, maximum = fitter.reduced, measured(series), solution.maximum
    solution = solution.debiased(solution)
    system, own = solution.system, series[frames]
    pending = fitter.pool.submit(skill.filtered_means, system, own)
    errors, states = innovations(system, own)[0][:, 0], pending.result()
    checks["residuals"] = residuals.statistics(errors, own.seen, _phase(reduced, frames))
    mean = fitter.solve_mean(own.times, domain_means(reduced, truncation, frames, states))
    surprises = (states[1:] - skill.advanced(system, states[:-1], 0))[:, : own.counted]
    spread = reduced.places.variances(truncation.fitted, surprises.T @ surprises / len(surprises))
    outside, ranks = outside_squares(reduced.projection, series, fitted_only=True)
    unresolved = (outside + system.noise * ranks).sum() / reduced.projection.shares.sum()
    return FieldFit.of(
        reduced=reduced,
        settings=fitter.settings,
        truncation=truncation,
        current=fitter.current,
        field=_uncertain(solution),
        domain_mean=mean and _uncertain(mean),
        log_likelihood=maximum.log_likelihood,
        converged=maximum.converged,
        unresolved_variance=float(unresolved),
        step_error=np.sqrt(spread),
        checks=checks,
        notes=notes,
    )


def _phase(reduced: Reduced, frames: Ints) -> Floats | None:
    """Only for a record that could show a seasonal cycle."""
    times = reduced.times[frames]
    if reduced.clock.time_unit and times[-1] > 1.75 * YEAR > 5 * np.median(np.diff(times)):
        return times / YEAR
    return None
