"""peer.py LIBRARY WAY FILE OUT PREPARE...: time one way to use a library, in a process of its own.

The PREPARE command runs after the imports, right before the clock starts. Only a save or a download
uses OUT. Every load ends with all of the file in memory, and each page of it touched.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

Work = Callable[[], Any]


def touch(tensors: Mapping[str, Any]) -> Mapping[str, Any]:
    """Read a byte of each page of a mapping, on as many threads as PyTorch likes."""
    torch = sys.modules["torch"]
    for tensor in tensors.values():
        tensor.reshape(-1).view(torch.uint8)[::4096].sum()
    return tensors


def saver(module: Any, tensors: object, out: str, sync: bool) -> Work:
    def save() -> None:
        module.save_file(tensors, out)
        for path in (out, os.path.dirname(out)) if sync else ():
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    return save


def pretrained(library: str, way: str, folder: str) -> Work:
    """Each way ends when every page of the parameters has been touched."""
    import torch
    from transformers import LlamaForCausalLM

    tensorlift = importlib.import_module("tensorlift")
    if library == "tensorlift":
        tensorlift.patch()
    kind: Any = LlamaForCausalLM
    options = {"dtype": torch.float32} if way == "pretrained_float" else {}

    def from_hub() -> Any:
        from fixtures.hub import REPOSITORY
        from huggingface_hub import snapshot_download

        if library == "tensorlift":
            return tensorlift.from_pretrained(kind, f"hf://{REPOSITORY}")
        return kind.from_pretrained(snapshot_download(REPOSITORY))

    def start() -> object:
        model = from_hub() if way == "pretrained_hub" else kind.from_pretrained(folder, **options)
        return model, touch(model.state_dict())

    return start


def drop_in(library: str, way: str, path: str, out: str) -> Work:
    """These are safetensors' calls, which Tensorlift has too."""
    framework, how = way.split("-")
    module = importlib.import_module(f"{library}.{framework}")
    safe_open, load_file = importlib.import_module(library).safe_open, module.load_file

    def loop(backend: str) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        with safe_open(path, framework, backend=backend) as file:
            names = file.keys()
            for name in names:
                tensors |= touch({name: file.get_tensor(name)})
        return tensors

    ways: dict[str, Work] = {
        "open": lambda: safe_open(path, framework),
        "mmap": lambda: load_file(path),
        "pread": lambda: load_file(path, backend="pread"),
        "views": lambda: touch(load_file(path)),
        "clone": lambda: {name: view.clone() for name, view in load_file(path).items()},
        "float": lambda: {name: view.float() for name, view in load_file(path).items()},
        "loop": lambda: loop("mmap"),
        "loop_pread": lambda: loop("pread"),
    }
    if how in ("save", "fsync"):
        return saver(
            module, ways["clone" if framework == "torch" else "mmap"](), out, how == "fsync"
        )
    return ways[how]


def fastsafetensors(threads: str, path: str) -> Work:
    from fastsafetensors import SafeTensorsFileLoader

    def load() -> object:
        loader = SafeTensorsFileLoader(None, "cpu", max_threads=int(threads), nogds=True)
        loader.add_filenames({0: [path]})
        # Each block gets a thread, and by default the whole file is one block.
        buffer = loader.copy_files_to_device(max_copy_block_size=64 << 20)
        return loader, buffer, {name: buffer.get_tensor(name) for name in loader.get_keys()}

    return load


def runai(threads: str, path: str) -> Work:
    os.environ |= {"RUNAI_STREAMER_CONCURRENCY": threads, "RUNAI_STREAMER_MEMORY_LIMIT": "-1"}
    from runai_model_streamer import SafetensorsStreamer

    def load() -> object:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(path, owned=True)
            return dict(streamer.get_tensors())

    return load


def tensorizer(threads: str, path: str) -> Work:
    from tensorizer import TensorDeserializer

    return lambda: dict(TensorDeserializer(path, "cpu", num_readers=int(threads)))


def downloaded(way: str, url: str, out: str) -> Work:
    load = drop_in("safetensors", f"torch-{way}", out, "")
    return lambda: (subprocess.run(["curl", "-sf", "-o", out, url], check=True), load())


def choose(library: str, way: str, path: str, out: str) -> Work:
    if way.startswith("pretrained"):
        return pretrained(library, way, os.path.dirname(path))
    if library == "curl":
        return downloaded(way, path, out)
    if "-" in way:
        return drop_in(library, way, path, out)
    torch = importlib.import_module("torch")
    if library == "tensorlift":
        importlib.import_module("tensorlift.torch")
        load = importlib.import_module(library).load
        return lambda: load(path)
    if library == "torch.load":
        return lambda: touch(torch.load(path, mmap=True)) if way == "views" else torch.load(path)
    return {each.__name__: each for each in (fastsafetensors, runai, tensorizer)}[library](
        way, path
    )


def main() -> None:
    library, way, path, out, *prepare = sys.argv[1:]
    # Two of the peers can speak S3. They have the benchmark's own server, or nowhere to go.
    if not path.startswith("s3://"):
        os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "none")
        os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:9"
    os.environ["AWS_ENDPOINT_URL_S3"] = os.environ["AWS_ENDPOINT_URL"]
    os.environ |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    }
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory(dir=os.path.dirname(out)) as cache:
        os.environ |= {"HF_HUB_OFFLINE": str(int(way != "pretrained_hub")), "HF_HOME": cache}
        os.environ["HF_HUB_CACHE"] = cache
        work = choose(library, way, path, out)
        subprocess.run(prepare, check=True)
        start = time.perf_counter()
        result = work()
        print(json.dumps({"seconds": time.perf_counter() - start}))
        del result  # Only now, so that freeing it is not timed.


if __name__ == "__main__":
    main()
