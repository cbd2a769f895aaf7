"""Time steps for equations on a grid: the Python side of fortran/adaptive.f90."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from .. import cores, grids
from .._kernels import kernels
from ..arrays import Floats, Ints, Mask, aligned_zeros
from ..basis import Basis
from ..exponentials import exprel
from ..model import Model
from ..terms import Function, Through, powers_of
from .drift import Drift, Extra, apply
from .grid import cells, dealiased
from .tape import Tape

# The order of each scheme's drift. All but "auto" take one step for each dt.
SCHEMES = {"auto": 2, "heun": 2, "exponential": 1, "euler": 1}
TOLERANCE = 1e-4
_LEVELS, _COLUMNS = 41, 5
_ADDITIVE, _SCALED, _GEOMETRIC = range(3)
_ASK_DRIFT, _ASK_AMPLITUDE = -1, -2
_STEPS, _TICKS, _LEVEL, _TRIES, _WORK, _PHASE = range(6)
_FAILED = 2
# Modes whose noise is fainter than this share of the loudest count as if they had that much.
_FAINTEST = 1e-6
# The highest sixth of the modes may hold this share of the energy, beyond what noise explains.
_MOST_TAIL, _NOISE_MARGIN = 1e-4, 3


def diagonals(model: Model, complete: bool) -> dict[str, Floats]:
    """The diagonal terms. A matched field that has no other modes has the rates of its grid."""
    if not (complete and model.noise and model.noise.kind == "matched"):
        return model.diagonals
    grid = model.derived(cells)
    spacing = model.basis.lengths[0] / (grid.points[0] + grid.nodes)
    factors = np.sinc(np.sqrt(model.basis.eigenvalues) * spacing / (2 * np.pi)) ** 2
    return {name: factors * term for name, term in model.diagonals.items()}


def highest(basis: Basis) -> Mask:
    """The top sixth of the modes along any axis that has enough to tell."""
    modes = np.array(basis.modes)
    return np.asarray(((basis.indices >= 5 / 6 * modes) & (modes >= 6)).any(axis=1))


def slope_weight(z: Floats) -> Floats:
    """(exp(z) - 1 - z) / z**2."""
    series = 1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)))
    return np.divide(exprel(z) - 1, z, series, where=~(abs(z) < 0.01))


def step_seconds(model: Model) -> float:
    """Roughly, for one sub-step of one replication in a full pack."""
    grid = model.derived(dealiased)
    return 1e-9 * (8 + 4 * bool(model.noise)) * grid.size / grid.pack * model.basis.dimension


@dataclass
class Walkers:
    """All that replications remember, one to a row. See `run_pack`."""

    states: Floats
    streams: Ints
    clocks: Ints
    origins: Floats

    @classmethod
    def at(cls, model: Model, rows: Floats, streams: Ints, *, tally: bool = False) -> Self:
        grid = model.derived(dealiased)
        states = np.zeros((len(rows), 15 if tally else 3, grid.room))
        states[:, 0] = grid.spread(rows)
        return cls(states, streams, np.zeros((len(rows), 7), np.int64), np.zeros(len(rows)))

    def __getitem__(self, rows: Ints | slice) -> Walkers:
        return Walkers(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Ints, other: Walkers) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    def coefficients(self, model: Model) -> Floats:
        return self.states[:, 0].take(model.basis.places, axis=1)

    def tally(self, model: Model) -> Floats:
        """(row, column, mode): see `add_frame`. The frame at the end is not yet in it."""
        return self.states[:, 3:].take(model.basis.places, axis=2)

    @property
    def failed(self) -> Mask:
        return np.asarray(self.clocks[:, _PHASE] == _FAILED)

    @property
    def steps(self) -> Floats:
        """How far each has come, in steps of dt."""
        return np.asarray(self.clocks[:, _STEPS] + self.clocks[:, _TICKS] / 2.0 ** (_LEVELS - 1))

    @property
    def substeps(self) -> Ints:
        """How many each has tried."""
        return self.clocks[:, _WORK]

    def restart(self, times: Floats) -> None:
        """Count steps from these times, and find a sub-step anew."""
        self.origins[:], self.clocks[:, _STEPS] = times, 0
        self.clocks[~self.failed, _PHASE] = 0


class Integrator:
    """Steps of `dt` for a model at given values. It serves one thread.

    `complete` says that the field has no modes but the model's.
    """

    def __init__(
        self,
        model: Model,
        values: Mapping[str, float],
        dt: float,
        *,
        complete: bool = True,
        scheme: str = "auto",
        tolerance: float = TOLERANCE,
        extras: Sequence[Extra] = (),
    ) -> None:
        self.model, self.dt, self.scheme, self.tolerance = model, dt, scheme, tolerance
        factors = model.factors(values)
        parts = (factors[name] * term for name, term in diagonals(model, complete).items())
        self.rates = sum(parts, np.zeros(model.basis.size))
        self.amplitudes = values["sigma"] * model.spectrum(values)
        self.noise = _SCALED if model.noise else _ADDITIVE
        if model.noise and model.noise.kind == "positive" and scheme != "euler":
            self.noise = _GEOMETRIC

        self.tape = tape = Tape()
        self.drift = Drift(model, factors, extras, tape)
        self.grid = grid = self.drift.grid
        tape.integer(0 if self.drift.is_zero else SCHEMES[scheme], self.noise, scheme == "auto")
        if model.noise:
            for back in (False, True):
                model.derived(cells).write_transform(tape, Through(), back=back)
            amplitude = model.noise.amplitude
            tape.real_array(powers_of(Function(amplitude, ()))[::-1])
            self._cells, _, self._spare = (tape.zeros(grid.state_size) for _ in range(3))
        loudness = model.spectrum(values) if values["sigma"] else np.ones(model.basis.size)
        importance = np.maximum(loudness / loudness.max(), _FAINTEST) ** -2
        tape.real_array(np.repeat(grid.spread(importance / importance.max()), grid.pack))
        # Scaled noise is of first order in the field's decay, and geometric noise of second.
        decay = (math.inf, tolerance / 4, 4 * tolerance)[self.noise if values["sigma"] else 0]
        tape.real_array([2 * tolerance, 9 * tolerance, decay])
        tape.zeros(3 * grid.state_size)
        tape.finish()
        self._tables = np.zeros((_LEVELS, _COLUMNS, grid.room))
        self._floors = np.full(_LEVELS, -1.0)
        self._pace = cores.Pace()
        self._work = aligned_zeros(25, grid.state_size)

    def _tabulate(self, level: int) -> None:
        step = self.dt / 2**level
        z = step * self.rates
        if self.scheme == "euler":
            columns = [1 + z, step + 0 * z, 0 * z, math.sqrt(step) + 0 * z]
        else:
            spread = np.sqrt(step * exprel(2 * z))
            columns = [np.exp(z), step * exprel(z), step * slope_weight(z), spread]
        floor = 0.0
        if self.noise == _SCALED:
            self._tables[level, 4] = self.grid.spread(self.amplitudes)
        else:
            columns[3] = columns[3] * self.amplitudes
        if self.noise == _GEOMETRIC:
            # Half before the step and half after it give each mode its exact variance.
            columns[3] = columns[3] / np.sqrt(1 + columns[0] ** 2)
            basis, own = self.model.basis, self.model.derived(cells)
            squares = own.kept(
                "squares", lambda: [basis.functions(*pair) ** 2 for pair in enumerate(own.axes)]
            )
            variance = grids.along_axes(squares, basis.to_array((basis.height * columns[3]) ** 2))
            self._tables[level, 4, : variance.size] = own.arranged(variance).ravel()
            floor = float(variance.max()) ** 2 / self.tolerance * (self.scheme == "auto")
        self._tables[level, :4] = self.grid.spread(np.array(columns))
        self._floors[level] = floor if floor < 1e10 else 1e10

    def _answer(self, request: int) -> None:
        if request == _ASK_DRIFT:
            self.drift.answer()
        elif request == _ASK_AMPLITUDE:
            assert self.model.noise
            shaped, reals = self.model.derived(cells).shaped, self.tape.reals
            apply(
                self.model.noise.amplitude, shaped(reals[self._spare]), shaped(reals[self._cells])
            )
        else:
            self._tabulate(request)

    def is_under_resolved(self, squares: Floats, duration: float, most: float = 0.0) -> bool:
        """From each mode's mean square over a run. `most` replaces the highest modes' allowance."""
        model = self.model
        own = self.amplitudes**2 / np.maximum(-2 * self.rates, 1 / duration)
        if model.noise:
            own *= model.noise.amplitude(np.sqrt([squares.sum()]) * model.basis.height) ** 2
        excess = np.sum((squares - _NOISE_MARGIN * own)[highest(model.basis)])
        return not self.drift.is_zero and bool(excess > (most or _MOST_TAIL * squares.sum()))

    def advance(
        self,
        walkers: Walkers,
        last: int,
        kept: Floats,
        observed: Ints,
        *,
        every: int = 1,
        final: int = 0,
        shocks: Floats | None = None,
        given: Floats | None = None,
    ) -> bool:
        """Work for a few hundredths of a second towards step `last`, and say if all are there.

        `kept` is (replication, frame, mode of `observed`), with frame 0 for the start. It gets each
        `every`-th step, and the `final` one. `shocks`, of the same shape, gets the noise that
        each frame would have had from a linear equation with additive noise.
        `given` is (step, place): the Brownian increments, over the root of dt.
        """
        grid, tape = self.grid, self.tape
        packs = -(-len(kept) // grid.pack)
        budget = max(4, int(0.04 / (step_seconds(self.model) * grid.pack * packs)))
        threads = self._pace.choose(grid.most_threads)
        tried = int(walkers.substeps.sum())
        with tape.answering(self._answer):
            kernels.integrate(
                tape.integers,
                tape.reals,
                self.dt,
                [last, final or last, every, budget, threads],
                walkers.origins,
                walkers.clocks.T,
                walkers.streams.T,
                walkers.states.T,
                (np.zeros((0, grid.room)) if given is None else given).T,
                self.model.basis.places[observed] + 1,
                kept.T,
                (kept[:, :0] if shocks is None else shocks).T,
                self._tables.ravel(),
                self._floors,
                self._work.T,
            )
        self._pace.done(int(walkers.substeps.sum()) - tried)
        return bool(((walkers.clocks[:, _STEPS] >= last) | walkers.failed).all())
