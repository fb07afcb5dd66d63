"""Comparing states by their types and bits."""

import struct
from collections import deque

import numpy as np
import torch

import tensorlift


def exact(value):
    """Return something that is equal only for values of the same types and bits."""
    if isinstance(value, torch.Tensor):
        whole = value.detach()
        whole = whole.full_tensor() if hasattr(whole, "full_tensor") else whole
        flat = torch.empty(whole.shape, dtype=whole.dtype).copy_(whole).view(-1)
        content = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        return type(value), value.dtype, value.shape, value.requires_grad, content
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        more = getattr(value, "default_factory", None), getattr(value, "__dict__", None)
        return type(value), [(exact(key), exact(item)) for key, item in value.items()], more
    if isinstance(value, list | tuple | deque):
        return type(value), list(map(exact, value)), getattr(value, "maxlen", None)
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(each)) for each in value)
    if isinstance(value, tensorlift.PerRank):
        return type(value), exact(value.value)
    if isinstance(value, float | complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    return type(value), hex(value) if type(value) is int else value


def contents(state):
    return exact({k: v.state_dict() if hasattr(v, "state_dict") else v for k, v in state.items()})


def damage(path, name=None):
    """Flip a bit of a tensor, by default the last."""
    header = tensorlift.inspect(path)
    entry = header[name or list(header)[-1]]
    file = path / entry.get("file", "model.safetensors") if path.is_dir() else path
    content = bytearray(file.read_bytes())
    content[8 + int.from_bytes(content[:8], "little") + entry["data_offsets"][1] - 1] ^= 1
    file.write_bytes(content)
