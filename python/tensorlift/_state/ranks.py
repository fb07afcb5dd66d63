"""Flattening a state on all ranks of a group, which must agree on what is not marked."""

import hashlib
import itertools
import json
from typing import Any

from .._distributed.communicator import Communicator
from .._distributed.replicas import checksum_of
from .._errors import error
from . import describe_path, dotted, tensors
from .flatten import MAPPINGS, Expand, Flattener, MayDiffer

_ABSENT = object()


def _members(node: Any) -> list[tuple[object, Any]] | None:
    """Return None for a node that is no container."""
    if isinstance(node, list):
        return list(enumerate(node))
    if not isinstance(node, dict):
        return None
    kind, content = next(iter(node.items()))
    if kind in MAPPINGS:
        return list(content.items() if isinstance(content, dict) else map(tuple, content))
    return list(enumerate(content)) if kind in ("tuple", "deque") else None


def _first_difference(ours: Any, theirs: Any) -> list[object]:
    path = []
    while (left := _members(ours)) is not None and (right := _members(theirs)) is not None:
        pairs = itertools.zip_longest(left, right, fillvalue=(_ABSENT, None))
        if not (found := next((pair for pair in pairs if repr(pair[0]) != repr(pair[1])), None)):
            break
        (key, ours), (their_key, theirs) = found
        path.append(their_key if key is _ABSENT else key)
        if key != their_key:
            break
    return path


def _require_same_structure(comm: Communicator, text: str) -> None:
    digests = comm.all_gather(hashlib.sha256(text.encode()).digest())
    other = next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None)
    if other is not None:
        texts = comm.all_gather(text if comm.rank in (0, other) else "")
        path = _first_difference(json.loads(texts[0]), json.loads(texts[other]))
        raise error(
            f"{describe_path(path)} differs between rank 0 and rank {other}; only one would be "
            "saved, so mark it with tensorlift.PerRank",
            ValueError,
        )


def flatten_together(comm: Communicator, state: Any, expand: Expand | None) -> Flattener:
    """Call it inside `Communicator.sharing_errors`."""
    flat = Flattener(state, expand, comm.rank, comm.size)
    doubtful = (each for each in flat.marked if isinstance(each.mark, MayDiffer))
    seen = comm.all_gather({dotted(each.path): checksum_of(each.mark.value) for each in doubtful})
    same = {path for path, own in seen[0].items() if all(each.get(path) == own for each in seen)}
    flat.finish(lambda each: not (isinstance(each.mark, MayDiffer) and dotted(each.path) in same))
    _require_same_structure(comm, flat.shared_json())
    flat.tensors = {name: tensors.from_host(value) for name, value in flat.tensors.items()}
    return flat
