"""The terms of a model that are not diagonal, as a program for fortran/drift.f90."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from .. import cores, operators
from .._kernels import kernels
from ..arrays import Floats, aligned_zeros
from ..basis import AXES
from ..errors import InputError
from ..model import Model
from ..terms import Factor, Function, Product, Through, Velocity
from .grid import dealiased
from .tape import Tape

# Takes coefficients (row, mode) and each row's time, and gives more drift.
Extra = Callable[[Floats, Floats], Floats]


def _needs(function: Function, dimension: int) -> list[Through]:
    for name in function.arguments:
        if name[-1] in AXES[dimension:]:
            raise InputError(f"A term takes {name}, and the basis has {dimension} axes. Drop it.")
    slopes = (Through((AXES.index(name[-1]),)) for name in function.arguments if "_" in name)
    return [Through(), *slopes]


def apply(function: Callable[..., Any], result: Floats, u: Floats, **others: Floats) -> None:
    """Put a user's function of the field in `result`."""
    try:
        result[...] = function(u, **others)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{getattr(function, '__name__', 'A function')} cannot be evaluated on an array of "
            f"the field's values ({error}). Write it with NumPy, to give one value for each point."
        ) from error


class Drift:
    """The sum of `factors` times their terms, and of `extras`. It serves one thread.

    Given a `tape`, it leaves that open for more.
    """

    def __init__(
        self,
        model: Model,
        factors: Mapping[str, float],
        extras: Sequence[Extra] = (),
        tape: Tape | None = None,
    ) -> None:
        self.grid, self.tape = model.derived(dealiased), tape or Tape()
        self.extras, self.pace = list(extras), cores.Pace()
        if matrices := [name for name in model.couplings if factors.get(name)]:
            parts = [factors[name] for name in matrices], [model.couplings[n] for n in matrices]
            matrix = operators.combined(*parts, model.basis.size)
            self.extras.append(lambda rows, _: np.asarray(matrix @ rows.T).T)
        powers: Any = np.zeros(1)
        products: list[Product] = []
        for name, term in model.field_terms.items():
            if factor := factors.get(name):
                powers = polynomial.polyadd(powers, factor * np.array(term.powers or [0.0]))
                products += [part._replace(scale=factor * part.scale) for part in term.products]
        self._write(np.pad(powers, (0, len(powers) < 2)) if powers.any() else powers[:0], products)
        if tape is None:
            self.tape.finish()

    def _write(self, powers: Floats, products: list[Product]) -> None:
        grid, tape = self.grid, self.tape
        plain = [Through()] * bool(len(powers))
        used = [f for part in products for f in (part.first, part.second) if f is not None]
        # Tuples of different kinds may be equal, so each is known by its kind too.
        self._given = list({_key(f): f for f in used if not isinstance(f, Through)}.values())
        functions = [f for f in self._given if isinstance(f, Function)]
        wanted = [need for f in functions for need in _needs(f, grid.basis.dimension)]
        inputs = list(dict.fromkeys(plain + [f for f in used if isinstance(f, Through)] + wanted))
        outputs = list(dict.fromkeys(plain + [part.output for part in products]))
        self._numbers = {_key(f): i for i, f in enumerate([*inputs, *self._given])}
        self.is_zero = not (outputs or self.extras)
        self._moving = [f for f in self._given if isinstance(f, Function) or not f.flow.is_steady]
        self._flows_at: dict[int, tuple[Floats, list[Floats]]] = {}

        grid.write_scratch(tape)
        tape.link()
        tape.integer(grid.pack, bool(self._moving or self.extras))
        for ways, back in ((inputs, False), (outputs, True)):
            tape.integer(len(ways))
            for through in ways:
                grid.write_transform(tape, through, back=back)
        numbers = {**self._numbers, _key(None): -1}
        rows = [
            (outputs.index(part.output), numbers[_key(part.first)], numbers[_key(part.second)])
            for part in products
        ]
        tape.integer_array(np.array(rows, np.int64) + 1)
        tape.real_array([part.scale for part in products])
        tape.real_array(powers[::-1])
        fields = np.zeros((len(self._numbers), grid.size))
        for given in self._given:
            if isinstance(given, Velocity) and given.flow.is_steady:
                velocity = grid.kept(
                    given.flow, partial(given.flow.velocity, grid.basis, grid.axes)
                )
                grid.shaped(fields[numbers[_key(given)]])[:] = grid.arranged(velocity[given.axis])
        self._fields = tape.real_array(fields)
        tape.zeros(grid.size)
        self._times = tape.zeros(grid.pack)
        self._shown, self._extra = (tape.zeros(grid.state_size * bool(self.extras)) for _ in "ab")

    def _field(self, factor: Factor) -> Floats:
        start = self._fields.start + self._numbers[_key(factor)] * self.grid.size
        return self.grid.shaped(self.tape.reals[start:])

    def answer(self, _: int = 0) -> None:
        """Work out what only Python can, for the state that the kernel is evaluating."""
        grid, reals = self.grid, self.tape.reals
        times = reals[self._times]
        for given in self._moving:
            if isinstance(given, Velocity):
                self._move(given, times)
            elif isinstance(given, Function):
                others = {"t": times, **dict(zip(AXES, grid.mesh, strict=False))}
                u, *slopes = map(self._field, _needs(given, grid.basis.dimension))
                others |= zip(
                    (name for name in given.arguments if "_" in name), slopes, strict=True
                )
                # A copy, as a user's function may work in place.
                named = {name: others[name] for name in given.arguments}
                apply(given.call, self._field(given), u.copy(), **named)
        if self.extras:
            places = grid.basis.places
            rows = reals[self._shown].reshape(-1, grid.pack)[places].T
            total = sum(extra(rows, times) for extra in self.extras)
            reals[self._extra].reshape(-1, grid.pack)[places] = np.transpose(total)

    def _move(self, given: Velocity, times: Floats) -> None:
        """Set all the components, unless they are at these times already."""
        grid, flow = self.grid, given.flow
        last = self._flows_at.get(id(flow))
        if given.axis or (last is not None and np.array_equal(last[0], times)):
            return
        at = grid.kept(flow, partial(flow.sampler, grid.basis, grid.axes, grid.arranged))
        fields = last[1] if last else [
            self._field(Velocity(flow, axis)) for axis in range(grid.basis.dimension)
        ]  # fmt: skip
        for lane, time in enumerate(times):
            at(float(time), [field[..., lane : lane + 1] for field in fields])
        self._flows_at[id(flow)] = times.copy(), fields

    def __call__(self, rows: Floats, times: Floats, out: Floats | None = None) -> Floats:
        """(row, mode): the drift at these coefficients and times."""
        grid, tape = self.grid, self.tape
        out = np.empty(rows.shape) if out is None else out
        work = aligned_zeros(2, grid.state_size)
        with tape.answering(self.answer):
            arrays = tape.integers, tape.reals, grid.basis.places + 1, times, rows.T, out.T, work.T
            kernels.drift_of_rows(self.pace.choose(grid.most_threads), *arrays)
        self.pace.done(len(rows))
        return out


def _key(factor: Factor | None) -> tuple[type, Any]:
    return type(factor), (id(factor[0]), factor[1]) if isinstance(factor, Function) else factor
