"""Dividing tensors among buckets of bounded size, to check their values or to send them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from .boxes import Box, count, shape_of, split_rows, whole
from .torch_memory import empty

BUCKET_SIZE = 32 << 20
_ALIGNMENT = 16


class Scratch:
    """Memory for one round's temporary copies, which the next round uses again."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.memory, self.used = empty([size], torch.uint8, device), 0

    def clear(self) -> None:
        self.used = 0

    def take(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        piece = Piece("", whole(shape), dtype, _aligned(self.used))
        if piece.end > len(self.memory):
            return empty(shape, dtype, self.memory.device)
        self.used = piece.end
        return piece.within(self.memory)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


class Piece(NamedTuple):
    """Neighbouring elements of one tensor, and where they lie in a bucket."""

    name: str
    box: Box
    dtype: torch.dtype
    offset: int

    @property
    def end(self) -> int:
        return self.offset + count(self.box) * self.dtype.itemsize

    def within(self, bucket: torch.Tensor) -> torch.Tensor:
        return bucket[self.offset : self.end].view(self.dtype).view(shape_of(self.box))


def fill_buckets(tensors: Iterable[tuple[str, Box, torch.dtype]], size: int) -> list[list[Piece]]:
    """Fill buckets in order. Each ends with the row that brings it to `size` bytes."""
    buckets: list[list[Piece]] = []
    free = 0

    def add(name: str, box: Box, dtype: torch.dtype) -> None:
        nonlocal free
        if free <= 0:
            buckets.append([])
            free = size
        end = buckets[-1][-1].end if buckets[-1] else 0
        buckets[-1].append(Piece(name, box, dtype, _aligned(end)))
        free -= count(box) * dtype.itemsize

    for name, box, dtype in tensors:
        if not box:
            add(name, box, dtype)
        longest_row = max(size // 32 // dtype.itemsize, 1)
        for before, rows, after in split_rows(box, longest_row) if box and count(box) else ():
            while rows:
                taken = math.ceil((free if free > 0 else size) / (count(after) * dtype.itemsize))
                add(name, (*before, rows[:taken], *after), dtype)
                rows = rows[taken:]
    return buckets


def repack(pieces: Iterable[Piece]) -> list[Piece]:
    """Make a bucket of some of another's pieces."""
    packed: list[Piece] = []
    for piece in pieces:
        packed.append(piece._replace(offset=_aligned(packed[-1].end) if packed else 0))
    return packed


def capacity(buckets: Iterable[list[Piece]]) -> int:
    return max((pieces[-1].end for pieces in buckets), default=0)
