"""Making sure that the ranks of a group have opened the same model."""

import hashlib
import math
from collections.abc import Sequence

from .. import _native
from .._core.read_job import FLATTENED, ReadJob
from .._errors import error
from .communicator import Communicator

_SAMPLE_ELEMENTS = 8


def _middle_elements(shape: Sequence[int]) -> "_native.Slices":
    start = math.prod(shape) // 16 * 8
    return ((FLATTENED, start, start + _SAMPLE_ELEMENTS, 1),)


def _middle_row(shape: Sequence[int]) -> "_native.Slices":
    """A tensor that is stored with strides cannot be read flat."""
    leading = [(at, size // 2, size // 2 + 1, 1) for at, size in enumerate(shape[:-1])]
    return (*leading, (len(leading), 0, _SAMPLE_ELEMENTS, 1)) if shape else ()


def _sample(job: ReadJob, ranks: int) -> bytes:
    """Two checkpoints of one model have the same headers, so this reads some of each tensor.

    Of very many it takes some, spread evenly: each costs a block, or a request.
    """
    size, on_network = job.opened.storage()
    most = min(max(size // (100 * 4096 * ranks), 64), 256 if on_network else 4096)
    large = [each for each in job.entries.values() if math.prod(each[2]) >= 128 * _SAMPLE_ELEMENTS]
    chosen = large or list(job.entries.values())
    choose = _middle_elements if job.opened.is_viewable() else _middle_row
    requests = tuple(
        (name, choose(shape)) for name, _, shape, *_ in chosen[:: len(chosen) // most + 1]
    )
    return b"".join(map(bytes, _native.load(job.opened, requests=requests, tune=False)[0]))


def require_same_model(comm: Communicator, job: ReadJob) -> None:
    opened, entries = job.opened, job.entries
    headers = repr((list(entries.values()), sorted((opened.metadata() or {}).items()))).encode()
    values = _sample(job, comm.size) if comm.size > 1 else b""
    seen = comm.all_gather(
        (opened.path(), *(hashlib.sha256(x).digest() for x in (headers, values)))
    )
    for rank, (path, *digests) in enumerate(seen):
        if digests != list(seen[0][1:]):
            what = "values" if digests[0] == seen[0][1] else "tensors, shards or metadata"
            raise error(
                f"the ranks do not see the same model: {path} on rank {rank} has other {what} "
                f"than {seen[0][0]} on rank 0"
            )
