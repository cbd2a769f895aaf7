"""A study: the cases that its settings and sweep describe."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pyspde._kernels import KERNEL_VERSION
from pyspde.checks import file_name, integer, listed
from pyspde.errors import InputError
from pyspde.study.case import Case
from pyspde.study.content import described
from pyspde.study.errors import located
from pyspde.study.manifest import Manifest, label
from pyspde.study.mpi import abort_on_uncaught_errors
from pyspde.study.resources import one_blas_thread
from pyspde.study.results import Results
from pyspde.study.run import run
from pyspde.study.settings import StudyTable, Table, arguments, plain, read
from pyspde.study.sweep import expand

MOST_REPLICATIONS = 2**31 - 1


class Study:
    """Replications of simulate-then-estimate, for each case of a sweep.

    The arguments are the tables of a study file. From Python, a ``name`` or a ``method`` may
    also be a function: a model is ``name(basis, ...) -> Model``, and an estimator is
    ``method(model, path) -> Fit | {parameter: value | (value, stderr)}``.
    """

    cases: tuple[Case, ...]
    manifest: Manifest

    def __init__(
        self,
        *,
        replications: int,
        seed: int | None = None,
        model: Mapping[str, Any] | None = None,
        parameters: Mapping[str, float] | None = None,
        simulate: Mapping[str, Any] | None = None,
        estimate: Mapping[str, Any] | None = None,
        sweep: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        tables = {
            "seed": seed,
            "replications": replications,
            "model": model,
            "parameters": parameters,
            "simulate": simulate,
            "estimate": estimate,
            "sweep": sweep,
        }
        self._read({key: plain(value) for key, value in tables.items() if value is not None})

    @classmethod
    def from_toml(cls, file: str | os.PathLike[str], *, replications: int | None = None) -> Self:
        """Read a study file. ``replications`` replaces the file's number."""
        study = cls.__new__(cls)
        file = file_name("file", file)
        with located(str(file)):
            text, tables = read(file)
            if replications is not None:
                tables["replications"] = replications
            study._read(tables, text, file.resolve().parent)
        return study

    def run(
        self,
        out: str | os.PathLike[str],
        *,
        threads: int | None = None,
        comm: Any = None,
        shard: tuple[int, int] | None = None,
    ) -> Results | None:
        """Run the study in the folder ``out``, or resume it, and write its results there.

        Under mpirun or srun the work is spread over all ranks, or over those of the mpi4py
        communicator ``comm``; each of them makes this call. Rank zero gets the results and the
        others None. ``threads`` is for each rank. ``shard=(i, n)`` runs part i of n, from 0,
        for ``merge`` to join.
        """
        if comm is not None and not hasattr(comm, "allgather"):
            raise InputError(f"comm = {comm!r:.80} is no communicator. Give one from mpi4py.")
        if shard is not None:
            if len(pair := listed(shard)) != 2:
                raise InputError(f"shard = {shard!r:.80} is not a pair. Give (i, n), as in (0, 4).")
            shard = integer("shard", pair[0], least=0), integer("shard", pair[1], least=0)
        return run(lambda: self, file_name("out", out), threads=threads, comm=comm, shard=shard)

    def replay(self, case: int = 0, replication: int = 0) -> Any:
        """The very path that a replication of a case is estimated from. Both count from 0.

        Where a replication pools several paths, it is a list of them.
        """
        case = integer("case", case, least=0, most=len(self.cases) - 1)
        last = self.manifest.replications - 1
        replication = integer("replication", replication, least=0, most=last)
        with one_blas_thread():
            return self.cases[case].experiment().path(replication)

    def _read(self, tables: Table, text: str | None = None, folder: Path | None = None) -> None:
        abort_on_uncaught_errors()
        checked = StudyTable(**arguments(StudyTable, tables))
        integer("replications", checked.replications, most=MOST_REPLICATIONS)
        base = {key: tables[key] for key in tables if key not in ("replications", "sweep")}
        cases: dict[str, Case] = {}
        for swept, settings in expand(base, checked.sweep or {}):
            name = label(described(swept, "sweep"))
            with located(name and f"in the case with {name}"):
                case = Case(settings, swept, folder)
                # Grids may overlap, and a case that they share is run once.
                twin = cases.setdefault(case.record.key, case)
                if _functions(twin.settings) != _functions(settings):
                    raise InputError(
                        "two functions in the sweep have the same name and code, so their results "
                        "cannot be told apart. Give each its own name."
                    )
        self.cases = tuple(cases.values())
        self.manifest = Manifest(
            text=text or json.dumps(described(tables, "the study")),
            replications=checked.replications,
            cases=tuple(case.record for case in self.cases),
            kernel_version=KERNEL_VERSION,
        )


def _functions(value: Any) -> set[int]:
    """The identities of the user's function objects among some settings."""
    if isinstance(value, dict):
        return set().union(*map(_functions, value.values()))
    return {id(value)} if callable(value) else set()
