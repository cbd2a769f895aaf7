"""One case of a study: from its settings to an experiment, a seed and an identity."""

from pathlib import Path
from types import ModuleType
from typing import Any

from pyspde import flows, initial, models, profiles
from pyspde._kernels import KERNEL_VERSION
from pyspde.basis import Basis
from pyspde.checks import integer
from pyspde.errors import InputError
from pyspde.model import Model
from pyspde.study import calls
from pyspde.study.content import CODE_SUFFIX, described, digest, flattened
from pyspde.study.experiment import Experiment
from pyspde.study.manifest import CaseRecord
from pyspde.study.settings import (
    CaseTable,
    SimulateTable,
    Table,
    arguments,
    estimate_table,
    keywords,
)
from pyspde.study.sweep import replaced


class Case:
    """Checked settings. The heavy objects are kept only for a case that stands alone.

    Defaults are dropped from the content rather than filled in, so that a new optional
    argument of a model leaves the random streams of existing studies as they are.
    """

    def __init__(self, settings: Table, swept: Table, folder: Path | None) -> None:
        self.settings = settings
        self._folder = folder
        checked = CaseTable(**arguments(CaseTable, settings))
        self._parameters = {
            name: self._read_value(value, f"parameters.{name}", profiles)
            for name, value in checked.parameters.items()
        }
        self._simulate = arguments(SimulateTable, checked.simulate, "simulate")
        self._estimate = arguments(estimate_table, checked.estimate or {}, "estimate")
        self._read_model(checked.model)
        if isinstance(start := self._simulate.get("initial"), dict):
            self._simulate["initial"] = self._read_call(start, "simulate.initial", initial)
        elif isinstance(start, str):
            self._simulate["initial"] = self._read_value(start, "simulate.initial", initial)
        for key, value in self._estimate.items():
            if key != "known":
                self._estimate[key] = self._read_value(value, f"estimate.{key}", profiles)

        content = flattened(
            {
                "seed": integer("seed", checked.seed, least=0),
                "model": {"name": self._function, **self._basis, **self._arguments},
                "parameters": self._parameters,
                "simulate": self._simulate,
                "estimate": self._estimate,
            }
        )
        # Estimators are compared on the same paths, so they have no part in the seed.
        simulated = {
            key: value
            for key, value in content.items()
            if not key.startswith("estimate.") and not key.endswith(CODE_SUFFIX)
        }
        self.seed = int(digest(simulated), 16)

        experiment = self._new_experiment()
        self._kept = None if swept else experiment
        self.seconds = float(experiment.seconds)
        self.pack = experiment.pack
        self.memory = int(experiment.memory)
        self.record = CaseRecord(
            key=digest([content, KERNEL_VERSION]),
            swept=described(swept, "sweep"),
            content=content,
            truth=dict(zip(experiment.names, map(float, experiment.truth), strict=True)),
        )

    def experiment(self) -> Experiment:
        return self._kept or self._new_experiment()

    def _new_experiment(self) -> Experiment:
        basis = calls.call(Basis, "model", **self._basis)
        model = calls.call(self._function, "model", basis, **_built(self._arguments, "model"))
        if not isinstance(model, Model):
            raise InputError(
                f"model.name gave a {type(model).__name__}. It must return a pyspde.Model."
            )
        return Experiment(
            model,
            _built(self._parameters, "parameters"),
            seed=self.seed,
            simulate=_built(self._simulate, "simulate"),
            estimate=_built(self._estimate, "estimate"),
        )

    def varied(self, changes: Table) -> Case:
        """This case with some dotted keys set to other values."""
        settings = self.settings
        for key, value in changes.items():
            settings = replaced(settings, key, value)
        return Case(settings, {}, self._folder)

    def _read_model(self, table: Table) -> None:
        self._function = calls.find(table.get("name"), "model.name", models, self._folder)
        basis_keys = tuple(keywords(Basis))
        self._arguments = arguments(
            self._function, table, "model", skip=1, others=("name", *basis_keys)
        )
        basis = {key: table[key] for key in basis_keys if key in table}
        self._basis = arguments(Basis, basis, "model")
        if "gamma" in self._parameters and "gamma" in keywords(self._function, 1):
            if table.get("gamma") is not None:
                raise InputError(
                    "gamma is under both [model] and [parameters]. Keep it under [model] to "
                    "treat it as known, or under [parameters] to estimate it."
                )
            self._arguments["gamma"] = None
        if not isinstance(self._arguments.get("flow"), flows.Flow | None):
            self._arguments["flow"] = self._read_call(self._arguments["flow"], "model.flow", flows)
        for key, value in self._arguments.items():
            if isinstance(value, str):
                self._arguments[key] = self._read_value(value, f"model.{key}", profiles)

    def _read_value(self, value: Any, key: str, module: ModuleType) -> Any:
        """A "module:function" as that function, and a table with a name as a call."""
        if isinstance(value, str) and ":" in value:
            return calls.imported(value, key, self._folder)
        if isinstance(value, dict) and "name" in value:
            return self._read_call(value, key, module)
        if isinstance(value, dict):
            return {
                name: self._read_value(item, f"{key}.{name}", module)
                if isinstance(item, str)
                else item
                for name, item in value.items()
            }
        return value

    def _read_call(self, table: Any, key: str, module: ModuleType) -> Table:
        if not isinstance(table, dict):
            raise InputError(
                f"{key} is {table!r:.80}, but it must be a table: {{ name = ... }} and the "
                "arguments of that function."
            )
        function = calls.find(table.get("name"), f"{key}.name", module, self._folder)
        given = arguments(function, table, key, others=("name",))
        return {"name": function, **self._read_value(given, key, module)}


def _built(table: Table, within: str) -> Table:
    """``table``, with each call in it replaced by its result."""
    built = dict(table)
    for key, value in table.items():
        if isinstance(value, dict) and callable(value.get("name")):
            named = {name: item for name, item in value.items() if name != "name"}
            built[key] = calls.call(value["name"], f"{within}.{key}", **named)
    return built
