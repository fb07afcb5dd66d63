"""What is read of a stored tensor, and looking at its values with bounded memory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import torch

from .. import _native
from .._core.arguments import PLAINLY
from .._core.slices import Cut
from .._frameworks import boxes
from .._frameworks.pytorch import receive

if TYPE_CHECKING:
    from .._native import _Slices

_CHUNK = 2 << 20  # Elements


class Part(NamedTuple):
    name: str
    code: str
    cut: Cut

    @classmethod
    def of(cls, opened: _native.Model, name: str, cuts: Mapping[str, Cut]) -> Self:
        entry = opened.find(name)
        assert entry
        return cls(name, entry[1], cuts.get(name, Cut((), entry[2])))


def _box_of(opened: _native.Model, part: Part) -> boxes.Box:
    box = list(boxes.whole(Part.of(opened, part.name, {}).cut.shape))
    for dimension, *bounds in part.cut.slices:
        box[dimension] = box[dimension][slice(*bounds)]
    return tuple(box)


def _slices_of(opened: _native.Model, name: str, box: Sequence[range]) -> "_Slices":
    index = tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in box)
    cut = _native.resolve_index(name, index, Part.of(opened, name, {}).cut.shape)
    assert cut
    return cut[0]


def chunks_of(opened: _native.Model, part: Part) -> "list[_Slices]":
    """Parts with the same shape are divided at the same elements."""
    box = _box_of(opened, part)
    if not box or not boxes.count(box):
        return [] if box else [()]
    return [
        _slices_of(opened, part.name, (*before, rows[at : at + step], *after))
        for before, rows, after in boxes.split_rows(box, _CHUNK)
        for step in [_CHUNK // boxes.count(after)]
        for at in range(0, len(rows), step)
    ]


def read_chunk(opened: _native.Model, name: str, slices: "_Slices") -> torch.Tensor:
    (loaded,), _ = _native.load(opened, PLAINLY.options(((name, slices),)))
    return receive(loaded).view(-1)
