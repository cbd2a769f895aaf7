"""``pyspde info``."""

import os
import platform
from importlib.metadata import version

import click

lazy import pyspde
lazy from pyspde import _kernels, cores
lazy from pyspde.study import StudyError, mpi


@click.command()
def info() -> None:
    """Show versions, the SIMD level and the MPI library."""
    os.environ["MPI4PY_RC_INITIALIZE"] = "false"  # Starting MPI can fail on a login node.
    try:
        library = mpi.library_name()
    except StudyError as error:
        library = str(error)
    lines = {
        "pyspde": pyspde.__version__,
        "kernel version": _kernels.KERNEL_VERSION,
        "SIMD level": f"{_kernels.LEVEL} (available: {', '.join(_kernels.AVAILABLE)})",
        "threads": cores.thread_count(None, is_rank=cores.launched_ranks() > 0),
        "MPI library": library,
        "Python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "scipy", "mpi4py")},
    }
    for name, value in lines.items():
        click.echo(f"{name:<16}{value}")
