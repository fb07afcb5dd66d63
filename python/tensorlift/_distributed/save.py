"""`save` and `save_async` for the ranks of a group.

Each tensor has one writer, and each writer files of its own. In a round, every writer is sent the
parts of its next bucket while it writes the last. Rank 0 commits.
"""

import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed import ReduceOp

from .. import _native
from .._core import pending_saves
from .._core.arguments import Path, SaveOptions
from .._errors import error
from .._frameworks import boxes, pytorch
from .._frameworks.torch_dtypes import DTYPES, code_for
from .._frameworks.torch_memory import as_bytes, copy, empty, is_plain
from . import bucketing
from .bucketing import Piece
from .group import CPU, Message, Team
from .replicas import require_same_replicas
from .save_plan import Entry, Holding, Plan

if TYPE_CHECKING:
    from .._native import _Input

_background: "weakref.WeakKeyDictionary[Any, Team]" = weakref.WeakKeyDictionary()


def _take_stock(state: Mapping[str, Any]) -> tuple[dict[str, torch.Tensor], dict[str, Holding]]:
    tensors, holdings = {}, {}
    for name, tensor in state.items():
        if not isinstance(name, str) or not isinstance(tensor, torch.Tensor):
            raise TypeError(
                f"a group saves PyTorch tensors by name, and {name!r} is a {type(tensor).__name__}"
            )
        local, box = boxes.local_part(name, tensor)
        holdings[name] = Holding(code_for(name, local), tuple(tensor.shape), box)
        if local.is_cpu or local.is_cuda or local.is_meta:
            pytorch.require_memory(name, local)
        tensors[name] = local.detach()
    return tensors, holdings


def _declare(entry: Entry) -> "_Input":
    shape = entry.shape
    if entry.code == "F4":
        shape = (*shape[:-1], 2 * (shape[-1] if shape else 1))
    return entry.name, entry.code, shape, 0, None, -1, 0, not entry.is_cast


class _Files:
    """One rank's shards, of which one is open at a time."""

    def __init__(self, paths: list[bytes], entries: list[Entry], options: SaveOptions) -> None:
        self.paths, self.options = paths, options
        self.waiting: dict[int, list[Entry]] = {}
        for entry in entries:
            self.waiting.setdefault(entry.shard, []).append(entry)
        self.writer: _native.ShardWriter | None = None

    def _open(self, shard: int) -> None:
        if self.writer:
            self.writer.close()
        inputs = tuple(map(_declare, self.waiting.pop(shard)))
        try:
            self.writer = _native.open_shard_writer(self.paths[shard], inputs, self.options)
        except FileNotFoundError as cause:
            raise error(f"{cause}; all ranks must share the folder, at one path", OSError) from None

    def put(self, entry: Entry, piece: Piece, tensor: torch.Tensor) -> None:
        if entry.shard in self.waiting:
            self._open(entry.shard)
        first = 0
        for taken, size in zip(piece.box, entry.shape, strict=True):
            first = first * size + taken.start
        kept: list[object] = []
        assert self.writer
        self.writer.put(
            pytorch.describe(entry.name, tensor, kept), first * (2 if entry.code == "F4" else 1)
        )

    def finish(self) -> None:
        for shard in list(self.waiting):  # Those with nothing but empty tensors.
            self._open(shard)
        if self.writer:
            self.writer.close()

    def close(self) -> None:
        self.writer = None


class _Round:
    """The messages of one round, and where the pieces that this rank writes will be."""

    def __init__(self, save: "_Save", number: int, room: bucketing.Room) -> None:
        room.clear()
        self.room = room
        memory = room.take([bucketing.capacity(save.buckets[save.team.rank])], torch.uint8)
        self.receives: list[Message] = []
        self.sends: list[Message] = []
        self.pieces: list[tuple[Piece, torch.Tensor]] = []
        self.strays: list[tuple[torch.Tensor, torch.Tensor]] = []  # They arrive beside their place.
        for writer, buckets in enumerate(save.buckets):
            for piece in buckets[number] if number < len(buckets) else ():
                arrange = self._expect if writer == save.team.rank else self._send
                arrange(save, piece, memory)

    def _send(self, save: "_Save", piece: Piece, memory: torch.Tensor) -> None:
        entry = save.plan.entries[piece.name]
        box = entry.senders.get(save.team.rank)
        if box is None or (common := boxes.overlap(box, piece.box)) is None:
            return
        part = save.tensors[piece.name][common.in_box]
        if not is_plain(part, part.dtype, memory.device):
            copy(packed := self.room.take(part.shape, part.dtype), part)
            part = packed
        self.sends.append((as_bytes(part), entry.writer))

    def _expect(self, save: "_Save", piece: Piece, memory: torch.Tensor) -> None:
        tensor = piece.within(memory)
        for sender, box in save.plan.entries[piece.name].senders.items():
            if (common := boxes.overlap(box, piece.box)) is None:
                continue
            place = tensor[common.in_piece]
            if sender == save.team.rank and place.shape == tensor.shape:
                tensor = save.tensors[piece.name][common.in_box]
            elif sender == save.team.rank:
                copy(place, save.tensors[piece.name][common.in_box])
            elif place.is_contiguous():
                self.receives.append((as_bytes(place), sender))
            else:
                self.strays.append((place, self.room.take(place.shape, place.dtype)))
                self.receives.append((as_bytes(self.strays[-1][1]), sender))
        self.pieces.append((piece, tensor))


