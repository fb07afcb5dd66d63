"""Making sure that the ranks of a group have the same values in the plain tensors they save."""

import zlib
from collections.abc import Mapping

import torch
from torch.distributed import ReduceOp

from .._errors import error
from .._frameworks import boxes
from .._frameworks.torch_memory import as_integers
from .._into.mismatches import abridged
from .communicator import Communicator
from .save_plan import Plan

_PIECE = 1 << 20  # Elements
_COLUMNS = 16_411  # A prime, so that the columns follow no dimension of a tensor.
_NO_VALUE = 2**62


def checksum_of(tensor: torch.Tensor, crc: int = 0) -> int:
    for piece in torch.split(as_integers(tensor.detach()).reshape(-1), _PIECE):
        if content := bytearray(piece.nbytes):
            torch.frombuffer(content, dtype=piece.dtype).copy_(piece)
            crc = zlib.crc32(content, crc)
    return crc


def quick_checksum_of(tensor: torch.Tensor) -> int:
    """A large tensor is summed by columns on its own device, so that little of it is copied."""
    bits = as_integers(tensor.detach()).reshape(-1)
    if len(bits) <= _PIECE:
        return checksum_of(bits)
    end = len(bits) // _COLUMNS * _COLUMNS
    sums = bits[:end].view(-1, _COLUMNS).sum(0, dtype=bits.dtype)
    return checksum_of(bits[end:], checksum_of(sums))


def require_same_replicas(
    comm: Communicator, plan: Plan, state: Mapping[str, torch.Tensor], path: str
) -> None:
    """Only one rank's copy of such a tensor is written, so the others' values would be lost."""
    names = [
        name
        for name, entry in plan.entries.items()
        if len(entry.ranks_by_box.get(boxes.whole(entry.shape), ())) > 1
    ]
    sums = {
        name: quick_checksum_of(state[name])
        for name in names
        if name in state and not boxes.is_distributed(state[name])
    }
    bounds = [
        sign * sums[name] if name in sums else _NO_VALUE for name in names for sign in (1, -1)
    ]
    bounds = comm.all_reduce(bounds, ReduceOp.MIN)
    differing = [name for at, name in enumerate(names) if bounds[2 * at] < -bounds[2 * at + 1]]
    if not differing:
        return
    seen = comm.all_gather(sums.get(differing[0]))
    first, *others = (rank for rank, theirs in enumerate(seen) if theirs is not None)
    ranks = [f"rank {rank}" for rank in others if seen[rank] != seen[first]]
    also = f" (so do {abridged(list(map(repr, differing[1:])))})" if differing[1:] else ""
    raise error(
        f"{path}: tensor {differing[0]!r} differs between rank {first} and {abridged(ranks)}"
        f"{also}; only one copy would be saved, so give each rank's a name of its own, pass "
        "it on one rank only, or in a state mark it with tensorlift.PerRank",
        ValueError,
    )
