"""Measure Tensorlift beside its peers, and compare the ratios with the targets."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from cases import (
    checkpoints,
    deltas,
    gpu,
    group,
    local,
    programs,
    python,
    pytorch,
    remote,
    training,
    transfers,
    tuning,
    waits,
)
from runner import ratios
from runner.jobs import Jobs
from runner.results import Bench
from runner.timing import OutOfTimeError, Timer

CASES: dict[str, Callable[[Bench], None]] = {
    case.__name__: case
    for module in (
        local,
        tuning,
        training,
        python,
        pytorch,
        checkpoints,
        deltas,
        programs,
        remote,
        transfers,
        group,
        gpu,
        waits,
    )
    for case in module.CASES
}
SETS = {
    "headline": ["cold", "owned", "header", "stream", "mounts", "second", "served", "standin"],
    "waits": [*waits.MEASURED_BY, "waits_chart"],
    "all": [name for name in CASES if not name.startswith(("gpu", "vllm", "waits"))],
}


def parse_arguments() -> argparse.Namespace:
    names = ", ".join([*SETS, *CASES])
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", default=["headline"], help=f"any of {names}")
    add("--build", type=Path, required=True, help="the CMake build folder")
    add("--models", type=Path, required=True, help="a folder on the disk to test")
    add("--rounds", type=int, default=ratios.LEAST_PAIRS, help="the fewest pairs in a comparison")
    add("--seconds", type=float, default=60, help="for which one goes on while it is wide")
    add("--deadline", type=float, default=math.inf, help="the Unix time at which to stop")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*SETS, *CASES}:
        parser.error(f"there is no case {unknown.pop()!r}; the cases are {names}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    jobs = Jobs(arguments.build, arguments.models)
    least_pairs = max(arguments.rounds, ratios.LEAST_PAIRS)
    timer = Timer(jobs, least_pairs, arguments.seconds, arguments.deadline)
    bench = Bench(jobs, timer, arguments.models)
    waiting = [name for given in arguments.cases for name in SETS.get(given, [given])]
    with tempfile.TemporaryDirectory(dir=arguments.build) as cache:
        os.environ["TENSORLIFT_CACHE"] = cache
        try:
            while waiting:
                CASES[waiting[0]](bench)
                bench.check_bytes()
                del waiting[0]
        except OutOfTimeError:
            print(f"\nThe time ran out before the end of: {', '.join(waiting)}")
    print("", *bench.results, sep="\n")
    return 0 if all(result.is_met for result in bench.results) else 1


if __name__ == "__main__":
    sys.exit(main())
