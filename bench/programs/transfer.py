"""The programs of bench/cases/transfers.py. Each prints one JSON document.

transfer.py map URL: fetch and map a model, report, and hold it until standard input ends.
transfer.py download FOLDER COMMAND...: empty the folder, and time a command that fills it.
transfer.py upload WAY FILE URL OUT: time one way to save the file's tensors to S3.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def memory(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def map_model(url: str) -> None:
    import tensorlift

    state = tensorlift.load(tensorlift.fetch(url), "numpy", engine="map")
    touched = sum(int(each.reshape(-1).view("u1")[::4096].sum()) for each in state.values())
    print(json.dumps({"sum": touched}), flush=True)
    sys.stdin.read()


def download(folder: str, *command: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(json.dumps({"seconds": time.perf_counter() - start}))


def uploader(way: str, file: str, url: str, out: str) -> Callable[[], None]:
    """A way other than "tensorlift" is boto3's threads and MiB a part, as in "10x8"."""
    import boto3
    from boto3.s3.transfer import TransferConfig
    from safetensors.numpy import load_file, save_file

    import tensorlift

    client = boto3.client("s3")
    bucket, key = url.removeprefix("s3://").split("/", 1)
    # Only this makes SeaweedFS free the space of the last run at once.
    client.delete_bucket(Bucket=bucket)
    client.create_bucket(Bucket=bucket)
    client.put_object(Bucket=bucket, Key=key, Body=bytes(1 << 20))  # It makes its volumes now.
    os.sync()
    tensors = load_file(file, backend="pread")
    if way == "tensorlift":
        return lambda: tensorlift.save(tensors, url)
    threads, mib = map(int, way.split("x"))
    config = TransferConfig(max_concurrency=threads, multipart_chunksize=mib << 20)

    def save_and_upload() -> None:
        save_file(tensors, out)
        client.upload_file(out, bucket, key, Config=config)

    return save_and_upload


def upload(way: str, file: str, url: str, out: str) -> None:
    work = uploader(way, file, url, out)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before = memory("VmRSS")
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak_memory": memory("VmHWM") - before}))


if __name__ == "__main__":
    programs: dict[str, Callable[..., None]] = {
        "map": map_model,
        "download": download,
        "upload": upload,
    }
    programs[sys.argv[1]](*sys.argv[2:])
