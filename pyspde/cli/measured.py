"""``pyspde fit`` and ``pyspde forecast``."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from pyspde.cli.reading import pairs, parsed, reading_options, record_from
from pyspde.cli.study import PATH
from pyspde.errors import InputError
from pyspde.progress import note
from pyspde.study import files
from pyspde.study.errors import located
lazy from pyspde import measured
lazy from pyspde.cli.sensors import Settings as SensorSettings
lazy from pyspde.cli.sensors import fit_sensors
lazy from pyspde.inference.fit import NOT_CONVERGED
lazy from pyspde.measured.settings import Settings
lazy from pyspde.measured.storage import write
lazy from pyspde.observations.sensors import holds_sensors
lazy from pyspde.report import page, write_fit
lazy from pyspde.study.settings import read

Command = TypeVar("Command", bound=Callable[..., Any])
NOT_CONVERGED_STATUS = 1
_CURRENT_KEYS = ("u", "v", "velocity_units")
_SENSOR_KEYS = ("method", "equation", "walls", "boundary", "positions", "width", "shapes")

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
threads_option = click.option("--threads", type=int, help="Default: all cores.")


def _switch(name: str, text: str) -> Callable[[Command], Command]:
    """None unless given, so that the model file and the default can speak."""
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


@click.command()
@click.argument("file", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@click.option("--out", type=PATH, metavar="FIT.nc", help="Save the fit, for `pyspde forecast`.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Write the checks, with maps.")
@overwrite_option
@click.option("--model", type=PATH, metavar="M.toml", help="A file of the next options.")
@click.option("--modes", type=int, nargs=2, metavar="NX NY", help="Default: about 110 in all.")
@click.option(
    "--remove",
    multiple=True,
    metavar="WHAT",
    help="From each place: mean, seasonal, trend or none. May be repeated. "
    "Default: the mean, if the record defines it.",
)
@click.option(
    "--known", multiple=True, metavar="NAME=VALUE", help="Fix a parameter. May be repeated."
)
@_switch("anisotropic", "A diffusivity along each axis.")
@_switch("noise-range", "A length beyond which the noise's spectrum is flat.")
@_switch("measurement-noise", "Default: if there are gaps, or it is evident.")
@_switch("damping", "Default: fitted.")
@_switch("drift", "A uniform velocity. Default: fitted.")
@_switch("closed", "The field has no modes beyond those fitted.")
@_switch("debias", "Undo the bias from estimating what is removed. Default: on.")
@_switch("checks", "Refit parts of the record, and test forecasts. Default: on.")
@click.option(
    "--holdout", type=int, metavar="N", help="Frames that test forecasts. Default: a quarter."
)
@click.option("--current", type=PATH, metavar="FILE", help="A measured current, times `advection`.")
@click.option("--u", metavar="V", help="The current's component along x.")
@click.option("--v", metavar="V", help="The current's component along y.")
@click.option("--velocity-units", metavar="U", help="The current's units, such as cm/s.")
@click.option("--method", metavar="NAME", help="For sensors on a line. Default: by the data.")
@click.option("--equation", metavar="NAME", help="For sensors. Default: heat.")
@click.option("--walls", type=float, nargs=2, metavar="X0 X1", help="For sensors. Default: none.")
@click.option("--boundary", metavar="B", help="At the walls: dirichlet, neumann or periodic.")
@click.option("--positions", metavar="X1,X2,...", help="Of sensors that have a column each.")
@click.option("--width", type=float, help="The length over which each sensor averages.")
@click.option("--shapes", type=int, help="Cosines in a diffusivity that varies. Default: 1.")
@threads_option
@reading_options
def fit(
    file: Path,
    as_json: bool,
    out: Path | None,
    report: Path | None,
    overwrite: bool,
    model: Path | None,
    current: Path | None,
    threads: int | None,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Fit advection and diffusion to a measured field, or to sensors on a line."""
    table = _read_model(model) if model else {}
    is_asked = any(options[key] is not None or key in table for key in _SENSOR_KEYS)
    if is_asked or holds_sensors(file, **parsed(reading)):
        options |= {"out": out, "report": report, "current": current}
        return _fit_sensors(file, table, options, reading, as_json=as_json)
    for target in filter(None, (out, report)):
        files.new(target, overwrite=overwrite, inputs=[file, model, current])
    if report:
        page.checked(report, overwrite=overwrite)
    if out and report and out.resolve() == report.resolve():
        raise InputError("--out and --report name one file. Give two.")
    if model:
        _check_model(model, table)
    stated = dict(table.pop("current", {}))
    if model and "file" in stated:
        named = model.parent / str(stated.pop("file"))
        current = current or named
    stated |= {key: value for key in _CURRENT_KEYS if (value := options.pop(key))}
    if stated and not current:
        raise InputError(f"{', '.join(stated)} describe a current. Give its file with --current.")
    options["known"] = table.get("known", {}) | _numbers(pairs("--known", options["known"]))
    table |= {key: value for key, value in options.items() if value not in (None, ())}
    with record_from(file, reading) as record:
        result = measured.fit(
            record, current=current, current_options=stated, threads=threads, **table
        )
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else repr(result))
    if out:
        result.save(out, overwrite=overwrite)
        note(f"Wrote {out}.")
    if report:
        note(f"Wrote {write_fit(result, report, overwrite=overwrite)}.")
    if not result.converged:
        note(f"Error: {result.verdicts[0]}")
        sys.exit(NOT_CONVERGED_STATUS)


