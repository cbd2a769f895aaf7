"""Time pyspde beside its peers, in one run and on one core.

pip install ".[benchmark]"
python scripts/benchmarks study     # PYSPDE_SIMD=avx2 times another SIMD level
"""

import argparse
import importlib
import os
import pathlib

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
files = sorted(pathlib.Path(__file__).parent.glob("[a-z]*.py"))
names = [file.stem for file in files if "\ndef main(" in file.read_text()]
parser.add_argument("benchmark", choices=names)
parser.add_argument("--rounds", type=int, default=3, help="the least time of these counts")
parser.add_argument("--cores", type=int, default=1)
arguments = parser.parse_args()

# Before any library counts the cores and starts its threads.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-arguments.cores :])
importlib.import_module(arguments.benchmark).main(arguments.rounds)
