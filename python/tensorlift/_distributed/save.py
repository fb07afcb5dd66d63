"""`save` and `save_async` for the ranks of a group.

Each tensor has one writer, and each writer files of its own. In a round, every writer is sent the
parts of its next bucket while it writes the last. Rank 0 commits.
"""

import math
import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import torch
from torch.distributed import ReduceOp

from .. import _native
from .._core import pending_saves
from .._core.arguments import Path
from .._core.dtypes import header_shape
from .._core.snapshot import Snapshot
from .._errors import error
from .._frameworks import boxes, bucketing, pytorch
from .._frameworks.bucketing import Piece
from .._frameworks.torch_dtypes import DTYPES, code_for
from .._frameworks.torch_memory import as_bytes, copy_bits, is_sendable
from .communicator import Communicator, Message
from .replicas import require_same_replicas
from .save_plan import Entry, LocalPart, Plan

_ALIGNMENT = 64
_background: "weakref.WeakKeyDictionary[Any, Communicator]" = weakref.WeakKeyDictionary()


def _find_local_parts(
    state: Mapping[str, Any],
) -> tuple[dict[str, torch.Tensor], dict[str, LocalPart]]:
    tensors, local_parts = {}, {}
    for name, tensor in state.items():
        if not isinstance(name, str) or not isinstance(tensor, torch.Tensor | boxes.PlacedTensor):
            raise TypeError(
                f"a group saves PyTorch tensors by name, and {name!r} is a {type(tensor).__name__}"
            )
        local, box = boxes.local_part(name, tensor)
        local_parts[name] = LocalPart(code_for(name, local), tuple(tensor.shape), box)
        if local.is_cpu or local.is_cuda or local.is_meta:
            pytorch.require_memory(name, local)
        tensors[name] = local.detach()
    return tensors, local_parts


def _shown_url(url: str) -> str:
    """A bucket's has no secrets. Any other may, and is refused."""
    return url if url.lower().startswith(("s3://", "gs://")) else "a URL"


def _declare(entry: Entry) -> "_native.Input":
    shape = header_shape(entry.code, entry.shape)
    return entry.name, entry.code, shape, 0, None, -1, 0, not entry.is_cast


class _ShardFiles:
    """One rank's shards, of which one is open at a time."""

    def __init__(
        self, paths: list[bytes], entries: list[Entry], options: "_native.SaveOptions"
    ) -> None:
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
            self.writer = _native.open_shard_writer(self.paths[shard], inputs, **self.options)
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

    def __init__(self, save: "_Save", number: int, scratch: bucketing.Scratch) -> None:
        scratch.clear()
        self.scratch = scratch
        memory = scratch.take([bucketing.capacity(save.buckets[save.comm.rank])], torch.uint8)
        self.receives: list[Message] = []
        self.sends: list[Message] = []
        self.pieces: list[tuple[Piece, torch.Tensor]] = []
        self.staged: list[tuple[torch.Tensor, torch.Tensor]] = []  # Each target, and its copy.
        for writer, buckets in enumerate(save.buckets):
            for piece in buckets[number] if number < len(buckets) else ():
                arrange = self._expect if writer == save.comm.rank else self._send
                arrange(save, piece, memory)

    def _send(self, save: "_Save", piece: Piece, memory: torch.Tensor) -> None:
        entry = save.plan.entries[piece.name]
        box = entry.senders.get(save.comm.rank)
        if box is None or (common := boxes.overlap(box, piece.box)) is None:
            return
        part = save.tensors[piece.name][common.in_box]
        if not is_sendable(part, part.dtype, memory.device):
            copy_bits(packed := self.scratch.take(part.shape, part.dtype), part)
            part = packed
        self.sends.append((as_bytes(part), entry.writer))

    def _expect(self, save: "_Save", piece: Piece, memory: torch.Tensor) -> None:
        tensor = piece.within(memory)
        for sender, box in save.plan.entries[piece.name].senders.items():
            if (common := boxes.overlap(box, piece.box)) is None:
                continue
            target = tensor[common.in_piece]
            if sender == save.comm.rank and target.shape == tensor.shape:
                tensor = save.tensors[piece.name][common.in_box]
            elif sender == save.comm.rank:
                copy_bits(target, save.tensors[piece.name][common.in_box])
            elif target.is_contiguous():
                self.receives.append((as_bytes(target), sender))
            else:
                self.staged.append((target, self.scratch.take(target.shape, target.dtype)))
                self.receives.append((as_bytes(self.staged[-1][1]), sender))
        self.pieces.append((piece, tensor))


