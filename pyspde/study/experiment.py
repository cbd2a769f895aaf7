"""One case of a study: replications simulated and estimated, the same however they are chunked."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks, inference, profiles, spectral
from ..arrays import Floats
from ..design import Design
from ..errors import InputError, NumericalError
from ..inference.fit import NOT_CONVERGED, Fit
from ..inference.method import Method
from ..model import Model
from ..simulation import simulate
from ..simulation.plans import make_plan
from ..simulation.points import at_points
from ..simulation.run import Replications
lazy from ..simulation.points.plan import PointPlan

Snapshot = dict[str, Any]
Between = Callable[[Callable[[], Snapshot]], None]

# Modes times replications in a batch, which keeps the estimator's arrays in cache.
_BATCH_VALUES = 2**14
_BATCH_BYTES = 2**25
_BATCH_SECONDS = 0.1
_PACK_BYTES = 2**27
MOST_PATHS = 10**6


@dataclass(frozen=True)
class Outcome:
    """(replication, parameter). `failures` gives the reason for each row of NaN."""

    estimate: Floats
    stderr: Floats
    failures: dict[int, str]

    def fail(self, row: int, reason: str) -> None:
        self.estimate[row] = self.stderr[row] = np.nan
        self.failures[row] = reason


class _Plugin(Method):
    """A user's function of a model and a path."""

    def __init__(self, model: Model, known: Mapping[str, float], function: Callable[..., Any]):
        super().__init__(model, known)
        self.function, self.name = function, getattr(function, "__name__", "")

    def __call__(self, data: Any) -> Any:
        return self.function(self.model, data)


