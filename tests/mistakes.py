"""Calls every public function and command with each argument wrong in turn, under caps.

Prints each call that ends in anything but a result, an InputError or a NumericalError.
Usage: python tests/mistakes.py [--every N] [--accepted] [START...]
"""

import argparse
import math
import os
import pathlib
import random
import resource
import shlex
import signal
import tempfile
import tomllib
import traceback
import warnings
from functools import partial

import numpy as np
import xarray as xr
from click.testing import CliRunner

import pyspde
from pyspde import checks, cli, flows, models, observations, plots, profiles, terms, theory
from pyspde.measured.settings import SensorSettings, Settings

GIGABYTES, SECONDS = 4, 20
VALUES = [
    None, True, -1, 0, 1, 3, 0.5, -0.5, 1e-300, 1e300, 10**15, 10**30, 10**400, math.nan, math.inf,
    1j, "", "auto", "a:b", "1", [], [0], [2, 2], [[1]], [[1], [1, 2]], [math.nan], ["a", "b"],
    {}, {"name": "x"}, {"sigma": 0}, {1: 2}, np.zeros((2, 3)), np.float32(2), object(),
    lambda *_: None,
]  # fmt: skip

WORDS = [
    "", "0", "-1", "3", "1e300", "1e-300", "nan", "inf", "9" * 30, "x", "a=b", "sigma=nan", "1,2",
    "0/0", ".", "u.nc", "fit.nc", "study", "s.toml", "no/where.nc",
]  # fmt: skip
STUDY = """
seed = 1
replications = 3
model = { name = "heat", lengths = [1], modes = [3] }
parameters = { diffusivity = 1, sigma = 1 }
simulate = { dt = 0.01 }
sweep = { "simulate.steps" = [5, 9] }
"""
COMMANDS = [
    "run s.toml --out study",
    "plan s.toml",
    "summary study",
    "merge study",
    "simulate s.toml --out new.nc",
    "report study --out new.html",
    "fit u.nc --modes 2 2 --no-checks",
    "fit rod.csv --walls 0 1 --method variation",
    "forecast fit.nc --out new.nc",
    "fill fit.nc --data u.nc --out new.nc",
]


def spoiled(sound):
    """Arrays as they come from other programs, and with the usual faults."""
    if isinstance(sound, xr.DataArray):
        for values in spoiled(sound.values):
            if values.shape == sound.shape:
                yield sound.copy(data=values)
        for name, axis in sound.coords.items():
            yield from (sound.isel({name: part}) for part in (0, [0], [], [0, 0, 1], [2, 0, 1]))
            for factor in math.nan, 0, -1, 1e300, 1e-300:
                yield sound.assign_coords({name: axis * factor})
            yield sound.assign_coords({name: axis.astype(str)})
            yield from (sound.drop_vars(name), sound.rename({name: "other"}))
        yield from (sound.to_dataset(name="u"), sound.expand_dims("depth"), sound.values)
    elif isinstance(sound, np.ndarray):
        yield from (sound.astype(kind) for kind in (np.float32, int, bool, complex, str, object))
        yield from (sound * factor for factor in (0, 1e200, 1e-200, math.nan))
        first = np.arange(sound.size).reshape(sound.shape) == 0
        yield from (np.ma.array(sound, mask=first), np.where(first, math.inf, sound))
        yield from (sound[::-1], sound.T, sound[:0], sound[:1], sound[None])


