"""Write safetensors models with random contents. As a script, write a sample model."""

import argparse
import json
import math
import os
import random
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

Shapes = Mapping[str, Sequence[int]]

ORDINARY = 40  # Where in a page the data starts: a multiple of 8, as writers leave it.
IN_PLACE = 0


def llama(layers: int, vocabulary: int = 32000) -> Shapes:
    """Return TinyLlama's shapes, which with 22 layers make 2.2 GB of F16."""
    hidden, inner, keys = 2048, 5632, 256
    shapes: dict[str, Sequence[int]] = {
        "lm_head.weight": (vocabulary, hidden),
        "model.embed_tokens.weight": (vocabulary, hidden),
        "model.norm.weight": (hidden,),
    }
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    for number in range(layers):
        shapes |= {f"model.layers.{number}.{name}.weight": shape for name, shape in layer.items()}
    return shapes


def experts(count: int, shape: Sequence[int], first: int = 0) -> Shapes:
    """Return many equal tensors, named as in a mixture of experts."""
    return {
        f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.up_proj.weight": shape
        for i in range(first, first + count)
    }


def write(path: Path, shapes: Shapes, data_start: int = ORDINARY) -> Path:
    """Write F16 tensors in name order, unless the file is there already."""
    if path.exists():
        return path
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name in sorted(shapes):
        end = size + 2 * math.prod(shapes[name])
        header[name] = {"dtype": "F16", "shape": shapes[name], "data_offsets": [size, end]}
        size = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * ((data_start - 8 - len(text)) % 4096)

    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}")
    generator = random.Random(path.name)
    with unfinished.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, size, 1 << 24):
            file.write(generator.randbytes(min(1 << 24, size - done)))
        file.flush()
        os.fsync(file.fileno())
    return unfinished.rename(path)


def write_sharded(folder: Path, shards: int, tensors: int, shape: Sequence[int]) -> Path:
    """Write a folder with an index, and `tensors` tensors in each shard."""
    weight_map: dict[str, str] = {}
    for number in range(shards):
        name = f"model-{number + 1:05}-of-{shards:05}.safetensors"
        shapes = experts(tensors, shape, first=number * tensors)
        write(folder / name, shapes)
        weight_map |= dict.fromkeys(shapes, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a Llama-shaped model of 0.6 GB.")
    parser.add_argument("path", type=Path)
    write(parser.parse_args().path, llama(layers=4))
