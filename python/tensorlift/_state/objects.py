"""Live objects in a state: what is saved of one, and putting saved values back."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import nullcontext
from typing import Any

from .._core.warnings import warn
from .._errors import error
from . import PerRank, describe_path
from .flatten import kind_of
from .reader import Reader, fits
from .rng import RNGState
from .structure import Stored

_SEQUENCES = list, tuple, deque
_MISSING = object()
_COPIED_BYTES = 64 << 20


def _is_object(value: object) -> bool:
    methods = (getattr(value, name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods))


def _adapter_for(live: Any) -> Any:
    """Return what knows more of a PyTorch module or optimizer than its two methods, or None."""
    if not sys.modules.get("torch"):
        return None
    from .torch_objects import adapter_for

    return adapter_for(live)


def expand(value: Any) -> Any:
    if isinstance(value, RNGState):
        return PerRank(value.state_dict())
    return (_adapter_for(value) or value).state_dict() if _is_object(value) else value


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif type(value) in _SEQUENCES:
        yield from enumerate(value)


def _member(container: Any, key: Any, like: Any) -> Any:
    """Return what a container has where another, `like`, has the key."""
    if isinstance(container, dict) and isinstance(like, dict):
        return container.get(key, _MISSING)
    is_sequence = type(container) in _SEQUENCES and type(like) in _SEQUENCES
    return container[key] if is_sequence and key < len(container) else _MISSING


def _unmarked(value: Any) -> Any:
    while isinstance(value, PerRank):
        value = value.value
    return value


def _precedence(live: Any) -> int:
    """Memory that several share goes to a module or an optimizer, and last to a bare tensor."""
    return 2 if not _is_object(live) else 0 if _adapter_for(live) else 1


class Restoration:
    """Making one checks all that can be, and changes nothing."""

    def __init__(self, reader: Reader, state: MutableMapping[Any, Any]) -> None:
        self._reader, self._state = reader, state
        self._loaders: dict[int, Callable[[Any], object]] = {}
        self._refilled: set[int] = set()
        self._room = _COPIED_BYTES
        saved = reader.structure.state
        for key in state:
            if not isinstance(saved, dict) or key not in saved:
                raise self._mismatch([key], "is not in the checkpoint")
        saved = {key: saved[key] for key in state}
        pairs = list(self._pairs(dict(state), saved, []))
        for live, stored, path in sorted(pairs, key=lambda pair: _precedence(pair[0])):
            (self._match_object if _is_object(live) else self._match_tensor)(live, stored, path)
        self._values = reader.build(saved)
        reader.read_new()

    def _stays(self, live: Any) -> bool:
        return self._reader.structure.is_new_rank and type(live) in (PerRank, RNGState)

    def _pairs(
        self, live: Any, saved: Any, path: list[Any]
    ) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Yield each live object and tensor, with what is saved in its place."""
        if self._stays(live):
            return
        live, saved = _unmarked(live), _unmarked(saved)
        if _is_object(live) or kind_of(live):
            yield live, saved, path
            return
        for key, member in _members(live):
            if not isinstance(member, int | float | str):
                yield from self._pairs(member, _member(saved, key, live), [*path, key])

    def _mismatch(self, path: list[Any], problem: object) -> Exception:
        where = self._reader.job.opened.path()
        return error(f"{where}: {describe_path(path)} {problem}", RuntimeError)

    def _match_tensor(self, live: Any, stored: Any, path: list[Any]) -> None:
        if not isinstance(stored, Stored):
            if getattr(live, "requires_grad", False) and live.is_leaf:
                raise self._mismatch(path, "is a parameter here, and no tensor in the checkpoint")
            return
        if not fits(stored, live):
            raise self._mismatch(path, stored.describe_difference(live))
        self._reader.use_live(stored, live)

    def _match_object(self, live: Any, saved: Any, path: list[Any]) -> None:
        if saved is _MISSING:
            raise self._mismatch(path, "is not in the checkpoint")
        adapter = _adapter_for(live)
        own = (adapter or live).state_dict()
        problem = live._find_mismatch(saved) if isinstance(live, RNGState) else ""
        if problem := problem or (adapter and adapter.find_mismatch(own, saved)):
            raise self._mismatch(path, f"does not match the checkpoint: {problem}")
        pairs = self._pairs(own, saved, [])
        fitting = [
            (x, tensor) for tensor, x, _ in pairs if isinstance(x, Stored) and fits(x, tensor)
        ]
        # An unknown loader may change its own tensors before it looks at those that it is given.
        size = sum(tensor.nbytes for _, tensor in fitting)
        is_copied = not adapter and size <= self._room
        self._room -= size * is_copied
        for stored, tensor in fitting:
            if is_copied:
                self._reader.use_new_like(stored, tensor)
            elif (other := self._reader.use_live(stored, tensor)) and adapter:
                warn(
                    f"{self._reader.job.opened.path()}: {other!r} and {stored.name!r} are tied "
                    "here and not in the checkpoint, so one takes the other's values"
                )
        if adapter:
            adapter.allocate(saved, self._reader)
        self._loaders[id(live)] = (adapter or live).load_state_dict

    def apply(self) -> None:
        comm = self._reader.comm
        with comm.sharing_errors() if comm else nullcontext():
            self._reader.read_live()
            for key, value in self._values.items():
                if (assigned := self._assign(self._state[key], value)) is not self._state[key]:
                    self._state[key] = assigned

    def _assign(self, live: Any, value: Any) -> Any:
        """Return what takes the place of `live`, which is itself if it can be changed."""
        if self._stays(live):
            return live
        if isinstance(live, PerRank):
            live.value = self._assign(live.value, _unmarked(value))
            return live
        if _is_object(live):
            self._loaders[id(live)](_unmarked(value))
            return live
        value = value if live is None else _unmarked(value)
        if isinstance(live, dict | list | deque | set):
            if id(live) in self._refilled and not any(self._pairs(live, value, [])):
                return value  # It has two places, which need not have been saved alike.
            self._refilled.add(id(live))
        members = [
            (
                key,
                item if (old := _member(live, key, value)) is _MISSING else self._assign(old, item),
            )
            for key, item in _members(value)
        ]
        return _refill(live, value, members)


def _refill(live: Any, value: Any, members: list[tuple[Any, Any]]) -> Any:
    if isinstance(live, dict) and isinstance(value, dict):
        live.clear()
        for key, item in members:
            live[key] = item
    elif type(live) in _SEQUENCES and type(value) in _SEQUENCES:
        if isinstance(live, tuple):
            return tuple(item for _, item in members)
        live.clear()
        live.extend(item for _, item in members)
    elif isinstance(live, set) and isinstance(value, set):
        live.clear()
        live.update(value)
    else:
        return value
    return live
