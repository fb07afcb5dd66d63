"""Handing loaded tensors to PyTorch, and describing its tensors for a save."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from .. import _native
from .._core import dtypes
from . import Receiver
from .boxes import is_distributed
from .sharing import end_address, storage_ptr, storage_size
from .torch_dtypes import DTYPES, code_for, layout_of

_AS_THEMSELVES = {code for code in DTYPES if not code.startswith(("F8", "F4"))}


def receive(loaded: _native.Tensor, shape: Sequence[int] | None = None) -> torch.Tensor:
    if loaded.dtype not in _AS_THEMSELVES:
        dtype, size = layout_of(loaded.name, loaded.dtype, loaded.shape if shape is None else shape)
        return from_dlpack(loaded.to_dlpack()).view(dtype).view(size)
    tensor = from_dlpack(loaded.to_dlpack())
    return tensor if shape is None else tensor.view(tuple(shape))


def receiver(device: Any) -> Receiver:
    if device is None or str(device) == "cpu":
        return receive
    from . import cuda

    if (number := cuda.number_of(device)) is not None:
        return cuda.Destination(number)
    return lambda loaded, shape=None: receive(loaded, shape).to(device)


def from_torch(tensor: torch.Tensor, device: Any) -> torch.Tensor:
    return tensor if device is None else tensor.to(device)


def tensors_in(value: object) -> list[torch.Tensor]:
    """Return them in order, from any nesting of containers and slices."""
    found: list[torch.Tensor] = []
    waiting = [value]
    while waiting:
        if type(each := waiting.pop()) is int:  # Most are, and `isinstance` is slow for tensors.
            continue
        if isinstance(each, (tuple, list)):
            waiting += reversed(each)
        elif isinstance(each, dict):
            waiting += reversed(each.values())
        elif isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, slice):
            waiting += each.step, each.stop, each.start
    return found


def unwrap(module: Any) -> Any:
    """Without these wrappers, the names are the same however the module is run."""
    while True:
        if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            module = module.module
        elif isinstance(inner := getattr(module, "_modules", {}).get("_orig_mod"), torch.nn.Module):
            module = inner
        else:
            return module


def gpu_of(tensor: torch.Tensor) -> int:
    """Return -1 for a tensor that is on no GPU that the library reaches."""
    return tensor.get_device() if tensor.is_cuda and not torch.version.hip else -1


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that has operators of its own, as a DTensor or torchao's are."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_own_copy(tensor: torch.Tensor) -> bool:
    """Whether its class decides what `copy_` does, which may be to quantise or to refuse."""
    return is_wrapper(tensor) and not is_distributed(tensor)


def is_plain(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_quantized)


def has_memory(tensor: torch.Tensor) -> bool:
    """A DTensor, or a tensor whose storage was freed, has an address with nothing behind it."""
    start = storage_ptr(tensor)
    end = tensor.data_ptr() + tensor.nbytes if tensor.is_contiguous() else end_address(tensor)
    return not tensor.numel() or bool(start and end <= start + storage_size(tensor))


def require_memory(name: str, tensor: torch.Tensor) -> None:
    if not has_memory(tensor):
        hint = "; tensorlift.save takes a DTensor with group=" * hasattr(tensor, "placements")
        message = f"tensor {name!r} has no memory: it was freed, or wraps other tensors{hint}"
        raise RuntimeError(message)


def describe(name: str, tensor: torch.Tensor, kept: list[object]) -> "_native.Input":
    code = code_for(name, tensor)
    gpu = gpu_of(tensor) if not tensor.is_cpu and tensor.is_contiguous() else -1
    if not (tensor.is_cpu or gpu >= 0) or tensor.is_conj() or tensor.is_neg():
        tensor, gpu = tensor.detach().cpu().resolve_conj().resolve_neg(), -1
    require_memory(name, tensor)
    shape: tuple[int, ...] = tensor.shape
    if code == "F4":
        tensor = torch.atleast_1d(tensor.view(torch.uint8).contiguous())  # type: ignore[no-untyped-call]
        shape = dtypes.header_shape(code, tensor.shape)
    kept.append(tensor)
    if gpu >= 0:
        stream = torch.cuda.current_stream(gpu).cuda_stream
        return name, code, shape, tensor.data_ptr(), None, gpu, stream
    if tensor.is_contiguous():
        return name, code, shape, tensor.data_ptr(), None
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return name, code, shape, tensor.data_ptr(), strides
