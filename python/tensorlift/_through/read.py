"""Carrying copies out: in place where reads can land there, and otherwise through buffers."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch

from .. import _native
from .._core.progress import offset_progress
from .._core.read_job import ReadJob
from .._frameworks import boxes
from .._frameworks.bucketing import BUCKET_SIZE, fill_buckets
from .._frameworks.pytorch import gpu_of, receive
from .._frameworks.torch_dtypes import CODES, DTYPES, layout_of
from .._frameworks.torch_memory import copy_bits, is_sendable
from .pending import Copy

_BUDGET = 128 << 20


def stored_size(copies: Iterable[Copy]) -> int:
    return sum(
        boxes.count(each.box) * DTYPES[each.job.entries[each.name][1]].itemsize for each in copies
    )


def cast_code(copy: Copy) -> str:
    """The library makes every cast that it can, and leaves the others to PyTorch."""
    stored = copy.job.entries[copy.name][1]
    return _native.dtype_cast(stored, CODES.get(copy.target.dtype)) or stored


def slices_of(copy: Copy) -> "_native.Slices":
    name, code, shape, *_ = copy.job.entries[copy.name]
    return boxes.as_slices(copy.box, layout_of(name, code, shape)[1], code)


def _request(copy: Copy) -> "tuple[str, _native.Slices, str | None]":
    code = cast_code(copy)
    return copy.name, slices_of(copy), None if code == copy.job.entries[copy.name][1] else code


def _is_direct(copy: Copy) -> bool:
    target = copy.target
    is_reachable = copy.is_first and (target.is_cpu or gpu_of(target) >= 0)
    return is_reachable and is_sendable(target, DTYPES[cast_code(copy)], target.device)


def _direct_request(copy: Copy) -> "_native.Request":
    gpu = gpu_of(copy.target)
    stream = torch.cuda.current_stream(gpu).cuda_stream if gpu >= 0 else 0
    return *_request(copy), copy.target.data_ptr(), copy.target.nbytes, gpu, stream


def _pieces(copy: Copy) -> Iterator[Copy]:
    whole = boxes.whole(copy.target.shape)
    buckets = fill_buckets([(copy.name, whole, copy.target.dtype)], BUCKET_SIZE)
    for piece in itertools.chain.from_iterable(buckets):
        index = boxes.as_index(piece.box)
        yield copy._replace(box=boxes.select(copy.box, index), target=copy.target[index])


def _read_direct(job: ReadJob, copies: list[Copy], on_progress: "_native.ProgressCallback") -> int:
    requests = tuple(map(_direct_request, copies))
    options = job.read_options
    return (
        len(copies)
        - _native.load(job.opened, requests=requests, progress=on_progress, **options)[1]
    )


def _read_staged(job: ReadJob, copies: list[Copy], on_progress: "_native.ProgressCallback") -> int:
    pieces = [piece for copy in copies for piece in _pieces(copy)]
    requests = tuple(map(_request, pieces))
    stream = _native.open_stream(
        job.opened, requests=requests, budget=_BUDGET, progress=on_progress, **job.read_options
    )
    for piece in pieces:
        copy_bits(piece.target, receive(next(stream)).view(piece.target.shape))
    return len(pieces) - stream.verified()


def wait_for_gpus(copies: Iterable[Copy]) -> None:
    """The function may have used the targets on any stream."""
    for device in {each.target.device for each in copies if each.target.is_cuda}:
        torch.cuda.synchronize(device)


def read_copies(copies: Sequence[Copy], on_progress: "_native.ProgressCallback" = None) -> int:
    """Return how many reads had no checksums. Progress counts the bytes of the targets."""
    direct = sorted(filter(_is_direct, copies), key=lambda each: id(each.job))
    staged = list(itertools.filterfalse(_is_direct, copies))
    done, total, unverified = 0, sum(each.target.nbytes for each in copies), 0
    for read, chosen in (_read_direct, direct), (_read_staged, staged):
        for job, of_job in itertools.groupby(chosen, lambda each: each.job):
            batch = list(of_job)
            unverified += read(job, batch, offset_progress(on_progress, done, total))
            done += sum(each.target.nbytes for each in batch)
    return unverified
