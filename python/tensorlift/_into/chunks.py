"""Looking at a stored tensor's values in bounded memory."""

import torch

from .. import _native
from .._core.slices import Selection
from .._frameworks import boxes
from .._frameworks.pytorch import receive

_CHUNK = 2 << 20  # Elements


def chunks_of(opened: _native.Model, selection: Selection) -> "list[_native.Slices]":
    """Selections with the same shape are divided at the same elements."""
    shape = Selection.of(opened, selection.name, {}).slicing.shape
    box = boxes.from_slices(shape, selection.slicing.slices)
    if not box or not boxes.count(box):
        return [] if box else [()]
    return [
        boxes.as_slices((*before, rows[at : at + step], *after), shape)
        for before, rows, after in boxes.split_rows(box, _CHUNK)
        for step in [_CHUNK // boxes.count(after)]
        for at in range(0, len(rows), step)
    ]


def read_chunk(opened: _native.Model, name: str, slices: "_native.Slices") -> torch.Tensor:
    (loaded,), _ = _native.load(opened, requests=((name, slices),), tune=False)
    return receive(loaded).view(-1)
