"""From a copy between two views to boxes of a stored tensor, each with the memory it goes to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._frameworks.boxes import Box, shape_of

_MOST_STEPS = 1024  # Each gives at most one box.


class _Dimension(NamedTuple):
    source_stride: int
    target_stride: int
    size: int


class _Part(NamedTuple):
    source_offset: int
    target_offset: int
    dimensions: list[_Dimension]

    def divide(self, dimension: _Dimension, cuts: Sequence[int]) -> list["_Part"]:
        """Cut it along a dimension. The cuts start with 0."""
        others = list(self.dimensions)
        others.remove(dimension)
        return [
            _Part(
                self.source_offset + start * dimension.source_stride,
                self.target_offset + start * dimension.target_stride,
                [*others, dimension._replace(size=end - start)],
            )
            for start, end in zip(cuts, (*cuts[1:], dimension.size), strict=True)
        ]

    def fold(self, dimension: _Dimension, row: int) -> "_Part":
        """Make two dimensions of one, the inner of which has this size."""
        source, target, size = dimension
        others = list(self.dimensions)
        others.remove(dimension)
        outer = _Dimension(source * row, target * row, size // row)
        return self._replace(dimensions=[*others, dimension._replace(size=row), outer])


def alias(
    tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
) -> torch.Tensor:
    """Return a plain tensor on the same storage, which autograd does not connect with it."""
    made = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return made.set_(tensor.untyped_storage(), offset, shape, strides)


def _coalesce(source: torch.Tensor, target: torch.Tensor) -> list[_Dimension]:
    dimensions: list[_Dimension] = []
    for each in sorted(map(_Dimension, source.stride(), target.stride(), source.shape)):
        if dimensions and each[:2] == tuple(dimensions[-1].size * x for x in dimensions[-1][:2]):
            dimensions[-1] = dimensions[-1]._replace(size=dimensions[-1].size * each.size)
        elif each.size > 1:
            dimensions.append(each)
    return dimensions


def _locate(offset: int, shape: Sequence[int]) -> tuple[tuple[int, ...], list[int]]:
    """Return the strides of a contiguous tensor, and the index of the element at this offset."""
    strides = tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))
    return strides, [offset // each % size for each, size in zip(strides, shape, strict=True)]


def _narrowed_to(shape: Sequence[int], source: torch.Tensor) -> Box | None:
    """Most views are just narrowed, and need no search."""
    strides, starts = _locate(int(source.storage_offset()), shape)
    if source.stride() != strides:
        return None
    box = tuple(range(a, a + size) for a, size in zip(starts, source.shape, strict=True))
    return box if all(side.stop <= size for side, size in zip(box, shape, strict=True)) else None


def _match(part: _Part, shape: Sequence[int]) -> tuple[Box, list[int]] | list[_Part]:
    """Return the part's box and the target's stride along each side, or else simpler parts."""
    strides, starts = _locate(part.source_offset, shape)
    box = [range(start, start + 1) for start in starts]
    matched: dict[int, _Dimension] = {}
    for each in sorted(each for each in part.dimensions if each.size > 1):
        at = next(at for at, stride in enumerate(strides) if stride <= each.source_stride)
        step, rest = divmod(each.source_stride, strides[at])
        if rest or at in matched:
            shorter = each if rest or each.size < matched[at].size else matched[at]
            return part.divide(shorter, range(min(shorter.size, _MOST_STEPS + 1)))
        box[at], matched[at] = range(starts[at], shape[at], step)[: each.size], each
        if (row := len(box[at])) == each.size:
            continue
        if row * step != shape[at]:
            return part.divide(each, [0, row])
        if each.size % row:
            return part.divide(each, [0, each.size - each.size % row])
        return [part.fold(each, row)]
    return tuple(box), [matched[at].target_stride if at in matched else 1 for at in range(len(box))]


def split_copy(
    shape: Sequence[int], source: torch.Tensor, target: torch.Tensor
) -> list[tuple[Box, torch.Tensor]] | None:
    """Return boxes of the stored tensor, each with a view of the target that has its shape.

    `source` is a view of a contiguous tensor of this shape, and has the target's shape. The result
    is None if it repeats elements by a stride of 0, or is no small set of boxes.
    """
    offset = int(target.storage_offset())
    if all(target.stride()) and (box := _narrowed_to(shape, source)) is not None:
        return [(box, alias(target, target.shape, target.stride(), offset))]
    whole = _Part(int(source.storage_offset()), offset, [])
    whole.dimensions.extend(_coalesce(source, target))
    if not all(each.source_stride and each.target_stride for each in whole.dimensions):
        return None
    parts, found = [whole], []
    for part in parts:  # It grows meanwhile.
        if len(parts) > _MOST_STEPS:
            return None
        if isinstance(outcome := _match(part, shape), list):
            parts += outcome
        else:
            box, strides = outcome
            found.append((box, alias(target, shape_of(box), strides, part.target_offset)))
    return found
