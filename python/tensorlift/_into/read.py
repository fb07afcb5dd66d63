"""Reading into the targets of `load_into`: in place where reads can land there."""

from collections.abc import Collection

from .. import _native
from .._core.progress import offset_progress
from .._frameworks.cuda import Destination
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


def _direct_requests(
    targets: Targets, names: Collection[str]
) -> "dict[int, list[_native.Request]]":
    """Return them by GPU, with -1 for the host. A tensor that overlaps another is left out."""
    tensors = {name: targets.tensors[name] for name in names if _can_read_in_place(targets, name)}
    requests: dict[int, list[_native.Request]] = {}
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
        address, size, gpu = tensor.data_ptr(), tensor.nbytes, gpu_of(tensor)
        if address >= end:
            requests.setdefault(gpu, []).append((*_request(targets, name), address, size, gpu))
            end = address + size
    return requests


def read_into(
    targets: Targets, names: Collection[str], on_progress: "_native.ProgressCallback"
) -> int:
    """Return how many tensors had no checksums."""
    opened, options = targets.job.opened, targets.job.read_options
    by_gpu = _direct_requests(targets, names)
    sizes = {name: targets.tensors[name].nbytes for each in by_gpu.values() for name, *_ in each}
    verified, done, total = 0, 0, sum(sizes.values())
    for gpu, requests in by_gpu.items():
        gpu_options: _native.GpuOptions = Destination(gpu).gpu_options if gpu >= 0 else {}
        progress = offset_progress(on_progress, done, total)
        verified += _native.load(
            opened, requests=tuple(requests), progress=progress, **options, **gpu_options
        )[1]
        done += sum(sizes[name] for name, *_ in requests)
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
