"""What `estimate` and studies ask of an estimator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import operators, profiles, theory
from ..arrays import Floats
from ..design import Design
from ..errors import InputError
from ..model import Model
from ..transition import Blocks
from .fit import Estimates, Fit, unidentified

# With a correction for the time step, or as the source prints it.
FORMS = ("corrected", "published")
# Beyond this many coupled modes, theory would take longer than most studies.
_LARGEST_PREDICTED_BLOCK = 1300


class Method:
    """An estimator with its options. Making one refuses a request that no data could meet.

    A subclass takes its options as keyword-only arguments, and needs only `__call__`. To fit many
    replications at once, it names what a run `keeps` and defines `batch`. Threads may share it.
    """

    # Its key in `inference.METHODS`.
    name = ""

    def __init__(self, model: Model, known: Mapping[str, float]) -> None:
        self.model, self.known = model, known
        # What it estimates, in the order of its results.
        self.names = tuple(name for name in model.parameters if name not in known)

    def __call__(self, data: Any) -> Fit:
        raise NotImplementedError

    def keeps(self, design: Design) -> Any:
        """The `kind` for `Plan.run`. With "path", each replication goes to `__call__`.

        A study calls this first, so it may refuse a design, or settle `names` for it.
        """
        return "path"

    def together(self, design: Design) -> int:
        """How many replications that need their paths `batch` takes at once, as `Frames`."""
        return 0

    def batch(self, kept: Any) -> Estimates:
        """From `Run.kept`. A row's bits must not depend on the other rows."""
        raise NotImplementedError

    def targets(self, design: Design) -> Mapping[str, Any]:
        """The true value of each of `names`: a number, or a random `profiles.Value`."""
        targets = dict(design.parameters)
        for name in design.varying:
            value = targets[name]
            if not (isinstance(value, profiles.Gaussian) and value.is_constant):
                raise InputError(
                    f'{name} varies in time, and method = "{self.name}" takes it for a constant. '
                    'Use "local", "sieve" or "filter".'
                )
            targets[name] = profiles.Value(0)
        return targets

    def predicted_sd(self, design: Design) -> Mapping[str, float]:
        """From theory, for those of `names` that have any."""
        return {}

    def cost(self, design: Design) -> tuple[float, float]:
        """Rough seconds for one replication, and bytes, beyond those of the simulation."""
        values = design.paths * (design.frames + 1) * self.model.basis.size
        return 1e-3 + 1e-8 * values, 32 * values

    def as_fit(self, result: Estimates) -> Fit:
        return result.as_fit(self.model, self.name, self.known)

    def require_known(self, *names: str) -> None:
        if missing := [name for name in names if name in self.names]:
            raise InputError(
                f'method = "{self.name}" cannot estimate {" or ".join(missing)}. Fix it with '
                '`known`, or use method = "likelihood".'
            )

    def require_terms(self) -> None:
        """Refuse to estimate the factor of a linear term that is zero."""
        model = self.model
        for name in (*model.diagonals, *model.couplings):
            term = model.diagonals.get(name)
            is_zero = operators.is_zero(model.couplings[name]) if term is None else not term.any()
            if is_zero and name not in self.known:
                raise InputError(f"{unidentified([name])} Its term is zero in these modes.")

    def drift_parameter(self, *, only: bool = False) -> str:
        """The first unknown parameter of the drift, which may have to be the `only` one."""
        free = [name for name in self.model.terms if name not in self.known]
        if not free or (only and len(free) > 1):
            raise InputError(
                f'method = "{self.name}" estimates one parameter of the drift, and {len(free)} '
                'are unknown. Leave one out of `known`, or use method = "likelihood".'
            )
        return free[0]


def constant_parameters(design: Design) -> Mapping[str, float] | None:
    """Those of a design that theory can speak for."""
    return None if design.varying or not design.parameters["sigma"] else design.parameters


def predicted_by_information(method: Method, design: Design, kind: str) -> dict[str, float]:
    """From the exact Fisher information, where that exists and is not too costly."""
    model, modes = method.model, design.settings.get("modes")
    simulated = model if modes is None else model.on(model.basis.with_modes(modes))
    is_large = simulated.derived(Blocks).sizes.max() > _LARGEST_PREDICTED_BLOCK
    if is_large or constant_parameters(design) is None:
        return {}
    settings = {key: value for key, value in design.settings.items() if key != "tolerance"}
    information = theory.information(
        model, design.parameters, method=kind, known=method.known, **settings
    )
    return {name: sd / math.sqrt(design.paths) for name, sd in information.stderr.items()}


def independent(
    names: tuple[str, ...], values: Floats, variances: Floats, equations: int
) -> Estimates:
    """Closed-form estimates, (replication, name), with no correlation and no likelihood."""
    covariance = variances[:, :, None] * np.eye(len(names))
    nothing = np.full(len(values), math.nan)
    return Estimates(names, values, covariance, nothing, np.ones(len(values), bool), equations)
