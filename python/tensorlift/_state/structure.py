"""Reading a stored structure back into containers, with a placeholder for each tensor."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._errors import SafetensorError, error, malformed, no_state
from . import VERSION, PerRank, plain, rank_prefix
from .flatten import COLLECTIONS, FACTORIES, MAPPINGS

_MALFORMED = ArithmeticError, AttributeError, LookupError, RuntimeError, StopIteration
_SIMPLE = {type(None), bool, int, float, str}


@dataclass(eq=False)
class Stored:
    """One place in a state that has a tensor or an array."""

    kind: str
    name: str
    dtype: Any
    shape: tuple[int, ...]
    node: dict[str, Any]
    is_own: bool
    target: Any = None  # The tensor to put there, once one is chosen.

    def describe_difference(self, live: Any) -> str:
        """Say why a live tensor cannot take its values."""
        if (live.dtype, tuple(live.shape)) == (self.dtype, self.shape):
            hint = "; call to_empty() first" * getattr(live, "is_meta", False)
            return f"has no memory of its own that can be written{hint}"
        return f"is {live.dtype} {list(live.shape)} here, and {self.dtype} {list(self.shape)} there"


class Structure:
    def __init__(self, opened: _native.Model, rank: int) -> None:
        self._opened, self._rank = opened, rank
        self._own: Any = None
        self._is_own = False
        self.has_own_values = False
        if opened.find(_native.structure_name) is None:
            message = "this model is no saved state, since it has no structure; use tensorlift.load"
            raise no_state(f"{opened.path()}: {message}")
        try:
            document = self._read(_native.structure_name)
            if (version := int(document["version"])) != VERSION:
                message = f"the structure is of version {version}, and needs a later Tensorlift"
                raise error(f"{opened.path()}: {message}", NotImplementedError)
            self.world_size = int(document["world_size"])
            self.state = self._decode(document["state"])
        except SafetensorError:
            raise
        except (TypeError, ValueError, *_MALFORMED) as cause:
            raise malformed(f"{opened.path()}: the structure is malformed: {cause}") from cause

    @property
    def is_new_rank(self) -> bool:
        """Whether the saving group had no such rank. Its marked values are then rank 0's."""
        return self._rank >= self.world_size

    def _read(self, name: str) -> Any:
        if self._opened.find(name) is None:
            raise ValueError(f"the tensor {name!r} is missing")
        loaded: Any = _native.load(self._opened, requests=((name, ()),), verify=True, tune=False)
        return json.loads(str(loaded[0][0], "utf-8"))

    def _decode(self, node: Any) -> Any:
        if type(node) is list:
            return [each if type(each) in _SIMPLE else self._decode(each) for each in node]
        if type(node) is not dict:
            return node
        kind, content = next(iter(node.items()))
        if kind in MAPPINGS:
            return self._decode_mapping(kind, node)
        if kind == "deque":
            return deque(self._decode(content), node["maxlen"])
        if kind in COLLECTIONS:
            return COLLECTIONS[kind](self._decode(content))
        if kind in ("tensor", "ndarray"):
            return self._decode_tensor(kind, node)
        if kind in ("numpy.dtype", "numpy.scalar"):
            from . import arrays

            return arrays.decode_plain(node, self._decode)
        return self._decode_marked(node) if kind == "PerRank" else plain.decode(node)

    def _decode_mapping(self, kind: str, node: dict[str, Any]) -> Any:
        mapping, content = MAPPINGS[kind](), node[kind]
        for key, value in content.items() if type(content) is dict else content:
            mapping[self._decode(key)] = self._decode(value)
        if "factory" in node:
            mapping.default_factory = FACTORIES[node["factory"]]
        if "attributes" in node:
            vars(mapping).update(self._decode(node["attributes"]))
        return mapping

    def _decode_marked(self, node: dict[str, Any]) -> PerRank:
        content = node["PerRank"]
        if self._is_own:
            return PerRank(self._decode(content))
        if 0 < self._rank < self.world_size:
            self._own = self._own or self._read(rank_prefix(self._rank) + _native.structure_name)
            content = self._own[node["index"]]
        self.has_own_values = self._is_own = True
        value = self._decode(content)
        self._is_own = False
        return PerRank(value)

    def _decode_tensor(self, kind: str, node: dict[str, Any]) -> Stored:
        """No checksum covers a header's dtypes and shapes, so they are held against these."""
        name, shape = node[kind], node["shape"]
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"{name!r} has the shape {shape}")
        if kind == "tensor":
            from . import tensors

            dtype = plain.torch_dtype(node["dtype"])
            layout = tensors.stored_layout(dtype, shape)
        else:
            from . import arrays

            dtype = arrays.to_dtype(self._decode(node["dtype"]))
            layout = arrays.stored_layout(dtype, shape)
        if (entry := self._opened.find(name)) is None or entry[1:3] != layout:
            found = f"{entry[1]} {entry[2]}" if entry else "missing"
            raise malformed(
                f"{self._opened.path()}: tensor {name!r} is {found}, and the structure says "
                f"{layout[0]} {layout[1]}"
            )
        return Stored(kind, name, dtype, tuple(shape), node, self._is_own)


def substitute(value: Any, replace: Callable[[Stored], Any]) -> Any:
    """Put something in the place of each placeholder. Containers that can change do."""
    if isinstance(value, Stored):
        return replace(value)
    if isinstance(value, PerRank):
        return PerRank(substitute(value.value, replace))
    if type(value) is tuple:
        return tuple(substitute(list(value), replace))
    if isinstance(value, dict | list | deque):
        for key, item in list(value.items()) if isinstance(value, dict) else enumerate(list(value)):
            if type(item) not in _SIMPLE:
                value[key] = substitute(item, replace)
    if attributes := isinstance(value, dict) and getattr(value, "__dict__", None):
        substitute(attributes, replace)
    return value
