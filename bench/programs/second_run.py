"""second_run.py FILES: time drop-in calls on cached files, beside safetensors in one process.

FILES is a JSON object from titles to paths. It prints each call's ratio.
Every page of every result is touched.
"""

import dataclasses
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from runner import ratios

LIBRARIES = ("tensorlift", "safetensors")
Call = Callable[[], Iterable[Any]]


def touch(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        array = tensor.numpy() if isinstance(tensor, torch.Tensor) else tensor
        rows = array.reshape(1, -1) if array.flags.c_contiguous else array
        rows.view(np.uint8)[:, ::4096].tobytes()


def quarter(tensor: Any, dimension: int) -> Any:
    """Take what one of four tensor-parallel ranks would."""
    share = slice(tensor.get_shape()[dimension] // 4)
    return tensor[share] if dimension == 0 else tensor[..., share]


def calls(library: str, framework: str, path: Path) -> Iterator[tuple[str, Call]]:
    safe_open = importlib.import_module(library).safe_open
    module = importlib.import_module(f"{library}.{framework}")
    names = safe_open(path, framework).keys()
    one = names[len(names) // 2 + 1]

    def each(take: Callable[[Any, str], Any], chosen: list[str]) -> Call:
        def call() -> list[Any]:
            with safe_open(path, framework) as file:
                return [take(file, name) for name in chosen]

        return call

    yield "load_file", lambda: module.load_file(path).values()
    yield "get_tensor, all", each(lambda file, name: file.get_tensor(name), names)
    yield "get_tensor, one", each(lambda file, name: file.get_tensor(name), [one])
    yield "get_slice, rows", each(lambda file, name: quarter(file.get_slice(name), 0), names)
    yield "get_slice, columns", each(lambda file, name: quarter(file.get_slice(name), -1), names)

    content, out = path.read_bytes(), path.with_name("second-run-out.safetensors")
    tensors = importlib.import_module(f"safetensors.{framework}").load(content)

    def save_anew() -> list[Any]:
        module.save_file(tensors, out)
        out.unlink()
        return []

    yield "load", lambda: module.load(content).values()
    yield "save", lambda: [] if module.save(tensors) else sys.exit("nothing was saved")
    yield "save_file, over the last", lambda: module.save_file(tensors, out) or []
    out.unlink(missing_ok=True)
    yield "save_file, anew", save_anew


def time_call(call: Call) -> float:
    start = time.perf_counter()
    result = call()
    touch(result)
    return time.perf_counter() - start


def compare(ours: Call, theirs: Call) -> ratios.Ratio:
    """They take strict turns, so that each finds the heap and the caches as the other left them.

    Quick calls get more pairs, so that a moment's disturbance cannot decide their ratio.
    """
    seconds = sum(time_call(each) for each in (ours, theirs))
    least_pairs = min(max(int(0.3 / seconds), 12), ratios.MOST_PAIRS)
    return ratios.measure(lambda: time_call(theirs) / time_call(ours), least_pairs, 4)


def main() -> None:
    results = {}
    for title, path in json.loads(sys.argv[1]).items():
        for framework in ("torch", "numpy"):
            per_library = [calls(library, framework, Path(path)) for library in LIBRARIES]
            for (name, ours), (_, theirs) in zip(*per_library, strict=True):
                results[f"{framework} {name}; {title}"] = dataclasses.astuple(compare(ours, theirs))
            os.sync()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
