"""gpu_peer.py LIBRARY WAY FILE OUT PREPARE...: as peer.py, with the tensors on a GPU at the end.

The context exists before the clock starts, and the clock stops when the GPU is idle.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

Work = Callable[[], Any]
DEVICE = os.environ.get("BENCH_DEVICE", "cuda:0")  # "cpu" tries this program out without a GPU.


def fastsafetensors(way: str, path: str) -> Work:
    from fastsafetensors import SafeTensorsFileLoader

    def load() -> object:
        loader = SafeTensorsFileLoader(None, DEVICE, nogds=way != "gds")
        loader.add_filenames({0: [path]})
        # Each block gets a thread, and by default the whole file is one block.
        blocks = {"max_copy_block_size": 64 << 20} if way == "blocks" else {}
        buffer = loader.copy_files_to_device(**blocks)
        return {name: buffer.get_tensor(name) for name in loader.get_keys()}, loader, buffer

    return load


def instanttensor(path: str) -> Work:
    from instanttensor import safe_open

    def load() -> object:
        with safe_open(path, framework="pt", device=0) as file:
            return dict(file.tensors())

    return load


def drop_in(library: str, way: str, path: str, out: str) -> Work:
    module = importlib.import_module(f"{library}.torch")
    if way == "save":
        tensors = module.load_file(path, DEVICE)
        return lambda: module.save_file(tensors, out)
    return lambda: module.load_file(path, DEVICE, backend=way)


def choose(library: str, way: str, path: str, out: str) -> Work:
    if way == "load":
        importlib.import_module("tensorlift._frameworks.cuda")
        load = importlib.import_module(library).load
        return lambda: load(path, device=DEVICE)
    if library == "instanttensor":
        return instanttensor(path)
    return (
        fastsafetensors(way, path)
        if library == "fastsafetensors"
        else drop_in(library, way, path, out)
    )


def checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    """A download would take too long. A sum covers each byte, and a sample their order."""
    total = 0
    for name in sorted(tensors):
        words = tensors[name].reshape(-1).view(torch.int16)
        total = hash((total, int(words.sum(dtype=torch.int16)), *words[::4099].tolist()))
    return total


def wait_for_the_gpu() -> None:
    if DEVICE != "cpu":
        torch.cuda.synchronize()


def main() -> None:
    library, way, path, out, *prepare = sys.argv[1:]
    torch.ones(1, device=DEVICE).cpu()
    work = choose(library, way, path, out)
    wait_for_the_gpu()
    subprocess.run(prepare, check=True)
    start = time.perf_counter()
    result = work()
    wait_for_the_gpu()
    seconds = time.perf_counter() - start
    tensors = result[0] if isinstance(result, tuple) else result
    print(json.dumps({"seconds": seconds, "checksum": checksum(tensors or {})}))


if __name__ == "__main__":
    main()
