"""runs.py FOLDER JOB ARGUMENT...: training runs for test_runs.py."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch._dynamo
from forks import main, outcomes, run, start
from states import contents, damage, exact
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tensorlift
from tensorlift import Checkpoints, PerRank, RNGState, load_state, save_state

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:
    from torch.distributed._composable.fsdp import fully_shard


def make(group, rank, wrapper, seed=0):
    torch.manual_seed(seed)
    layers = nn.Linear(64, 301), nn.BatchNorm1d(301), nn.Dropout(), nn.Linear(301, 64)
    model = nn.Sequential(nn.Embedding(1001, 64), *layers, nn.Linear(64, 1001), nn.Linear(1001, 1))
    model[5].weight = model[0].weight
    if wrapper == "fsdp":
        for part in model[1], model[4], model:
            fully_shard(part, mesh=init_device_mesh("cpu", (group.size(),)))
    elif wrapper == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    for set_seed in random.seed, np.random.seed, torch.manual_seed:
        set_seed(seed + rank)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)
    objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "rng": RNGState()}
    return objects | {"position": PerRank(rank), "steps": 0}


def train(state):
    batch = (torch.randint(1001, [8]) + state["position"].value) % 1001
    (state["model"](batch) - random.random() - np.random.rand()).square().mean().backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()
    state["scheduler"].step()
    state["position"].value += random.randrange(9)
    state["steps"] += 1


def resume(group, rank, folder, last, started=None):
    state, checkpoints = make(group, rank, group and "fsdp"), Checkpoints(folder, 2, group)
    if started:
        os.write(started, b".")
    first = checkpoints.restore(state) or 0
    assert first == state["steps"]
    for step in range(first + 1, last + 1):
        train(state)
        if folder == "killed" or step == last:
            checkpoints.save(step, state)
    checkpoints.wait()


def digests(path):
    return exact(dict(sorted(tensorlift.load(path, verify=True).items())))


def survives_kills(size, count):
    """A kill comes within a time that adapts, so that about every other run saves a step."""
    chooser, started = random.Random(1), os.pipe()

    def launch(last):
        children = start(size, resume, "killed", last, started[1])
        for _ in children:
            os.read(started[0], 1)
        return children

    children, began = launch(3), time.monotonic()
    assert outcomes(children) == {0}
    longest = time.monotonic() - began
    for _ in range(count):
        before, children = Checkpoints("killed").steps(), launch(10**6)
        time.sleep(chooser.uniform(0, longest))
        for child in chooser.sample(children, chooser.randint(1, len(children))):
            os.kill(child, signal.SIGKILL)
        assert signal.SIGKILL in outcomes(children)
        for step in Path("killed").glob("step-*"):
            digests(step)
        longest *= 1.3 if Checkpoints("killed").steps() == before else 0.8
    last = Checkpoints("killed").steps()[-1] + 2
    assert last > 10
    run(size, resume, "killed", last)
    run(size, resume, "undisturbed", last)
    assert digests(f"killed/step-{last}") == digests(f"undisturbed/step-{last}")
    assert sorted(os.listdir("killed")) == sorted([f"step-{last - 1}", f"step-{last}"])


def save_and_go_on(group, rank, wrapper):
    state, checkpoints = make(group, rank, wrapper), Checkpoints(wrapper, group=group)
    for step in 1, 2:
        train(state)
        checkpoints.save(step, state)
    train(state)
    expected = contents(state)
    for seed in 1, 2:
        other = make(group, rank, wrapper, seed)
        if seed == 2:
            train(other)
        assert checkpoints.restore(other) == 2
        train(other)
        assert contents(other) == expected


def restore_at_another_size(group, rank, folder, wrapper):
    state = make(group, rank, wrapper, seed=7)
    with pytest.warns(match="per-rank values are from a world size of 2"):
        assert Checkpoints(folder, group=group).restore(state) == 2
    stored = tensorlift.load(f"{folder}/step-2")
    module = getattr(state["model"], "module", state["model"])
    for index, (name, parameter) in enumerate(module.named_parameters()):
        moment = state["optimizer"].state[parameter]["exp_avg"]
        assert type(moment) is type(parameter.data)
        assert exact(parameter)[-1] == exact(stored[f"model.{name}"])[-1]
        assert exact(moment)[-1] == exact(stored[f"optimizer.state.{index}.exp_avg"])[-1]
    prefix = "__rank1__." * (rank == 1)
    assert torch.equal(module[2].running_mean, stored[f"{prefix}model.2.running_mean"])
    assert (state["position"].value == rank) == (rank == 2)
    assert torch.equal(torch.get_rng_state(), stored[f"{prefix}rng.torch"]) == (rank < 2)
    train(state)


def changes_world_size():
    for wrapper in "ddp", "fsdp":
        run(2, save_and_go_on, wrapper)
    for size, folder, wrapper in (3, "fsdp", "fsdp"), (0, "fsdp", None), (3, "ddp", "fsdp"):
        run(size, restore_at_another_size, folder, wrapper)
    run(1, restore_at_another_size, "fsdp", "ddp")


def round_trip_dtensors(group, rank):
    torch.manual_seed(0)
    line = init_device_mesh("cpu", (4,), mesh_dim_names=("dp",))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    rows = distribute_tensor(torch.randn(3, 5), line, [Shard(0)])
    state = {"rows": rows, "tied": rows, "array": np.arange(6.0)[::-2], "set": {"a", "b", "c"}}
    state["grid"] = nn.Parameter(
        distribute_tensor(torch.randn(4, 6), grid, [Replicate(), Shard(1)])
    )
    state["own"] = PerRank({"rank": rank, "seen": torch.ones(rank), rank: np.ones(2) * rank})
    save_state(state, "state", group)
    loaded = load_state("state", group)
    assert exact(loaded) == exact(state)
    assert loaded["tied"] is loaded["rows"]
    for name in "rows", "grid":
        assert (loaded[name] + state[name]).placements == state[name].placements
    with pytest.raises(TypeError, match=r"'rows'.* needs group="):
        save_state(state, "refused")


def load_dtensors(group, rank):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        loaded = load_state("state", group)
    assert ("no mesh for the DTensors 'grid'" in str(caught[0].message)) == bool(group)
    assert (type(loaded["rows"]) is torch.Tensor) == (not group)
    assert exact(loaded["rows"])[-1] == exact(tensorlift.load("state")["rows"])[-1]
    assert loaded["own"].value["rank"] == rank


def gives_dtensors_back():
    run(4, round_trip_dtensors)
    for size in 0, 2:
        run(size, load_dtensors)


def fail_together(group, rank):
    checkpoints = Checkpoints("run", group=group)
    for step, state, message in [
        (
            1,
            {"log": {"loss": [0, rank]}},
            r"'log\.loss\.1' differs between rank 0 and rank 1.*PerRank",
        ),
        (1, {"log": {rank: 0}}, r"'log\.0' differs"),
        (1, {"seen": torch.ones(2) * rank}, r"'seen' differs.*PerRank"),
        (1, {"large": torch.arange(3 << 20) == 5 + rank}, r"'large' differs.*PerRank"),
        (1, {"code": len if rank else 0}, "cannot store 'code'"),
        (rank, {}, r"different steps: \[0, 1\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            checkpoints.save(step, state)
    state = make(group, rank, "fsdp")
    for step in 1, 2, 3:
        train(state)
        checkpoints.save(step, state).result()
        assert checkpoints.steps()[-1] == step
    if rank == 0:  # Bytes that only the other rank reads.
        damage(Path("run/step-3"), "model.0.weight")
        damage(Path("run/step-2"), "__rank1__.__state__")
    with pytest.warns(match="is damaged") as caught:
        assert checkpoints.restore(state) == state["steps"] == 1
    assert sum("is damaged" in str(each.message) for each in caught) == 2
    before = contents(state)
    with pytest.raises(RuntimeError, match="'more' is not in the checkpoint"):
        checkpoints.restore(state | ({"more": 1} if rank else {}), step=1)
    assert contents(state) == before


def keep_own_buffers(group, rank):
    bank, checkpoints = nn.Module(), Checkpoints("bank", group=group)
    bank.register_buffer("seen", torch.zeros(3 << 20))
    bank.seen[5 + 16_411 * rank] = 1
    checkpoints.save(1, {"bank": bank})
    bank.seen.zero_()
    checkpoints.restore({"bank": bank})
    assert bank.seen.nonzero().tolist() == [[5 + 16_411 * rank]]


def resume_with_zero(group, rank):
    def make_sharded(seed):
        state = make(group, rank, None, seed)
        model = nn.parallel.DistributedDataParallel(state["model"], find_unused_parameters=True)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        return state | {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    state, checkpoints = make_sharded(0), Checkpoints("zero", group=group)
    if checkpoints.steps():
        with pytest.raises(RuntimeError, match="at the same world size"):
            checkpoints.restore(state)
        return
    for step in range(1, 6):
        train(state)
        if step == 2:
            checkpoints.save(step, state)
    other = make_sharded(1)
    for _ in range(checkpoints.restore(other), 5):
        train(other)
    assert exact(other["model"].state_dict()) == exact(state["model"].state_dict())


def keeps_what_each_rank_has():
    run(2, keep_own_buffers)
    for size in 3, 2:
        run(size, resume_with_zero)


def fails_on_all_ranks():
    run(2, fail_together)


if __name__ == "__main__":
    main(globals())
