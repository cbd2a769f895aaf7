"""The likelihood of the exact transition, for steps of any length.

Derivatives are differences of the whitened residuals z = inv(L) (after - Phi before), where L L' is
the step's covariance. Their error costs efficiency, of the order of 1e-12, and adds no bias.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import checks, hidden, operators
from ..arrays import Floats, Ints, Mask
from ..errors import InputError
from ..hidden import ALLOWED_BIAS, Hidden
from ..model import Model
from ..operators import Operator
from ..path import Frames, Path
from ..transition import Blocks, Transition, solve_lower, square_root
from .batches import Batch, batches
from .fit import Estimates, by_name
from .scoring import Local, dropped_density, maximise, searched

_MOST_ROUNDS = 5
NOTHING_CLEAN = (
    "In one time step the flow carries unobserved modes into all the observed ones, so any "
    "estimate would be biased. Give the field with more modes, on a finer grid or with a shorter "
    "time step. If it has no other modes, say so with Path(..., complete=True)."
)


class Exact:
    """`used` marks the modes whose equations are fitted; the others serve as regressors.

    Values are numbers for paths, and arrays over the replications for `Frames`.
    """

    def __init__(
        self,
        model: Model,
        paths: Sequence[Path | Frames],
        used: Mask,
        known: Mapping[str, float],
        pilot: Mapping[str, Any],
        compress: bool,
    ) -> None:
        self.model, self.used, self.known = model, used, known
        self.names = searched(model, known)
        self.blocks = model.derived(Blocks)
        self.blocks.require_dense(
            "At this time step the fit needs the exact transition, which",
            "Fit fewer modes, or observe more often.",
        )
        self.count = sum(len(path.times) - 1 for path in paths)
        checks.fits_in_memory(
            8 * (8 + len(self.names)) * self.count * self.blocks.sizes.max() * (not compress)
            + 120 * self.blocks.sizes.max() ** 2,
            "The exact likelihood",
            "Fit fewer modes or frames.",
        )
        self.scales = model.spectrum(pilot)
        self.is_stack = isinstance(paths[0], Frames)
        # Simulated frames have at most two lengths of step, so none is interpolated.
        turning = 0 if self.is_stack else operators.norm(model.coupling(pilot))
        self.batches = [
            batch
            for batch in batches(paths, self.blocks.modes, self.scales, turning, compress)
            if used[self.blocks.modes[batch.block]].any()
        ]

    def _transition(self, batch: Batch, values: Mapping[str, float], step: float) -> Transition:
        return self.blocks.transition(batch.block, values, step, self.scales)

    def _whitened(
        self, batch: Batch, values: Mapping[str, Any], scales: Floats
    ) -> tuple[Floats, Floats]:
        """The residuals, flat, and (node, equation) the logarithms of the diagonal of L."""
        residuals, logs = np.zeros((1, 1)), []
        for step, weights in zip(batch.nodes, batch.weights, strict=True):
            exact = self.blocks.transition(batch.block, values, step, scales)
            residual, covariance = batch.residuals(exact.propagator), exact.covariance
            if batch.directions:
                kept = batch.directions.kept
                residual, covariance = kept @ residual, kept @ covariance @ kept.T
            root = square_root(covariance)
            logs.append(np.log(np.linalg.diagonal(root)))
            residual = solve_lower(root, residual)
            residuals = residuals + weights * residual if len(batch.nodes) > 1 else residual
        return residuals.reshape(*residuals.shape[:-2], -1), np.stack(logs, axis=-2)

    def __call__(self, points: Floats, rows: Ints) -> Local:
        values: dict[str, Any] = by_name(self.names, points, self.known)
        if not self.is_stack:
            values = {name: float(column[0]) for name, column in values.items()}
        scales = self.scales[rows] if self.scales.ndim == 2 else self.scales
        size = len(self.names) + 1
        # Last come the derivatives by log sigma: -z for the residuals, and 1 for the logarithms.
        (mean, noise), log_det = np.zeros((2, len(rows), size, size)), np.zeros(len(rows))
        for whole in self.batches:
            batch = whole.of_rows(rows)
            residuals, logs = self._whitened(batch, values, scales)
            d_residuals = np.empty((len(rows), size, residuals.shape[-1]))
            d_logs = np.ones((len(rows), size, *logs.shape[-2:]))
            d_residuals[:, -1] = -residuals
            for index, name in enumerate(self.names):
                nudge = self.blocks.nudge(name, values, batch.nodes[-1])
                there = values | {name: values[name] + nudge}
                moved, moved_logs = self._whitened(batch, there, scales)
                d_residuals[:, index] = (moved - residuals) / np.reshape(nudge, (-1, 1))
                d_logs[:, index] = -np.expm1(logs - moved_logs) / np.reshape(nudge, (-1, 1, 1))
            counts = batch.count * batch.weights.mean(axis=1)[:, None]
            mean += d_residuals @ d_residuals.mT
            flat = d_logs.reshape(len(rows), size, -1)
            noise += (counts * d_logs).reshape(flat.shape) @ flat.mT
            log_det += 2 * (counts * logs).reshape(len(rows), -1).sum(-1)
        count = sum(batch.count * self._equations(batch) for batch in self.batches)
        squares, slopes = mean[:, -1, -1], (-2 * mean[:, -1, :-1], 2 * noise[:, -1, :-1])
        return Local(count, squares, log_det, *slopes, mean, noise)

    def _equations(self, batch: Batch) -> int:
        return len(batch.directions.kept) if batch.directions else batch.before.shape[-2]

    def _leak(self, batch: Batch, values: Mapping[str, float], forcing: Operator) -> Floats:
        modes = self.blocks.modes[batch.block]
        drift = self.blocks.drift(batch.block, values, self.scales)
        scales = self.scales[modes] * values["sigma"]
        return hidden.leakage(drift, batch.nodes[-1], forcing[modes], scales)

    def choose_directions(self, values: Mapping[str, float], forcing: Operator) -> None:
        for batch in self.batches:
            used = np.flatnonzero(self.used[self.blocks.modes[batch.block]])
            batch.directions = hidden.clean_directions(
                self._leak(batch, values, forcing),
                self._transition(batch, values, batch.nodes[-1]).covariance,
                used,
                hidden.allowance(len(used) / self.used.sum(), self.count),
            )
        if not any(map(self._equations, self.batches)):
            raise InputError(NOTHING_CLEAN)

    def is_clean(self, values: Mapping[str, float], forcing: Operator) -> bool:
        """Whether the directions, chosen at other values, keep the bias in bounds at these."""
        total = 0.0
        for batch in self.batches:
            assert batch.directions
            kept = batch.directions.kept
            covariance = self._transition(batch, values, batch.nodes[-1]).covariance
            leak = kept @ self._leak(batch, values, forcing) @ kept.T
            total += batch.count * np.trace(np.linalg.solve(kept @ covariance @ kept.T, leak))
        return total <= ALLOWED_BIAS**2

    def maximise(self, values: Mapping[str, Any]) -> Estimates:
        columns = [values[name] for name in self.names]
        start = np.reshape(columns, (len(columns), np.size(values["sigma"]))).T
        shares = (batch.count / self.count * self._equations(batch) for batch in self.batches)
        bounded, sigma = self.model.nonnegative, self.known.get("sigma")
        return maximise(self, start, self.names, bounded, sigma, round(sum(shares)))

    def complete_likelihood(self, result: Estimates) -> None:
        """Make the log-likelihood a density of all the used modes, in the data's own units."""
        values, scales = first_row(result, self.known), self.scales.compress(self.used, axis=-1)
        result.log_likelihood -= self.count * np.log(scales).sum(-1)
        for batch in self.batches:
            if batch.directions:
                residuals = sum(
                    weights * batch.residuals(self._transition(batch, values, step).propagator)
                    for step, weights in zip(batch.nodes, batch.weights, strict=True)
                )
                squares = ((batch.directions.dropped @ residuals) ** 2).sum(axis=1)
                variance = np.array([values["sigma"] ** 2])
                density, nuisances = dropped_density(squares[None], batch.count, variance)
                result.log_likelihood += density + batch.count * batch.directions.log_volume
                result.nuisances += nuisances


