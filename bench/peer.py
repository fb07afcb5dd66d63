"""peer.py WAY FILE OUT PREPARE...: time one way of using safetensors, in a process of its own.

The PREPARE command runs after the imports, right before the clock starts. Only a save uses OUT.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

import safetensors

Work = Callable[[], object]


def loader(framework: str, how: str, path: str) -> Work:
    """The work ends with all of the file in memory that it owns."""
    load_file = importlib.import_module(f"safetensors.{framework}").load_file
    if how == "clone":
        return lambda: {name: view.clone() for name, view in load_file(path).items()}
    if how == "float":
        return lambda: {name: view.float() for name, view in load_file(path).items()}
    return lambda: load_file(path, backend=how)


def saver(framework: str, how: str, path: str, out: str) -> Work:
    save_file = importlib.import_module(f"safetensors.{framework}").save_file
    tensors = loader(framework, "clone" if framework == "torch" else "mmap", path)()

    def save() -> None:
        save_file(tensors, out)
        for synced in (out, os.path.dirname(out)) if how == "fsync" else ():
            descriptor = os.open(synced, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    return save


def choose(way: str, path: str, out: str) -> Work:
    if way == "open":
        importlib.import_module("numpy")
        return lambda: safetensors.safe_open(path, "numpy")
    framework, how = way.split("-")
    if how in ("save", "fsync"):
        return saver(framework, how, path, out)
    return loader(framework, how, path)


def main() -> None:
    way, path, out, *prepare = sys.argv[1:]
    work = choose(way, path, out)
    subprocess.run(prepare, check=True)
    start = time.perf_counter()
    result = work()
    print(json.dumps({"seconds": time.perf_counter() - start}))
    del result  # Only now, so that freeing it is not timed.


if __name__ == "__main__":
    main()
