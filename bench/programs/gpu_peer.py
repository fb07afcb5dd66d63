"""gpu_peer.py LIBRARY WAY FILE OUT PREPARE...: as peer.py, with the tensors on a GPU at the end.

The context exists before the clock starts, and the clock stops when the GPU is idle.
"""

import importlib
import json
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

Work = Callable[[], Any]
DEVICE = "cuda:0"


def upload(path: str) -> Work:
    """The most that the link can do: as many bytes, from pinned memory."""
    size = Path(path).stat().st_size
    host = torch.ones(size, dtype=torch.uint8).pin_memory()
    device = host.to(DEVICE)
    return lambda: device.copy_(host, non_blocking=True)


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
    if library == "pinned":
        return upload(path)
    if library == "instanttensor":
        return instanttensor(path)
    return (
        fastsafetensors(way, path)
        if library == "fastsafetensors"
        else drop_in(library, way, path, out)
    )


def checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].view(torch.uint8).cpu().numpy().data, total)
    return total


def main() -> None:
    library, way, path, out, *prepare = sys.argv[1:]
    torch.ones(1, device=DEVICE).cpu()
    work = choose(library, way, path, out)
    torch.cuda.synchronize()
    if prepare:
        subprocess.run(prepare, check=True)
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    tensors = result[0] if isinstance(result, tuple) else result
    print(json.dumps({"seconds": seconds, "checksum": None if prepare else checksum(tensors)}))


if __name__ == "__main__":
    main()
