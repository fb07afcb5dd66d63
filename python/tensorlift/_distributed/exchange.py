"""Reading once what several ranks want.

Where the ranks want different rows of a tensor, each reads its own and nothing is sent. The other
tensors are divided among buckets, which the ranks read in turn. In a round, each rank sends one
bucket while the library reads its next: it broadcasts what many want, and sends each other rank
its part of what they divide among them.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed import ReduceOp

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._frameworks import boxes, bucketing, pytorch
from .._frameworks.boxes import Box
from .._frameworks.bucketing import Piece
from .._frameworks.cuda import Destination
from .._frameworks.registry import gpu_options_of
from .._frameworks.torch_dtypes import CODES, DTYPES, layout_of
from .._frameworks.torch_memory import as_bytes, copy_bits, empty, is_sendable
from .._into.conversions import warn_of_losses
from .communicator import Communicator, Message
from .same_model import require_same_model

_CODES = tuple(DTYPES)
_MIN_BUCKET_SIZE = 4096
_NO_VALUE = 2**62
Target = torch.Tensor | list[tuple[Box, torch.Tensor]]
"""Memory for all that a rank wants of a tensor, or for several boxes inside a step-free one."""
_TargetFor = Callable[[str], Target]


def _shape_of(entry: "_native.Entry") -> tuple[int, ...]:
    return layout_of(*entry[:3])[1]


def _box_of(entry: "_native.Entry", want: Selection | None) -> Box | None:
    """Return None for what the rank is left to read alone: nothing, or parts of bytes."""
    _, code, shape, *_ = entry
    if want is None or code not in DTYPES:
        return None
    if code == "F4" and (shape[-1] % 2 or any(each[0] == len(shape) - 1 for each in want.slices)):
        return None
    box = boxes.from_slices(_shape_of(entry), want.slices)
    return box if boxes.count(box) else None


def _find_shared(
    comm: Communicator,
    entries: "Mapping[str, _native.Entry]",
    own_boxes: Mapping[str, Box],
    wants: Mapping[str, Selection],
) -> list[tuple[str, Box, torch.dtype]]:
    """Return the rows of each tensor that would be read twice, and the dtype to send them in."""
    bounds, rows = [], []
    for name in entries:
        if name not in own_boxes:
            bounds += [_NO_VALUE] * 4
            rows.append(0)
            continue
        taken = own_boxes[name][0] if own_boxes[name] else range(1)
        first, end = min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1
        code = _CODES.index(wants[name].code)
        bounds += [first, -end, code, -code]
        rows.append(end - first)
    bounds, rows = comm.all_reduce(bounds, ReduceOp.MIN), comm.all_reduce(rows, ReduceOp.SUM)
    shared = []
    for at, entry in enumerate(entries.values()):
        first, negative_end, code, negative_code = bounds[4 * at : 4 * at + 4]
        if rows[at] == 0 or rows[at] <= -negative_end - first:
            continue
        stored, cast = DTYPES[entry[1]], DTYPES[_CODES[code]]
        is_cast_first = code == -negative_code and cast.itemsize <= stored.itemsize
        box = boxes.whole(_shape_of(entry))
        box = box and (range(first, -negative_end), *box[1:])
        shared.append((entry[0], box, cast if is_cast_first else stored))
    return shared


def _find_divided(
    comm: Communicator, shared: list[tuple[str, Box, torch.dtype]], own_boxes: Mapping[str, Box]
) -> dict[str, dict[int, Box]]:
    """Return each rank's box of the tensors whose parts add up to less than twice the whole."""
    own = [boxes.count(own_boxes[name]) if name in own_boxes else 0 for name, *_ in shared]
    totals = zip(shared, comm.all_reduce(own, ReduceOp.SUM), strict=True)
    names = [name for (name, box, _), total in totals if total < 2 * boxes.count(box)]
    seen = comm.all_gather([own_boxes.get(name) for name in names]) if names else []
    return {
        name: {rank: box for rank, theirs in enumerate(seen) if (box := theirs[at]) is not None}
        for at, name in enumerate(names)
    }


