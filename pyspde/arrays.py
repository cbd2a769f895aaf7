"""Array types, and arrays aligned for the kernels."""

import math

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    return _aligned(np.zeros(math.prod(shape) + _CACHE_LINE // 8), shape)


def aligned_empty(*shape: int) -> Floats:
    return _aligned(np.empty(math.prod(shape) + _CACHE_LINE // 8), shape)


def _aligned(buffer: Floats, shape: tuple[int, ...]) -> Floats:
    start = -buffer.ctypes.data % _CACHE_LINE // 8
    return buffer[start : start + math.prod(shape)].reshape(shape)
