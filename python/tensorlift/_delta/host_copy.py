"""A publisher's copy of its share of what it last published."""

import ctypes
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _native
from . import shards
from .shards import Shard

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator


def own_share(all_shards: Mapping[str, Shard], comm: "Communicator") -> dict[str, Shard]:
    """Of the ranks that have one box of a tensor, just one keeps and compares it."""
    from .._distributed.save_plan import LocalPart, Plan

    parts = {name: LocalPart(*shard[1:4]) for name, shard in all_shards.items()}
    plan = Plan(comm.all_gather(parts), None, _native.usual_shard_size)
    own = {name: x for name, x in all_shards.items() if comm.rank in plan.entries[name].senders}
    empty = (each for each in plan.entries.values() if not each.senders and comm.rank == 0)
    return own | {each.name: shards.whole(each.name, each.code, each.shape) for each in empty}


def _allocate(shard: Shard) -> Shard:
    sizes = tuple(map(len, shard.box))
    return shard._replace(value=_native.allocate_tensor(shard.name, shard.code, sizes))


def _part(held: Shard) -> "_native.Part":
    return held.part(_native.address_of(held.value))


class HostCopy:
    def __init__(self) -> None:
        self._held: dict[str, Shard] = {}

    def can_compare(self, new: Mapping[str, Shard], is_for_group: bool) -> bool:
        """In a group, any change of the tensors may move boxes from one rank to another."""
        layouts = ({each[:4] for each in some.values()} for some in (self._held, new))
        return not is_for_group or next(layouts) == next(layouts)

    def load(self, opened: _native.Model, wanted: Iterable[Shard] | None) -> None:
        """Take these boxes of a published version, or else all of it."""
        if wanted is None:
            entries = filter(None, map(opened.find, opened.names()))
            wanted = (shards.whole(*entry[:3]) for entry in entries)
        self._held = {}
        held = {each.name: _allocate(each) for each in wanted}
        requests = tuple(
            (each.name, each.slices, None, _native.address_of(each.value), each.size, -1, 0)
            for each in held.values()
            if each.size
        )
        _native.load(opened, requests=requests, verify=True)
        self._held = held

    def take(self, new: Mapping[str, Shard], writer: _native.DeltaWriter | None) -> None:
        """Become a copy of these. A writer gets what differs, and copies just that."""
        old, self._held = self._held if writer else {}, {}
        for batch in shards.on_host(new.values()):
            bases = [old.pop(part[0], None) for part in batch]
            if writer:
                writer.add(tuple(base and _part(base) for base in bases), tuple(batch))
            for base, (name, *_, address, size) in zip(bases, batch, strict=True):
                if not (base and base.layout == new[name].layout):
                    base = _allocate(new[name])
                    ctypes.memmove(_native.address_of(base.value), address, size)
                self._held[name] = base
        if writer:
            writer.add(tuple(map(_part, old.values())), (None,) * len(old))

    def inputs(self) -> "_native.Inputs":
        return tuple((*x[:3], _native.address_of(x.value), None) for x in self._held.values())

    def local_parts(self) -> dict[str, Any]:
        """Return them for a group's save."""
        from .._frameworks.boxes import PlacedTensor
        from .._frameworks.pytorch import receive

        return {
            name: PlacedTensor.of_header(receive(x.value), *x[1:4])
            for name, x in self._held.items()
        }
