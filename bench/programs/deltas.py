"""deltas.py JOB ARGUMENT...: make, apply and send weight updates, with Tensorlift or a rival.

A synthetic step changes 1% of the elements, at random: most by one unit in the last place.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zstandard

import tensorlift

State = dict[str, torch.Tensor]
STEPS = 20


def step(state: State, seed: int) -> None:
    chooser = np.random.default_rng(seed)
    for tensor in state.values():
        bits = tensor.view(-1).view(torch.int16).numpy()
        places = np.cumsum(chooser.geometric(0.01, len(bits) // 100))
        places = places[places < len(bits)]
        sizes = chooser.geometric(0.86, len(places)) * chooser.choice([-1, 1], len(places))
        bits[places] += sizes.astype(np.int16)


def xor_and_zstd(old: State, new: State, piece: int) -> list[bytes]:
    def compress(pair: tuple[torch.Tensor, torch.Tensor]) -> bytes:
        difference = np.bitwise_xor(pair[0].numpy(), pair[1].numpy())
        return zstandard.ZstdCompressor(level=1).compress(difference.data)

    sides = (
        [each for x in state.values() for each in torch.split(x.view(-1).view(torch.uint8), piece)]
        for state in (old, new)
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return list(threads.map(compress, zip(*sides, strict=True)))


def timed(function: Callable[[], object]) -> dict[str, float]:
    start = time.perf_counter()
    function()
    return {"seconds": time.perf_counter() - start}


def size_of(folder: Path, pattern: str) -> int:
    return sum(each.stat().st_size for each in folder.glob(pattern))


def train(name: str, rate: str, parent: str) -> dict[str, list[int]]:
    """Return the sizes of each step's update, from AdamW with FP32 masters on Python's manual."""
    from pydoc_data.topics import topics

    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = "".join(topics.values())[:100_000]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids
    windows = torch.tensor(tokens).unfold(0, 128, 128)
    optimizer = torch.optim.AdamW(model.parameters(), lr=float(rate), fused=True)
    sizes: dict[str, list[int]] = {"tensorlift": [], "xor": [], "model": []}
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        publisher = tensorlift.Publisher(folder)
        publisher.publish(old := {k: v.detach().bfloat16() for k, v in model.named_parameters()})
        for batch in torch.split(windows[: 2 * STEPS], 2):
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            new = {k: v.detach().bfloat16() for k, v in model.named_parameters()}
            number = publisher.publish(new)
            publisher.wait()
            sizes["tensorlift"].append(size_of(Path(folder), f"delta-{number}-*/*"))
            sizes["xor"].append(sum(map(len, xor_and_zstd(old, new, 2**62))))
            sizes["model"].append(sum(each.nbytes for each in new.values()))
            old = new
    return sizes


def publish(model: str, folder: str) -> dict[str, float]:
    """Write the model and five steps."""
    state, publisher = tensorlift.load(model, engine="threads"), tensorlift.Publisher(folder)
    for number in range(6):
        publisher.publish(state)
        step(state, number)
    publisher.wait()
    return {}


def make(library: str, model: str, out: str) -> dict[str, float]:
    old, new = (tensorlift.load(model, engine="threads") for _ in range(2))
    step(new, 0)
    if library == "tensorlift":
        return timed(lambda: tensorlift.save_delta(old, new, out, durable=False))
    return timed(lambda: Path(out).write_bytes(b"".join(xor_and_zstd(old, new, int(library)))))


def update(way: str, model: str, source: str, parent: str) -> dict[str, float]:
    """Take a module from one version to the next. `source` is the URL of the folder `parent`."""
    live = tensorlift.load(model, engine="threads")
    if way == "load_into":
        return timed(lambda: tensorlift.load_into(live, f"{source}/{Path(model).name}"))
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        state, publisher = tensorlift.load(model, engine="threads"), tensorlift.Publisher(folder)
        subscriber = tensorlift.Subscriber(f"{source}/{Path(folder).name}", live)

        def send() -> None:
            publisher.publish(state)
            publisher.wait()
            subscriber.fetch()

        send()
        subscriber.apply()
        step(state, 0)
        sending, pause = timed(send)["seconds"], timed(subscriber.apply)["seconds"]
        assert all(
            torch.equal(x.view(torch.int16), live[k].view(torch.int16)) for k, x in state.items()
        )
    return {"seconds": pause + sending * (way == "whole")}


JOBS: dict[str, Callable[..., Any]] = {x.__name__: x for x in (train, publish, make, update)}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](*sys.argv[2:])))
