"""Saving one tensor at a time."""

import threading
from typing import Any, Self

from .. import _native
from .._core import dtypes, pending_saves
from .._core.arguments import Metadata, Path, metadata_pairs
from .._frameworks import registry


class Recorder:
    """Write tensors to one file as they come, in bounded memory. Threads may share it.

    The file appears when it is closed, or its `with` block ends without an exception.
    """

    __module__ = "tensorlift"

    def __init__(
        self,
        path: Path,
        metadata: Metadata = None,
        *,
        checksum: bool = False,
        durable: bool = True,
        dtype: Any = None,
    ) -> None:
        pairs, cast = metadata_pairs(metadata), dtypes.cast_target(dtype)
        pending_saves.await_earlier(path)
        self._recorder: _native.Recorder | None = _native.open_recorder(
            path, metadata=pairs, checksum=checksum, durable=durable, dtype=cast
        )
        self._lock = threading.RLock()  # A signal handler may close it.

    def add(self, name: str, tensor: Any) -> None:
        """The tensor is written when this returns. After a failure, the recorder goes on."""
        kept: list[object] = []
        described = registry.describe(name, tensor, kept)
        with self._lock:
            recorder = self._recorder
            if recorder is None:
                raise ValueError("the recorder is closed")
            recorder.add(described)

    def close(self) -> None:
        """Finish the file, and put it in place."""
        if recorder := self._take():
            recorder.close()

    def discard(self) -> None:
        """Leave the path as it was."""
        if recorder := self._take():
            recorder.discard()

    def _take(self) -> _native.Recorder | None:
        with self._lock:
            recorder, self._recorder = self._recorder, None
        return recorder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        (self.close if kind is None else self.discard)()
