"""``pyspde report`` and ``pyspde figures``."""

from pathlib import Path

import click

from pyspde.cli.options import PATH, overwrite_option
lazy from pyspde.figures import write as write_figures
lazy from pyspde.measured import load_fit
lazy from pyspde.report import write, write_fit


@click.command()
@click.argument("folder", metavar="DIR|FIT.nc", type=PATH)
@click.option(
    "--out", type=PATH, metavar="FILE.html", help="Default: DIR/report.html, or FIT.html."
)
@click.option(
    "--case",
    "cases",
    type=int,
    multiple=True,
    help="Draw this case's distributions, from 0. May be repeated. Default: up to 16 cases.",
)
@overwrite_option
def report(folder: Path, out: Path | None, cases: tuple[int, ...], overwrite: bool) -> None:
    """Write a study or a saved fit as one HTML page."""
    if folder.is_file():
        click.echo(
            write_fit(load_fit(folder), out or folder.with_suffix(".html"), overwrite=overwrite)
        )
    else:
        click.echo(write(folder, out, cases=cases or None, overwrite=overwrite))


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The folder for the pictures.")
@overwrite_option
def figures(names: tuple[str, ...], out: Path, overwrite: bool) -> None:
    """Reproduce the figures of the slides: those named, or all.

    The slides are by Díaz-Infante et al. (2026). The names are noise, sparsity, experiment1,
    experiment2, animation, experiment3, information and convergence.
    """
    for path in write_figures(names, out, overwrite=overwrite):
        click.echo(path)
