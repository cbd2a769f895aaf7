"""Array types, and arrays aligned for the kernels."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE // 8)
    start = -buffer.ctypes.data % _CACHE_LINE // 8
    return buffer[start : start + size].reshape(shape)
