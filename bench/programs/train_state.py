"""train_state.py LIBRARY WAY FOLDER [PREPARE...]: save or restore a model and its AdamW state.

A save is the third of its process, with the earlier ones finished. A restore is that of a new
process, whose optimizer has taken no step; or with the way "rewind", of one whose optimizer has.
The PREPARE command runs right before its clock starts.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from fixtures import models

import tensorlift

State = dict[str, Any]
Saver = Callable[[int], Callable[[], object]]  # It returns a wait until the step is durable.


def make_state(has_stepped: bool) -> State:
    """Three layers of TinyLlama in F32 make 3.2 GB with their moments."""
    shapes = models.llama(3).items()
    model = torch.nn.ParameterDict(
        {name.replace(".", "_"): torch.empty(tuple(shape)).uniform_() for name, shape in shapes}
    )
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for parameter in model.parameters() if has_stepped else ():
        parameter.grad = parameter.detach()
    optimizer.step()
    optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer}


def state_dicts(state: State) -> State:
    return {name: each.state_dict() for name, each in state.items()}


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def tensorlift_saver(state: State, folder: Path) -> Saver:
    checkpoints = tensorlift.Checkpoints(folder, keep=None)
    return lambda step: checkpoints.save(step, state).result


def torch_saver(state: State, folder: Path) -> Saver:
    def save(step: int) -> Callable[[], None]:
        (path := folder / f"step-{step}").mkdir(parents=True)
        torch.save(state_dicts(state), path / "state.pt")
        return lambda: sync(path / "state.pt", path)

    return save


def dcp_saver(state: State, folder: Path, way: str) -> Saver:
    """Its stagers keep their memory from step to step. The pinned ones need a GPU."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint import staging

    options = staging.StagingOptions(False, way == "dcp-shared", False, False)
    stager = None if way == "dcp" else staging.DefaultStager(options)

    def save(step: int) -> Callable[[], object]:
        place = folder / f"step-{step}"
        future = dcp.async_save(  # type: ignore[attr-defined]
            state_dicts(state), checkpoint_id=place, async_stager=stager, no_dist=True
        )
        assert isinstance(future, Future)
        return future.result

    return save


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")


def saver_of(library: str, state: State, folder: Path) -> Saver:
    if library.startswith("dcp"):
        return dcp_saver(state, folder, library)
    return (tensorlift_saver if library == "tensorlift" else torch_saver)(state, folder)


def time_saves(library: str, parent: Path) -> dict[str, float]:
    state = make_state(True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        save, before = saver_of(library, state, Path(folder)), reset_peak()
        for step in range(3):
            start = time.perf_counter()
            wait = save(step)
            stall = time.perf_counter() - start
            wait()
            durable = time.perf_counter() - start
            shutil.rmtree(f"{folder}/step-{step}")
            os.sync()
    return {"stall": stall, "durable": durable, "peak_memory": resident("VmHWM") - before}


def restore(library: str, state: State, folder: Path) -> None:
    if library == "tensorlift":
        tensorlift.Checkpoints(folder).restore(state)
        return
    for name, saved in torch.load(folder / "step-0/state.pt").items():
        state[name].load_state_dict(saved)


def time_restore(library: str, way: str, folder: Path, prepare: list[str]) -> dict[str, float]:
    state = make_state(way == "rewind")
    subprocess.run(prepare, check=True, stdout=subprocess.DEVNULL)
    before, start = reset_peak(), time.perf_counter()
    restore(library, state, folder)
    seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
    for parameter in state["model"].parameters():  # The first step left a tenth of the old value.
        moment = state["optimizer"].state[parameter]["exp_avg"]
        assert torch.allclose(parameter.view(-1)[::997], 10 * moment.view(-1)[::997], atol=0.01)
    return {"seconds": seconds, "peak_memory": peak}


def main(library: str, way: str, folder: str, *prepare: str) -> dict[str, float]:
    if way == "write":
        saver_of(library, make_state(True), Path(folder))(0)()
        return {}
    if way == "save":
        return time_saves(library, Path(folder))
    return time_restore(library, way, Path(folder), list(prepare))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
