import re
import sys

import pytest

from limits import REQUESTS
from study.support import ROOT, succeeds


def test_each_limit_refuses_under_a_cap_on_memory_and_time():
    answer = succeeds([sys.executable, ROOT / "tests/limits.py"], patience=600, OMP_NUM_THREADS=1)
    assert answer.stdout.splitlines() == [f"{len(REQUESTS)} asked"]


@pytest.mark.slow
def test_a_wrong_argument_gets_a_result_or_a_message():
    command = [sys.executable, ROOT / "tests/mistakes.py", "--every", 2]
    answer = succeeds(command, patience=900, OMP_NUM_THREADS=1)
    assert re.fullmatch(r"\d{4} calls\n", answer.stdout)