class Experiment:
    """Making one checks its input and is cheap. Threads may share it."""

    def __init__(
        self,
        model: Model,
        parameters: Mapping[str, Any],
        *,
        seed: int,
        simulate: Mapping[str, Any],
        estimate: Mapping[str, Any],
    ) -> None:
        self.model, self.seed = model, seed
        settings, options = dict(simulate), dict(estimate)
        self.paths = checks.integer("paths", settings.pop("paths", 1), most=MOST_PATHS)
        maker = PointPlan if at_points(settings) else make_plan
        self.plan = plan = maker(model, parameters, **settings)
        self.design = Design(
            plan.values | plan.profiles,
            settings,
            plan.every * plan.dt,
            plan.frames,
            plan.complete,
            self.paths,
        )
        method, known = options.pop("method", "likelihood"), options.pop("known", None) or {}
        if callable(method):
            for key in options:
                raise checks.unknown("[estimate] key", key, ("method", "known"))
            self.method: Method = _Plugin(model, model.checked(known, partial=True), method)
        else:
            self.method = inference.make(model, method, known, options)
        self.keeps = self.method.keeps(self.design)
        if at_points(settings) and self.keeps != "points" and not callable(method):
            raise InputError(
                f'method = "{method}" needs modes, and [simulate] keeps points. Leave out points, '
                'or use a method for them, such as "variation" or "sensors".'
            )
        if not self.method.names:
            raise InputError("known fixes every parameter. Leave at least one to estimate.")
        targets = self.method.targets(self.design)
        wanted = [targets[name] for name in self.method.names]
        # A random truth differs by replication, so what is recorded is the error.
        self.random = {i: t for i, t in enumerate(wanted) if isinstance(t, profiles.Value)}
        if self.random and self.paths > 1:
            raise InputError(
                "Pooled paths would each have their own random parameter. Use paths = 1."
            )
        self.names = tuple(
            f"{name} error" if i in self.random else name
            for i, name in enumerate(self.method.names)
        )
        self.truth = np.array([0.0 if i in self.random else t for i, t in enumerate(wanted)])
        # Of one replication on one core, and for each thread.
        seconds, self._fit_memory = self.method.cost(self.design)
        self.seconds = self.paths * plan.seconds + seconds
        self.memory = int(plan.memory + self._fit_memory)

    def path(self, replication: int) -> Any:
        """A list of paths, if they are pooled."""
        design, first = self.design, replication * self.paths
        paths = [
            simulate(
                self.model, design.parameters, seed=self.seed, replication=r, **design.settings
            )
            for r in range(first, first + self.paths)
        ]
        return paths if self.paths > 1 else paths[0]

    def predicted_sd(self) -> Floats:
        """NaN where theory is too costly or does not exist."""
        errors: Mapping[str, float] = {}
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            errors = self.method.predicted_sd(self.design)
        return np.array([errors.get(name, math.nan) for name in self.method.names])

    def regimes(self) -> Mapping[str, tuple[str, ...]]:
        """The limits that identify each parameter, for a linear model whose modes are observed."""
        is_linear = self.model.family in ("diagonal", "coupled", "fractional")
        if not is_linear or "points" in self.design.settings:
            return {}
        initial = self.design.settings.get("initial")
        return spectral.regimes(self.model, self.plan.values, initial=initial)

    def random_truth(self, run: Any, count: int) -> Floats:
        """(replication, parameter), with zero where the truth is not random."""
        truth, plan = np.zeros((count, len(self.names))), self.plan
        if self.random:
            (samples,) = run.stepper.random.values()
            steps = [int(value.time / plan.dt + 1e-6) for value in self.random.values()]
            truth[:, list(self.random)] = samples.take(steps, axis=1, mode="clip")
        return truth

    @property
    def batch(self) -> int:
        """The replications that are simulated and fitted together."""
        most = _BATCH_VALUES / (self.paths * self.plan.model.basis.size)
        if self.keeps not in ("sums", "totals"):
            most = min(most, _BATCH_BYTES / max(self._fit_memory, 1))
        count, pack = int(min(_BATCH_SECONDS / self.seconds, most)), self.pack
        return max(pack, count // pack * pack)

    @property
    def pack(self) -> int:
        """The replications that take no longer together than one does alone."""
        return 1 if self.keeps == "path" or self._fit_memory > _PACK_BYTES else self.plan.pack

    def run(
        self,
        first: int,
        count: int,
        *,
        resume: Snapshot | None = None,
        between: Between | None = None,
    ) -> Outcome:
        """`between` is called often, with a function whose result `resume` can continue from."""
        return _Chunk(self, first, count, resume, between).finish()


class _Chunk:
    """The progress of one call of `Experiment.run`."""

    def __init__(
        self,
        case: Experiment,
        first: int,
        count: int,
        resume: Snapshot | None,
        between: Between | None,
    ) -> None:
        self.case, self.first, self.between = case, first, between
        shape = (count, len(case.names))
        self.outcome = Outcome(np.full(shape, np.nan), np.full(shape, np.nan), {})
        # Rows before `row` have been through a batch; those in `pending` still need their path.
        self.row = count if case.keeps == "path" else 0
        self.pending = list(range(self.row))
        self.current: Replications | None = None
        self.saved: Snapshot = {}
        if resume is not None:
            failures = zip(resume["failed"].tolist(), resume["reasons"].tolist(), strict=True)
            self.outcome = Outcome(
                resume["estimate"].copy(), resume["stderr"].copy(), dict(failures)
            )
            self.row, self.pending = int(resume["row"]), resume["pending"].tolist()
            self.saved = {key[4:]: resume[key] for key in resume if key.startswith("run_")}

    def snapshot(self) -> Snapshot:
        state = self.current.snapshot() if self.current else {}
        return {
            "estimate": self.outcome.estimate.copy(),
            "stderr": self.outcome.stderr.copy(),
            "failed": np.array(list(self.outcome.failures), np.int64),
            "reasons": np.array(list(self.outcome.failures.values()), str),
            "row": np.array(self.row),
            "pending": np.array(self.pending, np.int64),
            **{f"run_{key}": array for key, array in state.items()},
        }

    def pause(self) -> None:
        if self.between:
            self.between(self.snapshot)

    def simulated(self, kind: Any, row: int, size: int) -> Replications:
        case = self.case
        first = (self.first + row) * case.paths
        self.current = run = case.plan.run(kind, case.seed, first, size * case.paths)
        if self.saved:
            run.restore(self.saved)
            self.saved = {}
        for _ in run.slices():
            self.pause()
        return run

    def finish(self) -> Outcome:
        case, count = self.case, len(self.outcome.estimate)
        together = case.method.together(case.design)
        with np.errstate(all="ignore"):
            while self.row < count:
                size = min(case.batch, count - self.row)
                # Totals are not kept by path, so they cannot be pooled.
                is_pooled = case.keeps == "totals" and case.paths > 1
                self.by_batch("sums" if is_pooled else case.keeps, self.row, size)
                self.row += size
            while self.pending:
                first = self.pending[0]
                size = sum(row == first + i for i, row in enumerate(self.pending[:together]))
                if size:
                    self.by_batch("frames", first, size)
                else:
                    self.by_path(first)
                del self.pending[: size or 1]
        return self.outcome

    def by_batch(self, kind: Any, first: int, size: int) -> None:
        case, outcome = self.case, self.outcome
        run = self.simulated(kind, first, size)
        failures = {row // case.paths: reason for row, reason in run.failures().items()}
        if len(failures) < size:
            kept = run.kept()
            result = case.method.batch(kept.pooled(case.paths) if case.paths > 1 else kept)
            rows = slice(first, first + size)
            outcome.estimate[rows] = result.values - case.random_truth(run, size)
            outcome.stderr[rows] = result.stderr
            again = set() if result.unsettled is None else set(np.flatnonzero(result.unsettled))
            self.pending += sorted(first + int(row) for row in again - failures.keys())
            is_sound = result.converged & np.isfinite(result.values).all(axis=1)
            problems = dict.fromkeys(np.flatnonzero(~is_sound).tolist(), NOT_CONVERGED)
            problems |= result.problems
            failures = {row: why for row, why in problems.items() if row not in again} | failures
        for row, reason in failures.items():
            outcome.fail(first + row, reason)

    def by_path(self, row: int) -> None:
        case = self.case
        try:
            checks.fits_in_memory(
                32 * case.paths * case.plan.frames * case.model.basis.size,
                "The path, which this fit needs,",
                "Use fewer steps, or raise `every`.",
            )
        except InputError as error:
            return self.outcome.fail(row, str(error))
        run: Any = self.simulated("path", row, 1)
        for reason in run.failures().values():
            return self.outcome.fail(row, reason)
        try:
            paths = [run.path(index) for index in range(case.paths)]
            answer = case.method(paths if case.paths > 1 else paths[0])
            values, self.outcome.stderr[row] = _columns(answer, case.method.names)
            self.outcome.estimate[row] = values - case.random_truth(run, 1)[0]
        except (InputError, NumericalError) as error:
            self.outcome.fail(row, str(error))
        except MemoryError:
            raise
        except Exception as error:
            self.outcome.fail(row, f"{type(error).__name__}: {error}")


def _columns(answer: Mapping[str, Any], names: tuple[str, ...]) -> tuple[Floats, Floats]:
    """From a Fit, or a user's {name: value or (value, stderr)}, which may leave names out."""
    if isinstance(answer, Fit):
        if not answer.converged:
            raise NumericalError(NOT_CONVERGED)
        answer = {name: (answer[name].value, answer[name].stderr) for name in answer.names}
    columns = np.full((2, len(names)), np.nan)
    given = [index for index, name in enumerate(names) if name in answer]
    for index in given:
        values = np.atleast_1d(answer[names[index]])
        columns[: len(values), index] = values
    if not given or not np.isfinite(columns[0, given]).all():
        raise NumericalError(f"The estimator gave no finite values for {', '.join(names)}.")
    return columns[0], columns[1]
