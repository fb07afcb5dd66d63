"""What is read of a stored tensor, and looking at its values with bounded memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch

from .. import _native
from .._core.slices import Slicing
from .._frameworks import boxes
from .._frameworks.pytorch import receive

_CHUNK = 2 << 20  # Elements


class Selection(NamedTuple):
    name: str
    code: str
    slicing: Slicing

    @classmethod
    def of(cls, opened: _native.Model, name: str, slicings: Mapping[str, Slicing]) -> Self:
        entry = opened.find(name)
        assert entry
        return cls(name, entry[1], slicings.get(name, Slicing((), entry[2])))


def _box_of(opened: _native.Model, selection: Selection) -> boxes.Box:
    box = list(boxes.whole(Selection.of(opened, selection.name, {}).slicing.shape))
    for dimension, *bounds in selection.slicing.slices:
        box[dimension] = box[dimension][slice(*bounds)]
    return tuple(box)


def _slices_of(opened: _native.Model, name: str, box: Sequence[range]) -> "_native.Slices":
    index = tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in box)
    slicing = _native.resolve_index(name, index, Selection.of(opened, name, {}).slicing.shape)
    assert slicing
    return slicing[0]


def chunks_of(opened: _native.Model, selection: Selection) -> "list[_native.Slices]":
    """Selections with the same shape are divided at the same elements."""
    box = _box_of(opened, selection)
    if not box or not boxes.count(box):
        return [] if box else [()]
    return [
        _slices_of(opened, selection.name, (*before, rows[at : at + step], *after))
        for before, rows, after in boxes.split_rows(box, _CHUNK)
        for step in [_CHUNK // boxes.count(after)]
        for at in range(0, len(rows), step)
    ]


def read_chunk(opened: _native.Model, name: str, slices: "_native.Slices") -> torch.Tensor:
    (loaded,), _ = _native.load(opened, requests=((name, slices),), tune=False)
    return receive(loaded).view(-1)