def _fit_sensors(
    file: Path,
    table: dict[str, Any],
    options: dict[str, Any],
    reading: dict[str, Any],
    *,
    as_json: bool,
) -> None:
    given = {key: value for key, value in options.items() if value not in (None, ())}
    for key in given.keys() - SensorSettings.__annotations__.keys():
        raise InputError(f"--{key.replace('_', '-')} applies to fields, not to sensors. Drop it.")
    if not isinstance(table.get("known", {}), dict):
        raise InputError("known is not a table. Write it as in known = { sigma = 1 }.")
    given["known"] = table.get("known", {}) | _numbers(pairs("--known", options["known"]))
    if "positions" in given:
        try:
            given["positions"] = [float(text) for text in given["positions"].split(",")]
        except ValueError as error:
            raise InputError(f"--positions: {error}. Write it as in 0.1,0.25,0.4.") from None
    result = fit_sensors(file, table | given, parsed(reading))
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else repr(result))
    if not result.fit.converged:
        note(f"Error: {NOT_CONVERGED}")
        sys.exit(NOT_CONVERGED_STATUS)


def _read_model(file: Path) -> dict[str, Any]:
    with located(str(file)):
        return read(file)[1]


def _check_model(file: Path, table: dict[str, Any]) -> None:
    with located(str(file)):
        Settings.of(table, others=("current",))
        if not isinstance(table.get("current", {}), dict):
            raise InputError('current is not a table. Write it as in current = { file = "c.nc" }.')


def _numbers(texts: dict[str, str]) -> dict[str, float]:
    try:
        return {name: float(text) for name, text in texts.items()}
    except ValueError as error:
        raise InputError(f"--known: {error}. Write it as in --known gamma=0.5.") from None


@click.command()
@click.argument("saved", metavar="FIT.nc", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="FILE.nc", help="The file to write.")
@overwrite_option
@click.option("--steps", type=int, help="How many frames ahead. Default: 6.")
@click.option("--step", type=float, metavar="SECONDS", help="Default: the record's usual one.")
@click.option(
    "--quantile",
    "quantiles",
    type=float,
    multiple=True,
    help="May be repeated. Default: 0.05, 0.5, 0.95.",
)
@click.option(
    "--threshold",
    "thresholds",
    type=float,
    multiple=True,
    help="Give the probability of a value above this. May be repeated.",
)
@click.option("--fill", is_flag=True, help="Fill the record's gaps, in place of a forecast.")
@click.option(
    "--data",
    type=PATH,
    metavar="FILE",
    help="With --fill, keep this file's measurements. Repeat the fit's reading options, below.",
)
@threads_option
@reading_options
def forecast(
    saved: Path,
    out: Path,
    overwrite: bool,
    steps: int | None,
    step: float | None,
    quantiles: tuple[float, ...],
    fill: bool,
    data: Path | None,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Forecast from a saved fit, or fill its gaps, as NetCDF on the input's grid."""
    files.new(out, overwrite=overwrite, inputs=[saved, data])
    if fill and (steps, step) != (None, None):
        raise InputError("--fill gives the record's own times. Leave out --steps and --step.")
    if (data and not fill) or (not data and any(v not in (None, ()) for v in reading.values())):
        raise InputError("--data needs --fill, and the reading options need --data.")
    fit = measured.load_fit(saved)
    options |= {"quantiles": quantiles} if quantiles else {}
    if data:
        with record_from(data, reading) as record:
            dataset = measured.fill(fit, record, **options)
    elif fill:
        dataset = measured.fill(fit, **options)
    else:
        dataset = measured.forecast(
            fit, dt=step, **options, **({} if steps is None else {"steps": steps})
        )
    write(dataset, out, overwrite=overwrite)
    for verdict in fit.verdicts:
        note(verdict)
    count = dataset.sizes[fit.reduced.clock.name]
    note(f"Wrote {out}: {', '.join(map(str, dataset))}, at {count:,} times.")
