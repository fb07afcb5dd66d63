"""Loads, saves and commands on local files, from C."""

import contextlib
import tempfile
from pathlib import Path

from fixtures import models, releases
from fixtures.mounts import slow_mount
from runner.jobs import Job, files_of
from runner.results import MIB, Bench

BUDGET = 512 * MIB


def cold(bench: Bench) -> None:
    for case, model, goal in (
        ("Cold, in place", bench.llama("llama-aligned", models.IN_PLACE), 0.9),
        ("Cold, ordinary file", bench.llama(), 0.8),
    ):
        ours, ceilings = bench.load(model, "cold"), bench.jobs.ceilings(model)
        bench.at_least(case, ours, ceilings, goal)
        bench.memory(case.lower(), ours, ours.size)


def owned(bench: Bench) -> None:
    for state, goal in (("cold", 2.5), ("cached", 3.0)):
        case = f"{state.capitalize()}, to owned memory"
        ours = bench.load(bench.llama(), state)
        peers = bench.jobs.safetensors_to_owned(bench.llama(), state)
        bench.at_least(case, ours, peers, goal)


def header(bench: Bench) -> None:
    case, model = "Opening 100,000 tensors", bench.small_tensors()
    ours = bench.jobs.tensorlift_open(model)
    peer = bench.jobs.safetensors(model, "cached", "numpy-open")
    bench.at_least(case, ours, [peer], 8)
    drop_in = bench.jobs.python("tensorlift", "numpy-open", model, "cached")
    bench.at_least(f"{case} through safe_open", drop_in, [peer], 10)


def stream(bench: Bench) -> None:
    ours = bench.load(bench.llama(), "cached", "--budget=256MB")
    program = releases.command("1.0", bench.jobs.build.parent)
    old = Job("version 1.0", ours.model, ours.state, [program, *ours.command[1:]])
    for job in (ours, old):
        job.command = [bench.jobs.build / "bench/small_pages", *job.command]
    bench.at_least("A cached stream in small pages", ours, [old], 1.5)


def mounts(bench: Bench) -> None:
    model = models.write_sharded(bench.folder / "four-shards", 4, 12, (2048, 2048))
    with contextlib.ExitStack() as stack:
        points = [
            stack.enter_context(slow_mount(bench.jobs.build, model, 200_000_000)) for _ in range(4)
        ]
        spread, single = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in "ab")
        for shard, point in zip(files_of(model), points, strict=True):
            (spread / shard.name).symlink_to(point / shard.name)
            (single / shard.name).symlink_to(points[0] / shard.name)
        ours, one = bench.load(spread, "cold"), bench.jobs.tensorlift(single, "cold")
        one.name = "one such mount"
        bench.at_least("Four shards on four mounts of 200 MB/s", ours, [one], 3)
        bench.check_bytes()


def small(bench: Bench) -> None:
    for state in ("cold", "cached"):
        case = f"100,000 tensors of 20 KB, {state}"
        ours = bench.load(bench.small_tensors(), state)
        large = bench.jobs.tensorlift(bench.llama(), state)
        bench.at_least(case, ours, [large], 0.7)
        bench.memory(case, ours, ours.size)


def ways(bench: Bench) -> None:
    """The other engines and policies have no target for speed, and a stream has one for memory."""
    for state in ("cold", "cached"):
        streamed = bench.load(bench.llama(), state, f"--budget={BUDGET >> 20}MiB")
        flags = ["--engine=uring", "--engine=threads", "--cache=keep", "--engine=map"]
        others = [bench.load(bench.llama(), state, flag) for flag in flags]
        bench.timer.survey(f"Other ways, {state} (map's memory is not owned)", [streamed, *others])
        bench.memory(f"a {state} stream", streamed, BUDGET)


def scaling(bench: Bench) -> None:
    folder = bench.folder
    pairs = {
        "tensors": [bench.small_tensors(count) for count in (10_000, 100_000)],
        "shards": [
            models.write_sharded(folder / f"shards-{count}", count, 10, (64, 256))
            for count in (200, 2000)
        ],
        "bytes": [
            models.write(
                folder / f"bytes-{scale}.safetensors", models.experts(25, (scale, 1 << 22))
            )
            for scale in (1, 10)
        ],
    }
    for what, pair in pairs.items():
        few, many = (bench.load(model, "cached") for model in pair)
        case = f"Time for ten times the {what}, cached"
        bench.ratio_at_most(case, bench.timer.compare(case, few, many), 13)


def durable(bench: Bench) -> None:
    case, model, ours = "Durable save", bench.llama(), bench.save("durable")
    peers = [bench.jobs.safetensors(model, "cold", f"{way}-fsync") for way in ("torch", "numpy")]
    ceilings = bench.jobs.write_ceilings(model)
    bench.at_least(case, ours, peers, 1)
    bench.at_least(case, ours, ceilings, 0.9)
    bench.memory("a durable save", ours, ours.size, 256)


def quick(bench: Bench) -> None:
    model, plain, stall = bench.llama(), bench.save("quick"), bench.save("async")
    peers = [bench.jobs.safetensors(model, "cold", f"{way}-save") for way in ("torch", "numpy")]
    bench.at_least("Save without fsync", plain, peers, 1)
    bench.at_least("Stall of an async save", stall, peers, 2.5)
    bench.memory("a save without fsync", plain, plain.size, 256)
    bench.memory("an async save, beyond its snapshot", stall, 2 * stall.size, 256)


def verified(bench: Bench) -> None:
    case, model = "Cold, verified", bench.converted("checksums", "--checksum")
    ours, plain = bench.load(model, "cold", "--verify"), bench.jobs.tensorlift(model, "cold")
    bench.at_least(case, ours, [plain], 0.9)


def cast(bench: Bench) -> None:
    case, model = "Cached, BF16 to F32", bench.converted("bf16", "--dtype=BF16")
    ours = bench.load(model, "cached", "--dtype=F32")
    peer = bench.jobs.safetensors(model, "cached", "torch-float")
    bench.at_least(case, ours, [peer], 2)
    bench.memory("a cast", ours, 2 * ours.size)


def counting(bench: Bench) -> None:
    """The model only gives the rates a size."""
    program = bench.jobs.build / "bench/cast_rate"
    for pair in ("F32", "F16"), ("F32", "BF16"), ("BF16", "F16"):
        case = "Counting overflow, {} to {}".format(*pair)
        ours, bare = (
            Job(way, bench.llama(), "cached", [program, *pair, way], prepares_itself=True)
            for way in ("counted", "bare")
        )
        bench.at_least(case, ours, [bare], 0.95)


def commands(bench: Bench) -> None:
    """These have a target for memory alone."""
    out, model = bench.jobs.out, bench.converted("checksums", "--checksum")
    jobs = [
        Job(name, model, "cold", [bench.jobs.build / "tensorlift", *words, "--json"], None)
        for name, words in {
            "convert": ["convert", model, out],
            "convert to F32": ["convert", model, out, "--dtype=F32"],
            "verify": ["verify", model],
            "diff": ["diff", model, model],
        }.items()
    ]
    bench.timer.survey("The commands, cold", jobs)
    for job in jobs:
        bench.memory(job.name, job, 0, 256)


CASES = (
    cold,
    owned,
    header,
    stream,
    mounts,
    small,
    ways,
    scaling,
    durable,
    quick,
    verified,
    cast,
    counting,
    commands,
)
