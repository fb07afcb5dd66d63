"""rank.py STORE PLAN: time ways to load and save, as one rank of several.

Starting the ranks takes longer than a run, so all rounds share one launch. PLAN is JSON. For each
run, rank 0 prints the slowest rank's time, and the most memory that any needed beyond its result.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, empty

import tensorlift

dcp: Any = torch.distributed.checkpoint


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def make_state(model: str, layout: str) -> dict[str, Any]:
    mesh, state = init_device_mesh("cpu", (dist.get_world_size(),)), {}
    for name, entry in tensorlift.inspect(model).items():
        if name != "__metadata__":
            shape = entry["shape"]
            placements = [Shard(len(shape) - 1 if layout == "columns" else 0)]
            state[name] = (
                torch.empty(shape, dtype=torch.float16)
                if layout == "whole"
                else empty(*shape, dtype=torch.float16, device_mesh=mesh, placements=placements)
            )
    tensorlift.load_into(state, model)
    return state


def perform(way: str, place: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return any tensors that are new."""
    group = dist.group.WORLD
    if way in ("load", "load alone"):
        return tensorlift.load(place, group=group if way == "load" else None)
    if way == "load_into":
        tensorlift.load_into(state, place, group=group)
    elif way == "save":
        tensorlift.save(state, place, group=group)
    elif way == "dcp.load":
        dcp.load(state, checkpoint_id=place)
    else:
        threads = int(way.split()[-1])
        dcp.save(state, storage_writer=dcp.FileSystemWriter(place, thread_count=threads))
    return {}


def check(way: str, model: str, state: dict[str, Any]) -> None:
    for name, right in tensorlift.stream(model, budget="64MB"):
        ours = state[name].full_tensor() if isinstance(state[name], DTensor) else state[name]
        if not torch.equal(ours.view(torch.int16), right.view(torch.int16)):
            sys.exit(f"{way} gives wrong bytes in {name}")


def prepare(plan: dict[str, Any], way: str, place: str) -> None:
    """A save finds no old checkpoint, and a load finds its files cold."""
    if "save" in way:
        shutil.rmtree(place, ignore_errors=True)
    os.sync()
    files = [*Path(place).glob("*.safetensors"), *Path(place).glob("*.distcp")]
    what = ["cold", *files] if files else ["cached", plan["model"]]
    subprocess.run([plan["prepare"], *what], check=True)


def run_once(plan: dict[str, Any], way: str, state: dict[str, Any], checks: bool) -> list[float]:
    place = plan["ways"][way]
    for tensor in state.values() if checks and way == "load_into" else ():
        tensor.zero_()
    dist.barrier()
    if dist.get_rank() == 0:
        prepare(plan, way, place)
    dist.barrier()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    before, start = memory("VmRSS"), time.perf_counter()
    result = perform(way, place, state)
    seconds = time.perf_counter() - start
    extra = memory("VmHWM") - before - sum(tensor.nbytes for tensor in result.values())
    worst = torch.tensor([seconds, extra], dtype=torch.float64)
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    if checks and way in ("load", "load_into"):
        check(way, plan["model"], result or state)
    return worst.tolist()


def main() -> None:
    store, plan = sys.argv[1], json.loads(sys.argv[2])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    state = make_state(plan["model"], plan["layout"]) if plan["layout"] else {}
    ways = list(plan["ways"])
    runs: dict[str, list[list[float]]] = {way: [] for way in ways}
    for number in range(plan["rounds"] + 1):
        first = number % len(ways)
        for way in [*ways[first:], *ways[:first]]:
            runs[way].append(run_once(plan, way, state, checks=number == 0))
    if rank == 0:
        print(json.dumps(runs), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