class _Save:
    """Every rank makes one inside `Team.together`. Rank 0's options count."""

    def __init__(
        self, team: Team, state: Mapping[str, Any], path: Path, options: SaveOptions
    ) -> None:
        self.team, self.watch = team, options.watch
        if options.engine == "cufile":
            raise ValueError("a group does not save through cuFile")
        # The working folder may change before a background save starts. The library refuses a URL.
        self.path = os.fsdecode(path)
        is_url = "://" in self.path
        self.path = self.path if is_url else os.path.join(os.getcwd(), self.path)
        where = "a URL" if is_url else os.path.realpath(self.path)
        self.tensors, held = _take_stock(state)
        options = options._replace(watch=None)
        seen = team.gather((where, options if team.rank == 0 else None, held))
        for rank, (theirs, *_) in enumerate(seen):
            if theirs != seen[0][0]:
                raise ValueError(f"rank {rank} saves to {theirs}, and rank 0 to {seen[0][0]}")
        self.options: SaveOptions = seen[0][1] or options
        self.plan = Plan(
            [each[2] for each in seen], self.options.dtype, self.options.max_shard_size
        )
        require_same_replicas(team, self.plan, state, where)
        self.buckets = [
            bucketing.deal(
                ((e.name, boxes.whole(e.shape), DTYPES[e.code]) for e in entries),
                bucketing.BUCKET,
            )
            for entries in self.plan.by_writer
        ]

    def take_snapshot(self) -> None:
        """Of a replicated tensor, only its writer needs a copy."""
        originals, self.tensors = self.tensors, {}
        for name, tensor in originals.items():
            if self.team.rank in self.plan.entries[name].senders:
                self.tensors[name] = empty(tensor.shape, tensor.dtype, CPU)
                copy(self.tensors[name], tensor)

    def run(self) -> None:
        team, draft = self.team, None
        try:
            with team.together():
                if team.rank == 0:
                    draft = _native.open_draft(self.path, (), self.options, self.plan.shard_count)
                paths = team.gather(draft.paths() if draft else [])[0]
                files = _Files(paths, self.plan.by_writer[team.rank], self.options)
                if not self.plan.entries and draft:
                    files.waiting[0] = []
                with closing(files):
                    self._write(files)
                    files.finish()
                team.agree()
                if draft:
                    draft.commit()
        finally:
            self.tensors = {}
            if draft:
                draft.discard()

    def _write(self, files: _Files) -> None:
        team, own = self.team, self.buckets[self.team.rank]
        wire = team.choose_wire(any(tensor.is_cuda for tensor in self.tensors.values()))
        # A bucket, its strays, and what is sent.
        size = 3 * max(map(bucketing.capacity, self.buckets))
        rooms = [bucketing.Room(size, wire) for _ in range(2)]
        done, total = 0, sum(piece.end - piece.offset for each in own for piece in each)

        def store(arrived: _Round) -> None:
            nonlocal done
            for place, stray in arrived.strays:
                copy(place, stray)
            for piece, tensor in arrived.pieces:
                files.put(self.plan.entries[piece.name], piece, tensor)
                done += piece.end - piece.offset
            if self.watch:
                self.watch(done, total)

        last = None
        for number in range(max(map(len, self.buckets))):
            coming = _Round(self, number, rooms[number % 2])
            with team.exchanging():
                works = team.post(coming.receives, coming.sends)
                with team.putting_off():
                    if last:
                        store(last)
                for work in works:
                    work.wait()
            last = coming
        if last:
            store(last)


Arguments = Callable[[], tuple[Mapping[str, Any], Path, SaveOptions]]


def save(group: Any, arguments: Arguments) -> None:
    with Team(group).together() as team:
        prepared = _Save(team, *arguments())
    prepared.run()


def snapshot(group: Any, arguments: Arguments) -> Callable[[], None]:
    """Return the rest of the save, which talks on connections that training does not use."""
    team = Team(group)
    pending_saves.await_group(group)
    # The connections are kept only after a success, since a timeout closes them for good.
    kept = _background.pop(group, None)
    if team.reduce([kept is None], ReduceOp.MAX)[0]:
        kept = None
    background = kept or team.beside()
    with background.together():
        prepared = _Save(background, *arguments())
        prepared.take_snapshot()

    def finish() -> None:
        prepared.run()
        _background[group] = background

    return finish
