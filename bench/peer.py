"""peer.py WAY FILE PREPARE...: time one way of using safetensors, in a process of its own.

The PREPARE command runs after the imports, right before the clock starts.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable

import safetensors
import safetensors.numpy


def choose(way: str) -> Callable[[str], object]:
    """Return a function that opens the file, or ends with all of it in memory that it owns."""
    if way == "open":
        return lambda path: safetensors.safe_open(path, "numpy")
    framework, backend = way.split("-")
    if framework == "numpy":
        return lambda path: safetensors.numpy.load_file(path, backend=backend)

    from safetensors.torch import load_file

    if backend == "pread":
        return lambda path: load_file(path, backend="pread")
    return lambda path: {name: view.clone() for name, view in load_file(path).items()}


def main() -> None:
    way, path, *prepare = sys.argv[1:]
    load = choose(way)
    subprocess.run(prepare, check=True)
    start = time.perf_counter()
    result = load(path)
    print(json.dumps({"seconds": time.perf_counter() - start}))
    del result  # Only now, so that freeing it is not timed.


if __name__ == "__main__":
    main()
