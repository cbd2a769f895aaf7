"""The equation that is fitted to a measured field, and its steps between frames."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from pyspde import advection, kronecker, models, operators
from pyspde.arrays import Floats, Ints
from pyspde.basis import AXES, Basis
from pyspde.inference.batches import bands
from pyspde.inference.state_space import System
from pyspde.model import Model, Term
from pyspde.observations.units import YEAR
from pyspde.path import step_groups
from pyspde.transition import Blocks, Transition, transition

from .current import Current
from .settings import Settings

MONTH = YEAR / 12
NOISES = ("gamma", "noise_range", "measurement_noise", "unresolved", "sigma")


class FieldModel(Model):
    """Its noise has the amplitude sigma (eigenvalue + noise_range**-2)**-gamma."""

    def __init__(self, basis: Basis, terms: Mapping[str, Term], noises: tuple[str, ...]) -> None:
        bounded = [name for name in terms if name.startswith(("diffusivity", "damping"))]
        gamma = None if "gamma" in noises else 0
        super().__init__(basis, terms, gamma=gamma, nonnegative=[*bounded, *noises])
        self.noises = noises
        self.parameters = (*terms, *noises)

    def on(self, basis: Basis) -> FieldModel:
        return self if basis == self.basis else FieldModel(basis, self.terms, self.noises)

    def spectrum(self, values: Mapping[str, Any]) -> Floats:
        shifted = self.basis.eigenvalues + values.get("noise_range", np.inf) ** -2
        return np.asarray(shifted ** -np.asarray(values.get("gamma", 0.0))[..., None])


def _second_derivative(axis: int, basis: Basis) -> Floats:
    return -(basis.wavenumbers(axis)[basis.indices[:, axis]] ** 2)


def field_model(
    basis: Basis, settings: Settings, current: Current | None, *, aliased: bool
) -> FieldModel:
    """Terms along an axis with one mode are left out, as they are zero."""
    terms = models.advection_diffusion(basis, damping=settings.damping, drift=settings.drift).terms
    if settings.anisotropic:
        del terms["diffusivity"]
        terms = {f"diffusivity_{AXES[a]}": partial(_second_derivative, a) for a in (0, 1)} | terms
    if current:
        terms["advection"] = current
    flat = tuple(f"_{axis}" for axis, count in zip(AXES, basis.modes, strict=False) if count == 1)
    left_out = {
        "noise_range": not settings.noise_range,
        "measurement_noise": not settings.measurement_noise,
        "unresolved": not aliased,
    }
    noises = tuple(name for name in NOISES if not left_out.get(name))
    return FieldModel(basis, {n: t for n, t in terms.items() if not n.endswith(flat)}, noises)


def mean_model(lengths: tuple[float, float]) -> FieldModel:
    """The domain mean: dm = -damping m dt + sigma dw."""
    basis = Basis(lengths, (1, 1), normalization="mean", constant=True)
    return FieldModel(
        basis, {"damping": models.heat(basis, damping=True).terms["damping"]}, ("sigma",)
    )


def evened(times: Floats, unit: str | None) -> Floats:
    """Calendar months, and years, as equal steps: a monthly value has no exact day."""
    months = np.diff(times) / MONTH
    counts = months.round()
    is_monthly = counts.all() and (abs(np.cumsum(months - counts)) < 0.15).all()
    if unit and is_monthly and np.ptp(months) > 1e-6:
        return np.asarray(np.append(0, np.cumsum(counts)) * MONTH)
    return times


def _slopes(model: Model) -> list[Floats]:
    return [advection.axis_matrix(model.basis, axis, 1).toarray() for axis in (0, 1)]


class Dynamics:
    """A model over some times. Its state has the modes in `order`."""

    def __init__(self, model: FieldModel, order: Ints, times: Floats, places: int) -> None:
        self.model, self.order, self.places = model, order, places
        self.lengths, (self.steps,) = step_groups([times])
        self.times, current = times, model.terms.get("advection")
        self._current = current if isinstance(current, Current) and current.moves else None
        self.duration = float(times[-1] - times[0])
        self._slopes = model.derived(_slopes)

    @property
    def blocks(self) -> Blocks:
        """Only a current needs the model's whole matrices."""
        return self.model.derived(Blocks)

    @cached_property
    def _norms(self) -> dict[str, float]:
        return {
            name: sum(operators.norm(self._along(axis, {name: 1})) for axis in (0, 1))
            for name in self.model.terms
        }

    def nudge(self, name: str, values: Mapping[str, float]) -> float:
        """A change in a term's parameter that moves a step by about a millionth."""
        if name == "advection":
            return float(self.blocks.nudge(name, values, self.step))
        return 1e-6 * max(1 / (self.step * self._norms[name] or 1), abs(values[name]) / 100)

    @cached_property
    def step(self) -> float:
        return float(np.median(self.lengths[self.steps]))

    def ahead(
        self, values: Mapping[str, float], start: float, lengths: Floats
    ) -> Iterator[Transition]:
        """Consecutive steps from any time."""
        steady: dict[float, Transition] = {}
        for length in lengths.tolist():
            if self._current and start < self._current.times[-1]:
                yield self._moving(self._current, values, start, length)
            else:
                if length not in steady:
                    steady[length] = self.transition(values, length)
                yield steady[length]
            start += length

    def _moving(
        self, current: Current, values: Mapping[str, float], start: float, length: float
    ) -> Transition:
        model, spectrum = self.model, self.model.spectrum(values)
        still = model.coupling({**values, "advection": 0}).toarray() + np.diag(
            model.diagonal(values)
        )
        parts = (
            transition((still + values["advection"] * term) * (spectrum / spectrum[:, None]), part)
            for part, term in current.stages(model.basis, start, length)
        )
        return reduce(Transition.then, parts).stretched(values["sigma"] * spectrum).of(self.order)

    def transition(self, values: Mapping[str, float], length: float) -> Transition:
        """Over any time, with any current at its mean."""
        if "advection" in values:
            size = len(self.order)
            whole, scales = (
                Transition(*np.zeros((2, size, size))),
                np.full(size, 1 / values["sigma"]),
            )
            for block, modes in enumerate(self.blocks.modes):
                part = self.blocks.transition(block, values, length, scales)
                whole.propagator[np.ix_(modes, modes)] = part.propagator
                whole.covariance[np.ix_(modes, modes)] = part.covariance
            return whole.of(self.order)
        basis, amplitudes = self.model.basis, values["sigma"] * self.model.spectrum(values)
        along_x, along_y = (self._along(axis, values) for axis in (0, 1))
        variances, places = basis.to_array(amplitudes**2), basis.places[self.order]
        return kronecker.transition(along_x, along_y, variances, length, places)

    def _rates(self, axis: int, values: Mapping[str, float]) -> Floats:
        """Of decay along one axis, with half of the damping."""
        diffusivity = values.get(f"diffusivity_{AXES[axis]}", values.get("diffusivity", 0))
        return diffusivity * self.model.basis.wavenumbers(axis) ** 2 + values.get("damping", 0) / 2

    def _along(self, axis: int, values: Mapping[str, float]) -> Floats:
        """The drift along one axis."""
        speed = values.get(f"velocity_{AXES[axis]}", 0)
        return -speed * self._slopes[axis] - np.diag(self._rates(axis, values))

    def _by_length(self, values: Mapping[str, float]) -> list[Transition]:
        groups, transitions = np.arange(len(self.lengths)), {}
        turning = operators.norm(self.model.coupling(values)) if groups.size > 8 else 0
        for members, nodes, weights in bands(self.lengths, groups, turning):
            exact = [self.transition(values, length) for length in nodes]
            transitions[members[0]] = exact[0]
            if len(nodes) > 1:
                matrices = np.array([[each.propagator, each.covariance] for each in exact])
                for member, pair in zip(members, np.tensordot(weights.T, matrices, 1), strict=True):
                    transitions[member] = Transition(*pair)
        return [transitions[group] for group in groups]

    def system(self, values: Mapping[str, float]) -> System:
        if self._current:
            ordered = list(self.ahead(values, self.times[0], np.diff(self.times)))
            steps = np.arange(len(ordered))
        else:
            ordered, steps = self._by_length(values), self.steps
        # Each mode starts with the variance that it would settle at without the flow.
        along = np.add.outer(self._rates(0, values), self._rates(1, values))
        rates = 1 / self.duration + self.model.basis.from_array(along)
        prior = (values["sigma"] * self.model.spectrum(values)) ** 2 / (2 * rates)
        noise = values.get("measurement_noise", 0) ** 2 / self.places
        return System(ordered, steps, prior[self.order], noise, values.get("unresolved", 0) ** 2)
