"""Four ranks on this machine, over Gloo."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from fixtures import capped, launch, models
from runner.jobs import PROGRAMS, Job, run
from runner.ratios import Ratio
from runner.results import Bench
from runner.timing import show

RANKS = 4
ALLOWANCE = 512  # MiB beyond a rank's result


def compare(
    bench: Bench, model: Path, layout: str, ways: Mapping[str, str], rounds: int
) -> list[Job]:
    """Each way has its URL or folder. A first round checks the bytes, and its time is dropped."""
    plan = {"model": str(model), "layout": layout, "ways": ways, "rounds": rounds}
    plan["prepare"] = str(bench.jobs.build / "bench/prepare")
    script = PROGRAMS / "rank.py"
    with tempfile.TemporaryDirectory() as stores:
        runs, _ = run(launch.torchrun(RANKS, Path(stores), script, f"{stores}/s", json.dumps(plan)))
    results = [Job(way, model, "cold", ()) for way in ways]
    for result in results:
        result.times = [seconds for seconds, _ in runs[result.name][1:]]
        result.peak_memory = max(extra for _, extra in runs[result.name])
    return results


def at_least(bench: Bench, case: str, ours: Job, rivals: list[Job], goal: float) -> None:
    """The runs of one round make a pair."""
    rival = min(rivals, key=lambda job: job.seconds)
    ratio = Ratio.of(theirs / own for own, theirs in zip(ours.times, rival.times, strict=True))
    bench.ratio_at_least(f"{case} / {rival.name}", ratio, goal)


def one_read(bench: Bench) -> None:
    model = models.write(bench.folder / "llama-8.safetensors", models.llama(8), models.ORDINARY)
    with capped.serving(model, 200e6) as server:
        print("\nFour ranks, from a server of 200 MB/s", flush=True)
        ways = dict.fromkeys(["load", "load alone"], server.url)
        ours, alone = compare(bench, model, "", ways, bench.timer.least_pairs)
        show([ours, alone])
        at_least(bench, "Four ranks from a capped server", ours, [alone], 3)
        bench.memory("a rank's load", ours, 0, ALLOWANCE)
        for layout in ("whole", "rows", "columns"):
            server.sent = 0
            compare(bench, model, layout, {"load_into": server.url}, 0)
            bench.at_most(f"Read by all ranks, {layout}", 100 * server.sent / ours.size, 105, "%")


def checkpoints(bench: Bench) -> None:
    for layout in ("rows", "columns", "whole"):
        print(f"\nFour ranks save, and load cold: {layout}", flush=True)
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            ways = dict.fromkeys(["save", "load_into"], f"{folder}/ours")
            others = ["dcp.save, threads: 1", "dcp.save, threads: 4", "dcp.load"]
            ways |= dict.fromkeys(others, f"{folder}/theirs")
            results = compare(bench, bench.llama(), layout, ways, bench.timer.least_pairs)
        show(results)
        for ours, theirs in ((results[0], results[2:4]), (results[1], results[4:])):
            at_least(bench, f"Four ranks, {ours.name}, {layout}", ours, theirs, 1)
            bench.memory(f"a rank's {ours.name}, {layout}", ours, 0, ALLOWANCE)


CASES = (one_read, checkpoints)