class Exchange:
    """Every rank makes one inside `Communicator.sharing_errors`, and must call `finish`."""

    def __init__(
        self,
        comm: Communicator,
        job: ReadJob,
        wants: Mapping[str, Selection],
        prefers_gpu: bool,
        budget: int = _NO_VALUE,
    ) -> None:
        """`wants` has the codes that the tensors have after any cast."""
        self._comm, self._opened, self._entries = comm, job.opened, job.entries
        require_same_model(comm, job)
        own_boxes = {
            name: box
            for name, entry in self._entries.items()
            if (box := _box_of(entry, wants.get(name))) is not None
        }
        shared = _find_shared(comm, self._entries, own_boxes, wants)
        self.boxes = {name: own_boxes[name] for name, *_ in shared if name in own_boxes}
        """What this rank gets from the exchange. It reads the rest alone."""

        self._divided = _find_divided(comm, shared, own_boxes)
        budget = comm.all_reduce([budget], ReduceOp.MIN)[0]
        # Half of it is for a round, three buffers, the scratch memory, and what is read ahead.
        bucket_size = min(bucketing.BUCKET_SIZE, budget // 2 // (comm.size + 9))
        bucket_size = max(bucket_size, _MIN_BUCKET_SIZE)
        total = sum(boxes.count(box) * dtype.itemsize for _, box, dtype in shared)
        bucket_count = max(math.ceil(total / bucket_size / comm.size), 1) * comm.size
        self._buckets = bucketing.fill_buckets(
            shared, max(math.ceil(total / bucket_count), _MIN_BUCKET_SIZE)
        )
        self._buckets_needed = self._schedule()
        self._sent = 0
        self._targets: dict[str, Target] = {}

        device = comm.choose_device(prefers_gpu)
        size = bucketing.capacity(self._buckets)
        self._own, *self._others = (empty([size], torch.uint8, device) for _ in range(3))
        self._scratch = bucketing.Scratch(3 * size, device)
        gpu = Destination(device.index) if device.type == "cuda" else None
        self._receive = gpu or pytorch.receive
        options: Any = {**job.read_options, **gpu_options_of(gpu), "budget": 3 * bucket_size}
        requests = tuple(
            self._request(piece) for each in self._buckets[comm.rank :: comm.size] for piece in each
        )
        self._pieces = _native.open_stream(job.opened, requests=requests, **options)
        self._piece_count = len(requests)

    def _schedule(self) -> dict[str, int]:
        """Return how many buckets pass before each name is complete, with all that precede it."""
        last = {piece.name: at + 1 for at, each in enumerate(self._buckets) for piece in each}
        needed, count = {}, 0
        for name in self._entries:
            needed[name] = count = last.get(name, count)
        return needed

    def _request(self, piece: Piece) -> "tuple[str, _native.Slices, str | None]":
        entry, code = self._entries[piece.name], CODES[piece.dtype]
        slices = boxes.as_slices(piece.box, _shape_of(entry), code)
        return piece.name, slices, None if code == entry[1] else code

    def take(self, name: str, target_for: _TargetFor) -> Any:
        """Go on until this name is complete. Return its target, if it is one of `boxes`.

        A round falls between the same two names on every rank, whoever wants what of them.
        """
        while self._sent < self._buckets_needed[name]:
            self._run_round(target_for)
        return self._targets.pop(name, None)

    def finish(self, target_for: _TargetFor) -> None:
        while self._sent < len(self._buckets):
            self._run_round(target_for)

    def is_verified(self) -> bool:
        return self._pieces.verified() == self._piece_count

    def _run_round(self, target_for: _TargetFor) -> None:
        comm = self._comm
        buckets = self._buckets[self._sent : self._sent + comm.size]
        self._sent += len(buckets)
        self._scratch.clear()
        common = {
            rank: bucketing.repack(piece for piece in pieces if piece.name not in self._divided)
            for rank, pieces in enumerate(buckets)
        }
        sends = self._read(buckets, common.get(comm.rank, []), target_for)
        receives, staged = self._expect(buckets, target_for)
        with comm.collectives():
            works = comm.start_transfers(receives, sends)
            self._broadcast([(rank, each) for rank, each in common.items() if each], target_for)
            for work in works:
                work.wait()
        for piece, part in staged:
            self._store(piece, part, target_for, is_own_part=True)

    def _read(
        self, buckets: list[list[Piece]], common: list[Piece], target_for: _TargetFor
    ) -> list[Message]:
        """Take this rank's bucket from the library. Return the parts of it that others are sent."""
        own, slots, sends = self._comm.rank, iter(common), []
        for piece in buckets[own] if own < len(buckets) else ():
            tensor = self._receive(next(self._pieces))
            if piece.name not in self._divided:
                copy_bits(next(slots).within(self._own), tensor)
                continue
            self._store(piece, tensor, target_for)
            for rank, box in self._divided[piece.name].items():
                if rank != own and (part := boxes.overlap(box, piece.box)):
                    source = tensor[part.in_piece]
                    copy_bits(packed := self._scratch.take(source.shape, source.dtype), source)
                    sends.append((as_bytes(packed), rank))
        return sends

    def _expect(
        self, buckets: list[list[Piece]], target_for: _TargetFor
    ) -> tuple[list[Message], list[tuple[Piece, torch.Tensor]]]:
        """Return where the parts from the other ranks land, and the copies that then remain."""
        receives, staged = [], []
        for rank, pieces in enumerate(buckets):
            for piece in pieces if rank != self._comm.rank else ():
                part = piece.name in self._divided and self._part_of(piece)
                if not part:
                    continue
                target = self._target_of(piece.name, target_for)
                own = target[part.in_box] if isinstance(target, torch.Tensor) else None
                device = self._own.device
                if own is None or part.backwards or not is_sendable(own, piece.dtype, device):
                    own = self._scratch.take(part.shape, piece.dtype)
                    staged.append((piece, own))
                receives.append((as_bytes(own), rank))
        return receives, staged

    def _broadcast(self, buckets: list[tuple[int, list[Piece]]], target_for: _TargetFor) -> None:
        """Each bucket is on its way while the one before it is copied out."""
        comm = self._comm

        def start(at: int) -> tuple[torch.Tensor, Any]:
            rank, pieces = buckets[at]
            memory = (self._own if rank == comm.rank else self._others[at % 2])[: pieces[-1].end]
            return memory, comm.broadcast(memory, rank)

        pending = start(0) if buckets else None
        for at, (_, pieces) in enumerate(buckets):
            assert pending
            memory, work = pending
            work.wait()
            pending = start(at + 1) if at + 1 < len(buckets) else None
            with comm.deferring_errors():
                for piece in pieces:
                    self._store(piece, piece.within(memory), target_for)

    def _part_of(self, piece: Piece) -> boxes.Overlap | None:
        """Return this rank's part of a piece, if it has one."""
        box = self.boxes.get(piece.name)
        return None if box is None else boxes.overlap(box, piece.box)

    def _target_of(self, name: str, target_for: _TargetFor) -> Target:
        if name not in self._targets:
            self._targets[name] = target_for(name)
        target = self._targets[name]
        return target if isinstance(target, list) else target.view(boxes.shape_of(self.boxes[name]))

    def _store(
        self, piece: Piece, tensor: torch.Tensor, target_for: _TargetFor, is_own_part: bool = False
    ) -> None:
        """`tensor` has the whole piece, or just this rank's part of it."""
        if not (part := self._part_of(piece)):
            return
        source = tensor if is_own_part else tensor[part.in_piece]
        target = self._target_of(piece.name, target_for)
        if isinstance(target, torch.Tensor):
            self._copy(piece.name, target[part.in_box], source, part.backwards)
            return
        own = boxes.select(piece.box, part.in_piece)
        for box, each in target:
            if met := boxes.overlap(box, own):
                self._copy(piece.name, each[met.in_box], source[met.in_piece], met.backwards)

    def _copy(
        self, name: str, target: torch.Tensor, source: torch.Tensor, backwards: list[int]
    ) -> None:
        warn_of_losses(self._opened, name, source, target)
        copy_bits(target, source, backwards)
