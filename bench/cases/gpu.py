"""Loading to a GPU and saving from it. These cases run only when they are named."""

import importlib.util
import subprocess
import sys

from runner.jobs import PROGRAMS, Job, run
from runner.results import Bench

SCRIPT = PROGRAMS / "gpu_peer.py"
PEERS = {
    "safetensors": ["mmap", "pread"],
    "fastsafetensors": ["default", "blocks", "gds"],
    "instanttensor": ["default"],
}


def job(bench: Bench, library: str, way: str, state: str) -> Job:
    model = bench.llama()
    command = [sys.executable, SCRIPT, library, way, model, bench.runner.out]
    command += bench.runner.prepare(model, state)
    return Job(f"{library} {way}", model, state, command, prepares_itself=True)


def working_peers(bench: Bench, state: str) -> list[Job]:
    """Each must run here, and load the same bytes as we do."""

    def checksum(each: Job) -> object:
        return run(each.command[:6])[0]["checksum"]

    ours, peers = checksum(job(bench, "tensorlift", "load", state)), []
    has_gds = run([bench.runner.build / "tensorlift", "doctor", "--json", bench.llama()])[0]
    for library, ways in PEERS.items():
        for way in ways if importlib.util.find_spec(library) else ():
            if way == "gds" and has_gds["gpudirect"]["verdict"] != "good":
                continue
            try:
                peers.append(job(bench, library, way, state))
                if checksum(peers[-1]) != ours:
                    sys.exit(f"{library} and tensorlift loaded different bytes")
            except subprocess.CalledProcessError:
                print(f"{peers.pop().name} does not run here")
    return peers


def compare_to_gpu(bench: Bench, state: str) -> None:
    case, model = f"To a GPU, {state}", bench.llama()
    peers, ours = working_peers(bench, state), job(bench, "tensorlift", "load", state)
    command, link = (
        bench.load(model, state, "--device=cuda"),
        job(bench, "pinned", "upload", state),
    )
    storage = bench.runner.bare_loops(model) if state == "cold" else []
    bench.runner.compare(case, [ours, command, link, *storage, *peers])
    ceiling = min(
        [link, max(storage, key=lambda each: each.rate, default=link)], key=lambda each: each.rate
    )
    bench.at_least(f"{case}, from Python", ours, [ceiling], 0.9)
    bench.at_least(f"{case}, from C", command, [ceiling], 0.9)
    for library in PEERS:
        if ways := [peer for peer in peers if peer.name.split()[0] == library]:
            bench.at_least(case, ours, ways, 1)


def gpu_cold(bench: Bench) -> None:
    compare_to_gpu(bench, "cold")


def gpu_cached(bench: Bench) -> None:
    compare_to_gpu(bench, "cached")


def gpu_save(bench: Bench) -> None:
    ours, peer = (
        job(bench, library, "save", "cached") for library in ("tensorlift", "safetensors")
    )
    bench.runner.compare("save_file from a GPU", [ours, peer])
    bench.at_least("save_file from a GPU", ours, [peer], 1)


CASES = (gpu_cold, gpu_cached, gpu_save)
