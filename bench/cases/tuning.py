"""The tuner on three kinds of storage, and the cost of its store."""

import itertools
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from fixtures.mounts import slow_mount
from runner.checks import check_loads
from runner.jobs import Job, run
from runner.results import Bench


def sweep(bench: Bench, model: Path, state: str) -> list[Job]:
    """Run every setting twice, and return the three best, to be timed anew."""
    engines = {"threads": "threads"}
    if bench.jobs.has_uring and state == "cold":
        engines["uring"] = "queue-depth"
    best: dict[tuple[str, ...], float] = {}
    settings = [
        (f"--engine={engine}", f"--{engines[engine]}={depth}", f"--request-size={kib}KiB")
        for engine, depth, kib in itertools.product(
            engines, (2, 4, 8, 16, 32, 64, 128), (512, 1024, 2048, 4096, 8192, 16384)
        )
    ]
    for flags in settings * 2:
        if best.get(flags, 0) < 1.5 * min(best.values(), default=1):
            run(bench.jobs.prepare(model, state))
            output, _ = run(bench.jobs.tensorlift(model, state, *flags).command)
            best[flags] = min(output["seconds"], best.get(flags, float("inf")))
    ranked = sorted(best, key=best.__getitem__)
    print(f"\n{len(best)} settings take {best[ranked[0]]:.2f} to {best[ranked[-1]]:.2f} s")
    return [bench.jobs.tensorlift(model, state, *flags) for flags in ranked[:3]]


def first_load(bench: Bench, model: Path) -> Job:
    """Return a load that finds no store, each time."""
    script = 'rm -rf "$TENSORLIFT_CACHE/first"; TENSORLIFT_CACHE=$TENSORLIFT_CACHE/first exec "$@"'
    command = ["sh", "-c", script, "sh", *bench.jobs.tensorlift(model, "cold").command]
    return Job("tensorlift, exploring", model, "cold", command)


def compare_tuned(bench: Bench, place: str, model: Path, state: str) -> None:
    jobs = bench.jobs
    best = sweep(bench, model, state)
    run(jobs.prepare(model, state))
    subprocess.run([jobs.build / "tensorlift", "tune", model], check=True)
    tuned, plain = jobs.tensorlift(model, state), jobs.tensorlift(model, state, "--no-tune")
    first = [first_load(bench, model)] if state == "cold" else []
    peers = [jobs.safetensors(model, state, way) for way in ("torch-clone", "numpy-pread")]
    check_loads(jobs, [tuned, *first])
    bench.at_least(f"Tuned, on {place}", tuned, best, 0.9)
    bench.at_least(f"Tuned, on {place}", tuned, peers, 1)
    for each in first:
        case = f"Time of a load that explores, on {place}"
        bench.ratio_at_most(case, bench.timer.compare(case, plain, each), 1.1)


def disk(bench: Bench) -> None:
    compare_tuned(bench, "the disk", bench.llama(), "cold")


def tmpfs(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        compare_tuned(bench, "tmpfs", Path(shutil.copy(bench.llama(), folder)), "cached")


def fuse(bench: Bench) -> None:
    run(bench.jobs.prepare(bench.llama(), "cached"))  # As in a server's memory.
    with slow_mount(bench.jobs.build, bench.folder) as point:
        compare_tuned(bench, "FUSE", point / bench.llama().name, "cold")


def store(bench: Bench) -> None:
    program, model = bench.jobs.build / "bench/use_store", bench.llama()
    run(bench.jobs.prepare(model, "cold"))
    run(bench.jobs.tensorlift(model, "cold").command)  # It leaves an entry to be found.
    lookups = [run([program, "lookup"])[0] for _ in range(bench.timer.least_pairs)]
    ours, bare = (statistics.median(each[key] for each in lookups) for key in ("seconds", "bare"))
    print(f"\nA lookup takes {ours * 1e9:.1f} ns, and a bare probe {bare * 1e9:.1f} ns")
    bench.at_most("A lookup / a bare probe", ours / bare, 3, "x")
    times = [run([program, "consult", model])[0]["seconds"] for _ in range(51)]
    bench.at_most("Consulting the store", statistics.median(times) * 1e6, 1000, " us")


CASES = (disk, tmpfs, fuse, store)