def first_row(result: Estimates, known: Mapping[str, float]) -> dict[str, float]:
    return {name: float(column[0]) for name, column in result.columns(known).items()}


def fit(
    model: Model,
    paths: Sequence[Path | Frames],
    used: Mask,
    known: Mapping[str, float],
    pilot: Mapping[str, Any],
    compress: bool,
) -> Estimates:
    """`Frames` must be complete, and all their modes used."""
    likelihood = Exact(model, paths, used, known, pilot, compress)
    is_closed = not model.couplings or all(path.complete for path in paths)
    if is_closed and used.all():
        result = likelihood.maximise(pilot)
    else:
        squares = sum(np.einsum("tm,tm->m", path.coefficients, path.coefficients) for path in paths)
        mean_squares = np.asarray(squares) / (likelihood.count + len(paths)) * (not is_closed)

        def forcing(values: Mapping[str, float]) -> Operator:
            return model.derived(Hidden).forcing(values, mean_squares)

        # Which directions are clean depends on the parameters, so the two are found in turn.
        values = pilot
        for _ in range(_MOST_ROUNDS):
            likelihood.choose_directions(values, forcing(values))
            result = likelihood.maximise(values)
            if result.problems:
                result.problems[0] += (
                    f" Hidden modes leave {result.equations} of {used.sum()} equations fit for use."
                )
                return result
            values = first_row(result, known)
            if not result.converged[0] or likelihood.is_clean(values, forcing(values)):
                break
        else:
            result.converged[0] = False
    likelihood.complete_likelihood(result)
    return result
