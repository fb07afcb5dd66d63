"""Versions of a model that differ a little, and comparing them by their bits."""

import numpy as np
import torch

from tensorlift._frameworks.torch_dtypes import DTYPES

SHAPES = {"big": (700, 1501), "cube": (5, 6, 70), "line": (999,), "empty": (0, 3), "scalar": ()}


def noise(shape, dtype, seed=0):
    """Any bits, NaNs among them."""
    size = int(np.prod(shape)) * dtype.itemsize
    content = np.random.default_rng(seed).integers(0, 2 if dtype is torch.bool else 256, size, "u1")
    return (
        torch.from_numpy(content).view(dtype).view(shape)
        if size
        else torch.empty(shape, dtype=dtype)
    )


def first_version():
    state = {name: noise(shape, torch.bfloat16) for name, shape in SHAPES.items()}
    return state | {code: noise((33, 130), dtype) for code, dtype in DTYPES.items()}


def stepped(state, seed, share=0.01):
    """Most changes are of one unit in the last place, and some are of any byte."""
    chooser, result = np.random.default_rng(seed), {}
    for name, tensor in state.items():
        result[name] = tensor.clone()
        if not tensor.numel():
            continue
        content = result[name].view(-1).view(torch.uint8).numpy()
        count = max(int(tensor.numel() * share), 1)
        content[chooser.integers(0, tensor.numel(), count) * tensor.dtype.itemsize] ^= 1
        if tensor.dtype is not torch.bool:
            content[chooser.integers(0, len(content), count // 10 + 1)] ^= 0xA5
    return result


def versions(count):
    found = [first_version()]
    for seed in range(1, count):
        found.append(stepped(found[-1], seed))
    return found


def bits(state):
    def of(tensor):
        tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        integers = getattr(torch, f"int{8 * tensor.dtype.itemsize}")
        return tensor.dtype, tensor.shape, tensor.detach().view(integers).numpy().tobytes()

    return {name: hash(of(tensor)) for name, tensor in state.items()}


def cloned(state):
    return {name: tensor.clone() for name, tensor in state.items()}