def calls():
    """(function, sound arguments, keywords that its signature does not show)."""
    basis, line = pyspde.Basis((1, 2), (3, 2)), pyspde.Basis(1, 4, "dirichlet")
    model, values = models.heat(basis), {"diffusivity": 1, "sigma": 1}
    simulated = {"model": model, "parameters": values, "dt": 0.01, "seed": 1}
    path = pyspde.simulate(**simulated, steps=12)
    field, gyre = path.field(), flows.cellular()
    x, y, surface = field.x.values, field.y.values, field[1].drop_vars("time")
    wide = pyspde.simulate(**simulated | {"model": model.on(basis.with_modes((6, 6)))}, steps=12)
    measured, quick = wide.field(6), {"modes": (2, 2), "checks": False, "threads": 1}
    sensors = pyspde.simulate(models.heat(line), values, dt=1e-3, steps=60, points=9, seed=1)
    fit, field_fit = pyspde.estimate(model, path), pyspde.fit(measured, **quick)
    sums = pyspde.simulate_sums(**simulated | {"dt": 1e-5}, checkpoints=[5, 10])
    arriving = simulated | {"initial": surface, "threshold": 0.1, "steps": 3, "members": 2}
    pathlib.Path("s.toml").write_text(STUDY)
    tables = tomllib.loads(STUDY)
    study = pyspde.Study(**tables)
    results, reading = study.run("study"), list(observations.Options.__annotations__)
    days = np.datetime64("2020-01-01") + np.arange(13)
    measured.assign_coords(time=days).to_netcdf("u.nc")
    pyspde.fit("u.nc", **quick).save("fit.nc")
    sensors.to_pandas().to_csv("rod.csv")
    current = xr.Dataset(dict.fromkeys("uv", measured[1].drop_vars("time")))
    record = observations.open_record(measured)

    def own(function, /, **sound):
        return function, sound, ()

    yield own(pyspde.Basis, lengths=(1, 2), modes=(3, 2))
    yield own(basis.with_modes, modes=(2, 2))
    yield own(pyspde.Model, basis=basis, terms=model.terms)
    yield own(model.on, basis=line)
    yield own(pyspde.Path, basis=basis, times=path.times, coefficients=path.coefficients)
    yield own(path.on, basis=basis)
    yield own(path.field)
    yield own(pyspde.simulate, **simulated, steps=3, initial=surface.values)
    at_points = simulated | {"model": models.heat(line), "steps": 3, "points": sensors.x.values}
    yield pyspde.simulate, at_points, ("width", "measurement_noise", "replacement")
    yield own(pyspde.simulate_sums, **simulated, checkpoints=np.array([2, 4]))
    yield own(pyspde.brownian_motion, basis=basis, dt=0.1, steps=3, seed=1)
    yield own(pyspde.estimate, model=model, data=field)
    yield own(pyspde.estimate, model=models.heat(line), data=sensors, method="variation")
    yield own(fit["sigma"].confidence_interval)
    yield fit.test, {"sigma": 1}, ()
    yield pyspde.fit, {"data": measured, **quick}, [*Settings.__annotations__, *reading]
    yield (
        pyspde.fit,
        {"data": sensors, "walls": (0, 1), "method": "variation"},
        [*SensorSettings.__annotations__, *reading],
    )
    yield own(pyspde.forecast, fit=field_fit, steps=2)
    yield own(pyspde.fill, fit=field_fit, data=measured)
    yield own(pyspde.load_fit, file="fit.nc")
    yield own(field_fit.save, file="again.nc", overwrite=True)
    yield own(pyspde.forecast_arrival, **arriving)
    yield own(observations.read_current, data=current, record=record)
    yield own(pyspde.Study, **tables)
    yield own(pyspde.Study.from_toml, file="s.toml")
    yield own(study.run, out="study")
    yield own(study.replay)
    yield own(pyspde.study.load, folder="study")
    yield own(pyspde.study.merge, folder="study")
    yield own(theory.moments, model=model, parameters=values, time=1)
    yield own(theory.information, model=model, parameters=values, dt=0.1, steps=5)
    yield own(theory.limit_variance, model=model, parameters=values, duration=1)
    yield own(theory.regimes, model=model, parameters=values)
    yield own(models.diagonal, basis=line, eigenvalues=y)
    yield own(models.navier_stokes, basis=pyspde.Basis((1, 1), (3, 3), "periodic"))
    yield own(models.concentration, basis=pyspde.Basis((1, 2), (3, 2), constant=True))
    for name in sorted({*models.__all__} - {"diagonal", "navier_stokes", "concentration"}):
        if "basis" in checks.signature(function := getattr(models, name)).parameters:
            yield own(
                function, basis=basis if "flow" in checks.signature(function).parameters else line
            )
    yield own(flows.cellular)
    yield own(flows.sine_terms, terms=np.array([[1, 1, 1]]))
    yield own(flows.uniform, velocity=(1, 2))
    yield own(flows.stream_function, psi=surface)
    yield own(flows.velocity, u=surface.values, v=surface.values, x=x, y=y)
    yield own(flows.frames, times=np.arange(2.0), flows=[gyre, gyre])
    yield own(terms.pointwise, function=np.sin)
    yield own(terms.transport, flow=gyre)
    yield own(terms.multiplicative)
    yield own(profiles.polynomial, coefficients=x)
    yield own(profiles.sinusoid, mean=2, amplitude=1, period=1)
    yield own(profiles.interpolated, times=x, values=x)
    yield own(profiles.gaussian, mean=1)
    yield own(profiles.gaussian(1, 1, 1).sample, dt=0.1, steps=3, seed=1)
    yield own(pyspde.initial.bump, center=(1, 1), radius=1)
    yield own(plots.field, data=field)
    yield own(plots.animation, data=path)
    yield own(plots.flow, flow=gyre, basis=basis)
    yield own(plots.spectrum, path=path)
    yield own(plots.sparsity, model=models.advection_diffusion(basis, flow=gyre))
    yield own(plots.estimates, sums=sums)
    yield own(plots.histogram, results=results, parameter="sigma")
    yield own(plots.qq, results=results, parameter="sigma")
    yield own(plots.coverage, results=results)
    yield own(plots.error, results=results)
    yield own(plots.arrival, forecast=pyspde.forecast_arrival(**arriving))


