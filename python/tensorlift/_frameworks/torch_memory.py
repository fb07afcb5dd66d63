"""Allocating PyTorch tensors, and copying or viewing their bits."""

import contextlib
import math
import mmap
from collections.abc import Sequence

import torch

from .._core.read_job import Selection
from .torch_dtypes import layout_of

_HUGE_PAGE = 2 << 20
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def copy_bits(target: torch.Tensor, source: torch.Tensor, backwards: Sequence[int] = ()) -> None:
    """Copy as integers where the dtypes agree, since those have every kernel and keep all bits."""
    if backwards:
        source = as_integers(source).flip(list(backwards)).view(source.dtype)
    if target.dtype == source.dtype and not (target.is_conj() or target.is_neg()):
        target, source = as_integers(target), as_integers(source)
    target.copy_(source)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """Return the bits of the elements, in which a NaN equals itself."""
    return tensor.resolve_conj().resolve_neg().view(_INTEGERS[tensor.element_size()])


def is_sendable(tensor: torch.Tensor, dtype: torch.dtype, device: torch.device) -> bool:
    """Whether its memory can be sent or received as it is."""
    fits = (tensor.dtype, tensor.device) == (dtype, device)
    return fits and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """View a contiguous tensor as bytes. Its dimensions of size 1 may have any stride."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the host, PyTorch's own memory comes in small pages, which are slow to fault in."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).view(tuple(shape))


def allocate(selection: Selection, device: torch.device) -> torch.Tensor:
    dtype, shape = layout_of(selection.name, selection.code, selection.shape)
    return empty(shape, dtype, device)
