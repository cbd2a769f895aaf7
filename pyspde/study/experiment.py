"""One case of a study: replications simulated and estimated, the same however they are chunked."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import checks, theory
from ..arrays import Floats
from ..errors import InputError, NumericalError
from ..inference import checked_known, estimate, ito, likelihood
from ..inference.fit import NOT_CONVERGED, Estimates, Fit
from ..model import Model
from ..path import Path
from ..simulation import simulate
from ..simulation.plan import Plan
from ..simulation.run import OVERFLOW, SLICE_SECONDS, PathRun, Run, SumsRun, TotalsRun
from ..small_steps import LARGEST_TURN, SmallSteps, clean_modes, enough_clean
from ..sums import Regression
from ..transition import Blocks

Snapshot = dict[str, Any]
Between = Callable[[Callable[[], Snapshot]], None]

# Modes times replications in a batch, which keeps the estimator's arrays in cache.
_BATCH_VALUES = 2**14
# Beyond this many coupled modes, theory would take longer than most studies.
_LARGEST_PREDICTED_BLOCK = 1300


@dataclass(frozen=True)
class Outcome:
    """(replication, parameter). `failures` gives the reason for each row of NaN."""

    estimate: Floats
    stderr: Floats
    failures: dict[int, str]

    def fail(self, row: int, reason: str) -> None:
        self.estimate[row] = self.stderr[row] = np.nan
        self.failures[row] = reason


class Experiment:
    """Making one checks its input and is cheap. Threads may share it."""

    def __init__(
        self,
        model: Model,
        parameters: Mapping[str, float],
        *,
        seed: int,
        simulate: Mapping[str, Any],
        estimate: Mapping[str, Any],
    ) -> None:
        self.model, self.seed, self._simulate = model, seed, simulate
        self.plan = Plan(model, parameters, **simulate)
        self.method = estimate.get("method", "likelihood")
        known = estimate.get("known") or {}
        if callable(self.method):
            self.known = model.checked(known, partial=True)
        else:
            self.known = checked_known(model, self.method, known)
        self.names = tuple(name for name in model.parameters if name not in self.known)
        if not self.names:
            raise InputError("known fixes every parameter. Leave at least one to estimate.")
        self.truth = np.array([self.plan.values[name] for name in self.names])
        if self.method == "likelihood" and not self._tries_sums:
            model.derived(Blocks).require_dense(
                f"At dt = {self.plan.dt:g} the fit needs the exact transition, which",
                "Use fewer modes or a smaller dt.",
            )

    @cached_property
    def _tries_sums(self) -> bool:
        """Whether running sums are likely to do. Replications where they do not are run again."""
        model, plan = self.model, self.plan
        if self.method != "likelihood" or not model.couplings:
            return not callable(self.method)
        used = np.ones(model.basis.size, bool)
        values = {name: np.array([value]) for name, value in plan.values.items()}
        strengths = np.array([[abs(plan.values[name]) for name in model.couplings]])
        turn = model.derived(SmallSteps).turn(values, strengths, plan.every * plan.dt)[0]
        is_enough = enough_clean(model, used, clean_modes(model, used, plan.complete))
        return bool(turn <= LARGEST_TURN and is_enough)

    @property
    def seconds(self) -> float:
        """A rough cost of one replication on one core."""
        size = self.model.basis.size
        if self._tries_sums:
            return self.plan.seconds + 2e-6 + (1e-8 if self.method == "ito" else 1e-7) * size
        sizes = self.model.derived(Blocks).sizes
        return self.plan.seconds + float(np.sum(5e-3 + 1e-6 * sizes**2 + 1e-9 * sizes**3))

    @property
    def memory(self) -> int:
        """Rough bytes for each thread."""
        if self._tries_sums:
            return self.plan.memory + 2**23
        sizes = self.model.derived(Blocks).sizes
        frames = 32 * (self.plan.frames + 1) * self.model.basis.size
        return int(self.plan.memory + frames + 120 * sizes.max() ** 2)

    def path(self, replication: int) -> Path:
        settings = {"seed": self.seed, "replication": replication, **self._simulate}
        return simulate(self.model, self.plan.values, **settings)

    def predicted_sd(self) -> Floats:
        """From the exact Fisher information; NaN where that is too costly or does not exist."""
        errors: dict[str, float] = {}
        is_small = self.plan.blocks.sizes.max() <= _LARGEST_PREDICTED_BLOCK
        if is_small and self.plan.noisy and not callable(self.method):
            settings = {key: value for key, value in self._simulate.items() if key != "tolerance"}
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                errors = theory.information(
                    self.model, self.plan.values, method=self.method, known=self.known, **settings
                ).stderr
        return np.array([errors.get(name, math.nan) for name in self.names])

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
        # Rows before `row` have been through the sums; those in `pending` still need their path.
        self.row = 0 if case._tries_sums else count
        self.pending = [] if case._tries_sums else list(range(count))
        self.current: Run | None = None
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

    def begin(self, run: Run) -> None:
        self.current = run
        if self.saved:
            run.restore(self.saved)
            self.saved = {}

    def finish(self) -> Outcome:
        case, count = self.case, len(self.outcome.estimate)
        batch = max(
            1, int(min(SLICE_SECONDS / case.seconds, _BATCH_VALUES / case.plan.model.basis.size))
        )
        with np.errstate(all="ignore"):
            while self.row < count:
                size = min(batch, count - self.row)
                self.by_sums(size)
                self.row += size
            while self.pending:
                self.by_path(self.pending[0])
                del self.pending[0]
        return self.outcome

    def by_sums(self, size: int) -> None:
        case, outcome = self.case, self.outcome
        kind = TotalsRun if case.method == "ito" and case.plan.euler_totals else SumsRun
        self.begin(run := kind(case.plan, case.seed, self.first + self.row, size))
        for _ in run.slices():
            self.pause()
        overflowed = run.overflowed()
        if overflowed.all():
            for row in range(size):
                outcome.fail(self.row + row, OVERFLOW)
            return
        result, stands = self.estimates(run)
        rows = slice(self.row, self.row + size)
        outcome.estimate[rows], outcome.stderr[rows] = result.values, result.stderr
        problems = dict.fromkeys(np.flatnonzero(~result.converged).tolist(), NOT_CONVERGED)
        problems |= result.problems | dict.fromkeys(np.flatnonzero(overflowed).tolist(), OVERFLOW)
        self.pending += (self.row + np.flatnonzero(~stands & ~overflowed)).tolist()
        for row, reason in problems.items():
            if stands[row] or overflowed[row]:
                outcome.fail(self.row + row, reason)

    def estimates(self, run: TotalsRun | SumsRun) -> tuple[Estimates, Any]:
        case = self.case
        if isinstance(run, TotalsRun):
            regression = run.regression()
        elif case.method == "ito":
            regression = Regression.of(run.sums(), case.model.spectrum(case.known))
        else:
            return likelihood.from_sums(
                run.sums(), np.ones(case.model.basis.size, bool), case.known
            )
        result = ito.fit(case.model, regression, case.known)
        return result, result.converged

    def by_path(self, row: int) -> None:
        case = self.case
        try:
            checks.fits_in_memory(
                32 * case.plan.frames * case.model.basis.size,
                "The path, which this fit needs,",
                "Use fewer steps, or raise `every`.",
            )
        except InputError as error:
            return self.outcome.fail(row, str(error))
        self.begin(run := PathRun(case.plan, case.seed, self.first + row, 1))
        for _ in run.slices():
            self.pause()
        if run.overflowed().any():
            return self.outcome.fail(row, OVERFLOW)
        try:
            if callable(case.method):
                answer = case.method(case.model, run.path(0))
            else:
                answer = estimate(case.model, run.path(0), method=case.method, known=case.known)
            self.outcome.estimate[row], self.outcome.stderr[row] = _columns(answer, case.names)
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
