"""Weight updates, beside XOR and zstd, and beside moving the whole model."""

import shlex
import sys
import tempfile
from pathlib import Path

from fixtures import capped
from runner.jobs import PROGRAMS, Job, run
from runner.results import Bench, Result

PROGRAM = sys.executable, PROGRAMS / "deltas.py"
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def delta_size(bench: Bench) -> None:
    """Each figure is that of the worst step."""
    bench.folder.mkdir(parents=True, exist_ok=True)
    for rate in "1e-6", "1e-5":
        sizes, _ = run([*PROGRAM, "train", TRAINED, rate, bench.folder])
        print(f"\nThe bytes of each step at {rate}: {sizes}")
        share = max(a / b for a, b in zip(sizes["tensorlift"], sizes["xor"], strict=True))
        case = f"A delta's size at {rate} / XOR and zstd"
        bench.record(Result(case, f"{share:.2f}x", "<= 0.6x", share <= 0.6))
    smaller = sizes["model"][0] / max(sizes["tensorlift"][9:])
    case = f"The model's size / a delta's at {rate}, from the tenth step on"
    bench.record(Result(case, f"{smaller:.0f}x", ">= 80x", smaller >= 80))


def delta_make(bench: Bench) -> None:
    model = bench.llama()
    ways = {"tensorlift": "tensorlift", "XOR and zstd": 2**62, "XOR and zstd, in pieces": 1 << 20}
    ours, *rivals = (
        Job(name, model, "cached", [*PROGRAM, "make", way, model, bench.jobs.out])
        for name, way in ways.items()
    )
    bench.at_least("Making a delta", ours, rivals, 3)


def compare_update(bench: Bench, case: str, way: str, source: object, goal: float) -> None:
    model = bench.llama()
    ours, rival = (
        Job(each, model, "cached", [*PROGRAM, "update", each, model, source, model.parent])
        for each in (way, "load_into")
    )
    bench.at_least(case, ours, [rival], goal)


def delta_apply(bench: Bench) -> None:
    compare_update(bench, "The pause of an update", "apply", bench.llama().parent, 3)


def delta_send(bench: Bench) -> None:
    with capped.serving(bench.llama(), 200e6) as server:
        folder = server.url.rpartition("/")[0]
        compare_update(bench, "An update over a link of 200 MB/s", "whole", folder, 20)


def delta_load(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.llama().parent) as name:
        run([*PROGRAM, "publish", bench.llama(), name])
        (base,), deltas = Path(name).glob("full-*"), sorted(Path(name).glob("delta-*/*"))
        flags = [f"--delta={each}" for each in deltas]
        prepare = [*bench.jobs.prepare(base, "cold"), *deltas]
        ours, alone = (
            bench.jobs.tensorlift(base, "cold", *flags),
            bench.jobs.tensorlift(base, "cold"),
        )
        ours.name, ours.prepares_itself = "tensorlift, with five deltas", True
        ours.command = [
            "sh",
            "-c",
            f"{shlex.join(map(str, prepare))} >&2 && {shlex.join(map(str, ours.command))}",
        ]
        bench.at_least("A cold load with five deltas", ours, [alone], 0.8)


CASES = (delta_size, delta_make, delta_apply, delta_load, delta_send)
