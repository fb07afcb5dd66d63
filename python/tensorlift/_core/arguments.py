"""Arguments that several calls take: models, sizes, progress, and the options of a save."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .. import _native
from .._errors import not_found

if TYPE_CHECKING:
    from .._native import _Progress

Path: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = bool | Callable[[int, int], object]


def open_model(path: Path, lenient: bool = False, hold_files: bool = False) -> _native.Model:
    try:
        return _native.open_model(path, lenient, hold_files)
    except FileNotFoundError as cause:
        raise not_found(str(cause)) from None


def is_local(model: _native.Model) -> bool:
    """Whether it has a path, on whatever mount, and not a URL."""
    return model.path().startswith("/")


def size_in_bytes(what: str, size: int | str) -> int:
    if count := _native.to_size(str(size)):
        return count
    raise ValueError(f"{what} is a positive size, such as 4096, '64MiB' or '1.5GB', not {size!r}")


class _Bar:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.is_done = False

    def __call__(self, done: int, total: int) -> None:
        if self.is_done:
            return
        self.is_done = done == total
        share = done / total if total else 1
        rate = done / 1e9 / max(time.monotonic() - self.started, 1e-6)
        text = f"{share:4.0%}  {done / 1e9:.2f} of {total / 1e9:.2f} GB  {rate:.2f} GB/s"
        end = "\n" if self.is_done else ""
        print(f"\r[{'#' * int(share * 30):30}] {text}", end=end, file=sys.stderr, flush=True)


def watcher(progress: Progress) -> "_Progress":
    if callable(progress):
        return progress
    return _Bar() if progress else None


def metadata_pairs(metadata: Mapping[str, str] | None) -> tuple[tuple[str, str], ...] | None:
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata maps text to text, and is no {type(metadata).__name__}")
    return tuple(metadata.items())


class SaveOptions(NamedTuple):
    """In the order in which the extension reads them."""

    metadata: tuple[tuple[str, str], ...] | None
    max_shard_size: int = 0
    checksum: bool = False
    durable: bool = False
    dtype: str | None = None
    watch: "_Progress" = None
    engine: str = "auto"
