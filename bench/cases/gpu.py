"""Loading to a GPU and saving from it. The cases for a real one run only when they are named."""

import importlib.util
import os
import subprocess
import sys

from runner.jobs import PROGRAMS, Job, run
from runner.ratios import Ratio
from runner.results import Bench

# The check is only being tried out. Python then loads to the host, where a mapping is no load.
ON_STANDIN = bool(os.environ.get("STANDIN"))
PEERS = {
    "safetensors": ["pread"] if ON_STANDIN else ["mmap", "pread"],
    "fastsafetensors": ["default", "blocks", "gds"],
    "instanttensor": [] if ON_STANDIN else ["default"],
}
# Two cores cannot feed a real link from the page cache. They can feed this one, unless they wait.
STANDIN_GBPS = 10


def from_c(bench: Bench, way: str, state: str, on_standin: bool = ON_STANDIN) -> Job:
    model, build = bench.llama(), bench.jobs.build
    clock = [f"LD_LIBRARY_PATH={build}/tests/c/standin:{os.environ.get('LD_LIBRARY_PATH', build)}"]
    clock += [f"STANDIN_LINK_GBPS={STANDIN_GBPS}"]
    command = ["env", *(clock if on_standin else ()), build / "bench/gpu_load", way, model]
    command += ["true"] if way == "link" else bench.jobs.prepare(model, state)
    name = "the link" if way == "link" else f"tl_load, {way}"
    return Job(name, model, state, command, prepares_itself=True)


def from_python(bench: Bench, library: str, way: str, state: str) -> Job:
    model = bench.llama()
    command = [sys.executable, PROGRAMS / "gpu_peer.py", library, way, model, bench.jobs.out]
    command += bench.jobs.prepare(model, state)
    return Job(f"{library} {way}", model, state, command, prepares_itself=True)


def ceiling(bench: Bench, state: str) -> Job:
    """Return the slower of the link and the disk."""
    link = from_c(bench, "link", state)
    loops = bench.jobs.bare_loops(bench.llama()) if state == "cold" else []
    bench.timer.survey("The hardware's limits", [link, *loops], rounds=1)
    return min(link, max(loops, key=lambda job: job.rate, default=link), key=lambda job: job.rate)


def working_peers(bench: Bench, ours: Job) -> list[Job]:
    """Run each once. It must load the same bytes as we do."""
    report, _ = run([bench.jobs.build / "tensorlift", "doctor", "--json", bench.llama()])
    peers = []
    for library, ways in PEERS.items():
        for way in ways if importlib.util.find_spec(library) else ():
            if way == "gds" and report["gpudirect"]["verdict"] != "good":
                continue
            peer = from_python(bench, library, way, ours.state)
            try:
                bench.timer.survey(f"Trying {peer.name}", [peer], rounds=1)
            except subprocess.CalledProcessError:
                print(f"{peer.name} does not run here")
                continue
            if peer.output["checksum"] != ours.output["checksum"]:
                sys.exit(f"{library} and tensorlift loaded different bytes")
            peers.append(peer)
    return peers


def compare_from_python(bench: Bench, state: str) -> None:
    """Starting PyTorch takes so long that the same runs serve for both targets."""
    case, ours = f"To a GPU from Python, {state}", from_python(bench, "tensorlift", "load", state)
    bench.timer.survey(case, [ours], rounds=1)
    limit = ceiling(bench, state)
    bench.at_least(case, ours, working_peers(bench, ours), 1)
    ratio = Ratio.of(limit.seconds / seconds for seconds in ours.times)
    bench.ratio_at_least(f"{case} / {limit.name}", ratio, 0.8)


def gpu_link(bench: Bench) -> None:
    """These start no Python, so they are quick."""
    bench.load(bench.llama(), "cached", "--device=cuda")
    bench.check_bytes()
    for way, state in ("second", "cached"), ("first", "cold"):
        case = f"To a GPU from C, {state}, {way} load"
        bench.at_least(case, from_c(bench, way, state), [ceiling(bench, state)], 0.8)


def gpu_cached(bench: Bench) -> None:
    compare_from_python(bench, "cached")


def gpu_cold(bench: Bench) -> None:
    compare_from_python(bench, "cold")


def gpu_save(bench: Bench) -> None:
    ours, peer = (
        from_python(bench, library, "save", "cached") for library in ("tensorlift", "safetensors")
    )
    bench.at_least("save_file from a GPU", ours, [peer], 1)


def standin(bench: Bench) -> None:
    """The tests' driver with its clock on shows how well a load overlaps. It is no GPU's figure."""
    ours, link = (from_c(bench, way, "cached", on_standin=True) for way in ("second", "link"))
    bench.at_least("To the timed stand-in, cached, second load", ours, [link], 0.9)


CASES = (standin, gpu_link, gpu_cached, gpu_cold, gpu_save)
