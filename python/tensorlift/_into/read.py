"""Reading into the targets of `load_into`: in place where reads can land there."""

from collections.abc import Collection

import torch

from .. import _native
from .._frameworks.pytorch import gpu_of, is_plain, receive
from .._frameworks.torch_dtypes import CODES
from .._frameworks.torch_memory import is_sendable
from .targets import Targets

_BUDGET = 256 << 20


def _request(targets: Targets, name: str) -> "tuple[str, _native.Slices, str | None]":
    stored, cast = targets.chosen[name], targets.after_cast(name)
    return name, stored.slices, None if cast.code == stored.code else cast.code


def _can_read_in_place(targets: Targets, name: str) -> bool:
    tensor = targets.tensors[name]
    if not (is_plain(tensor) and tensor.numel() and (tensor.is_cpu or gpu_of(tensor) >= 0)):
        return False
    has_dtype = targets.after_cast(name).code == CODES.get(tensor.dtype)
    return has_dtype and is_sendable(tensor, tensor.dtype, tensor.device)


def _direct_requests(targets: Targets, names: Collection[str]) -> "list[_native.Request]":
    """A tensor that overlaps another is left out."""
    tensors = {name: targets.tensors[name] for name in names if _can_read_in_place(targets, name)}
    gpus = set(map(gpu_of, tensors.values())) - {-1}
    streams = {gpu: torch.cuda.current_stream(gpu).cuda_stream for gpu in gpus}
    requests: list[_native.Request] = []
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
        address, size, gpu = tensor.data_ptr(), tensor.nbytes, gpu_of(tensor)
        if address >= end:
            requests.append((*_request(targets, name), address, size, gpu, streams.get(gpu, 0)))
            end = address + size
    return requests


def read_into(
    targets: Targets, names: Collection[str], on_progress: "_native.ProgressCallback"
) -> int:
    """Return how many tensors had no checksums. All GPUs are filled at once."""
    opened, options = targets.job.opened, targets.job.read_options
    direct = tuple(_direct_requests(targets, names))
    sizes = {name: targets.tensors[name].nbytes for name, *_ in direct}
    total = sum(sizes.values())
    verified = (
        _native.load(opened, requests=direct, progress=on_progress, **options)[1] if direct else 0
    )
    others = tuple(_request(targets, name) for name in names if name not in sizes)
    progress = on_progress
    if sizes and on_progress:  # The others are left out of the total, but still call the callback.
        progress = (lambda *_: on_progress(total, total)) if others else None
    rest = _native.open_stream(
        opened, requests=others, budget=_BUDGET, progress=progress, **options
    )
    for loaded in rest:
        targets.assign(loaded.name, receive(loaded, targets.chosen[loaded.name].shape))
    return len(names) - verified - rest.verified()
