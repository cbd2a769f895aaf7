"""The fit of readings of sensors along one axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pyspde import checks, models
from pyspde.basis import Basis
from pyspde.errors import InputError
from pyspde.inference import estimate
from pyspde.inference.fit import Estimate, Fit, Test
from pyspde.model import Model
from pyspde.observations.sensors import SensorRecord, read_sensors

from .export import as_dict
from .settings import SensorSettings

EQUATIONS = ("heat", "bibinger_trabs", "damped_wave", "multiplicative_heat", "variable_diffusivity")
# Up to this many sensors between walls, the filter is quick, and it alone allows for their noise.
_FEW_SENSORS = 30
# What the methods' refusals speak of, and its spelling here.
_FLAGS = {
    "`known`": "--known NAME=VALUE",
    "a known": "--known NAME=VALUE",
    'method = "': "--method NAME",
    '"sensors"': "--walls X0 X1",
    " wall": "--walls X0 X1",
    "models.": "--equation NAME",
    "`width`": "--width W",
}


@dataclass(frozen=True, repr=False, eq=False)
class SensorFit(Fit):
    """A `Fit` with units, and `notes` on what was read and assumed."""

    _own: Fit
    record: SensorRecord
    _remarks: Sequence[str]

    def __getitem__(self, name: str) -> Estimate:
        return self._own[name]

    @property
    def notes(self) -> list[str]:
        return [*getattr(self._own, "notes", ()), *self._remarks]

    @property
    def tests(self) -> Mapping[str, Test]:
        return getattr(self._own, "tests", {})

    def units(self, name: str) -> str:
        """Where the file has none, "length" and "time" stand for its own."""
        record = self.record
        length, time = record.length_unit or "length", record.time_unit or "time"
        value = record.units or "value"
        noise = "" if self.model.noise else f"{value} "
        return {
            "diffusivity": f"{length}²/{time}",
            "damping": f"1/{time}",
            "reaction": f"1/{time}",
            "inertia": time,
            "advection": f"{length}/{time}",
            "velocity_x": f"{length}/{time}",
            "advection_ratio": f"1/{length}",
            "measurement_noise": value,
            "sigma": f"{noise}{length}^(1/2) {time}^(-1/2)",
            "integrated_volatility": f"{noise and f'({value})² '}{length}",
            "scaled_volatility": f"{noise and f'({value})² '}{time}^(1/2)",
        }["diffusivity" if name.startswith("diffusivity") else name]

    def to_dict(self) -> dict[str, Any]:
        """What `pyspde fit --json` prints."""
        frames, sensors = self.record.field.shape
        tests = {name: vars(test) for name, test in self.tests.items()}
        more = {"tests": tests, "frames": frames, "sensors": sensors, "notes": self.notes}
        return as_dict(self, self.units, more)

    def __repr__(self) -> str:
        listed = "; ".join(f"{name} in {self.units(name)}" for name in self)
        return "\n".join([repr(self._own), f"Units: {listed}.", *self._remarks])


def fit_sensors(data: Any, settings: SensorSettings, reading: Mapping[str, Any]) -> SensorFit:
    record = read_sensors(data, positions=settings.positions, **reading)
    frames, sensors = record.field.shape
    x = record.field.x.values
    where = f", from x = {x.min():g} to {x.max():g}" if sensors > 1 else ""
    notes = [f"{sensors:,} sensors at {frames:,} times were read{where}.", *record.notes]
    field, length = record.field, None
    if settings.walls is not None:
        walls = checks.finite_array("walls", settings.walls) * record.scale
        if walls.shape != (2,) or walls[1] <= walls[0]:
            raise InputError("walls must be two increasing positions, as in --walls 0 1.")
        field, length = field.assign_coords(x=field.x - walls[0]), float(walls[1] - walls[0])
    elif settings.method == "local_measurements" and sensors > 1:
        # Its kernels feel no wall.
        field, length = field.assign_coords(x=field.x - x.min()), float(x.max() - x.min())
    else:
        notes.append("No wall is taken to be near. If one is, give --walls.")
    model, refusals = _model(settings, length), []
    for method in _methods(settings, frames, sensors):
        options: dict[str, Any] = {}
        if method == "sensors":
            options["width"] = settings.width and settings.width * record.scale
            options["measurement_noise"] = 0 if settings.measurement_noise is False else None
        elif settings.width or settings.measurement_noise:
            raise InputError("--width and --measurement-noise need --method sensors, and --walls.")
        known = dict(settings.known or {})
        if method == "sensors" and "measurement_noise" in known:
            options["measurement_noise"] = known.pop("measurement_noise")
        try:
            fit = estimate(model, field, method=method, known=known, **options)
        except InputError as error:
            refusals.append(str(error))
            continue
        notes += [f"The first method refused: {reason}" for reason in refusals]
        shared = {part.name: getattr(fit, part.name) for part in fields(Fit)}
        return SensorFit(**shared, _own=fit, record=record, _remarks=notes)
    flags = dict.fromkeys(flag for word, flag in _FLAGS.items() if word in refusals[0])
    raise InputError(refusals[0] + f" The options for that: {', '.join(flags)}." * bool(flags))


def _model(settings: SensorSettings, length: float | None) -> Model:
    equation = checks.choice("equation", settings.equation, EQUATIONS)
    if settings.shapes != 1 and equation != "variable_diffusivity":
        raise InputError(
            "--shapes needs --equation variable_diffusivity. Give it, or drop --shapes."
        )
    if length is None:
        needs_walls = (
            settings.drift or settings.damping or settings.method in ("sensors", "lattice")
        )
        if equation != "heat" or needs_walls or settings.boundary != "dirichlet":
            raise InputError("This fit needs the ends of the domain. Give them, as in --walls 0 1.")
        return models.heat_on_line()
    # A measured field has a mean of its own. The modes are chosen by the method.
    basis = Basis(length, 9, settings.boundary, constant=True)
    if equation == "heat":
        return models.advection_diffusion(
            basis, gamma=0, damping=settings.damping, drift=settings.drift
        )
    if settings.drift or (settings.damping and equation != "variable_diffusivity"):
        raise InputError(f"{equation} has terms of its own. Leave out --damping and --drift.")
    if equation == "variable_diffusivity":
        return models.variable_diffusivity(basis, shapes=settings.shapes, damping=settings.damping)
    model: Model = getattr(models, equation)(basis)
    return model


def _methods(settings: SensorSettings, frames: int, sensors: int) -> list[str]:
    """In the order to try them."""
    needs_filter = (
        settings.damping or settings.drift or settings.width or settings.measurement_noise
    )
    if settings.method is not None:
        return [settings.method]
    if settings.equation == "damped_wave":
        return ["lattice"]
    if frames <= 2:
        return ["spatial_variation"]
    if settings.equation == "variable_diffusivity" or (needs_filter and settings.walls is not None):
        return ["sensors"]
    if settings.equation == "multiplicative_heat":
        return ["variation" if sensors > 4 else "temporal_variation"]
    by_increments = "double_increments" if sensors > 1 else "realized_volatility"
    if settings.equation == "heat" and settings.walls is not None:
        return ["sensors", by_increments][:: 1 if sensors <= _FEW_SENSORS else -1]
    return [by_increments]
