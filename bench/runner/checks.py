"""Holding what we loaded and saved against safetensors."""

import functools
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import safetensors

from runner.jobs import Job, Jobs, files_of, run
from runner.timing import remove_output


@functools.cache
def safetensors_digests(model: Path, as_float: bool) -> dict[str, str]:
    digests = {}
    for path in files_of(model):
        with safetensors.safe_open(path, "torch" if as_float else "numpy") as file:
            for name in file.offset_keys():
                tensor = file.get_tensor(name)
                array = tensor.float().numpy() if as_float else tensor
                digests[name] = hashlib.sha256(array).hexdigest()
    return digests


def check_loads(jobs: Jobs, loads: Sequence[Job]) -> None:
    """Load once more in each of our ways, and compare every tensor."""
    for job in loads:
        run(jobs.prepare(job.model, job.state))
        output, _ = run([*job.command, "--sha256"])
        if output["sha256"] != safetensors_digests(job.model, "--dtype=F32" in job.command):
            sys.exit(f"{job.name} loaded wrong bytes from {job.model}")
        print(f"  {job.name} gave the same bytes as safetensors", flush=True)


def check_saves(jobs: Jobs, saves: Sequence[Job]) -> None:
    for job in saves:
        digests = set()
        for saver in (job, jobs.safetensors(job.model, "cold", "torch-save")):
            run(saver.command)
            with jobs.out.open("rb") as file:
                digests.add(hashlib.file_digest(file, "sha256").digest())
            remove_output(jobs.out)
        if len(digests) > 1:
            sys.exit(f"{job.name} saved other bytes than safetensors")
        print(f"  {job.name} wrote the same file as safetensors", flush=True)
