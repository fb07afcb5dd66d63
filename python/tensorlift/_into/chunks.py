"""Looking at a stored tensor's values in bounded memory."""

from collections.abc import Iterator

import torch

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._frameworks import boxes
from .._frameworks.pytorch import receive

CHUNK = 2 << 20  # Elements


def _divide(shape: list[int], slices: "_native.Slices") -> "list[_native.Slices]":
    box = boxes.from_slices(shape, slices)
    if not box or not boxes.count(box):
        return [] if box else [()]
    return [
        boxes.as_slices((*before, rows[at : at + step], *after), shape)
        for before, rows, after in boxes.split_rows(box, CHUNK)
        for step in [CHUNK // boxes.count(after)]
        for at in range(0, len(rows), step)
    ]


def read_chunks(job: ReadJob, selection: Selection, picked: slice) -> Iterator[torch.Tensor]:
    """Selections with the same shape are divided at the same elements."""
    for slices in _divide(job.whole(selection.name).shape, selection.slices)[picked]:
        (loaded,), _ = _native.load(job.opened, requests=((selection.name, slices),), tune=False)
        yield receive(loaded).view(-1)
