"""Loads, saves and commands on local files, from C."""

from fixtures import models
from runner.jobs import Job
from runner.results import MIB, Bench

BUDGET = 512 * MIB


def cold(bench: Bench) -> None:
    for case, model, goal in (
        ("Cold, in place", bench.llama("llama-aligned", models.IN_PLACE), 0.9),
        ("Cold, ordinary file", bench.llama(), 0.8),
    ):
        ours, ceilings = bench.load(model, "cold"), bench.runner.ceilings(model)
        bench.runner.compare(case, [ours, *ceilings])
        bench.at_least(case, ours, ceilings, goal)
        bench.memory(case.lower(), ours, ours.size)


def owned(bench: Bench) -> None:
    for state, goal in (("cold", 2.5), ("cached", 3.0)):
        case = f"{state.capitalize()}, to owned memory"
        ours = bench.load(bench.llama(), state)
        peers = bench.runner.safetensors_to_owned(bench.llama(), state)
        # The bare loop shows what the disk allows in the same minutes.
        bare = bench.runner.ceilings(bench.llama())[:1] if state == "cold" else []
        bench.runner.compare(case, [ours, *peers, *bare])
        bench.at_least(case, ours, peers, goal)


def header(bench: Bench) -> None:
    case, model = "Opening 100,000 tensors", bench.small_tensors()
    ours = bench.runner.tensorlift_open(model)
    peer = bench.runner.safetensors(model, "cached", "numpy-open")
    bench.runner.compare(case, [ours, peer])
    bench.at_least(case, ours, [peer], 8)


def small(bench: Bench) -> None:
    for state in ("cold", "cached"):
        case = f"100,000 tensors of 20 KB, {state}"
        ours = bench.load(bench.small_tensors(), state)
        large = bench.runner.tensorlift(bench.llama(), state)
        bench.runner.compare(case, [ours, large])
        bench.at_least(case, ours, [large], 0.7)
        bench.memory(case, ours, ours.size)


def ways(bench: Bench) -> None:
    """The other engines and policies have no target for speed, and a stream has one for memory."""
    for state in ("cold", "cached"):
        stream = bench.load(bench.llama(), state, f"--budget={BUDGET >> 20}MiB")
        flags = ["--engine=uring", "--engine=threads", "--cache=keep", "--engine=map"]
        others = [bench.load(bench.llama(), state, flag) for flag in flags]
        bench.runner.compare(f"Other ways, {state} (map's memory is not owned)", [stream, *others])
        bench.memory(f"a {state} stream", stream, BUDGET)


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
        bench.runner.compare(f"Ten times the {what}, cached", [few, many])
        bench.at_most(f"Time for ten times the {what}", many.seconds / few.seconds, 13, "x")


def durable(bench: Bench) -> None:
    case, model, ours = "Durable save", bench.llama(), bench.save("durable")
    peers = [bench.runner.safetensors(model, "cold", f"{way}-fsync") for way in ("torch", "numpy")]
    ceilings = bench.runner.write_ceilings(model)
    bench.runner.compare(case, [ours, *peers, *ceilings])
    bench.at_least(case, ours, peers, 1)
    bench.at_least(case, ours, ceilings, 0.9)
    bench.memory("a durable save", ours, ours.size, 256)


def quick(bench: Bench) -> None:
    model, plain, stall = bench.llama(), bench.save("quick"), bench.save("async")
    peers = [bench.runner.safetensors(model, "cold", f"{way}-save") for way in ("torch", "numpy")]
    bench.runner.compare("Saves that do not wait for the disk", [plain, stall, *peers])
    bench.at_least("Save without fsync", plain, peers, 1)
    bench.at_least("Stall of an async save", stall, peers, 2.5)
    bench.memory("a save without fsync", plain, plain.size, 256)
    bench.memory("an async save, beyond its snapshot", stall, 2 * stall.size, 256)


def verified(bench: Bench) -> None:
    case, model = "Cold, verified", bench.converted("checksums", "--checksum")
    ours, plain = bench.load(model, "cold", "--verify"), bench.runner.tensorlift(model, "cold")
    bench.runner.compare(case, [ours, plain])
    bench.at_least(case, ours, [plain], 0.9)


def cast(bench: Bench) -> None:
    case, model = "Cached, BF16 to F32", bench.converted("bf16", "--dtype=BF16")
    ours = bench.load(model, "cached", "--dtype=F32")
    peer = bench.runner.safetensors(model, "cached", "torch-float")
    bench.runner.compare(case, [ours, peer])
    bench.at_least(case, ours, [peer], 2)
    bench.memory("a cast", ours, 2 * ours.size)


def counting(bench: Bench) -> None:
    """The model only gives the rates a size."""
    program = bench.runner.build / "bench/cast_rate"
    for pair in ("F32", "F16"), ("F32", "BF16"), ("BF16", "F16"):
        case = "Counting overflow, {} to {}".format(*pair)
        ours, bare = (
            Job(way, bench.llama(), "cached", [program, *pair, way], prepares_itself=True)
            for way in ("counted", "bare")
        )
        bench.runner.compare(case, [ours, bare])
        bench.at_least(case, ours, [bare], 0.95)


def commands(bench: Bench) -> None:
    """These have a target for memory alone."""
    runner, model = bench.runner, bench.converted("checksums", "--checksum")
    jobs = [
        Job(name, model, "cold", [runner.build / "tensorlift", *words, "--json"], None)
        for name, words in {
            "convert": ["convert", model, runner.out],
            "convert to F32": ["convert", model, runner.out, "--dtype=F32"],
            "verify": ["verify", model],
            "diff": ["diff", model, model],
        }.items()
    ]
    runner.compare("The commands, cold", jobs)
    for job in jobs:
        bench.memory(job.name, job, 0, 256)


CASES = (
    cold,
    owned,
    header,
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
