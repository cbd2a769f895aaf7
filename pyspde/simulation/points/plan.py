"""A simulation at points: a plan for the first modes, and a readout that adds the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ... import checks, continuum, fields, grids, operators, places, profiles
from ... import initial as initial_states
from ...arrays import Floats
from ...basis import Basis
from ...errors import InputError
from ...model import Model
from ...multiplied import own_points
from ...pseudospectral.integrator import SCHEMES
from ...transition import LARGEST_BLOCK
from ..plan import Plan, Request
from ..plans import make_plan
from ..run import Replications
from . import readouts
from .run import PointRun, StoredRun
from .wave import WavePlan

MOST_MODES = 2**22
# What the walls of a stand-in for the line leave is exp(-18), at this many diffusion lengths.
_MARGIN = 6
# A sensor's width spans this many half waves at the cut-off, beyond which it sees 1e-5 or less.
_HALF_WAVES_IN_WIDTH = 16
# The size of a coupling beside the decay at the cut-off. The error is about its square.
_WEAK_COUPLING = 0.01


class PointPlan(Request):
    """See `simulate` for the arguments. `modal` is the plan of the first modes."""

    schemes = (*Plan.schemes, *SCHEMES)

    def __init__(
        self,
        model: Model,
        parameters: Mapping[str, Any],
        *,
        points: Any,
        width: float = 0.0,
        measurement_noise: float = 0.0,
        replacement: bool = True,
        modes: Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        self.width = checks.number("width", width, least=0)
        self.measurement_noise = checks.number("measurement_noise", measurement_noise, least=0)
        self._points, self._modes, self._replaces = points, modes, replacement
        super().__init__(model, parameters, **settings)

    def prepare(self, initial: Any, scheme: str, driven: bool) -> None:
        model = self.observer
        if driven:
            raise InputError("A simulation at points cannot follow given noise. Leave it out.")
        self.form, self.initial = continuum.form(model), initial
        self.positions = places.positions(model, self._points, self.width)
        may_vary = {"weighted": {"sigma"}, "wave": set()}.get(self.form, self.values.keys())
        for name, profile in self.profiles.items():
            if name not in may_vary or isinstance(profile, profiles.Gaussian):
                raise InputError(f"At points, {name} cannot vary in this way. Give it a number.")
        self._samples = self._values_at(np.linspace(0, self.dt * self.steps, 1025))

        # The simulated equation lives on `basis`, and u(x) = weights * v(x - origin).
        self.origin, self.weights = 0.0, np.ones(len(self.positions))
        equation, values = self._modal_equation()
        basis = equation.basis if self._modes is None else equation.basis.with_modes(self._modes)
        self.unending = bool(self._replaces) and continuum.is_white(model) and not model.noise
        if self.unending:
            is_linear = equation.family in ("diagonal", "coupled")
            least = 1 if self._modes is None and is_linear else basis.modes[0]
            basis = basis.with_modes([max(least, self._cut_off(equation, values))])
        elif model.noise and model.noise.kind == "matched":
            self._require_own_points(basis)
        self.complete = not self.unending and basis == model.basis
        settings = {"dt": self.dt, "steps": self.steps, "every": self.every, "scheme": scheme}
        settings |= {"initial": self._modal_initial(basis), "tolerance": self.tolerance}
        make: Callable[..., Request] = make_plan
        if self.form == "wave" and self.values["inertia"]:
            if scheme == "euler":
                raise InputError('This equation has only the exact step. Use scheme = "auto".')
            make = partial(WavePlan, inertia=self.values["inertia"])
        self.modal = make(equation.on(basis), values, **settings)
        self.model, self.pack = self.modal.observer, self.modal.pack
        checks.fits_in_memory(
            self.memory,
            f"A record of {self.frames + 1:,} frames at {len(self.positions):,} points",
            "Use fewer points, or keep fewer frames with `every`.",
        )

    def _require_own_points(self, basis: Basis) -> None:
        """Between them, a scheme that is matched on a grid is too smooth."""
        (own,), (length,) = own_points(basis), basis.lengths
        nearest = np.interp(self.positions, own, np.arange(len(own))).round().astype(int)
        is_off = abs(own[nearest] - self.positions) > 1e-9 * length
        if basis.boundary == "dirichlet":
            is_off &= (self.positions > 0) & (self.positions < length)
        if is_off.any() and not self.width:
            raise InputError(
                f"This equation is simulated on a grid of as many points as modes, and x = "
                f"{self.positions[is_off][0]:g} is not one: the nearest is "
                f"{own[nearest[is_off][0]]:.12g}. Move the point, or change the modes."
            )

    def _values_at(self, times: Floats) -> dict[str, Any]:
        return self.values | {name: self.profile(name, times) for name in self.profiles}

    def _modal_equation(self) -> tuple[Model, dict[str, Any]]:
        model, basis = self.observer, self.observer.basis
        values = self.values | self.profiles
        if self.form == "modal":
            return model, values
        diffusivity = float(np.max(self._samples["diffusivity"]))
        if not diffusivity:
            raise InputError(_NO_DIFFUSION)
        values.pop("inertia", None)
        if self.form == "weighted":
            if self.width:
                raise InputError("This equation is observed at single points. Leave out width.")
            self.ratio = values.pop("advection") / diffusivity
            if abs(self.ratio) * basis.lengths[0] > 200:
                raise InputError(
                    f"advection / diffusivity = {self.ratio:g} weights the noise beyond the range "
                    "of double precision. Keep it below 200 / length."
                )
            values["reaction"] -= diffusivity * self.ratio**2 / 4
            self.weights = np.exp(self.ratio * self.positions / 2)
        if self.form == "line":
            memory = self.dt * self.steps
            if initial_states.is_stationary(self.initial):
                if not self.values.get("damping"):
                    raise InputError(
                        "On the line, the equation has no stationary state without damping. "
                        "Start at zero, or add damping."
                    )
                memory = max(memory, 2.25 / self.values["damping"])
            margin = _MARGIN * math.sqrt(diffusivity * memory) + self.width / 2
            self.origin = self.positions[0] - margin
            basis = Basis(self.positions[-1] + margin - self.origin, basis.modes, "dirichlet")
        plain = model.derived(_without_named_terms)
        # The line's stand-in differs from run to run, and is not worth keeping.
        return (plain if basis == plain.basis else Model(basis, plain.terms)), values

    def _cut_off(self, equation: Model, values: Mapping[str, Any]) -> int:
        """The modes to simulate. Sets the `_parts` of the drift that the other modes feel."""
        basis = equation.basis
        if basis.dimension > 1:
            raise InputError(
                "Under white noise a field has values at points only on one axis. Use gamma > 0, "
                "or replacement = false for the values of the model's modes alone."
            )
        (length,), parts = basis.lengths, equation.derived(_laplacian_parts)
        if None in parts.values() or equation.hurst != 0.5:
            raise InputError(
                "The modes beyond a cut-off can be replaced only under ordinary diffusion and "
                "noise that is white in time. Use replacement = false for the model's modes alone."
            )
        self._parts = {name: part for name, part in parts.items() if part}
        samples = {
            name: self._samples[name] if callable(value) else value
            for name, value in values.items()
        }
        diffusivity, growth = (
            np.asarray(
                sum(equation.factors(samples)[name] * part[i] for name, part in self._parts.items())
            )
            for i in (0, 1)
        )
        varying = continuum.varying_diffusivity(equation, samples, np.linspace(0, length, 1025))
        if (slowest := float(diffusivity.min() + varying.min())) <= 0:
            raise InputError(_NO_DIFFUSION)
        # The remainder takes one positive damping for all times, whose error the cut-off bounds.
        dampings = -growth / diffusivity
        self.decay = math.sqrt(max(dampings.flat[0], 0.01 / length**2))
        step = self.dt * (self.steps % self.every or self.every)
        tolerance = self.tolerance
        forgetting = max(10, -math.log(tolerance)) / (slowest * step)
        wavenumber = math.sqrt(max(forgetting, abs(self.decay**2 - dampings).max() / tolerance))
        if inertia := self.form == "wave" and self.values["inertia"]:
            wavenumber = max(wavenumber, continuum.wave_cut_off(slowest, inertia, step, tolerance))
        count = wavenumber * length / math.pi
        if self.width:
            count = _HALF_WAVES_IN_WIDTH * max(length / self.width, math.sqrt(count))
        count = max(math.ceil(min(count, 2 * MOST_MODES)) + 1, 64 * bool(equation.couplings))
        count = self._past_couplings(equation, values, count, slowest)
        if count > (most := LARGEST_BLOCK if equation.couplings else MOST_MODES):
            raise InputError(
                f"With diffusivity {slowest:g} and a step of {step:g}, values at points need more "
                f"than {most:,} modes, which is the limit. Use a longer step or a shorter domain."
            )
        return count | (basis.boundary == "periodic")

    @staticmethod
    def _past_couplings(
        equation: Model, values: Mapping[str, Any], count: int, diffusivity: float
    ) -> int:
        """Enough modes that diffusion dwarfs the terms of lower order in the others."""
        names = (equation.couplings.keys() & values) - continuum.conductions(equation).keys()
        while names and count <= LARGEST_BLOCK and not any(map(callable, values.values())):
            wide = equation.on(equation.basis.with_modes([count]))
            size = sum(abs(values[name]) * operators.norm(wide.couplings[name]) for name in names)
            # The norm is a bound, about four times the true size.
            if size / 4 <= _WEAK_COUPLING * diffusivity * wide.basis.eigenvalues[-1]:
                break
            count += count // 2
        return count

    def _modal_initial(self, basis: Basis) -> Any:
        initial = self.initial
        is_modal = self.form == "modal"
        if (
            initial is None
            or isinstance(initial, str)
            or (is_modal and basis == self.observer.basis)
        ):
            return initial
        if callable(initial) and basis.dimension == 1:
            (nodes,) = grids.centres(basis, [max(2**14, 2 * basis.modes[0])])
            values = fields.sample("initial", initial, [nodes + self.origin])
            if self.form == "weighted":
                values = values * np.exp(-self.ratio * nodes / 2)
            return grids.project(basis, values, [nodes])
        if self.form in ("line", "weighted"):
            raise InputError("This equation takes its initial state as a function of x. Give one.")
        own = self.observer.basis
        wide = basis if basis.contains(own) else own
        return initial_states.coefficients(wide, initial, own)[wide.locate(basis)]

    def _cells(self, basis: Basis) -> int:
        if self.width or continuum.conductions(self.observer) or basis.dimension > 1:
            return 0
        return readouts.lattice_cells(basis, self.positions - self.origin)

    @property
    def seconds(self) -> float:
        basis = self.model.basis
        each = 2e-9 if self._cells(basis) else 5e-9 + 1e-10 * basis.size
        return self.modal.seconds + 2e-4 + self.frames * len(self.positions) * each

    @property
    def memory(self) -> int:
        basis, points = self.model.basis, len(self.positions)
        readout = 20 + (0 if self._cells(basis) else 6 * basis.size)
        stored = points + (0 if isinstance(self.modal, Plan) else basis.size)
        return self.modal.memory + 8 * (points * readout + (self.frames + 1) * stored)

    @cached_property
    def readout(self) -> readouts.Readout:
        basis, points = self.model.basis, self.positions - self.origin
        if basis.dimension > 1:
            factors = (
                basis.functions(axis, points[:, axis])[:, index]
                for axis, index in enumerate(np.unravel_index(basis.places, basis.modes))
            )
            return readouts.Evaluation(math.prod(factors, start=np.array(basis.height)))
        if cells := self._cells(basis):
            decay = self.decay if self.unending else 1 / basis.lengths[0]
            return readouts.Lattice(basis, points, self.weights, decay, cells)
        if self.width or not self.unending:
            matrix = continuum.averages(basis, points, self.width)
            return readouts.Evaluation(matrix * self.weights[:, None])
        mean = self._diffusivity(self.values)
        local = (1 + continuum.varying_diffusivity(self.model, self.values, points) / mean) ** -0.5
        return readouts.Scattered(basis, points, self.weights, self.decay, local)

    def _diffusivity(self, values: Mapping[str, Any]) -> Any:
        factors = self.observer.factors(values)
        return sum(factors[name] * part[0] for name, part in self._parts.items())

    @cached_property
    def scales(self) -> Floats:
        """What multiplies the readout's draws at each frame."""
        scales = np.zeros(self.frames + 1)
        if self.unending:
            values = self._values_at(self.times()) if self.profiles else self.values
            scales[:] = values["sigma"] / np.sqrt(2 * self._diffusivity(values))
            scales[0] *= initial_states.is_stationary(self.initial)
        return scales

    @cached_property
    def first_frame(self) -> Floats | None:
        """An initial function's own values, which its first modes would only come near."""
        if callable(self.initial) and self.unending and not self.width:
            return fields.sample("initial", self.initial, [self.positions])
        return None

    def run(self, kind: Any, seed: int, first: int, count: int) -> Replications:
        return (PointRun if isinstance(self.modal, Plan) else StoredRun)(self, seed, first, count)


def _without_named_terms(model: Model) -> Model:
    terms = {name: t for name, t in model.terms.items() if name not in ("advection", "inertia")}
    return Model(model.basis, terms, nonnegative=model.nonnegative)


def _laplacian_parts(model: Model) -> dict[str, tuple[float, float] | None]:
    probe = model.on(model.basis.with_modes([9]))
    diagonals = probe.diagonals.items()
    return {name: continuum.laplacian_parts(d, probe.basis.eigenvalues) for name, d in diagonals}


_NO_DIFFUSION = (
    "Under white noise a field has values at points only where its diffusivity is positive. "
    "Keep it above zero at every place and time."
)
