"""Patching a PyTorch tensor that is on a GPU or has strides, with PyTorch's own kernels."""

import functools
from collections.abc import Callable, Iterator

import torch

from .. import _native
from .._frameworks.torch_memory import as_integers
from .shards import Shard


def _offsets(positions: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """From positions in row-major order to those in its storage."""
    if tensor.is_contiguous():
        return positions
    offsets = torch.zeros_like(positions)
    for size, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
        offsets += positions % size * stride
        positions = positions // size
    return offsets


def scatter_steps(delta: _native.Delta, shard: Shard) -> Iterator[Callable[[], object]]:
    """Differences wait on the tensor's device, and elements that are stored whole on the host."""
    bits = as_integers(shard.value)
    last = sum((size - 1) * step for size, step in zip(bits.shape, bits.stride(), strict=True))
    flat = bits.as_strided([last + 1], [1])
    positions, differences = bytearray(), bytearray()
    for places, first, values in delta.changes(shard.part()):
        if places is not None:
            positions += places
            differences += values
            continue
        words = torch.frombuffer(bytearray(values), dtype=bits.dtype)
        if bits.is_contiguous():
            yield functools.partial(flat[first : first + len(words)].copy_, words)
        else:
            index = _offsets(torch.arange(first, first + len(words), device=bits.device), bits)
            yield functools.partial(flat.index_copy_, 0, index, words.to(bits.device))
    if positions:
        index = _offsets(torch.frombuffer(positions, dtype=torch.int64).to(bits.device), bits)
        added = torch.frombuffer(differences, dtype=bits.dtype).to(bits.device)
        yield functools.partial(flat.index_add_, 0, index, added)
