"""A folder of LoRAs, and hashing."""

import json
import math
import os
import random
import struct
import sys
from pathlib import Path

from runner.jobs import PROGRAMS, Job, run
from runner.results import Bench

SCRIPT = PROGRAMS / "decode_metadata.py"


def lora_header(number: int) -> tuple[bytes, int]:
    """Return 792 tensors and 50 KB of metadata as kohya writes them, and the tensors' size."""
    dice = random.Random(number)
    tags = {
        f"{dice.choice(['long hair', 'sky', '青空', 'from side'])} {i}": dice.randrange(1, 300)
        for i in range(900)
    }
    buckets = {str(i): {"resolution": [512 + 64 * i, 1024], "count": i} for i in range(16)}
    dataset = {"tag_frequency": {"img": tags}, "bucket_info": {"buckets": buckets}}
    metadata = {f"ss_setting_{i}": dice.choice(["None", "True", "0.0001"]) for i in range(70)}
    metadata["ss_tag_frequency"] = json.dumps({"img": tags})
    metadata["ss_datasets"] = json.dumps([dataset])
    header: dict[str, object] = {"__metadata__": metadata}
    size = 0
    for i in range(264):
        module = (
            f"lora_unet_up_blocks_{i // 60}_attentions_{i % 60}_transformer_blocks_0_attn1_to_q"
        )
        for name, shape in (
            ("alpha", []),
            ("lora_down.weight", [8, 640]),
            ("lora_up.weight", [640, 8]),
        ):
            end = size + 2 * math.prod(shape)
            header[f"{module}.{name}"] = {
                "dtype": "F16",
                "shape": shape,
                "data_offsets": [size, end],
            }
            size = end
    return json.dumps(header, separators=(",", ":")).encode(), size


def write_loras(folder: Path) -> Path:
    """Nobody reads the tensors, so they are holes."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(2000):
        path = folder / f"lora-{number:04}.safetensors"
        if not path.exists():
            text, size = lora_header(number)
            path.write_bytes(struct.pack("<Q", len(text)) + text)
            os.truncate(path, 8 + len(text) + size)
    return folder


def metadata(bench: Bench) -> None:
    case, folder = "Decoding 2,000 LoRAs", write_loras(bench.folder / "loras")
    out = bench.jobs.out
    commands: dict[str, list[object]] = {
        "tensorlift metadata": [bench.jobs.build / "tensorlift", "metadata", "--json", folder],
        "safe_open and json": [sys.executable, SCRIPT, folder],
    }
    into_a_file = ["sh", "-c", '"$@" >"$0" && echo {}', out]
    ours, peer = (
        Job(name, folder, "cached", [*into_a_file, *command], None, prepares_itself=True)
        for name, command in commands.items()
    )
    bench.at_least(case, ours, [peer], 5)
    if run(commands[ours.name])[0] != run(commands[peer.name])[0]:
        sys.exit("tensorlift metadata differs from the script")


def hashes(bench: Bench) -> None:
    model = bench.llama()
    script = """printf '{"sha256": "%.64s"}' "$(openssl dgst -sha256 -r "$0")" """
    openssl: list[object] = ["sh", "-c", script, model]
    command = [bench.jobs.build / "tensorlift", "hash", model, "--json"]
    for state in ("cold", "cached"):
        ours = Job("tensorlift hash", model, state, command, None)
        peer = Job("openssl dgst", model, state, openssl, None)
        bench.at_least(f"Hashing, {state}", ours, [peer], 0.91)
    if run(command)[0]["sha256"] != run(openssl)[0]["sha256"]:
        sys.exit("tensorlift hash differs from openssl")


CASES = (metadata, hashes)
