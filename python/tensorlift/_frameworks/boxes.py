"""Parts of tensors, as a range for each dimension.

Shapes here are PyTorch's, in which an element of F4 is a pair.
"""

import itertools
import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch

from .. import _native
from .._core.dtypes import header_shape

Box = tuple[range, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def count(box: Box) -> int:
    return math.prod(shape_of(box))


def from_slices(shape: Sequence[int], slices: "_native.Slices") -> Box:
    taken = {dimension: slice(*bounds) for dimension, *bounds in slices}
    return tuple(range(size)[taken.get(at, slice(None))] for at, size in enumerate(shape))


def select(box: Box, index: Sequence[slice]) -> Box:
    return tuple(side[part] for side, part in zip(box, index, strict=True))


def around(boxes: Iterable[Box]) -> Box:
    """Return the smallest box without steps that holds these, which run forwards."""
    sides = zip(*boxes, strict=True)
    return tuple(range(min(x[0] for x in each), max(x[-1] for x in each) + 1) for each in sides)


def as_index(box: Box) -> tuple[slice, ...]:
    return tuple(
        slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in box
    )


def as_slices(box: Box, shape: Sequence[int], code: str = "") -> "_native.Slices":
    """With the code F4, the box must have no step in its last dimension."""
    if code == "F4" and box:
        box = (*box[:-1], range(2 * box[-1].start, 2 * box[-1].stop))
    resolved = _native.resolve_index("", as_index(box), header_shape(code, shape))
    assert resolved
    return tuple(resolved[0])


def is_distributed(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _has_gaps(placements: Sequence[Any]) -> bool:
    """A strided shard is one box only under the further sharding that it anticipates."""
    dimensions = [getattr(each, "dim", None) for each in placements]
    return any(
        getattr(each, "split_factor", 1) > 1 and dimensions[at] not in dimensions[at + 1 :]
        for at, each in enumerate(placements)
    )


class PlacedTensor(NamedTuple):
    """A group saves it as it would a DTensor. It has a rank's part, and where that lies."""

    local: torch.Tensor
    shape: tuple[int, ...]
    box: Box

    @classmethod
    def of_header(cls, local: torch.Tensor, code: str, shape: Sequence[int], box: Box) -> Self:
        if code != "F4":
            return cls(local, tuple(shape), box)
        pairs = range(box[-1].start // 2, box[-1].stop // 2)
        return cls(local, (*shape[:-1], shape[-1] // 2), (*box[:-1], pairs))


def local_part(name: str, tensor: Any) -> tuple[torch.Tensor, Box | None]:
    """Return this rank's part of a tensor, and its box, which is None outside a DTensor's mesh."""
    if isinstance(tensor, PlacedTensor):
        return tensor.local, tensor.box
    if not is_distributed(tensor):
        return tensor, whole(tensor.shape)
    if any(each.is_partial() for each in tensor.placements) or _has_gaps(tensor.placements):
        raise ValueError(
            f"tensor {name!r} is {tensor.placements}; redistribute it to Shard or Replicate"
        )
    with torch.no_grad():
        local = tensor.to_local()
    if tensor.device_mesh.get_coordinate() is None:
        return local, None
    (chunk,) = tensor.__create_chunk_list__()
    if chunk.sizes != local.shape and (local.numel() or math.prod(chunk.sizes)):
        raise ValueError(
            f"tensor {name!r}: its shard is {list(local.shape)}, where its placements give "
            f"{list(chunk.sizes)}"
        )
    extents = zip(chunk.offsets, chunk.sizes, strict=True)
    return local, tuple(range(start, start + size) for start, size in extents)


class Overlap(NamedTuple):
    """Where two boxes meet, as an index into a tensor of each."""

    in_box: tuple[slice, ...]
    in_piece: tuple[slice, ...]
    backwards: list[int]  # The dimensions in which the box runs the other way.

    @property
    def shape(self) -> list[int]:
        return [each.stop - each.start for each in self.in_box]


def overlap(box: Box, piece: Box) -> Overlap | None:
    """Return None if they do not meet. The piece must have no steps."""
    in_box, in_piece = [], []
    for taken, span in zip(box, piece, strict=True):
        rising = taken if taken.step > 0 else taken[::-1]
        first, end = bisect_left(rising, span.start), bisect_left(rising, span.stop)
        if first >= end:
            return None
        size = len(taken)
        in_box.append(slice(first, end) if taken.step > 0 else slice(size - end, size - first))
        in_piece.append(
            slice(rising[first] - span.start, rising[end - 1] - span.start + 1, rising.step)
        )
    backwards = [dimension for dimension, taken in enumerate(box) if taken.step < 0]
    return Overlap(tuple(in_box), tuple(in_piece), backwards)


def split_rows(box: Box, longest_row: int) -> Iterator[tuple[Box, range, Box]]:
    """Split along the outermost dimension whose rows have at most `longest_row` elements."""
    depth = next(at for at in range(len(box)) if count(box[at + 1 :]) <= longest_row)
    for position in itertools.product(*box[:depth]):
        yield tuple(range(at, at + 1) for at in position), box[depth], box[depth + 1 :]
