"""Checkpoints of a model and its AdamW state, beside torch.save and distributed checkpoints."""

import sys
from operator import itemgetter
from pathlib import Path

from runner.jobs import PROGRAMS, Job, run
from runner.results import Bench

PROGRAM = sys.executable, PROGRAMS / "train_state.py"
DCP_WAYS = "dcp", "dcp-stager", "dcp-shared"


def saved_by(bench: Bench, library: str) -> Path:
    """Return the one file of a step."""
    if not (folder := bench.folder / f"run-{library}").exists():
        run([*PROGRAM, library, "write", folder])
    return next(folder.glob("step-0/*"))


def checkpoint_save(bench: Bench) -> None:
    def job(library: str, figure: str) -> Job:
        command = [*PROGRAM, library, "save", bench.folder]
        return Job(library, model, "cold", command, itemgetter(figure), prepares_itself=True)

    model = saved_by(bench, "tensorlift")
    ours = job("tensorlift", "stall")
    bench.at_least("The stall of a checkpoint", ours, [job("torch.save", "stall")], 5)
    stagers = [job(way, "stall") for way in DCP_WAYS]
    bench.at_least("The stall of a checkpoint, in the background", ours, stagers, 1)
    durable = job("tensorlift", "durable"), [job("torch.save", "durable")]
    bench.at_least("A checkpoint until it is durable", *durable, 1.5)
    bench.memory("a checkpoint, beyond its snapshot", ours, ours.size, 256)


def compare_restores(bench: Bench, title: str, way: str) -> Job:
    """Return our last job."""

    def job(library: str, state: str) -> Job:
        file = saved_by(bench, library)
        command = [*PROGRAM, library, way, file.parents[1], *bench.jobs.prepare(file, state)]
        return Job(library, file, state, command, prepares_itself=True)

    for state, goal in ("cold", 2), ("cached", 4):
        ours = job("tensorlift", state)
        bench.at_least(f"{title}, {state}", ours, [job("torch.load", state)], goal)
    return ours


def checkpoint_restore(bench: Bench) -> None:
    compare_restores(bench, "A restore in a new process", "restore")


def checkpoint_rewind(bench: Bench) -> None:
    ours = compare_restores(bench, "A restore in place", "rewind")
    bench.memory("a restore in place", ours, 0, 256)


CASES = (checkpoint_save, checkpoint_restore, checkpoint_rewind)
