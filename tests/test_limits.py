import sys

from limits import REQUESTS
from study.support import ROOT, succeeds


def test_each_limit_refuses_under_a_cap_on_memory_and_time():
    answer = succeeds([sys.executable, ROOT / "tests/limits.py"], patience=600, OMP_NUM_THREADS=1)
    assert answer.stdout.splitlines() == [f"{len(REQUESTS)} asked"]
