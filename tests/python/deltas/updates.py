"""updates.py FOLDER JOB ARGUMENT...: publishers and subscribers for test_updates.py."""

import copy
import hashlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from forks import main, outcomes, run, start
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from weights import SHAPES, bits, cloned, noise, stepped

from tensorlift import Publisher, SafetensorError, Subscriber, apply_delta, load, save_delta

STATES = [{name: noise(shape, torch.float32) for name, shape in SHAPES.items()}]
STATES[0]["row"] = noise((1, 9), torch.float32)  # Most ranks have none of it.
for number in range(1, 10):
    STATES.append(stepped(STATES[-1], number))
STEPS = 20


def placed(state, group, layout):
    if layout == "copies":
        return cloned(state)
    shape = (2, 2) if layout == "grid" else (group.size(),)
    mesh, found = init_device_mesh("cpu", shape), {}
    for name, tensor in state.items():
        along = Shard(0 if layout == "rows" else tensor.dim() - 1) if tensor.dim() else Replicate()
        found[name] = distribute_tensor(tensor.clone(), mesh, [Replicate(), along][-len(shape) :])
    return found


def publish(group, rank, layout, numbers):
    publisher = Publisher("run", full_every=4, group=group if layout == "copies" else None)
    subscriber = Subscriber("run", live := placed(STATES[0], group, "rows"), group)
    for number in numbers:
        assert publisher.publish(placed(STATES[number], group, layout)) == number
        publisher.wait()
        assert subscriber.update() == number
        assert bits(live) == bits(load("run")) == bits(STATES[number])
        if number > 1:
            files = list(Path("run").glob(f"delta-{number}-*/*"))
            assert len(files) == group.size()
            assert sum(each.stat().st_size for each in files) < 100_000


def fetch_in_a_forward_pass(group, rank):
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (2,))
    trained, served = (fully_shard(torch.nn.Linear(8, 8), mesh=mesh) for _ in range(2))
    publisher, subscriber = Publisher("sharded"), Subscriber("sharded", served)
    served.register_forward_pre_hook(lambda *_: subscriber.fetch() and None)
    for number in 1, 2:
        trained.bias.data.add_(1)
        publisher.publish(trained)
        publisher.wait()
        served(torch.ones(8))
        assert subscriber.apply() == number
        assert torch.equal(served(torch.ones(8)), trained(torch.ones(8)))
        trained.reshard()


def publishes_shards():
    if torch.__version__ >= "2.6":  # Before that, FSDP2 needs a GPU.
        run(2, fetch_in_a_forward_pass)
    run(2, publish, "rows", [1, 2, 3])
    run(3, publish, "columns", [4, 5])
    run(4, publish, "grid", [6, 7])
    run(2, publish, "copies", [8, 9])


def patch(group, rank, layout):
    live = placed(STATES[0], group, layout)
    apply_delta(live, ["1", "2"])
    assert bits(live) == bits(STATES[2])
    if rank == 1:
        live["big"].to_local()[0, 0] = 1
    before = bits(live)
    with pytest.raises(SafetensorError, match="'big' has other values"):
        apply_delta(live, "3")
    assert bits(live) == before


def patches_shards():
    for number in 1, 2, 3:
        save_delta(STATES[number - 1], STATES[number], str(number))
    for size, layout in (3, "rows"), (2, "columns"), (4, "grid"):
        run(size, patch, layout)


@torch.no_grad()
def logits_of(model):
    logits = model(torch.arange(8)[None]).logits
    return hashlib.sha256(logits.view(torch.int16).numpy()).hexdigest()


def newest():
    return max((int(each.name) for each in Path("seen").iterdir()), default=0)


def train(group, rank, masters, served, rate):
    """It waits for the follower after each step, so that none goes unchecked."""
    text = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, 32, 1)
    optimizer = torch.optim.AdamW(masters.parameters(), lr=rate, fused=True)
    publisher = Publisher("run", full_every=8, dtype="bfloat16")
    while newest() <= STEPS:
        batch = text[torch.randint(len(text), [1])]
        masters(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        served.load_state_dict(masters.state_dict())
        Path("trained", logits := logits_of(served)).touch()
        number = publisher.publish(masters)
        publisher.wait()
        while newest() < number:
            time.sleep(0.01)
        assert Path("seen", str(number)).read_text() == logits


def follow(group, rank, model, url):
    subscriber = Subscriber(url, model)
    while newest() <= STEPS:
        if subscriber.fetch():
            number = subscriber.apply()
            Path("seeing").write_text(logits := logits_of(model))
            assert Path("trained", logits).exists()
            Path("seeing").rename(f"seen/{number}")
        time.sleep(0.01)


def follows_training(exponent):
    import transformers

    masters = transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32)
    served = copy.deepcopy(masters).bfloat16()
    for name in "seen", "trained":
        os.mkdir(name)
    (first := Publisher("run")).publish(served)
    first.wait()
    serve = [Path(sys.executable).with_name("tensorlift"), "serve", "run"]
    Path("trained", logits_of(served)).touch()
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        url = next(word for word in server.stdout.readline().split() if "://" in word)
        jobs = [(train, masters, served, 10.0**-exponent), (follow, served, url)]
        children = [start(0, *job)[0] for job in jobs]
        try:
            for side in itertools.islice(itertools.cycle([0, 1]), 6):
                seen, deadline = newest(), time.monotonic() + 120
                while newest() == seen <= STEPS and time.monotonic() < deadline:
                    time.sleep(0.01)
                time.sleep(random.uniform(0, 1.5))
                os.kill(children[side], signal.SIGKILL)
                assert outcomes([children.pop(side)]) <= {0, signal.SIGKILL}
                children.insert(side, start(0, *jobs[side])[0])
            while children:
                child, status = os.wait()
                children.remove(child)
                assert status == 0
        finally:
            for child in *children, server.pid:
                os.kill(child, signal.SIGKILL)
    assert len(os.listdir("seen")) > STEPS / 2


if __name__ == "__main__":
    main(globals())
