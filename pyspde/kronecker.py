"""The exact transition of a drift that acts along x and along y separately, as a uniform one does.

Its propagator is a Kronecker product, which takes a tenth of the work of `transition`.
"""

import math
from dataclasses import dataclass

import numpy as np

from . import operators
from .arrays import Floats, Ints
from .transition import Transition, series_weights

_SHORT_STEP = 4.0


def _at_nodes(matrix: Floats, weights: Floats) -> Floats:
    powers = np.empty((weights.shape[1], *matrix.shape))
    powers[0] = np.eye(len(matrix))
    for power in range(1, len(powers)):
        np.matmul(matrix, powers[power - 1], out=powers[power])
    return np.tensordot(weights, powers, 1)


def _squares(exponentials: Floats) -> Floats:
    """(node, source, pair of targets)."""
    pairs = np.einsum("nki,nli->nikl", exponentials, exponentials)
    return np.asarray(pairs.reshape(*exponentials.shape[:2], -1))


def _moved(along_x: Floats, along_y: Floats, matrix: Floats) -> Floats:
    """kron(along_x, along_y) @ matrix."""
    moved = along_x @ matrix.reshape(len(along_x), -1)
    return (along_y @ moved.reshape(len(along_x), len(along_y), -1)).reshape(matrix.shape)


def _carried(along_x: Floats, along_y: Floats, symmetric: Floats) -> Floats:
    return _moved(along_x, along_y, _moved(along_x, along_y, symmetric).T)


@dataclass(frozen=True)
class _Factored(Transition):
    along_x: Floats
    along_y: Floats
    places: Ints

    def carried(self, moment: Floats) -> Floats:
        size = len(self.along_x) * len(self.along_y)
        rows, whole = np.zeros((size, len(moment))), np.zeros((size, size))
        rows[self.places] = moment
        whole[self.places] = rows.T
        moved = _carried(self.along_x, self.along_y, whole)
        return moved.take(self.places, 0).take(self.places, 1)


def transition(
    along_x: Floats, along_y: Floats, variances: Floats, step: float, places: Ints
) -> Transition:
    """For dU = (along_x U + U along_y') dt + noises of these `variances`.

    The state is U at these flat `places`, on which its other entries must not act.
    """
    (width, height), rate = variances.shape, operators.norm(along_x) + operators.norm(along_y)
    doublings = math.ceil(math.log2(max(step * rate / _SHORT_STEP, 1)))
    short = math.ldexp(step, -doublings)
    weights = series_weights(short * rate, 0, short * rate)
    # The quadrature's weights go into one factor alone.
    x, y = _at_nodes(short * along_x, weights), _at_nodes(short * along_y, weights / weights[:, :1])
    pairs = np.tensordot(short * variances.T @ _squares(x[:-1]), _squares(y[:-1]), ([0, 1], [0, 1]))
    covariance = (
        pairs.reshape(width, width, height, height).swapaxes(1, 2).reshape(width * height, -1)
    )
    x, y = x[-1], y[-1]
    for _ in range(doublings):
        covariance += _carried(x, y, covariance)
        # What has decayed to nothing would otherwise underflow, which is slow.
        x, y = (np.where(abs(square) < 1e-30, 0, square) for square in (x @ x, y @ y))
    part = Transition(np.kron(x, y).astype(float, copy=False), covariance).of(places)
    return _Factored(part.propagator, part.covariance, x, y, places)
