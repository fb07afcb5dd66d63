"""Who writes what when a group saves. Every rank works out the same plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _native
from .._core.arguments import SaveOptions
from .._errors import error
from .._frameworks import boxes
from .._frameworks.boxes import Box
from .._frameworks.torch_dtypes import DTYPES


class Holding(NamedTuple):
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
    holders: dict[Box, list[int]] = field(default_factory=dict)
    writer: int = 0
    shard: int = 0
    senders: dict[int, Box] = field(default_factory=dict)  # One holder for each box.

    @property
    def candidates(self) -> list[int]:
        """Those that need the least sent to them. An empty tensor goes anywhere."""
        return sorted(rank for ranks in self.holders.values() for rank in ranks) or [0]


def _measure(entries: Sequence[Entry], cast: str | None) -> None:
    """Only all the names together tell which tensors a cast leaves alone."""
    codes = [entry.code for entry in entries]
    if cast:
        inputs = tuple((entry.name, entry.code, (0,), 0, None) for entry in entries)
        codes = [code for code, _ in _native.preview("", inputs, SaveOptions(None, dtype=cast))]
    for entry, code in zip(entries, codes, strict=True):
        entry.size = math.prod(entry.shape) * DTYPES[code].itemsize
        entry.is_cast = code != entry.code


def _merge(holdings: Sequence[dict[str, Holding]]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for rank, held in enumerate(holdings):
        for name, (code, shape, box) in held.items():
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
                entry.holders.setdefault(box, []).append(rank)
    for entry in entries.values():
        if sum(map(boxes.count, entry.holders)) != math.prod(entry.shape):
            raise error(
                f"the ranks' parts of tensor {entry.name!r} do not make up the whole; the group "
                "must have a full copy of its mesh, and each rank the same placements",
                ValueError,
            )
    return entries


class Plan:
    def __init__(
        self, holdings: Sequence[dict[str, Holding]], cast: str | None, max_shard_size: int
    ) -> None:
        """A `max_shard_size` of 0 makes one file, which rank 0 writes."""
        self.entries = _merge(holdings)
        _measure(list(self.entries.values()), cast)
        if max_shard_size:
            self._balance(len(holdings))
        self.by_writer: list[list[Entry]] = [[] for _ in holdings]
        for entry in self.entries.values():
            self.by_writer[entry.writer].append(entry)
            for box, ranks in entry.holders.items():
                sender = entry.writer if entry.writer in ranks else ranks[entry.writer % len(ranks)]
                entry.senders[sender] = box
        self.shard_count = self._number_shards(max_shard_size)

    def _balance(self, size: int) -> None:
        """The tensors that only one rank has go first, and then the largest."""
        loads = [0] * size
        for entry in sorted(self.entries.values(), key=lambda e: (len(e.candidates) > 1, -e.size)):
            entry.writer = min(entry.candidates, key=loads.__getitem__)
            loads[entry.writer] += entry.size

    def _number_shards(self, limit: int) -> int:
        """Each writer's tensors fill shards of their own, as they would in a save of just those."""
        count = 0
        for entries in filter(None, self.by_writer):
            inputs = tuple((entry.name, "U8", (entry.size,), 0, None) for entry in entries)
            stored = _native.preview("", inputs, SaveOptions(None, max_shard_size=limit))
            for entry, (_, shard) in zip(entries, stored, strict=True):
                entry.shard = count + shard
            count = entries[-1].shard + 1
        return max(count, 1)
