"""``pyspde fit``, ``forecast`` and ``fill``."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
lazy import xarray as xr

from pyspde.cli.options import PATH, assignments, commas, given, overwrite_option, threads_option
from pyspde.cli.reading import reading_options
from pyspde.errors import InputError
from pyspde.progress import note
from pyspde.study import files
from pyspde.study.errors import located
lazy from pyspde import measured
lazy from pyspde.inference.fit import NOT_CONVERGED
lazy from pyspde.measured.settings import SensorSettings, Settings
lazy from pyspde.measured.storage import write
lazy from pyspde.report import page, write_fit
lazy from pyspde.study.settings import read

NOT_CONVERGED_STATUS = 1


def _switch(name: str, text: str) -> Callable[..., Any]:
    """None unless given, so that the model file and the default can speak."""
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


@click.command()
@click.argument("file", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@click.option("--out", type=PATH, metavar="FIT.nc", help="Save the fit, for `pyspde forecast`.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Write the checks, with maps.")
@overwrite_option
@click.option(
    "--model", type=PATH, metavar="M.toml", help="A file of the options below, by Python names."
)
@click.option("--modes", type=int, nargs=2, metavar="NX NY", help="Default: about 110 in all.")
@click.option(
    "--remove",
    multiple=True,
    metavar="WHAT",
    help="From each place: mean, seasonal, trend or none. May be repeated. "
    "Default: the mean, if the record defines it.",
)
@click.option("--known", **assignments("gamma=0.5", "Fix a parameter."))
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
@click.option(
    "--positions",
    metavar="X1,X2,...",
    help="Of sensors that have a column each.",
    **commas(float),
)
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
    threads: int | None,
    **typed: Any,
) -> None:
    """Fit a measured field, or sensors on a line.

    The equation is advection and diffusion, with noise.
    """
    table = _read_model(model) if model else {}
    typed["file"] = typed.pop("current")
    own = given({key: typed.pop(key) for key in ("file", "u", "v", "velocity_units")})
    options = table | given(typed)
    for name, entries in ("current", own), ("known", typed["known"]), ("select", typed["select"]):
        options |= given({name: table.get(name, {}) | entries})
    is_for_sensors = measured.is_for_sensors(file, options)
    with located(str(model or "")):
        (SensorSettings if is_for_sensors else Settings).of(table | {"current": None})
    if is_for_sensors and (out or report):
        raise InputError(f"--{'out' if out else 'report'} applies to fields, not to sensors.")
    if out and report and out.resolve() == report.resolve():
        raise InputError("--out and --report name one file. Give two.")
    inputs = [file, model, options.get("current", {}).get("file"), *_mask_files(options)]
    for target in filter(None, (out, report)):
        files.new(target, overwrite=overwrite, inputs=inputs)
    if report:
        page.checked(report, overwrite=overwrite)

    result = measured.fit(file, **options | {"threads": threads})
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else repr(result))
    if out and isinstance(result, measured.FieldFit):
        result.save(out, overwrite=overwrite)
        note(f"Wrote {out}.")
    if report and isinstance(result, measured.FieldFit):
        note(f"Wrote {write_fit(result, report, overwrite=overwrite)}.")
    if not result.converged:
        note(f"Error: {NOT_CONVERGED}")
        sys.exit(NOT_CONVERGED_STATUS)


def _read_model(file: Path) -> dict[str, Any]:
    with located(str(file)):
        table = read(file)[1]
        if isinstance(table.get("current"), str):
            table["current"] = {"file": table["current"]}
        for name in "current", "known", "select":
            if not isinstance(table.get(name, {}), dict):
                raise InputError(f"{name} is not a table. Write it as {name} = {{ key = value }}.")
    if "file" in (current := table.get("current", {})):
        current["file"] = file.parent / str(current["file"])
    return table


def _mask_files(options: dict[str, Any]) -> list[Path]:
    """What --mask may name, as FILE or FILE:VARIABLE."""
    mask = str(options.get("mask") or "")
    return [Path(name) for name in (mask, mask.rpartition(":")[0]) if name]


def _prediction_options[Command: Callable[..., Any]](command: Command) -> Command:
    repeated: dict[str, Any] = {"type": float, "multiple": True}
    above = "Give the probability of a value above this. May be repeated."
    for option in (
        threads_option,
        click.option("--threshold", "thresholds", help=above, **repeated),
        click.option(
            "--quantile", "quantiles", help="May be repeated. Default: 0.05, 0.5, 0.95.", **repeated
        ),
        overwrite_option,
        click.option(
            "--out", required=True, type=PATH, metavar="FILE.nc", help="The file to write."
        ),
        click.argument("saved", metavar="FIT.nc", type=PATH),
    ):
        option(command)
    return command


@click.command()
@_prediction_options
@click.option("--steps", type=int, help="How many frames ahead. Default: 6.")
@click.option("--dt", type=float, metavar="SECONDS", help="Default: the record's usual step.")
def forecast(saved: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Forecast from a saved fit, as NetCDF on the input's grid."""
    files.new(out, overwrite=overwrite, inputs=[saved])
    _write(measured.forecast(saved, **given(options)), out)


@click.command()
@_prediction_options
@click.option(
    "--data",
    type=PATH,
    metavar="FILE",
    help="Keep this file's measurements. Repeat the fit's reading options, below.",
)
@reading_options
def fill(saved: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Fill the gaps of a saved fit's record, as NetCDF."""
    files.new(out, overwrite=overwrite, inputs=[saved, options["data"], *_mask_files(options)])
    _write(measured.fill(saved, **given(options)), out)


def _write(dataset: xr.Dataset, out: Path) -> None:
    write(dataset, out, overwrite=True)
    if dataset.comment:
        note(dataset.comment)
    sizes = ", ".join(f"{size:,} {name}" for name, size in dataset["mean"].sizes.items())
    note(f"Wrote {out}: {', '.join(map(str, dataset))}, over {sizes}.")
