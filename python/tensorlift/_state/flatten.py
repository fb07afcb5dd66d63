"""From a state to named tensors, one of which holds the structure."""

import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._core.warnings import warn
from .._frameworks import Blob
from . import MOST_LEVELS, VERSION, PerRank, describe_path, dotted, plain, rank_prefix

MAPPINGS: dict[str, Any] = {
    each.__name__: each for each in (dict, OrderedDict, Counter, defaultdict)
}
COLLECTIONS: dict[str, Any] = {each.__name__: each for each in (tuple, deque, set, frozenset)}
FACTORIES: dict[str, Any] = {each.__name__: each for each in (int, float, str, list, dict, set)}
_CONTAINERS = {list, *MAPPINGS.values(), *COLLECTIONS.values()}
_LONGEST_KEY = 200  # In a tensor's name.
_LONGEST_TIES = 8 << 20

Expand = Callable[[Any], Any]
"""Returns what to store for an object that is not stored itself, or else that object."""


class MayDiffer(PerRank):
    """A tensor that is stored for each rank only if the ranks' copies differ."""


@dataclass
class Marked:
    """A marked value, which is encoded after all that the ranks share."""

    mark: PerRank
    path: list[object]
    expand: Expand | None
    node: Any = None
    index: int | None = None  # Among a rank's own values.


def kind_of(value: object) -> str | None:
    """Return the key of the node that stores it as a tensor, if one does."""
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "tensor"
    return "ndarray" if type(value) is getattr(sys.modules.get("numpy"), "ndarray", None) else None


def _to_json(document: Any, write_marked: Callable[[Marked], Any]) -> str:
    return json.dumps(
        document,
        ensure_ascii=False,
        check_circular=False,
        allow_nan=False,
        separators=(",", ":"),
        default=write_marked,
    )


def _name_key(key: object, position: int) -> object:
    parts = key if type(key) is tuple else (key,)
    return str(key)[:_LONGEST_KEY] if all(map(plain.is_literal, parts)) else f"#{position}"


