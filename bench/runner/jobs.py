"""A job is one command to time. These are the ones that several cases share."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).parents[1] / "programs"


@dataclass
class Job:
    name: str
    model: Path
    state: str  # "cold" or "cached"
    command: Sequence[object]
    # Finds the time in the output. Without it, the whole process is timed.
    read_seconds: Callable[[Any], float] | None = lambda output: float(output["seconds"])
    prepares_itself: bool = False
    times: list[float] = field(default_factory=list)
    peak_memory: int = 0
    output: Any = None  # Of its last run.

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in files_of(self.model))

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def rate(self) -> float:
        return self.size / self.seconds


def files_of(model: Path) -> list[Path]:
    return (
        sorted([*model.glob("*.safetensors"), *model.glob("*.distcp")])
        if model.is_dir()
        else [model]
    )


def with_variables(variables: dict[str, str]) -> tuple[str, ...]:
    """Return the words to put before a command."""
    return ("env", *(f"{name}={value}" for name, value in variables.items()))


def run(command: Sequence[object]) -> tuple[Any, int]:
    """Return the command's JSON output and its peak resident memory."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(output or b"null"), usage.ru_maxrss * 1024


class Jobs:
    """Makes jobs from the programs in a build folder."""

    def __init__(self, build: Path, folder: Path) -> None:
        self.build = build
        self.out = folder.resolve() / "out.safetensors"  # What a job writes, if it does.
        report, _ = run([build / "tensorlift", "doctor", "--json", build])
        self.has_uring = report["uring"]["verdict"] == "good"

    def prepare(self, model: Path, state: str) -> list[object]:
        return [self.build / "bench/prepare", state, *files_of(model)]

    def tensorlift(self, model: Path, state: str, *flags: str) -> Job:
        command = [self.build / "tensorlift", "load", model, "--json", *flags]
        return Job(" ".join(["tensorlift", *flags]), model, state, command)

    def tensorlift_open(self, model: Path) -> Job:
        return Job("tl_model_open", model, "cached", [self.build / "bench/open_model", model])

    def tensorlift_save(self, model: Path, way: str) -> Job:
        command = [
            self.build / "bench/save_model",
            way,
            model,
            self.out,
            *self.prepare(model, "cold"),
        ]
        return Job(f"tensorlift {way}", model, "cold", command, prepares_itself=True)

    def python(self, library: str, way: str, model: Path, state: str) -> Job:
        peer = PROGRAMS / "peer.py"
        command = [sys.executable, peer, library, way, model, self.out, *self.prepare(model, state)]
        return Job(f"{library} {way}", model, state, command, prepares_itself=True)

    def safetensors(self, model: Path, state: str, way: str) -> Job:
        return self.python("safetensors", way, model, state)

    def safetensors_to_owned(self, model: Path, state: str) -> list[Job]:
        ways = ["torch-clone", "torch-pread", "numpy-mmap", "numpy-pread"]
        return [self.safetensors(model, state, way) for way in ways]

    def bare(self, model: Path, threads: int, depth: int, mib: int) -> Job:
        how = f"io_uring {threads}x{depth}" if depth else f"pread {threads} threads"
        command = [self.build / "bench/bare_read", model, threads, depth, mib]
        return Job(f"bare {how}, {mib} MiB", model, "cold", command)

    def fio(
        self, model: Path, engine: str, processes: int, depth: int, mib: int, way: str = "read"
    ) -> Job:
        size = model.stat().st_size
        share = size // processes >> 20
        command = ["fio", f"--name={way}", f"--rw={way}", "--direct=1", "--group_reporting"]
        command += ["--output-format=json", f"--ioengine={engine}"]
        if way == "read":
            command += [f"--filename={model}", "--readonly"]
        else:
            command += [f"--filename={self.out}", "--end_fsync=1"]
        command += [f"--numjobs={processes}", f"--iodepth={depth}", f"--bs={mib}M"]
        command += [f"--size={share}M", f"--offset_increment={share}M"]
        return Job(
            f"fio {engine} {processes}x{depth}, {mib} MiB",
            model,
            "cold",
            command,
            read_seconds=lambda output: size / float(output["jobs"][0][way]["bw_bytes"]),
        )

    def bare_loops(self, model: Path) -> list[Job]:
        cpus = min(len(os.sched_getaffinity(0)), 32)
        jobs = [self.bare(model, max(8, cpus), 0, 4)]
        if self.has_uring:
            jobs += [self.bare(model, 1, 32, 2), self.bare(model, cpus, max(2, 32 // cpus), 2)]
        return jobs

    def ceilings(self, model: Path) -> list[Job]:
        settings = [("psync", 8, 1, 4), ("libaio", 2, 16, 1)]
        settings += [("io_uring", 1, 32, 2)] if self.has_uring else []
        return self.bare_loops(model) + [self.fio(model, *each) for each in settings]

    def write_ceilings(self, model: Path) -> list[Job]:
        settings = [("psync", 8, 1, 4), ("libaio", 2, 16, 1)]
        settings += [("io_uring", 1, 32, 2)] if self.has_uring else []
        return [self.fio(model, *each, "write") for each in settings]
