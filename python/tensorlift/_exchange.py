"""Reading once what several ranks want.

Where the ranks want different rows of a tensor, each reads its own and nothing is sent. The other
tensors are dealt into buckets, and the buckets to the ranks in turn. In a round, each rank
broadcasts one while the library reads its next, and every rank keeps what it wants of each.
"""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch.distributed import ReduceOp

from . import _boxes, _native, _torch
from ._boxes import BUCKET, Box, Piece
from ._cuda import Destination
from ._errors import error
from ._index import FLATTENED
from ._load import PLAINLY, Reading
from ._team import Team

if TYPE_CHECKING:
    from ._native import _Entry, _Slices

_CODES = tuple(_torch.DTYPES)
_SAMPLES = 16
_SAMPLE_ELEMENTS = 32
_LEAST_BUCKET = 4096
_NONE = 2**62


class Want(NamedTuple):
    slices: "_Slices"
    code: str  # After any cast.


def _entries(opened: _native.Model) -> "dict[str, _Entry]":
    return {entry[0]: entry for entry in map(opened.find, opened.names()) if entry}


def _sample(opened: _native.Model, entries: "Mapping[str, _Entry]") -> bytes:
    """Two checkpoints of one model have the same headers, so this reads a few values too."""
    large = [each for each in entries.values() if math.prod(each[2]) >= 128 * _SAMPLE_ELEMENTS]
    chosen = {entry[3]: entry for entry in large}.values()
    requests = tuple(
        (name, ((FLATTENED, start, start + _SAMPLE_ELEMENTS, 1),))
        for name, _, shape, *_ in [*_thin(large), *_thin(list(chosen))]
        or _thin([*entries.values()])
        for start in [math.prod(shape) // 16 * 8]
    )
    return b"".join(map(bytes, _native.load(opened, PLAINLY.options(requests))[0]))


def _thin(entries: "list[_Entry]") -> "list[_Entry]":
    return entries[:: len(entries) // _SAMPLES + 1]


def _require_same_model(team: Team, opened: _native.Model, entries: "Mapping[str, _Entry]") -> None:
    headers = repr((list(entries.values()), sorted((opened.metadata() or {}).items()))).encode()
    values = _sample(opened, entries) if team.size > 1 else b""
    seen = team.gather((opened.path(), *(hashlib.sha256(x).digest() for x in (headers, values))))
    for rank, (path, *digests) in enumerate(seen):
        if digests != list(seen[0][1:]):
            what = "values" if digests[0] == seen[0][1] else "names, shapes, dtypes or metadata"
            raise error(
                f"the ranks do not see the same model: {path} on rank {rank} has other {what} "
                f"than {seen[0][0]} on rank 0"
            )


def _shape_of(entry: "_Entry") -> tuple[int, ...]:
    return _torch.layout_of(*entry[:3])[1]


def _box_of(entry: "_Entry", want: Want | None) -> Box | None:
    """Return None for what the rank is left to read alone: nothing, or parts of bytes."""
    _, code, shape, *_ = entry
    if want is None or code not in _torch.DTYPES:
        return None
    if code == "F4" and (shape[-1] % 2 or any(cut[0] == len(shape) - 1 for cut in want.slices)):
        return None
    box = list(_boxes.whole(_shape_of(entry)))
    for dimension, *bounds in want.slices:
        box[dimension] = box[dimension][slice(*bounds)]
    return tuple(box) if _boxes.count(tuple(box)) else None


def _find_shared(
    team: Team, entries: "Mapping[str, _Entry]", boxes: Mapping[str, Box], wants: Mapping[str, Want]
) -> list[tuple[str, Box, torch.dtype]]:
    """Return the rows of each tensor that would be read twice, and the dtype to send them in."""
    bounds, rows = [], []
    for name in entries:
        if name not in boxes:
            bounds += [_NONE] * 4
            rows.append(0)
            continue
        taken = boxes[name][0] if boxes[name] else range(1)
        first, end = min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1
        code = _CODES.index(wants[name].code)
        bounds += [first, -end, code, -code]
        rows.append(end - first)
    bounds, rows = team.reduce(bounds, ReduceOp.MIN), team.reduce(rows, ReduceOp.SUM)
    shared = []
    for at, entry in enumerate(entries.values()):
        first, negative_end, code, negative_code = bounds[4 * at : 4 * at + 4]
        if rows[at] == 0 or rows[at] <= -negative_end - first:
            continue
        stored, cast = _torch.DTYPES[entry[1]], _torch.DTYPES[_CODES[code]]
        is_cast_first = code == -negative_code and cast.itemsize <= stored.itemsize
        box = _boxes.whole(_shape_of(entry))
        box = box and (range(first, -negative_end), *box[1:])
        shared.append((entry[0], box, cast if is_cast_first else stored))
    return shared


class Exchange:
    """Every rank makes one, inside `Team.together`, and takes it to its end."""

    def __init__(
        self,
        team: Team,
        opened: _native.Model,
        wants: Mapping[str, Want],
        reading: Reading,
        prefers_gpu: bool,
        budget: int = _NONE,
    ) -> None:
        self._team, self._entries = team, _entries(opened)
        _require_same_model(team, opened, self._entries)
        boxes = {
            name: box
            for name, entry in self._entries.items()
            if (box := _box_of(entry, wants.get(name))) is not None
        }
        shared = _find_shared(team, self._entries, boxes, wants)
        self.boxes = {name: boxes[name] for name, *_ in shared if name in boxes}
        """What this rank gets from the exchange. It reads the rest alone."""

        budget = team.reduce([budget], ReduceOp.MIN)[0]
        most = max(min(BUCKET, budget // 2 // team.size), _LEAST_BUCKET)
        total = sum(_boxes.count(box) * dtype.itemsize for _, box, dtype in shared)
        turns = max(math.ceil(total / most / team.size), 1) * team.size
        self._buckets = _boxes.deal(shared, max(math.ceil(total / turns), _LEAST_BUCKET))
        self._due = self._schedule()
        self._sent = 0
        self._targets: dict[str, torch.Tensor] = {}

        wire = team.choose_wire(prefers_gpu)
        size = _boxes.capacity(self._buckets)
        self._own, *self._others = (_boxes.empty([size], torch.uint8, wire) for _ in range(3))
        gpu = Destination(wire.index) if wire.type == "cuda" else None
        self._receive = gpu or _torch.receive
        requests = tuple(
            self._request(piece) for each in self._buckets[team.rank :: team.size] for piece in each
        )
        options = reading.options(requests, budget=3 * most, place=gpu and gpu.place)
        self._pieces = _native.open_stream(opened, options)
        self._piece_count = len(requests)

    def _schedule(self) -> dict[str, int]:
        """Return how many buckets pass before each name is complete, with all that precede it."""
        last = {piece.name: at + 1 for at, each in enumerate(self._buckets) for piece in each}
        due, count = {}, 0
        for name in self._entries:
            due[name] = count = last.get(name, count)
        return due

    def _request(self, piece: Piece) -> "tuple[str, _Slices, str | None]":
        entry, code = self._entries[piece.name], _torch.CODES[piece.dtype]
        slices = _boxes.as_slices(piece.box, _shape_of(entry), code)
        return piece.name, slices, None if code == entry[1] else code

    def take(self, name: str, target_for: Callable[[str], torch.Tensor]) -> torch.Tensor | None:
        """Go on until this name is complete. Return its target, if it is one of `boxes`.

        A round falls between the same two names on every rank, whoever wants what of them.
        """
        while self._sent < self._due[name]:
            self._run_round(target_for)
        return self._targets.pop(name, None)

    def finish(self, target_for: Callable[[str], torch.Tensor]) -> None:
        while self._sent < len(self._buckets):
            self._run_round(target_for)

    def is_verified(self) -> bool:
        return self._pieces.verified() == self._piece_count

    def _run_round(self, target_for: Callable[[str], torch.Tensor]) -> None:
        team = self._team
        buckets = self._buckets[self._sent : self._sent + team.size]
        self._sent += len(buckets)
        for piece in buckets[team.rank] if team.rank < len(buckets) else ():
            _boxes.copy(piece.within(self._own), self._receive(next(self._pieces)))

        def memory_for(rank: int) -> torch.Tensor:
            memory = self._own if rank == team.rank else self._others[rank % 2]
            return memory[: buckets[rank][-1].end]

        with team.exchanging():
            work = team.broadcast(memory_for(0), 0)
            for rank, pieces in enumerate(buckets):
                work.wait()
                if rank + 1 < len(buckets):
                    work = team.broadcast(memory_for(rank + 1), rank + 1)
                with team.putting_off():
                    self._keep(pieces, memory_for(rank), target_for)

    def _keep(
        self, pieces: list[Piece], memory: torch.Tensor, target_for: Callable[[str], torch.Tensor]
    ) -> None:
        for piece in pieces:
            box = self.boxes.get(piece.name)
            if box is None or (common := _boxes.overlap(box, piece.box)) is None:
                continue
            if piece.name not in self._targets:
                self._targets[piece.name] = target_for(piece.name)
            target = self._targets[piece.name].view(_boxes.shape_of(box))
            source = piece.within(memory)[common.in_piece]
            _boxes.copy(target[common.in_box], source, common.backwards)
