"""Following the versions of a published folder."""

import os
import threading
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._core.arguments import Path, absolute, open_model
from .._core.warnings import warn
from .._delta import shards
from .._delta.live import LiveState
from .._delta.update import Update
from .._delta.versions import Version, cheapest_deltas, listed, open_deltas
from .._errors import error, is_change, is_damage, is_wrong_base
from .ranks import sharing_errors

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator

_ATTEMPTS = 8  # While the publisher keeps pruning what is being fetched.
_SAMPLED_TENSORS, _SAMPLED_BYTES = 8, 64 << 10


class _Fetched(NamedTuple):
    version: Version
    update: Update
    live: LiveState  # It keeps the memory that the update writes to.
    stamp: object


def _sample(shard: shards.Shard) -> shards.Shard:
    rows = max(_SAMPLED_BYTES * len(shard.box[0]) // shard.size, 1)
    return shard._replace(box=(shard.box[0][:rows], *shard.box[1:]), value=shard.value[:rows])


def _stamp(live: LiveState) -> object:
    """Return what changes when a tensor is replaced or written to.

    PyTorch does not count all writes, and a checksum of everything would double the pause.
    """
    found = list(live.shards.values())
    counted = (x.value for x in found if shards.is_torch(x.value) and not x.value.is_inference())
    large = sorted((x for x in found if x.size and x.box and x.code != "F4"), key=lambda x: -x.size)
    sums = shards.crcs_of({x.name: _sample(x) for x in large[:_SAMPLED_TENSORS]}, None)
    return list(map(shards.identity, found)), [each._version for each in counted], sums


class Subscriber:
    """Keeps a module, or a mapping of tensors, at the newest version of a folder or a URL.

    The module is always at one version or the next. DTensors get this rank's shard, and all ranks
    of their mesh or of `group` must make the same calls.
    """

    __module__ = "tensorlift"

    def __init__(self, folder: Path, module: Any, group: Any = None) -> None:
        self._folder, self._module = absolute(folder), module
        self._group = shards.group_of(module, group)
        shards.require_own_memory(module)
        self._sharded = self._capture_sharded()
        self._current: Version | None = None
        self._fetched: _Fetched | None = None
        self._lock = threading.RLock()

    def _capture_sharded(self) -> Any:
        """Asking FSDP for its tensors reshards them, which a forward pass would not survive."""
        if isinstance(self._module, Mapping) or shards.group_of(self._module, None) is None:
            return None
        return MappingProxyType(shards.tensors_of(self._module))

    @property
    def version(self) -> int | None:
        """The number of the version that the module is at, or None before the first `apply`."""
        return self._current.number if self._current else None

    def fetch(self) -> int | None:
        """Download and check the newest version, while the module stays in use.

        Return its number, or None if the module has it already or nothing is published.
        """
        may_patch, refusal = True, ""
        with self._lock:
            for attempt in range(_ATTEMPTS, 0, -1):
                comm: Communicator | None = None
                try:
                    with sharing_errors(self._group) as comm:
                        fetched = self._prepare(comm, may_patch)
                    self._fetched = fetched
                    break
                except Exception as failure:
                    shared = comm.shared_failure if comm else failure
                    is_gone = isinstance(shared, FileNotFoundError) or is_change(shared or failure)
                    needs_whole = may_patch and (is_wrong_base(shared) or is_damage(shared))
                    if attempt == 1 or not (is_gone or needs_whole):
                        raise
                    refusal = refusal if is_gone else str(failure)
                    may_patch = may_patch and is_gone and attempt > _ATTEMPTS // 2
            if refusal:
                warn(f"the whole model is fetched in place of deltas: {refusal}")
            return fetched.version.number if fetched else None

    def _prepare(self, comm: "Communicator | None", may_patch: bool) -> _Fetched | None:
        versions = _native.open_versions(os.fsencode(self._folder))
        history = comm.all_gather(listed(versions))[0] if comm else listed(versions)
        if not history or history[-1] == self._current:
            return None
        if self._fetched and self._fetched.version == history[-1]:
            return self._fetched
        live, newest = LiveState(self._sharded or self._module, comm), history[-1]
        stamp = _stamp(live)
        own_ids = [self._current.id] if self._current else live.content_ids()
        own_id = next((each.id for each in reversed(history) if each.id in own_ids), None)
        if comm and len(set(comm.all_gather(own_id))) > 1:
            own_id = None
        numbers = cheapest_deltas(history, own_id) if may_patch else None
        if numbers is None:
            update = live.replacing(
                open_model(self._folder, hold_files=True, version=newest.number)
            )
        else:
            update = live.patching(open_deltas(versions, numbers)) if numbers else Update()
        update.add_step(lambda: self._arrive(newest))
        return _Fetched(newest, update, live, stamp)

    def _arrive(self, version: Version) -> None:
        self._current, self._fetched = version, None

    def apply(self) -> int | None:
        """Write what was fetched into the module, which must not be in use. Return `version`."""
        if self._fetched:
            with self._lock:
                if fetched := self._fetched:
                    self._require_unchanged(fetched)
                    fetched.update.apply()
        return self.version

    def _require_unchanged(self, fetched: _Fetched) -> None:
        self._fetched = None
        with sharing_errors(self._group):
            self._sharded = self._sharded and self._capture_sharded()
            if _stamp(LiveState(self._sharded or self._module, None)) != fetched.stamp:
                raise error("the module has changed since `fetch`; fetch again", RuntimeError)
        self._fetched = fetched

    def update(self) -> int | None:
        """Fetch and apply."""
        self.fetch()
        return self.apply()
