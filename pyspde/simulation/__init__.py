"""Simulation by spectral Galerkin."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import checks
from .. import noise as random
from ..arrays import Floats
from ..basis import Basis
from ..errors import InputError, NumericalError
from ..model import Model
from ..path import Path
from ..progress import Progress
from ..sums import Sums
from .plan import MOST_STEPS, TOLERANCE, Plan
from .plans import make_plan
from .points import KEYS, at_points, shared_plan
from .run import Replications, SumsRun

# Brownian paths use replication numbers that no simulation has, to be independent of them all.
_MOST_REPLICATIONS = 2**62


def simulate(
    model: Model,
    parameters: Mapping[str, Any],
    *,
    dt: float,
    steps: int | None = None,
    duration: float | None = None,
    seed: int,
    replication: int = 0,
    initial: Any = None,
    scheme: str = "auto",
    every: int = 1,
    modes: Sequence[int] | None = None,
    tolerance: float = TOLERANCE,
    noise: Path | None = None,
    progress: bool = True,
    **sensors: Any,
) -> Any:
    """One path of the model, observed every `dt` for `steps` steps, or until time `duration`.

    A parameter may be a function of time: see `pyspde.profiles`.
    Each `seed` and `replication` has its own random stream. `initial` is None for zero,
    "stationary", a function of (x, y), a field or coefficients.

    `scheme` "auto" takes any dt: it is exact in law, or within a relative `tolerance` in the mean
    and covariance. "exact" is always exact, and "euler" is the Euler-Maruyama scheme. For a
    nonlinear equation or multiplicative noise, "auto" chooses sub-steps as it goes, and "heun" and
    "exponential" take one step for each dt.

    `every` keeps each k-th state and the last. `modes` simulates that many modes, of which the
    model's are returned. `noise` is a path of `brownian_motion` for the simulation to follow.

    `points` gives a DataArray of values at points in place of a Path: a list of positions, or a
    number of evenly spaced ones. Under white noise they hold all the equation's modes, unless
    `replacement` is false. Each may be a mean over a `width`, and have `measurement_noise`.
    """
    dt = checks.positive("dt", dt)
    steps = _steps(dt, steps, duration)
    settings = {"initial": initial, "scheme": scheme, "modes": modes, "tolerance": tolerance}
    for key in sensors:
        checks.choice("argument of simulate", key, KEYS)
    checks.flag("replacement", sensors.get("replacement", True))
    if at_points(sensors):
        settings |= sensors | {"every": every, "driven": noise is not None}
        sampler = shared_plan(model, parameters, dt=dt, steps=steps, **settings)
        readings = sampler.run("points", *_stream(seed, replication), 1)
        with _bar(steps, progress) as bar:
            _advance(readings, steps, bar)
        return readings.path(0)
    # A fixed step sees only whole increments; "auto" follows the noise between observations.
    ratio = 1 if noise is None else _noise_steps_per_step(noise, dt, steps)
    finer = ratio if str(scheme) == "auto" else 1
    plan = make_plan(
        model,
        parameters,
        dt=dt / finer,
        steps=steps * finer,
        every=checks.integer("every", every) * finer,
        driven=noise is not None,
        **settings,
    )
    checks.fits_in_memory(
        plan.memory + 9 * (plan.frames + 1) * model.basis.size,
        f"A path of steps = {steps:,} in {model.basis.size:,} modes",
        "Keep fewer frames with `every`, or use `simulate_sums`, which stores none.",
    )
    run = plan.run("path", *_stream(seed, replication), 1)
    if noise is not None and plan.noisy:
        where = noise.basis.locate(plan.model.basis)
        motion = noise.coefficients[: steps * ratio + 1 : ratio // finer].take(where, axis=1)
        run.follow(np.diff(motion, axis=0) / math.sqrt(plan.dt))
    with _bar(plan.steps, progress) as bar:
        _advance(run, plan.steps, bar)
    return run.path(0)


def simulate_sums(
    model: Model,
    parameters: Mapping[str, Any],
    *,
    dt: float,
    checkpoints: Sequence[int],
    seed: int,
    replication: int = 0,
    progress: bool = True,
    **settings: Any,
) -> list[Sums]:
    """The sums of one path after each number of steps in `checkpoints`, storing no path.

    `estimate` takes each of them. `settings` are `simulate`'s initial, scheme, every, modes and
    tolerance.
    """
    stops = [checks.integer("checkpoints", stop) for stop in checks.listed(checkpoints)]
    plan = make_plan(model, parameters, dt=dt, steps=max(stops, default=1), **settings)
    if not isinstance(plan, Plan):
        raise InputError(
            "Running sums serve linear equations with steady terms and additive noise. "
            "Use `simulate`, with `every` to keep fewer frames."
        )
    if not stops or stops != sorted(stops) or any(stop % plan.every for stop in stops[:-1]):
        raise InputError(
            f"checkpoints = {checkpoints} must increase, in multiples of every = {plan.every}."
        )
    run, results = SumsRun(plan, *_stream(seed, replication), 1), []
    with _bar(plan.steps, progress) as bar:
        for stop in stops:
            _advance(run, stop, bar)
            results.append(run.kept())
    return results


def brownian_motion(
    basis: Basis, *, dt: float, steps: int, seed: int, replication: int = 0
) -> Path:
    """A standard Brownian motion for each mode, to pass to `simulate` as `noise`.

    Simulations with fewer modes, or with a multiple of this dt, then share one path of noise.
    """
    checks.instance("basis", basis, Basis)
    dt, steps = checks.positive("dt", dt), checks.integer("steps", steps, most=MOST_STEPS)
    checks.fits_in_memory(17 * steps * basis.size, f"steps = {steps:,} of noise", "Use fewer.")
    seed, replication = _stream(seed, replication)
    stream = random.streams(seed, _MOST_REPLICATIONS + replication, 1)
    motion: Floats = np.zeros((steps + 1, basis.size))
    np.cumsum(random.normals(stream, steps, basis.size)[0], axis=0, out=motion[1:])
    motion *= math.sqrt(dt)
    return Path(basis, dt * np.arange(steps + 1), motion, complete=True)


def _stream(seed: int, replication: int) -> tuple[int, int]:
    return (
        checks.integer("seed", seed, least=0),
        checks.integer("replication", replication, least=0, most=_MOST_REPLICATIONS - 1),
    )


def _bar(steps: int, is_shown: bool) -> Progress:
    return Progress(steps * checks.flag("progress", is_shown), "Simulating")


def _advance(run: Replications, steps: int, bar: Progress) -> None:
    for taken in run.slices(steps):
        bar.advance(taken)
    if failures := run.failures():
        raise NumericalError(failures[0])


def _whole_ratio(long: float, short: float) -> int:
    """long / short, or 0 if that is not a whole number up to rounding."""
    ratio = min(long / short, 2.0 * MOST_STEPS)
    return round(ratio) if math.isclose(ratio, round(ratio), rel_tol=1e-9) else 0


def _steps(dt: float, steps: int | None, duration: float | None) -> int:
    if (steps is None) == (duration is None):
        raise InputError("Give either steps or duration.")
    if steps is None and not (steps := _whole_ratio(checks.positive("duration", duration), dt)):
        raise InputError(
            f"duration = {duration} is not a whole number of steps of dt = {dt}. Change either."
        )
    return checks.integer("steps", steps, most=MOST_STEPS)


def _noise_steps_per_step(noise: Path, dt: float, steps: int) -> int:
    if not isinstance(noise, Path) or len(noise) < 2:
        raise InputError(f"noise = {noise!r} is not a path. Make one with pyspde.brownian_motion.")
    gaps = np.diff(noise.times)
    ratio = _whole_ratio(dt, float(gaps.mean()))
    if not ratio or len(gaps) < ratio * steps or np.ptp(gaps) > 1e-6 * gaps[0]:
        raise InputError(
            f"noise has {len(gaps):,} steps of {gaps.mean():g}, which do not make {steps:,} steps "
            f"of dt = {dt:g}. Give evenly spaced noise that is long enough, whose step divides dt."
        )
    return ratio
