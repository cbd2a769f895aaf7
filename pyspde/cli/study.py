"""The commands that take a study file or a study's output folder."""

import dataclasses
import itertools
import json
import os
import signal
from pathlib import Path

import click

from pyspde.cli.options import PATH, assignments, overwrite_option
from pyspde.errors import InputError
from pyspde.progress import note
from pyspde.study import mpi
from pyspde.text import table
lazy import pyspde
lazy import pyspde.study
lazy from pyspde.study import Results, Study, files, load, netcdf
lazy from pyspde.study.plan import predict, requirements
lazy from pyspde.study.results import memory_needed
lazy from pyspde.study.run import run as run_study

MOST_REASONS_SHOWN = 5

study_file = click.argument("study_file", metavar="STUDY.toml", type=PATH)
replications_option = click.option(
    "--replications", type=int, help="Use this number in place of the file's."
)


@click.command()
@study_file
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The folder for results.")
@click.option("--threads", type=int, help="For each rank. Default: all cores, or 1 under MPI.")
@replications_option
@click.option("--shard", metavar="I/N", help="Run part I of N, from 0, for `pyspde merge` to join.")
@click.option(
    "--timing", type=PATH, metavar="FILE.json", help="A new file, for where the time went."
)
def run(
    study_file: Path,
    out: Path,
    threads: int | None,
    replications: int | None,
    shard: str | None,
    timing: Path | None,
) -> None:
    """Run or resume a study: alone, under mpirun or under srun.

    SIGTERM and SIGUSR1 save the work and exit with status 75.
    """
    # A signal during the imports waits for the study, and one after it has nothing to stop.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        signal.signal(number, signal.SIG_IGN)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Or BLAS starts a thread a core, on each rank.
    mpi.abort_on_uncaught_errors()
    if timing and (timing.suffix != ".json" or timing.exists()):
        raise InputError(f"Cannot write the timing to {timing}. Name a new .json file.")
    results = run_study(
        lambda: Study.from_toml(study_file, replications=replications),
        out,
        threads=threads,
        shard=None if shard is None else _parse_shard(shard),
    )
    if results is None or (spent := results.timing) is None:
        return
    if shard is None:
        _show(results)
    note(
        f"Ran {spent.replications:,} replications in {spent.seconds:.1f} s (ranks: {spent.ranks}, "
        f"threads in all: {spent.threads}). "
        + (f"Results are in {out}." if shard is None else "`pyspde merge` joins the shards.")
    )
    if timing is not None:
        with files.accessing(timing):
            timing.write_text(json.dumps(dataclasses.asdict(spent) | {"waiting": spent.waiting}))


@click.command()
@study_file
@replications_option
@click.option(
    "--precision",
    **assignments("advection=0.01", "Find the modes and steps that give this standard error."),
)
def plan(study_file: Path, replications: int | None, precision: dict[str, float]) -> None:
    """Predict a study's standard errors, core-hours and memory."""
    study = Study.from_toml(study_file, replications=replications)
    if precision:
        click.echo(table(requirements(study, precision)))
        return
    click.echo(table(predict(study)))
    count = study.manifest.replications
    hours = count * sum(case.seconds for case in study.cases) / 3600
    click.echo(
        f"\nIn all: {len(study.cases) * count:,} replications, about {hours:.2g} core-hours. "
        f"Memory: {max(case.memory for case in study.cases) / 1e6:,.1f} MB a thread and "
        f"{memory_needed(study.manifest) / 1e6:,.1f} MB of results on rank zero, besides Python."
    )


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
def summary(folder: Path) -> None:
    """Summarise a study: finished, stopped or still running."""
    results = load(folder)
    _show(results)
    note(f"{results.finished:,} of {results.status.size:,} replications have run.")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("others", metavar="[OTHER_DIR]...", type=PATH, nargs=-1)
def merge(folder: Path, others: tuple[Path, ...]) -> None:
    """Join the shards of a study, and write its results in DIR."""
    _show(pyspde.study.merge(folder, *others))


@click.command()
@study_file
@click.option("--out", required=True, type=PATH, metavar="FILE.nc", help="The file to write.")
@click.option("--case", default=0, help="The case of the sweep, from 0.")
@click.option("--replication", default=0, help="The replication, from 0.")
@overwrite_option
def simulate(study_file: Path, out: Path, case: int, replication: int, overwrite: bool) -> None:
    """Write one path of a study as a field.

    It is the one that `pyspde run` estimates from.
    """
    study = Study.from_toml(study_file)
    files.new(out, overwrite=overwrite, inputs=[study_file])
    path = study.replay(case, replication)
    path = path[0] if isinstance(path, list) else path
    field = path.field() if isinstance(path, pyspde.Path) else path
    dataset = field.to_dataset(name=field.name or "u").assign_attrs(
        netcdf.provenance(study.manifest),
        package_version=pyspde.__version__,
        case=case,
        replication=replication,
    )
    with files.replacing(out) as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")
    note(f"Wrote {out}: {', '.join(f'{size} {name}' for name, size in field.sizes.items())}.")


def _show(results: Results) -> None:
    click.echo(table(results.summary_rows(), without=("bias", "rmse")))
    failures = results.failures()
    for reason, count in itertools.islice(failures.items(), MOST_REASONS_SHOWN):
        note(f"{count:,} failed: {reason}")
    if len(failures) > MOST_REASONS_SHOWN:
        note(f"{len(failures) - MOST_REASONS_SHOWN:,} more reasons are recorded with the results.")


def _parse_shard(text: str) -> tuple[int, int]:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal()):
        raise InputError(f"--shard is {text!r}. Write it as I/N, such as 0/4.")
    return int(number), int(total)
