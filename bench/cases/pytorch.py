"""PyTorch's files, beside PyTorch."""

import sys
import tempfile
from pathlib import Path

from fixtures import launch
from runner.jobs import PROGRAMS, Job, run
from runner.results import Bench
from runner.timing import remove_output

from cases.python import in_own_format

PROGRAM = PROGRAMS / "with_pytorch.py"


def distributed_checkpoint(bench: Bench) -> Path:
    if not ((path := bench.folder / "llama-dcp") / ".metadata").exists():
        with tempfile.TemporaryDirectory() as stores:
            run(launch.torchrun(4, Path(stores), PROGRAM, "save_on_ranks", bench.llama(), path))
    return path


def pytorch_load(bench: Bench) -> None:
    jobs, model = bench.jobs, in_own_format(bench, ".pt")
    for state, goal in ("cached", 6), ("cold", 2):
        ours, theirs = (
            jobs.python(each, "load", model, state) for each in ("tensorlift", "torch.load")
        )
        bench.at_least(f"A zip file, {state}", ours, [theirs], goal)
        plain = jobs.tensorlift(bench.llama(), state)
        plain.name = "the same from safetensors"
        bench.at_least(f"A zip file, {state}", jobs.tensorlift(model, state), [plain], 0.9)


def pytorch_convert(bench: Bench) -> None:
    program, out = bench.jobs.build / "tensorlift", bench.jobs.out
    for job, model in (
        ("convert", in_own_format(bench, ".pt")),
        ("export", distributed_checkpoint(bench)),
    ):
        command = [program, "convert", model, out, "--json"]
        ours = Job("tensorlift convert", model, "cached", command, None)
        theirs = Job(
            f"PyTorch, {job}", model, "cached", [sys.executable, PROGRAM, job, model, out], None
        )
        # The rival does not wait for the disk.
        unsynced = Job("the same, --no-durable", model, "cached", [*command, "--no-durable"], None)
        bench.at_least(f"Converting {model.name}", unsynced, [theirs], 2)
        bench.at_least(f"Converting {model.name} durably", ours, [theirs], 2)
        bench.memory(f"converting {model.name}", ours, 0, 256)
        run(ours.command)
        run([program, "diff", bench.llama(), out, "--json"])  # It fails if they differ.
        remove_output(out)


CASES = (pytorch_load, pytorch_convert)