class _Save:
    """Every rank makes one inside `Communicator.sharing_errors`. All use rank 0's options."""

    def __init__(
        self,
        comm: Communicator,
        state: Mapping[str, Any],
        path: Path,
        options: "_native.SaveOptions",
    ) -> None:
        self.comm, self.on_progress = comm, options["progress"]
        if options["engine"] == "cufile":
            raise ValueError("a group does not save through cuFile")
        self.path = os.fsdecode(path)
        where = os.path.realpath(self.path) if "://" not in self.path else _shown_url(self.path)
        self.draft: _native.Draft | None = None
        self.failure: Exception | None = None
        self.tensors, parts = _find_local_parts(state)
        options = {**options, "progress": None}
        seen = comm.all_gather((where, options if comm.rank == 0 else None, parts))
        for rank, (theirs, *_) in enumerate(seen):
            if theirs != seen[0][0]:
                raise ValueError(f"rank {rank} saves to {theirs}, and rank 0 to {seen[0][0]}")
        self.options: _native.SaveOptions = seen[0][1] or options
        self.plan = Plan(
            [each[2] for each in seen], self.options["dtype"], self.options["max_shard_size"]
        )
        require_same_replicas(comm, self.plan, state, where)
        self.buckets = [
            bucketing.fill_buckets(
                ((e.name, boxes.whole(e.shape), DTYPES[e.code]) for e in entries),
                bucketing.BUCKET_SIZE,
            )
            for entries in self.plan.by_writer
        ]

    def take_snapshot(self, snapshot: Snapshot | None) -> None:
        """Of a replicated tensor, only its writer needs a copy."""
        entries, rank = self.plan.entries, self.comm.rank
        own = {name: each for name, each in self.tensors.items() if rank in entries[name].senders}
        sizes = {
            name: math.ceil(each.nbytes / _ALIGNMENT) * _ALIGNMENT for name, each in own.items()
        }
        gpu = max(map(pytorch.gpu_of, own.values()), default=-1)
        size = sum(sizes.values()) + 1
        memory = snapshot.reserve(size, gpu) if snapshot else _native.allocate_snapshot(size, -1)
        free, self.tensors = pytorch.receive(memory), {}
        for name, tensor in own.items():
            self.tensors[name] = free[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            copy_bits(self.tensors[name], tensor)
            free = free[sizes[name] :]

    def open_draft(self) -> None:
        """It runs on the caller's thread, which gets the warnings and may then change folders.

        `run` raises a failure, so that the future of a background save has it.
        """
        self.comm.check_errors()
        try:
            if self.comm.rank == 0:
                count = self.plan.shard_count
                self.draft = _native.open_draft(self.path, shard_count=count, **self.options)
        except Exception as failure:
            self.failure = failure

    def run(self) -> None:
        comm, draft = self.comm, self.draft
        try:
            with comm.sharing_errors():
                if self.failure:
                    raise self.failure
                paths = [draft.path(at) for at in range(self.plan.shard_count)] if draft else []
                paths = comm.all_gather(paths)[0]
                files = _ShardFiles(paths, self.plan.by_writer[comm.rank], self.options)
                if not self.plan.entries and draft:
                    files.waiting[0] = []
                with closing(files):
                    self._write(files)
                    files.finish()
                comm.check_errors()
                if draft:
                    draft.commit()
        finally:
            self.tensors = {}
            if draft:
                draft.discard()

    def _write(self, files: _ShardFiles) -> None:
        comm, own = self.comm, self.buckets[self.comm.rank]
        device = comm.choose_device(any(tensor.is_cuda for tensor in self.tensors.values()))
        # The scratch memory holds a bucket, its staged copies, and what is sent.
        size = 3 * max(map(bucketing.capacity, self.buckets))
        scratches = [bucketing.Scratch(size, device) for _ in range(2)]
        done, total = 0, sum(piece.end - piece.offset for each in own for piece in each)

        def store(arrived: _Round) -> None:
            nonlocal done
            for target, copied in arrived.staged:
                copy_bits(target, copied)
            for piece, tensor in arrived.pieces:
                files.put(self.plan.entries[piece.name], piece, tensor)
                done += piece.end - piece.offset
            if self.on_progress:
                self.on_progress(done, total)

        last = None
        for number in range(max(map(len, self.buckets))):
            coming = _Round(self, number, scratches[number % 2])
            with comm.collectives():
                works = comm.start_transfers(coming.receives, coming.sends)
                with comm.deferring_errors():
                    if last:
                        store(last)
                for work in works:
                    work.wait()
            last = coming
        if last:
            store(last)


Arguments = Callable[[], tuple[Mapping[str, Any], Path, "_native.SaveOptions"]]


def save(group: Any, arguments: Arguments) -> None:
    save_on(Communicator(group), arguments)


def save_on(comm: Communicator, arguments: Arguments) -> None:
    with comm.sharing_errors():
        prepared = _Save(comm, *arguments())
        prepared.open_draft()
    prepared.run()


def take_snapshot(
    group: Any, arguments: Arguments, snapshot: Snapshot | None, then: Callable[[], None] | None
) -> Callable[[], None]:
    """Return the rest of the save, which runs on connections that training does not use."""
    comm = Communicator(group)
    pending_saves.await_group(group)
    # The connections are kept only after a success, since a timeout closes them for good.
    kept = _background.pop(group, None)
    if comm.all_reduce([kept is None], ReduceOp.MAX)[0]:
        kept = None
    background = kept or comm.duplicate()
    with background.sharing_errors():
        prepared = _Save(background, *arguments())
        prepared.take_snapshot(snapshot)
        prepared.open_draft()

    def finish() -> None:
        prepared.run()
        if then:
            with background.sharing_errors():
                then()
        _background[group] = background

    return finish