def use(result):
    """A model, flow or profile is only worked out when it is simulated."""
    basis, short = pyspde.Basis((1, 2), (3, 2)), {"dt": 0.01, "steps": 2, "seed": 1}
    if isinstance(result, flows.Flow):
        result = models.advection_diffusion(basis, flow=result)
    if isinstance(result, pyspde.Model):
        points = {"points": 3} if result.family in ("pointwise", "hyperbolic") else {}
        values, start = dict.fromkeys(result.parameters, 0.5), lambda x, *_: 1 + x
        result = pyspde.simulate(result, values, initial=start, **short, **points)
    elif type(result).__module__ == profiles.__name__:
        result = pyspde.simulate(models.heat(basis), {"diffusivity": result, "sigma": 1}, **short)
    elif type(result).__module__ == pyspde.initial.__name__:
        values = {"diffusivity": 1, "sigma": 1}
        result = pyspde.simulate(models.heat(basis), values, initial=result, **short)
    if isinstance(result, pyspde.Path):
        assert np.isfinite(result.coefficients).all(), "The path is not finite."
    if isinstance(result, pyspde.Fit) and result.converged:
        assert np.isfinite(result.estimates).all(), "The estimates are not finite."
    repr(result)


def too_slow(number, frame):
    raise TimeoutError


def outcome(call):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        use(call())
    except (pyspde.InputError, pyspde.NumericalError, pyspde.study.StudyError) as error:
        return f"refused: {error}"
    except Exception as error:
        ours = [f for f in traceback.extract_tb(error.__traceback__) if "/pyspde/" in f.filename]
        where = f"{ours[-1].filename.split('/pyspde/')[-1]}:{ours[-1].lineno}" if ours else ""
        return f"{error!r:.100} {where}"
    return "accepted"


def shown(value):
    if isinstance(value, np.ndarray | xr.DataArray):
        axes = getattr(value, "dims", "")
        return f"{type(value).__name__}{axes}{value.shape} {value.dtype} {np.ravel(value)[:2]}"
    return " ".join(f"{value!r:.30}".split())


def typed(words):
    """No command may change a file that it was given."""
    inputs = [pathlib.Path(name) for name in ("s.toml", "u.nc", "fit.nc", "rod.csv")]
    before = [file.read_bytes() for file in inputs]
    result = CliRunner().invoke(cli.main, words, catch_exceptions=False)
    for file in pathlib.Path().glob("new.*"):
        file.unlink()
    assert [file.read_bytes() for file in inputs] == before, "An input was changed."
    if result.exit_code:
        assert "Error: " in result.stderr, "It failed without a message."
        raise pyspde.InputError(result.stderr)


def trials():
    """(label, call, whether its arguments are right)."""
    for function, sound, more in calls():
        yield f"{function.__qualname__}()", partial(function, **sound), True
        named = checks.signature(function).parameters.values()
        named = [
            each.name for each in named if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        for name in dict.fromkeys([*named, *sound, *more]):
            for value in [*VALUES, *spoiled(sound.get(name))]:
                label = f"{function.__qualname__}({name}={shown(value)})"
                yield label, partial(function, **sound | {name: value}), False
    for line in COMMANDS:
        name, _, *rest = words = line.split()
        yield f"pyspde {line}", partial(typed, words), True
        wrong = [[name, word, *rest] for word in WORDS]
        for option in cli.main.commands[name].params:
            if option.param_type_name == "option" and not option.is_flag:
                wrong += [[*words, option.opts[0], *[word] * option.nargs] for word in WORDS]
        yield from ((f"pyspde {shlex.join(each)}", partial(typed, each), False) for each in wrong)


def main(options):
    resource.setrlimit(resource.RLIMIT_AS, (GIGABYTES << 30, GIGABYTES << 30))
    signal.signal(signal.SIGPROF, too_slow)
    warnings.simplefilter("ignore")
    choice, count = random.Random(1), 0
    for label, call, is_sound in trials():
        if label.startswith(tuple(options.names) or "") and not choice.randrange(options.every):
            found, count = outcome(call), count + 1
            expected = (
                ("accepted",) if is_sound else ("refused",) + ("accepted",) * (not options.accepted)
            )
            if not found.startswith(expected):
                print(f"{label}: {found}", flush=True)
    print(count, "calls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="Only calls that start with these words.")
    parser.add_argument("--every", type=int, default=1, help="Try one call in so many.")
    parser.add_argument("--accepted", action="store_true", help="List those that give a result.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(parser.parse_args())
