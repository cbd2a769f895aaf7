"""The ``pyspde`` command. Its commands' imports are lazy, so that each starts fast."""

import sys
from typing import Any

import click

from pyspde.cli.info import info
from pyspde.cli.measured import fill, fit, forecast
from pyspde.cli.pictures import figures, report
from pyspde.cli.study import merge, plan, run, simulate, summary
from pyspde.errors import InputError, NumericalError
from pyspde.study import StudyError, mpi

INPUT_STATUS = 2
FAILURE_STATUS = 1
KEYBOARD_STATUS = 130


class Commands(click.Group):
    """Ends every expected failure with one message, from one rank, and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(KEYBOARD_STATUS)
        except (InputError, NumericalError, StudyError) as error:
            status = INPUT_STATUS if isinstance(error, InputError) else FAILURE_STATUS
            if not mpi.is_echo(error):
                click.echo(f"Error: {error}", err=True)
            if ctx.invoked_subcommand == run.name:
                mpi.abort_unless_shared(error, status)
            sys.exit(status)


@click.group(
    cls=Commands,
    commands=[run, plan, summary, report, merge, simulate, fit, forecast, fill, figures, info],
)
@click.version_option(package_name="pyspde-inference", prog_name="pyspde")
@click.help_option("-h", "--help")
def main() -> None:
    """Simulate stochastic PDEs and estimate their parameters."""