class Flattener:
    """It encodes what the ranks share when it is made, and the marked values in `finish`."""

    def __init__(self, state: Any, expand: Expand | None, rank: int, size: int | None) -> None:
        """`size` is None without a group."""
        self.tensors: dict[str, Any] = {}
        self.marked: list[Marked] = []
        self._rank, self._size, self._expand = rank, size, expand
        self._path: list[object] = []
        self._open: set[int] = set()  # The containers around the value at hand.
        self._ties: dict[object, list[str]] = {}  # The stored name, and then the others.
        self._kept: list[object] = []  # So that no address or id is used twice.
        self._uses = Counter([_native.structure_name, "__metadata__"])
        self._is_own = self._is_key = False
        self._root = self._encode(state)

    def _refuse(self, value: object, reason: object) -> TypeError:
        what = f"{describe_path(self._path)}, {'a key of ' * self._is_key}type"
        return TypeError(f"cannot store {what} {type(value).__qualname__}: {reason}")

    def _encode(self, value: Any) -> Any:
        if plain.is_literal(value):
            return value
        if type(value) not in _CONTAINERS:
            return self._encode_other(value)
        if id(value) in self._open:
            raise ValueError(f"cannot store {describe_path(self._path)}: it contains itself")
        if len(self._open) == MOST_LEVELS:
            where = describe_path(self._path[:8])
            raise ValueError(f"cannot store {where}: it nests over {MOST_LEVELS} levels deep")
        self._open.add(id(value))
        encode = self._encode_mapping if isinstance(value, dict) else self._encode_collection
        node = encode(value)
        self._open.remove(id(value))
        return node

    def _encode_items(self, items: Iterable[tuple[object, Any]]) -> list[Any]:
        nodes = []
        self._path.append(None)
        for self._path[-1], item in items:
            nodes.append(self._encode(item))
        self._path.pop()
        return nodes

    @contextmanager
    def _encoding_keys(self) -> Iterator[None]:
        before, self._is_key = self._is_key, True
        yield
        self._is_key = before

    def _encode_collection(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            with self._encoding_keys():  # Sorted, since each process has an order of its own.
                return {type(value).__name__: sorted(map(self._encode, value), key=json.dumps)}
        nodes = self._encode_items(enumerate(value))
        if isinstance(value, deque):
            return {"deque": nodes, "maxlen": value.maxlen}
        return nodes if isinstance(value, list) else {"tuple": nodes}

    def _encode_mapping(self, value: dict[Any, Any]) -> dict[str, Any]:
        with self._encoding_keys():
            keys = list(map(self._encode, value))
        names = (_name_key(key, position) for position, key in enumerate(value))
        pairs = zip(keys, self._encode_items(zip(names, value.values(), strict=True)), strict=True)
        has_text_keys = all(type(key) is str for key in keys)
        node = {type(value).__name__: dict(pairs) if has_text_keys else list(map(list, pairs))}
        if factory := getattr(value, "default_factory", None):
            if factory not in FACTORIES.values():
                raise self._refuse(value, f"its factory must be one of {', '.join(FACTORIES)}")
            node["factory"] = factory.__name__
        if attributes := getattr(value, "__dict__", None):  # A module's versions.
            node["attributes"] = self._encode(attributes)
        return node

    def _encode_other(self, value: Any) -> Any:
        if plain.can_encode(value):
            return plain.encode(value)
        if isinstance(value, PerRank) and not self._is_key:
            return self._defer(value)
        if (kind := kind_of(value)) and not self._is_key:
            return self._encode_tensor(kind, value)
        if type(value).__module__.partition(".")[0] in ("numpy", "ml_dtypes"):
            from . import arrays

            with self._refusing(value):
                if node := arrays.encode_plain(value, self._encode):
                    return node
        expand = None if self._is_key else self._expand
        if expand and (expanded := expand(value)) is not value:
            self._expand = None  # What an object returns is given back to it as it is.
            node = self._encode(expanded)
            self._expand = expand
            return node
        hint = "; store its state_dict()" * hasattr(value, "state_dict")
        raise self._refuse(value, f"it is no tensor, container or plain value{hint}")

    @contextmanager
    def _refusing(self, value: object) -> Iterator[None]:
        try:
            yield
        except TypeError as reason:
            raise self._refuse(value, reason) from None

    def _defer(self, mark: PerRank) -> Any:
        if self._is_own:
            return {"PerRank": self._encode(mark.value)}
        self.marked.append(Marked(mark, list(self._path), self._expand))
        return self.marked[-1]

    def _encode_tensor(self, kind: str, value: Any) -> dict[str, Any]:
        stored: object
        with self._refusing(value):
            if kind == "tensor":
                from . import tensors

                node = tensors.describe(value, None if self._is_own else self._size)
                identity, stored = tensors.identity(value), tensors.stored_form(value)
            else:
                from . import arrays

                node = arrays.describe(value, self._encode)
                identity, stored = arrays.identity(value), arrays.stored_form(value)
        self._kept.append(value)
        names = self._ties.setdefault((kind, identity, self._is_own), [])
        names.append(self._new_name())
        self.tensors.setdefault(names[0], stored)
        return {kind: names[0], **node}

    def _new_name(self) -> str:
        wanted = dotted(self._path) if self._path else "tensor"
        name = wanted = rank_prefix(self._rank) * self._is_own + wanted
        while self._uses[name]:
            self._uses[wanted] += 1
            name = f"{wanted}~{self._uses[wanted]}"
        self._uses[name] = 1
        return name

    def finish(self, is_own: Callable[[Marked], bool]) -> None:
        """The shared values come first, so that their names are the same on all ranks."""
        own = [each for each in self.marked if is_own(each)]
        for index, each in enumerate(own):
            each.index = index
        for each in sorted(self.marked, key=lambda each: each.index is not None):
            self._path, self._expand, self._is_own = each.path, each.expand, each.index is not None
            each.node = self._encode(each.mark.value)
        if self._rank == 0:
            document = {"version": VERSION, "world_size": self._size or 1, "state": self._root}
            self._add_structure(document)
        elif own:
            self._add_structure([each.node for each in own])

    def _add_structure(self, document: Any) -> None:
        def write_marked(marked: Marked) -> Any:
            if marked.index is None:
                return marked.node
            return {"PerRank": marked.node, "index": marked.index}

        name = rank_prefix(self._rank) + _native.structure_name
        if name in self.tensors:
            raise ValueError(f"cannot store the state: the name {name!r} is reserved")
        self.tensors[name] = Blob(_to_json(document, write_marked), "utf-8")

    def shared_json(self) -> str:
        """Return the structure without what is this rank's own."""
        return _to_json(self._root, lambda each: each.node if each.index is None else [each.index])

    def metadata(self) -> Mapping[str, str]:
        metadata = {"format": "pt"}
        if ties := [names for names in self._ties.values() if len(names) > 1]:
            metadata[_native.ties_key] = _to_json(ties, repr)
        if len(metadata.get(_native.ties_key, "")) > _LONGEST_TIES:
            warn("the state has so many ties that `key` will find a tensor by its first name only")
            del metadata[_native.ties_key]
        return metadata
