"""Checking a module or a mapping against deltas or a model, and preparing its update."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .. import _native
from .._errors import error, wrong_base
from .._into.mismatches import describe_mismatches
from . import shards
from .shards import Shard
from .update import Update

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator

Layout = tuple[str, tuple[int, ...]]


def _layout(side: "_native.DeltaSide | None") -> Layout | None:
    return (side[0], tuple(side[1])) if side else None


class LiveState:
    """With a group, use it inside `Communicator.sharing_errors`."""

    def __init__(self, state: Any, comm: "Communicator | None") -> None:
        self._state, self._comm = state, comm
        self.shards = shards.shards_of(state)
        self._is_resizable = shards.is_resizable(state)

    @functools.cached_property
    def _crcs(self) -> dict[str, int | None]:
        return shards.crcs_of(self.shards, self._comm)

    def content_ids(self) -> list[str]:
        """A version may have all the names of a tied tensor, or just the first."""
        if None in self._crcs.values():
            return []
        firsts = {shards.identity(x): x for x in reversed(self.shards.values())}
        return [
            _native.content_id(
                tuple(x.part() for x in some), tuple(self._crcs[x.name] or 0 for x in some)
            )
            for some in (self.shards.values(), firsts.values())
        ]

    def _uncovered(self, names: Iterable[str]) -> list[str]:
        """Return its names that are neither among these nor tied to one that is."""
        covered = {shards.identity(self.shards[name]) for name in names if name in self.shards}
        return [name for name, x in self.shards.items() if shards.identity(x) not in covered]

    def _require_mapping(self, path: str, name: str) -> MutableMapping[str, Any]:
        shard = self.shards.get(name)
        is_whole = shard is None or shard.box == shards.whole(*shard[:3]).box
        if not self._is_resizable or not is_whole:
            message = "comes, goes or changes its shape or dtype, which only a plain dict allows"
            raise error(f"{path}: tensor {name!r} {message}", RuntimeError)
        return cast(MutableMapping[str, Any], self._state)

    def _replace(self, update: Update, path: str, name: str, value: Any) -> None:
        """A value of None removes it."""
        state = self._require_mapping(path, name)
        change = functools.partial(state.__setitem__, name, value)
        update.add_step(functools.partial(state.pop, name) if value is None else change)

    def _check_base(self, delta: _native.Delta) -> None:
        def refuse(name: str, problem: str) -> Exception:
            start = f"{delta.info()[0]}: the model is not the base of this delta"
            return wrong_base(f"{start}: its tensor {name!r} {problem}")

        crcs = self._crcs
        tensors = [(name, base, result) for name, base, result, _ in delta.tensors() if base]
        for name in self._uncovered(name for name, *_ in tensors):
            raise refuse(name, "is not in the base")
        for name, base, result in tensors:
            if name not in crcs:
                raise refuse(name, "is missing")
            if name in self.shards and self.shards[name].layout != _layout(base):
                raise refuse(name, f"is not {base[0]} {base[1]}")
            if crcs[name] != base[2] and result and crcs[name] == result[2]:
                raise refuse(name, "is that of the result, so the delta has been applied already")
            if crcs[name] != base[2]:
                raise refuse(name, "has other values")

    def _untied(self, path: str, crcs: Mapping[str, object]) -> list[Shard]:
        """Return one of each set of tied tensors, which must stay equal."""
        first: dict[object, Shard] = {}
        for shard in (self.shards[name] for name in crcs):
            other = first.setdefault(shards.identity(shard), shard).name
            if crcs[other] != crcs[shard.name]:
                message = f"{other!r} and {shard.name!r} are tied here, and differ in the result"
                raise error(f"{path}: {message}", RuntimeError)
        return list(first.values())

    def _check_ties(self, path: str, loaded: Sequence[_native.Tensor]) -> None:
        counts = Counter(map(shards.identity, self.shards.values()))
        tied = [x for x in loaded if counts[shards.identity(self.shards[x.name])] > 1]
        parts = (
            self.shards[x.name]._replace(code=x.dtype).part(_native.address_of(x)) for x in tied
        )
        crcs = _native.parts_crc(tuple(parts))
        self._untied(path, {x.name: crc for x, crc in zip(tied, crcs, strict=True)})

    def _create(self, deltas: "Sequence[_native.Delta]", shard: Shard) -> Any:
        memory = _native.allocate_tensor(shard.name, shard.code, shard.shape)
        _native.apply_deltas(tuple(deltas), (shard.part(_native.address_of(memory)),))
        return shards.receive_like(self.shards.values(), memory)

    def patching(self, deltas: "Sequence[_native.Delta]") -> Update:
        self._check_base(deltas[0])
        _native.apply_deltas(tuple(deltas), ())  # It checks their order.
        update, path = Update(), deltas[-1].info()[0]
        results: dict[str, _native.DeltaSide | None] = {}
        changed: set[str] = set()
        new_since: dict[str, int] = {}
        for number, delta in enumerate(deltas):
            for name, base, results[name], is_changed in delta.tensors():
                changed.update([name] * is_changed)
                if _layout(base) != _layout(results[name]):
                    new_since[name] = number
        for name, number in new_since.items():
            if result := results[name]:
                self._require_mapping(path, name)
                made = self._create(deltas[number:], shards.whole(name, *result[:2]))
                self._replace(update, path, name, made)
            elif name in self.shards:
                self._replace(update, path, name, None)
        kept = {k: v for k, v in results.items() if k in self.shards and k not in new_since}
        update.patch(deltas, (each for each in self._untied(path, kept) if each.name in changed))
        return update

    def replacing(self, opened: _native.Model) -> Update:
        """Load this rank's share of a whole model into host memory."""
        update, path = Update(), opened.path()
        entries = {each[0]: each for each in map(opened.find, opened.names()) if each}
        extra = self._uncovered(entries)
        lacking = [name for name in entries if name not in self.shards]
        if (extra or lacking) and not self._is_resizable:
            raise error(f"{path}: {describe_mismatches(extra, lacking)}", RuntimeError)
        for name in extra:
            self._replace(update, path, name, None)
        fitting = {
            name: self.shards[name]
            for name, entry in entries.items()
            if name in self.shards and self.shards[name].shape == tuple(entry[2])
        }
        for name in entries.keys() - fitting.keys():
            self._require_mapping(path, name)
        requests = tuple(
            (name, fitting[name].slices if name in fitting else ()) for name in entries
        )
        tensors = _native.load(opened, requests=requests, verify=True)[0]
        self._check_ties(path, [each for each in tensors if each.name in fitting])
        for loaded in tensors:
            shard = fitting.get(loaded.name)
            if shard and (shard.code == loaded.dtype or not self._is_resizable):
                on_host = (
                    shard._replace(value=shard.value.new_empty(0, device="cpu"))
                    if shards.is_torch(shard.value)
                    else shard
                )
                update.overwrite(shard, shards.receive_like([on_host], loaded))
            else:
                value = shards.receive_like(self.shards.values(), loaded)
                self._replace(update, path, loaded.name, value)
        return update
