"""Parts of tensors, as a range for each dimension, and the buckets that they travel in.

Shapes here are PyTorch's, in which an element of F4 is a pair.
"""

import contextlib
import itertools
import math
import mmap
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

if TYPE_CHECKING:
    from .._native import _Slices

Box = tuple[range, ...]
BUCKET = 32 << 20
_ALIGNMENT = 16
_HUGE_PAGE = 2 << 20
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def count(box: Box) -> int:
    return math.prod(shape_of(box))


def as_slices(box: Box, shape: Sequence[int], code: str) -> "_Slices":
    """For a box without steps."""
    factors = [*[1] * (len(box) - 1), 2 if code == "F4" else 1]
    return tuple(
        (dimension, taken.start * factors[dimension], taken.stop * factors[dimension], 1)
        for dimension, taken in enumerate(box)
        if len(taken) != shape[dimension]
    )


def is_distributed(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _has_gaps(placements: Sequence[Any]) -> bool:
    """A strided shard is one box only under the further sharding that it anticipates."""
    dimensions = [getattr(each, "dim", None) for each in placements]
    return any(
        getattr(each, "split_factor", 1) > 1 and dimensions[at] not in dimensions[at + 1 :]
        for at, each in enumerate(placements)
    )


def local_part(name: str, tensor: Any) -> tuple[torch.Tensor, Box | None]:
    """Return this rank's part of a tensor, and its place; None outside a DTensor's mesh."""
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
    places = zip(chunk.offsets, chunk.sizes, strict=True)
    return local, tuple(range(start, start + size) for start, size in places)


class Overlap(NamedTuple):
    """Where two boxes meet, as an index into a tensor of each."""

    in_box: tuple[slice, ...]
    in_piece: tuple[slice, ...]
    backwards: list[int]  # The dimensions in which the box runs the other way.


def overlap(box: Box, piece: Box) -> Overlap | None:
    """The piece has no steps."""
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


def copy(target: torch.Tensor, source: torch.Tensor, backwards: Sequence[int] = ()) -> None:
    """As integers where it can, since those have every kernel and keep every bit."""
    integers = _INTEGERS[source.element_size()]
    source = source.resolve_conj().resolve_neg()
    if backwards:
        source = source.view(integers).flip(list(backwards)).view(source.dtype)
    if target.dtype == source.dtype and not (target.is_conj() or target.is_neg()):
        target, source = target.view(integers), source.view(integers)
    target.copy_(source)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """Return the bits of the elements, in which a NaN equals itself."""
    return tensor.resolve_conj().resolve_neg().view(_INTEGERS[tensor.element_size()])


def is_plain(tensor: torch.Tensor, dtype: torch.dtype, device: torch.device) -> bool:
    """Whether its memory can be sent or received as it is."""
    fits = (tensor.dtype, tensor.device) == (dtype, device)
    return fits and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """For a contiguous one, whose dimensions of size 1 may still have any stride."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the host, PyTorch's own memory comes in small pages, which are slow to fault in."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).view(tuple(shape))


class Room:
    """Memory for one round's copies, which the next round uses again."""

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


def _runs(box: Box, grain: int) -> Iterator[tuple[Box, range, Box]]:
    """Cut along the outermost dimension whose rows have at most `grain` elements."""
    depth = next(at for at in range(len(box)) if count(box[at + 1 :]) <= grain)
    for position in itertools.product(*box[:depth]):
        yield tuple(range(at, at + 1) for at in position), box[depth], box[depth + 1 :]


def deal(tensors: Iterable[tuple[str, Box, torch.dtype]], size: int) -> list[list[Piece]]:
    """Fill buckets in order. Each ends with the row that brings it to `size` bytes."""
    buckets: list[list[Piece]] = []
    room = 0

    def add(name: str, box: Box, dtype: torch.dtype) -> None:
        nonlocal room
        if room <= 0:
            buckets.append([])
            room = size
        end = buckets[-1][-1].end if buckets[-1] else 0
        buckets[-1].append(Piece(name, box, dtype, _aligned(end)))
        room -= count(box) * dtype.itemsize

    for name, box, dtype in tensors:
        if not box:
            add(name, box, dtype)
        grain = max(size // 32 // dtype.itemsize, 1)
        for before, rows, after in _runs(box, grain) if box and count(box) else ():
            while rows:
                taken = math.ceil((room if room > 0 else size) / (count(after) * dtype.itemsize))
                add(name, (*before, rows[:taken], *after), dtype)
                rows = rows[taken:]
    return buckets


def pack(pieces: Iterable[Piece]) -> list[Piece]:
    """Make a bucket of some of another's pieces."""
    packed: list[Piece] = []
    for piece in pieces:
        packed.append(piece._replace(offset=_aligned(packed[-1].end) if packed else 0))
    return packed


def capacity(buckets: Iterable[list[Piece]]) -> int:
    return max((pieces[-1].end for pieces in buckets), default=0)
