"""The kernels, built with bounds checks, over odd sizes down to one mode and one step."""

import os
import sys
import sysconfig

import pytest

from pyspde._kernels import AVAILABLE
from study.support import ROOT, succeeds

pytestmark = pytest.mark.slow
PATIENCE = 900
TESTS = [
    "tests/test_properties.py::test_the_advection_matrix_is_skew_and_equals_quadrature",
    "tests/test_properties.py::test_streamed_sums_are_those_of_the_path_at_any_size",
    "tests/test_properties.py::test_every_model_and_method_answers_at_small_odd_sizes",
    "tests/simulation/test_diagonal.py::test_streamed_sums_are_those_of_the_path",
    "tests/simulation/test_strips.py::test_threads_change_no_bit_and_sums_are_those_of_the_path",
    "tests/study/test_experiment.py",
    "tests/study/test_methods.py::test_rows_are_the_same_in_any_chunk_and_are_fits_of_the_replayed_path",
]  # fmt: skip


def test_no_kernel_reaches_past_an_array(tmp_path):
    flags = ["-Csetup-args=-Dfortran_args=-fcheck=bounds", "-Csetup-args=-Doptimization=1"]
    install = ["pip", "install", "--no-deps", "--no-build-isolation", "--target", tmp_path, *flags]
    succeeds([sys.executable, "-m", *install, ROOT], patience=PATIENCE)
    # -S leaves out the hook of the editable install, and -P the checkout.
    python = [sys.executable, "-S", "-P"]
    places = os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])
    environment = {"PYTHONPATH": places, "PYSPDE_SIMD": AVAILABLE[-1]}
    where = "import pyspde._kernels as k; print(k.import_module(f'pyspde._fortran_{k.LEVEL}'))"
    assert str(tmp_path) in succeeds([*python, "-c", where], **environment).stdout
    succeeds(
        [*python, "-m", "pytest", "-m", "slow or not slow", *TESTS],
        cwd=ROOT,
        patience=PATIENCE,
        **environment,
    )
