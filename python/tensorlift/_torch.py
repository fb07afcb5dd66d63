"""Tensors on their way to and from PyTorch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.dlpack import from_dlpack

from . import _dtypes
from ._errors import error
from ._sharing import end_address, storage_ptr, storage_size

if TYPE_CHECKING:
    from ._frameworks import Receiver
    from ._native import Tensor, _Input

DTYPES = {
    code: getattr(torch, name) for code, name in _dtypes.NAMES.items() if hasattr(torch, name)
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
_AS_THEMSELVES = {code for code in DTYPES if not code.startswith(("F8", "F4"))}


def _from_bytes(loaded: "Tensor", shape: Sequence[int]) -> torch.Tensor:
    if loaded.dtype not in DTYPES:
        raise error(f"tensor {loaded.name!r}: this PyTorch has no dtype for {loaded.dtype}")
    if loaded.dtype == "F4":
        if shape[-1] % 2:
            raise error(f"tensor {loaded.name!r}: PyTorch needs an even last dimension for F4")
        shape = [*shape[:-1], shape[-1] // 2]
    return from_dlpack(loaded.to_dlpack()).view(DTYPES[loaded.dtype]).view(tuple(shape))


def receive(loaded: "Tensor", shape: Sequence[int] | None = None) -> torch.Tensor:
    if loaded.dtype not in _AS_THEMSELVES:
        return _from_bytes(loaded, loaded.shape if shape is None else shape)
    tensor = from_dlpack(loaded.to_dlpack())
    return tensor if shape is None else tensor.view(tuple(shape))


def receiver(device: Any) -> "Receiver":
    if device is None or str(device) == "cpu":
        return receive
    return lambda loaded, shape=None: receive(loaded, shape).to(device)


def require_memory(name: str, tensor: torch.Tensor) -> None:
    """A DTensor, or a tensor whose storage was freed, has an address with nothing behind it."""
    start = storage_ptr(tensor)
    end = tensor.data_ptr() + tensor.nbytes if tensor.is_contiguous() else end_address(tensor)
    if tensor.numel() and not (start and end <= start + storage_size(tensor)):
        raise RuntimeError(f"tensor {name!r} has no memory: it was freed, or wraps other tensors")


def describe(name: str, tensor: torch.Tensor, kept: list[object]) -> "_Input":
    if tensor.layout is not torch.strided:
        raise ValueError(f"tensor {name!r} is sparse; a file can hold only its .to_dense()")
    code = CODES.get(tensor.dtype) or _dtypes.code_of(str(tensor.dtype).removeprefix("torch."))
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    require_memory(name, tensor)
    shape: tuple[int, ...] = tensor.shape
    if code == "F4":
        tensor = torch.atleast_1d(tensor.view(torch.uint8).contiguous())  # type: ignore[no-untyped-call]
        shape = (*tensor.shape[:-1], 2 * tensor.shape[-1])
    kept.append(tensor)
    if tensor.is_contiguous():
        return name, code, shape, tensor.data_ptr(), None
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return name, code, shape, tensor.data_ptr(), strides
