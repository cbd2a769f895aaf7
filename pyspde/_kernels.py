"""The one module that imports the Fortran extension, at the widest SIMD level that runs here."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .errors import InputError

# Raise this whenever the same study would give other bits.
KERNEL_VERSION = 2


def _available() -> tuple[str, ...]:
    configuration: Any = np.show_config(mode="dicts")
    simd = configuration.get("SIMD Extensions", {})
    features = {*simd.get("baseline", ()), *simd.get("found", ())}
    runs = {"baseline": True, "avx2": "X86_V3" in features, "avx512": "X86_V4" in features}
    return tuple(level for level in runs if runs[level] and find_spec(f"pyspde._fortran_{level}"))


AVAILABLE = _available()
if not AVAILABLE:
    raise ImportError(
        "pyspde's Fortran kernels are not built. Run `pip install .` in the checkout."
    )
LEVEL = os.environ.get("PYSPDE_SIMD") or AVAILABLE[-1]
if LEVEL not in AVAILABLE:
    raise InputError(
        f"PYSPDE_SIMD = {LEVEL!r} cannot run here. Unset it, or use one of {', '.join(AVAILABLE)}."
    )

kernels: Any = import_module(f"pyspde._fortran_{LEVEL}").kernels
LANES, STREAM_SIZE = (int(size) for size in kernels.sizes())
