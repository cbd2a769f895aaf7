"""What every flow can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..arrays import Floats
from ..basis import Basis
from ..errors import InputError
from ..operators import Operator
lazy from ..pseudospectral.transport import Transforms

# Puts each component at one time into the given arrays.
type Sampler = Callable[[float, Sequence[Floats]], None]


class Flow(ABC):
    is_steady = True

    @abstractmethod
    def matrix(self, basis: Basis) -> Operator:
        """A[k, j] = (v . grad h_j, h_k), as a sparse matrix or a LinearOperator."""

    @abstractmethod
    def velocity(self, basis: Basis, axes: Sequence[Floats]) -> list[Floats]:
        """Each component on the grid of these positions."""

    def require_fit(self, basis: Basis) -> None:
        require_dimension(basis, 2)

    def require_times(self, start: float, end: float) -> None:
        """Refuse times at which the flow is not known."""
        return

    def moments(self, wanted: Floats) -> list[tuple[float, Flow]]:
        """Times and steady flows, between which it is nearly linear. It may have its own times."""
        return [(0.0, self)]

    def half_waves(self, axis: int, most: int) -> int:
        """How fine its detail is along an axis, if it is known to fit the walls; else `most`."""
        return most

    def sampler(
        self, basis: Basis, axes: Sequence[Floats], arrange: Callable[[Floats], Floats]
    ) -> Sampler:
        """For a flow that moves. `arrange` puts values (x, y) in the order of the results."""
        raise NotImplementedError

    def _by_transforms(self, basis: Basis, half_waves: Sequence[int]) -> Operator:
        return Transforms.of(self, basis, half_waves)


def require_dimension(basis: Basis, dimension: int) -> None:
    if basis.dimension != dimension:
        raise InputError(
            f"The flow has {dimension} components and the basis has {basis.dimension} axes. "
            "Make them match; flows.uniform takes any number."
        )
