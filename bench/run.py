"""Measure Tensorlift beside its peers, and compare the ratios with the targets."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from cases import gpu, group, local, python, remote, training, tuning
from runner.jobs import Runner
from runner.results import Bench

CASES: dict[str, Callable[[Bench], None]] = {
    case.__name__: case
    for module in (local, tuning, training, python, remote, group, gpu)
    for case in module.CASES
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--build", type=Path, required=True, help="the CMake build folder")
    parser.add_argument("--models", type=Path, required=True, help="a folder on the disk to test")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if set(arguments.cases) - set(CASES) or arguments.rounds < 5:
        parser.error(f"the cases are {', '.join(CASES)}, and they take five rounds or more")

    bench = Bench(Runner(arguments.build, arguments.models, arguments.rounds), arguments.models)
    with tempfile.TemporaryDirectory(dir=arguments.build) as cache:
        os.environ["TENSORLIFT_CACHE"] = cache
        for name in arguments.cases or [name for name in CASES if not name.startswith("gpu")]:
            CASES[name](bench)
        if bench.loads:
            bench.runner.check_loads(bench.loads)
        if bench.saves:
            bench.runner.check_saves(bench.saves)
    print()
    for case, value, goal, met in bench.results:
        print(f"{case:68} {value:>10}  {goal:10} {'met' if met else 'MISSED'}")
    return 0 if all(met for *_, met in bench.results) else 1


if __name__ == "__main__":
    sys.exit(main())
