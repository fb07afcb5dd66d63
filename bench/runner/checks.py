"""Holding what we loaded and saved against safetensors."""

import functools
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from runner.jobs import PROGRAMS, Job, Jobs, files_of, run
from runner.timing import remove_output


@functools.cache
def safetensors_digests(model: Path, as_float: bool) -> object:
    """This has a process of its own, since every later job would inherit our peak of memory."""
    way = "float" if as_float else "stored"
    return run([sys.executable, PROGRAMS / "digests.py", way, *files_of(model)])[0]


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
