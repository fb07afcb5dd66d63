"""Looking at a stored tensor's values in bounded memory."""

from collections.abc import Iterator

import torch

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._frameworks import boxes
from .._frameworks.bucketing import fill_buckets
from .._frameworks.pytorch import receive

CHUNK = 2 << 20  # Elements


def read_chunks(job: ReadJob, selection: Selection, picked: slice) -> Iterator[torch.Tensor]:
    """Selections with the same shape are divided at the same elements."""
    name, _, shape, *_ = job.entries[selection.name]
    box = boxes.from_slices(shape, selection.slices)
    for bucket in fill_buckets([(name, box, torch.uint8)], CHUNK)[picked]:
        requests = tuple((name, boxes.as_slices(piece.box, shape)) for piece in bucket)
        for loaded in _native.load(job.opened, requests=requests, tune=False)[0]:
            yield receive(loaded).view(-1)
