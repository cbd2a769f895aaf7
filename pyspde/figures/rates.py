"""The slides' rates in two dimensions: of the Fisher information, and of the Galerkin error."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import theory
from ..arrays import Floats
from ..plots import canvas
from ..simulation import brownian_motion, simulate
from . import setting
from .setting import SEED, TABLES_TRUTH

FITTED_POINTS = 3
INFORMATION_SIDES = (4, 6, 8, 12, 16, 24, 32)
DURATIONS = (1, 3, 10, 30, 100, 300)
ERROR_SIDES = (4, 6, 8, 12, 16)
REFERENCE_SIDE = 48
ERROR_TIME, NOISE_STEPS, REPLICATIONS = 2.0, 1000, 20


@dataclass(frozen=True)
class Curve:
    x: Floats
    y: Floats

    @property
    def slope(self) -> float:
        """Of the least-squares line through the last three points, on logarithmic axes."""
        x, y = np.log([self.x[-FITTED_POINTS:], self.y[-FITTED_POINTS:]])
        return float(np.polyfit(x, y, 1)[0])


def information_by_modes(gamma: float) -> dict[str, Curve]:
    rows = [_information(side, gamma, duration=10) for side in INFORMATION_SIDES]
    return _curves(_sizes(INFORMATION_SIDES), rows)


def information_by_duration(gamma: float) -> dict[str, Curve]:
    rows = [_information(12, gamma, duration) for duration in DURATIONS]
    return _curves(np.array(DURATIONS, float), rows)


def exact_tail(gamma: float) -> Curve:
    """The reference's mean square in the modes that each truncation lacks."""
    model = setting.model(REFERENCE_SIDE, gamma)
    variances = theory.moments(model, TABLES_TRUTH, time=ERROR_TIME).covariance.diagonal()
    kept = [model.basis.locate(setting.basis(side)) for side in ERROR_SIDES]
    return Curve(_sizes(ERROR_SIDES), np.array([np.delete(variances, k).sum() for k in kept]))


def simulated_error(gamma: float) -> tuple[Curve, Floats]:
    """The whole mean-square error, tail and Galerkin parts, and its Monte Carlo standard error."""
    reference = setting.model(REFERENCE_SIDE, gamma)
    truncations = [reference.on(setting.basis(side)) for side in ERROR_SIDES]
    squares = np.empty((REPLICATIONS, len(truncations)))
    for replication in range(REPLICATIONS):
        noise = brownian_motion(
            reference.basis, dt=ERROR_TIME / NOISE_STEPS, steps=NOISE_STEPS, seed=SEED,
            replication=replication,
        )  # fmt: skip
        fine, *coarse = (
            simulate(
                model, TABLES_TRUTH, dt=ERROR_TIME, steps=1, seed=SEED, replication=replication,
                noise=noise, progress=False,
            )
            for model in (reference, *truncations)
        )  # fmt: skip
        for column, path in enumerate(coarse):
            error = fine.coefficients[-1].copy()
            error[reference.basis.locate(path.basis)] -= path.coefficients[-1]
            squares[replication, column] = error @ error
    stderr = squares.std(axis=0, ddof=1) / np.sqrt(REPLICATIONS)
    return Curve(_sizes(ERROR_SIDES), squares.mean(axis=0)), stderr


def information() -> Figure:
    """The information grows as T N² for the diffusivity, and as T N for the advection."""
    figure = canvas.new_figure(9, 7)
    by_modes, by_duration = figure.subplots(2, 2)
    rows = [
        (by_modes, information_by_modes, "modes, N (at T = 10)", "N", (2, 1)),
        (by_duration, information_by_duration, "duration, T (at 12 x 12 modes)", "T", (1, 1)),
    ]
    for axes, measure, xlabel, symbol, powers in rows:
        curves = {gamma: measure(gamma) for gamma in (0.5, 1, 2)}
        for ax, power, name in zip(axes, powers, ("diffusivity", "advection"), strict=True):
            for gamma, colour, marker in zip(curves, canvas.COLOURS, "osx", strict=False):
                curve = curves[gamma][name]
                ax.loglog(
                    curve.x, curve.y, marker=marker, fillstyle="none", linewidth=1, color=colour,
                    label=f"gamma = {gamma}: slope {curve.slope:.2f}",
                )  # fmt: skip
            _guide(ax, curves[0.5][name], power, f"${symbol}^{power}$".replace("^1", ""))
            ax.set(xlabel=xlabel, ylabel="Fisher information", title=name)
            ax.legend(frameon=False, fontsize="small")
    return figure


def convergence() -> Figure:
    """Theorem 1: the mean-square error falls as N**(-2 gamma)."""
    gammas = (0.5, 1)
    figure = canvas.new_figure(9, 3.8)
    for ax, gamma in zip(figure.subplots(1, len(gammas)), gammas, strict=True):
        tail, (whole, stderr) = exact_tail(gamma), simulated_error(gamma)
        label = f"tail, exact: slope {tail.slope:.2f}"
        ax.loglog(tail.x, tail.y, color=canvas.THEORY, label=label)
        ax.errorbar(
            whole.x, whole.y, 2 * stderr, fmt="o", markersize=4, color=canvas.DATA,
            label=f"whole error, simulated: slope {whole.slope:.2f}",
        )  # fmt: skip
        _guide(ax, tail, -2 * gamma, f"$N^{{{-2 * gamma:g}}}$")
        ax.set(xlabel="modes, N", ylabel="mean-square error at t = 2", title=f"gamma = {gamma}")
        ax.set_xticks(tail.x, [f"{size:.0f}" for size in tail.x])
        ax.set_xticks([], minor=True)
        ax.legend(frameon=False, fontsize="small", loc="upper right")
    return figure


def _information(side: int, gamma: float, duration: float) -> dict[str, float]:
    result = theory.information(setting.model(side, gamma), TABLES_TRUTH, duration=duration)
    return dict(zip(result.names, result.matrix.diagonal(), strict=True))


def _curves(x: Floats, rows: list[dict[str, float]]) -> dict[str, Curve]:
    return {name: Curve(x, np.array([row[name] for row in rows])) for name in rows[0]}


def _sizes(sides: tuple[int, ...]) -> Floats:
    return np.array([setting.basis(side).size for side in sides], float)


def _guide(ax: Axes, curve: Curve, power: float, label: str) -> None:
    """The slides' rate, as a line a little below the curve."""
    heights = curve.y[-1] / 2 * (curve.x / curve.x[-1]) ** power
    ax.loglog(curve.x, heights, "--", color=canvas.TRUTH, linewidth=1, label=f"slides: {label}")
