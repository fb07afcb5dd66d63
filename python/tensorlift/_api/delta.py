"""Making a delta, and applying some to live tensors."""

import os
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._core.arguments import Path, delta_paths, open_model
from .._delta import shards
from .._delta.live import LiveState
from .ranks import sharing_errors


def _compare(writer: _native.DeltaWriter, old: Any, new: Any) -> None:
    bases, results = shards.shards_of(old), shards.shards_of(new)
    for each in (*bases.values(), *results.values()):
        if each.box != shards.whole(*each[:3]).box:
            raise ValueError(f"{each.name!r} is a DTensor; a Publisher takes those, with group=")
    for batch in shards.on_host(results.values()):
        waiting = {part[0]: part for part in batch}
        for found in shards.on_host([bases.pop(name) for name in waiting if name in bases]):
            writer.add(tuple(found), tuple(waiting.pop(part[0]) for part in found))
        writer.add((None,) * len(waiting), tuple(waiting.values()))
    for removed in shards.on_host(bases.values()):
        writer.add(tuple(removed), (None,) * len(removed))


def save_delta(
    old: Any,
    new: Any,
    path: Path,
    *,
    key: str | None = None,
    lenient: bool = False,
    durable: bool = True,
) -> None:
    """Write the elements that differ between two versions, as one file.

    Both are mappings from names to tensors, or modules; or both are the paths of models, for which
    `key` and `lenient` are those of `load`.
    """
    are_paths = {isinstance(each, str | bytes | os.PathLike) for each in (old, new)}
    if len(are_paths) > 1:
        raise TypeError("the two versions must both be paths, or both be modules or mappings")
    if all(are_paths):
        models = (open_model(each, lenient, hold_files=True, key=key) for each in (old, new))
        _native.save_delta(next(models), next(models), os.fsencode(path), durable)
        return
    if key is not None:
        raise ValueError(
            "`key` needs the paths of two models; pass that part of each state instead"
        )
    writer = _native.open_delta_writer(os.fsencode(path), durable, False)
    try:
        _compare(writer, old, new)
        writer.close()
    finally:
        writer.discard()


def apply_delta(module: Any, delta: Path | Iterable[Path], group: Any = None) -> None:
    """Patch a module's tensors in place, or those of a mapping, with a delta or several in turn.

    They must be the base, bit for bit, or nothing changes. DTensors get this rank's shard, and all
    ranks of their mesh or of `group` must call.
    """
    with sharing_errors(shards.group_of(module, group)) as comm:
        shards.require_own_memory(module)
        deltas = [_native.open_delta(path) for path in delta_paths(delta)]
        update = LiveState(module, comm).patching(deltas) if deltas else None
    if update:
        update.apply()
