"""Saving: at once, or in the background."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from .. import _native
from .._core import dtypes, pending_saves
from .._core.arguments import Metadata, Path, metadata_pairs, size_in_bytes
from .._core.progress import Progress, progress_callback
from .._core.snapshot import Snapshot
from .._core.warnings import warn
from .._frameworks import registry
from .._frameworks.registry import describe_all


def shard_size_for(path: Path, size: int | str | None, prefers_folder: bool) -> int:
    """Return 0 for one file. A group prefers a folder, as one rank must write all of a file."""
    if size is not None:
        return size_in_bytes("max_shard_size", size)
    name = os.fsdecode(path).lower()
    is_in_bucket = "://" in name and not name.endswith(".safetensors")
    is_folder = name.endswith("/") or is_in_bucket or os.path.isdir(path)
    may_be_one = not (name.endswith(".safetensors") or os.path.isfile(path))
    return _native.usual_shard_size if is_folder or (prefers_folder and may_be_one) else 0


class SaveCall(NamedTuple):
    """The arguments of a save."""

    state: Mapping[str, Any]
    path: Path
    metadata: Metadata
    max_shard_size: int | str | None = None
    checksum: bool = False
    durable: bool = True
    dtype: Any = None
    progress: Progress = False
    engine: str = "auto"
    group: Any = None

    def begin(self) -> tuple[Mapping[str, Any], Path, "_native.SaveOptions"]:
        """Check them, and wait for earlier saves to the path."""
        options: _native.SaveOptions = {
            "max_shard_size": shard_size_for(
                self.path, self.max_shard_size, self.group is not None
            ),
            "metadata": metadata_pairs(self.metadata),
            "checksum": self.checksum,
            "durable": self.durable,
            "dtype": dtypes.cast_target(self.dtype),
            "progress": progress_callback(self.progress),
            "engine": self.engine,
        }
        pending_saves.await_earlier(self.path)
        if not isinstance(self.state, Mapping):
            kind = type(self.state).__name__
            raise TypeError(f"the state is a mapping from names to tensors, not a {kind}")
        return self.state, self.path, options

    def take_snapshot(
        self, snapshot: Snapshot | None = None, then: Callable[[], None] | None = None
    ) -> Callable[[], None]:
        """Copy the tensors, and return the rest of the save, which calls `then` if it succeeds."""
        if self.group is not None:
            from .._distributed import save as group_save

            return group_save.take_snapshot(self.group, self.begin, snapshot, then)
        kept: list[object] = []
        options = self.begin()[2]
        inputs = describe_all(registry.describe, self.state, kept)
        if snapshot:
            options["snapshot"] = snapshot.reserve_for(inputs)
        saving = _native.save_async(self.path, inputs, **options)

        def finish() -> None:
            saving.wait()
            if then:
                then()

        return finish


def save(
    state: Mapping[str, Any],
    path: Path,
    metadata: Metadata = None,
    max_shard_size: int | str | None = None,
    checksum: bool = False,
    durable: bool = True,
    *,
    dtype: Any = None,
    progress: Progress = False,
    engine: str = "auto",
    group: Any = None,
) -> None:
    """Replace the checkpoint at `path` atomically, with tensors that may be strided or shared.

    `path` is a folder if it is one already, ends in a slash or comes with `max_shard_size`. It may
    be an s3:// or gs:// URL.
    `durable` waits until the storage has it all. `dtype` casts the floating-point tensors.
    `engine` may be "cufile", for GPUDirect Storage. With a torch.distributed `group`, all of
    whose ranks must call, each writes a different part, and DTensors are stored whole.
    """
    call = SaveCall(
        state, path, metadata, max_shard_size, checksum, durable, dtype, progress, engine, group
    )
    if group is not None:
        from .._distributed import save as group_save

        group_save.save(group, call.begin)
        return
    kept: list[object] = []
    options = call.begin()[2]
    if fallback := _native.save(path, describe_all(registry.describe, state, kept), **options):
        warn(f"{path} was saved without cuFile: {fallback}")


class SaveFuture(Future[None]):
    """A lost checkpoint must not go unnoticed because nobody asked."""

    was_asked = was_raised = False
    failure: str | None = None

    def result(self, timeout: float | None = None) -> None:
        self.was_raised = self.exception(timeout) is not None
        super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        exception = super().exception(timeout)
        self.was_asked = True
        return exception

    def __del__(self) -> None:
        if self.failure and not self.was_asked:
            warnings.warn(f"a save failed: {self.failure}", RuntimeWarning, stacklevel=1)


def _complete(finish: Callable[[], None], future: SaveFuture, ended: threading.Event) -> None:
    try:
        try:
            finish()
        finally:
            pending_saves.unregister(ended)  # Before the future's callbacks, which may save again.
    except Exception as failure:
        future.failure = str(failure)
        future.set_exception(failure.with_traceback(None))
    else:
        future.set_result(None)


def run_in_background(finish: Callable[[], None], path: Path, group: Any) -> SaveFuture:
    future = SaveFuture()
    future.set_running_or_notify_cancel()
    work = finish, future, pending_saves.register(path, group)
    try:
        threading.Thread(target=_complete, args=work, daemon=False).start()
    except RuntimeError:  # The interpreter is exiting, or has no thread to spare.
        _complete(*work)
    return future


def save_async(
    state: Mapping[str, Any],
    path: Path,
    metadata: Metadata = None,
    max_shard_size: int | str | None = None,
    checksum: bool = False,
    durable: bool = True,
    *,
    dtype: Any = None,
    engine: str = "auto",
    group: Any = None,
) -> Future[None]:
    """Save as `save` does, but return once the tensors are copied, so that they may be changed.

    It first waits for an earlier save to the same path. The program does not exit before it ends.
    With a `group`, it waits for any earlier one of that group too.
    """
    call = SaveCall(
        state, path, metadata, max_shard_size, checksum, durable, dtype, False, engine, group
    )
    return run_in_background(call.take_snapshot(), path, group)
