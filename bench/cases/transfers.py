"""Whole models into a cache, a folder and a bucket, with servers on loopback."""

import contextlib
import filecmp
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fixtures import hub, servers
from runner.checks import check_loads
from runner.jobs import PROGRAMS, Job, with_variables
from runner.results import Bench

from cases.remote import load

PROGRAM = (sys.executable, PROGRAMS / "transfer.py")
WORKERS = 8
# The sizes of those that TinyLlama has.
COMPANIONS = {
    "README.md": 3_200,
    "config.json": 600,
    "generation_config.json": 120,
    "special_tokens_map.json": 550,
    "tokenizer.json": 1_840_000,
    "tokenizer.model": 500_000,
    "tokenizer_config.json": 1_300,
}


def proportional_memory(process: int) -> int:
    found = re.search(r"Pss:\s*(\d+) kB", Path(f"/proc/{process}/smaps_rollup").read_text())
    assert found
    return int(found[1]) * 1024


def fetch(bench: Bench) -> None:
    model = bench.llama().resolve()
    (port,) = servers.free_ports(1)
    print(f"\n{WORKERS} processes fetch and map one URL", flush=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=model.parent)))
        site = f"""log_format sent $bytes_sent; server {{
            listen 127.0.0.1:{port}; root "{model.parent}"; access_log "{folder}/sent" sent; }}"""
        stack.enter_context(servers.nginx(bench.jobs.build, site, port))
        settings = {"TENSORLIFT_CACHE": str(folder), "PYTHONWARNINGS": "ignore"}
        command = [*with_variables(settings), *PROGRAM, "map"]
        command.append(f"http://127.0.0.1:{port}/{model.name}")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = [stack.enter_context(servers.running(command, **pipes)) for _ in range(WORKERS)]
        reports = {worker.stdout and worker.stdout.readline() for worker in workers}
        if len(reports) > 1 or not all(reports):
            sys.exit("the processes that fetched one model do not agree on it")
        memory = sum(proportional_memory(worker.pid) for worker in workers)
        sent = sum(map(int, (folder / "sent").read_text().split()))
    size = model.stat().st_size
    bench.at_most(f"Sent to {WORKERS} processes that fetch", 100 * sent / size, 105, "%")
    bench.at_most(f"Memory of {WORKERS} processes that map", 100 * memory / size, 120, "%")


def pull_repository(bench: Bench, case: str, folder: Path, scratch: Path) -> None:
    for name, size in COMPANIONS.items():
        (folder / name).write_bytes(os.urandom(size))
    out = scratch / "out"
    commands = {
        "tensorlift": [bench.jobs.build / "tensorlift", "pull", f"hf://{hub.REPOSITORY}", out],
        "hf download": [Path(sys.executable).with_name("hf"), "download", hub.REPOSITORY],
    }
    commands["hf download"] += ["--quiet", "--local-dir", out]
    with hub.hub(bench.jobs.build, folder, 0.02) as url:
        settings = {"HF_ENDPOINT": url, "HF_HOME": str(scratch / "home"), "DO_NOT_TRACK": "1"}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        ours, theirs = (
            Job(
                name,
                folder,
                "cached",
                [*with_variables(settings), *PROGRAM, "download", out, *command],
            )
            for name, command in commands.items()
        )
        bench.at_least(case, ours, [theirs], 1.5)
        for job in (ours, theirs):
            bench.timer.time(job)
            if any(filecmp.cmpfiles(folder, out, os.listdir(folder), shallow=False)[1:]):
                sys.exit(f"{job.name} did not download the repository's files")


def pull(bench: Bench) -> None:
    for case, shard_size in (("Pull one file", "5GB"), ("Pull five shards", "500MB")):
        with tempfile.TemporaryDirectory(dir=bench.folder.resolve()) as name:
            folder = Path(name, "repository")
            command = [bench.jobs.build / "tensorlift", "convert", bench.llama(), folder]
            subprocess.run([*map(str, command), "--max-shard-size", shard_size], check=True)
            pull_repository(bench, case, folder, Path(name))


def upload(bench: Bench) -> None:
    jobs, model = bench.jobs, bench.llama()
    url = "s3://models/saved.safetensors"
    with servers.seaweedfs(jobs.build, bench.folder) as server:
        settings = with_variables(server.environment)
        ours, *others = (
            Job(name, model, "cached", [*settings, *PROGRAM, "upload", way, model, url, jobs.out])
            for name, way in (
                ("tensorlift", "tensorlift"),
                ("save_file and upload_file", "10x8"),
                ("save_file and upload_file, 64 MiB", "4x64"),
            )
        )
        bench.at_least("Save to S3", ours, others, 1.5)
        bench.memory("a save to S3", ours, 0, 256)
        bench.timer.time(ours)
        check_loads(jobs, [load(bench, "what it saved", url, under=settings)])


CASES = (fetch, pull, upload)
