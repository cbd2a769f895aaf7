"""Time pyspde beside its peers, in one run and on one core.

pip install ".[benchmark]"
python scripts/benchmarks study     # PYSPDE_SIMD=avx2 times another SIMD level
python scripts/benchmarks fit
"""

import argparse
import importlib
import os

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("benchmark", choices=["study", "fit"])
parser.add_argument("--rounds", type=int, default=3, help="the least time of these counts")
arguments = parser.parse_args()

# Before any library counts the cores and starts its threads.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
importlib.import_module(arguments.benchmark).main(arguments.rounds)
