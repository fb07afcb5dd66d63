"""Publishing the versions of a model that is being trained."""

import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _native
from .._core import dtypes
from .._core.arguments import Path, absolute, open_model
from .._core.warnings import warn
from .._delta import shards
from .._delta.host_copy import HostCopy, own_share
from .._delta.shards import Shard
from .._delta.versions import Version, listed
from .._errors import is_damage
from .ranks import sharing_errors
from .save import SaveFuture, run_in_background

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator


class Publisher:
    """Writes numbered versions to a folder or a bucket: each as a delta, and some in full too.

    `dtype` casts the floating-point tensors, such as FP32 masters, to what is served. With a
    torch.distributed `group` or with DTensors, all ranks call `publish` and compare their shards.
    Old versions go once two later ones are full, and `grace` seconds have passed for slow readers.
    """

    __module__ = "tensorlift"

    def __init__(
        self,
        folder: Path,
        full_every: int = 50,
        group: Any = None,
        *,
        dtype: Any = None,
        grace: float | None = None,
    ) -> None:
        if operator.index(full_every) < 1 or not 0 <= (grace or 0) < 2**32:
            raise ValueError("full_every is at least 1, and grace is a number of seconds")
        self._folder, self._full_every, self._group = absolute(folder), full_every, group
        self._cast = dtypes.cast_target(dtype)
        self._grace = 0 if grace is None else max(math.ceil(grace), 1)
        self._copy = HostCopy()
        self._copied: Version | None = None  # The version that the copy is of, for certain.
        self._background: Communicator | None = None
        self._pending: SaveFuture | None = None

    def wait(self) -> None:
        """Return once the last version is visible, or raise why it is not."""
        if pending := self._pending:
            pending.exception()
            self._pending = None
            pending.result()

    def publish(self, state: Any) -> int:
        """Compare a module or a mapping of tensors with the last version. Return the new number.

        The tensors may change once this returns. It first waits for the last version's files.
        """
        self._group = shards.group_of(state, self._group)
        with sharing_errors(self._group) as comm:
            self.wait()
            new = shards.shards_of(state, self._cast)
            is_first = not comm or comm.rank == 0
            versions = _native.open_versions(os.fsencode(self._folder)) if is_first else None
            history = listed(versions) if versions else []
            if comm:
                history, new = comm.all_gather(history)[0], own_share(new, comm)
        has_delta = bool(history) and self._hold(history[-1], new)
        number = history[-1].number + 1 if history else 1
        last_full = max((each.number for each in history if each.full_size), default=0)
        has_full = not has_delta or number - last_full >= self._full_every
        background, self._background, self._copied = self._background, None, None
        with sharing_errors(self._group) as comm:
            if comm and any(comm.all_gather(background is None)):
                background = comm.duplicate()
            files = (comm.size if comm else 1) * has_delta
            draft = versions.open_draft(has_full, files, self._grace) if versions else None
            paths = draft.paths() if draft else (None, [])
            full, deltas = comm.all_gather(paths)[0] if comm else paths
            own = deltas[comm.rank if comm else 0] if deltas else None
            writer = _native.open_delta_writer(own, True, True) if own else None
            self._copy.take(new, writer)
        finish = self._finisher(background, draft, writer, full)
        self._pending = run_in_background(finish, self._folder, None)
        return number

    def _hold(self, last: Version, new: Mapping[str, Shard]) -> bool:
        """Make the copy that of the last version. Return False if no delta can lead from there."""
        comm: Communicator | None = None
        try:
            with sharing_errors(self._group) as comm:
                is_held = self._copied == last and self._copy.can_compare(new, bool(comm))
                if all(comm.all_gather(is_held)) if comm else is_held:
                    return True
                opened = open_model(self._folder, hold_files=True, version=last.number)
                if comm and not _has_same_tensors(opened, new, comm):
                    return False
                self._copy.load(opened, new.values() if comm else None)
        except Exception as failure:
            if not is_damage(comm.shared_failure if comm else failure):
                raise
            warn(f"version {last.number} cannot be read, so the next is published whole: {failure}")
            return False
        return True

    def _finisher(
        self,
        background: "Communicator | None",
        draft: _native.VersionDraft | None,
        writer: _native.DeltaWriter | None,
        full: bytes | None,
    ) -> Callable[[], None]:
        def write() -> None:
            with background.sharing_errors() if background else sharing_errors(None):
                if writer:
                    writer.close()
            if full:
                _save_full(self._copy, full, background)
            with background.sharing_errors() if background else sharing_errors(None):
                if draft:
                    draft.commit()
                last = (
                    listed(_native.open_versions(os.fsencode(self._folder)))[-1] if draft else None
                )
                self._copied = background.all_gather(last)[0] if background else last
            self._background = background

        def finish() -> None:
            try:
                write()
            finally:
                if draft:
                    draft.discard()

        return finish


def _has_same_tensors(
    opened: _native.Model, new: Mapping[str, Shard], comm: "Communicator"
) -> bool:
    own = {(name, *shard.layout) for name, shard in new.items()}
    entries = filter(None, map(opened.find, opened.names()))
    return set().union(*comm.all_gather(own)) == {(*each[:2], tuple(each[2])) for each in entries}


def _save_full(copy: HostCopy, path: bytes, comm: "Communicator | None") -> None:
    options: _native.SaveOptions = {
        "max_shard_size": _native.usual_shard_size,
        "checksum": True,
        "durable": True,
        "dtype": None,
        "engine": "auto",
        "progress": None,
    }
    if not comm:
        _native.save(path, copy.inputs(), **options)
        return
    from .._distributed.save import save_on

    save_on(comm, lambda: (copy.local_parts(), os.fsdecode(path), options))
