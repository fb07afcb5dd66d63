"""Who writes what when a group saves. Every rank works out the same plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _native
from .._errors import error
from .._frameworks import boxes
from .._frameworks.boxes import Box
from .._frameworks.torch_dtypes import DTYPES


class LocalPart(NamedTuple):
    """What one rank has of one tensor."""

    code: str
    shape: tuple[int, ...]
    box: Box | None


@dataclass
class Entry:
    name: str
    code: str
    shape: tuple[int, ...]
    size: int = 0  # In the file.
    is_cast: bool = False
    ranks_by_box: dict[Box, list[int]] = field(default_factory=dict)
    writer: int = 0
    shard: int = 0
    senders: dict[int, Box] = field(default_factory=dict)  # One rank for each box.

    @property
    def candidates(self) -> list[int]:
        """Return the ranks that have a part of it, or rank 0 for an empty tensor."""
        return sorted(rank for ranks in self.ranks_by_box.values() for rank in ranks) or [0]


def _set_sizes(entries: Sequence[Entry], cast: str | None) -> None:
    """Only all the names together tell which tensors a cast leaves alone."""
    codes = [entry.code for entry in entries]
    if cast:
        inputs = tuple((entry.name, entry.code, (0,), 0, None) for entry in entries)
        codes = [code for code, _ in _native.preview(inputs=inputs, dtype=cast)]
    for entry, code in zip(entries, codes, strict=True):
        entry.size = math.prod(entry.shape) * DTYPES[code].itemsize
        entry.is_cast = code != entry.code


def _merge(local_parts: Sequence[dict[str, LocalPart]]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for rank, parts in enumerate(local_parts):
        for name, (code, shape, box) in parts.items():
            if name not in entries:
                entries[name] = Entry(name, code, shape)
            entry = entries[name]
            if (code, shape) != (entry.code, entry.shape):
                raise error(
                    f"tensor {name!r} is {code} {list(shape)} on rank {rank}, and {entry.code} "
                    f"{list(entry.shape)} on an earlier one",
                    ValueError,
                )
            if box is not None and boxes.count(box):
                entry.ranks_by_box.setdefault(box, []).append(rank)
    for entry in entries.values():
        if sum(map(boxes.count, entry.ranks_by_box)) != math.prod(entry.shape):
            raise error(
                f"the ranks' parts of tensor {entry.name!r} do not make up the whole; the group "
                "must have a full copy of its mesh, and each rank the same placements",
                ValueError,
            )
    return entries


class Plan:
    def __init__(
        self, local_parts: Sequence[dict[str, LocalPart]], cast: str | None, max_shard_size: int
    ) -> None:
        """A `max_shard_size` of 0 makes one file, which rank 0 writes."""
        self.entries = _merge(local_parts)
        _set_sizes(list(self.entries.values()), cast)
        if max_shard_size:
            self._balance(len(local_parts))
        self.by_writer: list[list[Entry]] = [[] for _ in local_parts]
        for entry in self.entries.values():
            self.by_writer[entry.writer].append(entry)
            for box, ranks in entry.ranks_by_box.items():
                sender = entry.writer if entry.writer in ranks else ranks[entry.writer % len(ranks)]
                entry.senders[sender] = box
        self.shard_count = self._number_shards(max_shard_size)

    def _balance(self, size: int) -> None:
        """The tensors that only one rank has go first, and then the largest."""
        bytes_by_rank = [0] * size
        for entry in sorted(self.entries.values(), key=lambda e: (len(e.candidates) > 1, -e.size)):
            entry.writer = min(entry.candidates, key=bytes_by_rank.__getitem__)
            bytes_by_rank[entry.writer] += entry.size

    def _number_shards(self, limit: int) -> int:
        """Each writer's tensors fill shards of their own, as they would in a save of just those."""
        count = 0
        for entries in filter(None, self.by_writer):
            inputs = tuple((entry.name, "U8", (entry.size,), 0, None) for entry in entries)
            stored = _native.preview(inputs=inputs, max_shard_size=limit)
            for entry, (_, shard) in zip(entries, stored, strict=True):
                entry.shard = count + shard
            count = entries[-1].shard + 1
        return max(count, 1)
