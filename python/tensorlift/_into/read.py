"""Reading into the targets of `load_into`: in place where reads can land there."""

from .. import _native
from .._core import dtypes
from .._core.progress import offset_progress
from .._frameworks.cuda import Destination
from .._frameworks.pytorch import gpu_of, receive
from .._frameworks.torch_dtypes import CODES
from .targets import Chosen, Targets, is_plain

_BUDGET = 256 << 20


def _direct_request(
    targets: Targets, name: str, stored: str
) -> tuple[str | None, int, int, int] | None:
    """Return the cast, the address, the size and the GPU, if reads can land in the tensor."""
    tensor = targets.tensors[name]
    if not (is_plain(tensor) and tensor.numel()):
        return None
    if not tensor.is_cpu and gpu_of(tensor) < 0:
        return None
    code = CODES.get(tensor.dtype)
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    if dtypes.cast_result(stored, code) != code:
        return None
    return None if code == stored else code, tensor.data_ptr(), tensor.nbytes, gpu_of(tensor)


def _direct_requests(targets: Targets, chosen: Chosen) -> "dict[int, list[_native.Request]]":
    """Return them by GPU, with -1 for the host. A tensor that overlaps another is left out."""
    destinations = {name: _direct_request(targets, name, chosen[name][0]) for name in chosen}
    requests: dict[int, list[_native.Request]] = {}
    end = 0
    for name, destination in sorted(
        destinations.items(), key=lambda item: item[1][1] if item[1] else 0
    ):
        if destination and destination[1] >= end:
            requests.setdefault(destination[3], []).append((name, chosen[name][1], *destination))
            end = destination[1] + destination[2]
    return requests


def _finished_progress(
    on_progress: "_native.ProgressCallback", total: int
) -> "_native.ProgressCallback":
    return on_progress and (lambda *_: on_progress(total, total))


def read_into(
    targets: Targets,
    opened: _native.Model,
    chosen: Chosen,
    read_options: "_native.ReadOptions",
    on_progress: "_native.ProgressCallback",
) -> int:
    """Return how many tensors had no checksums."""
    by_gpu = _direct_requests(targets, chosen)
    direct = {
        request[0]: targets.tensors[request[0]] for each in by_gpu.values() for request in each
    }
    total = sum(tensor.nbytes for tensor in direct.values())
    verified = done = 0
    for gpu, requests in by_gpu.items():
        gpu_options: _native.GpuOptions = Destination(gpu).gpu_options if gpu >= 0 else {}
        progress = offset_progress(on_progress, done, total)
        verified += _native.load(
            opened, requests=tuple(requests), progress=progress, **read_options, **gpu_options
        )[1]
        done += sum(direct[request[0]].nbytes for request in requests)
    others = tuple((name, chosen[name][1]) for name in chosen if name not in direct)
    if direct:  # The others are then left out of the total, but the callback is still called.
        on_progress = _finished_progress(on_progress, total) if others else None
    rest = _native.open_stream(
        opened, requests=others, budget=_BUDGET, progress=on_progress, **read_options
    )
    for loaded in rest:
        targets.assign(loaded.name, receive(loaded, chosen[loaded.name][2]))
    return len(chosen) - verified - rest.verified()
