"""Arguments that several calls take: models, sizes, progress, and the options of a save."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .. import _native
from .._errors import not_found
from .warnings import warn

if TYPE_CHECKING:
    from .._native import _LoadOptions, _Place, _Progress, _Request

Path: TypeAlias = str | os.PathLike[str]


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
    on_progress: "_Progress" = None
    engine: str = "auto"


class Reading(NamedTuple):
    """How the caller wants a model read, whatever is read of it."""

    engine: str
    cache: str
    verify: bool
    tune: bool

    def options(
        self,
        requests: "tuple[_Request, ...] | None",
        only: tuple[str, ...] = (),
        dtype: str | None = None,
        budget: int = 0,
        on_progress: "_Progress" = None,
        place: "_Place | None" = None,
    ) -> "_LoadOptions":
        choice = self.engine, self.cache, requests, only, dtype, self.verify
        return *choice, budget, on_progress, self.tune, place


PLAINLY = Reading("auto", "auto", verify=False, tune=False)


def warn_if_unverified(model: _native.Model, count: int | str) -> None:
    if count:
        message = f"{model.path()}: there are no checksums to verify for {count} tensors"
        warn(message)
