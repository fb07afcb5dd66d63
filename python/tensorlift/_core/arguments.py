"""Arguments that several calls take: models, sizes and metadata."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from .. import _native
from .._errors import not_found

Path: TypeAlias = str | os.PathLike[str]
Metadata: TypeAlias = Mapping[str, str] | None
Deltas: TypeAlias = Path | Iterable[Path] | None

models_by_path: dict[str, _native.Model] = {}
"""For `safe_open`: the model that each file of a header folder stands for."""


def delta_paths(deltas: Deltas) -> tuple[bytes, ...]:
    is_one = isinstance(deltas, str | bytes | os.PathLike)
    return tuple(map(os.fsencode, [deltas] if is_one else deltas or ()))  # type: ignore[arg-type]


def absolute(folder: Path) -> str:
    """For a path or a URL that is kept while the program may change folders."""
    text = os.fsdecode(folder)
    return text if "://" in text or not text else os.path.join(os.getcwd(), text)


def open_model(
    path: Path,
    lenient: bool = False,
    hold_files: bool = False,
    *,
    components: bool = False,
    variant: str | None = None,
    key: str | None = None,
    deltas: Deltas = None,
    version: int = 0,
) -> _native.Model:
    for name, value in ("key", key), ("variant", variant):
        if not isinstance(value, str | None):
            raise TypeError(f"{name} is text, not {value!r}")
    try:
        return _native.open_model(
            path,
            lenient=lenient,
            hold_files=hold_files,
            components=components,
            variant=variant,
            key=key,
            deltas=delta_paths(deltas),
            version=version,
        )
    except FileNotFoundError as cause:
        raise not_found(str(cause)) from None


def is_local(model: _native.Model) -> bool:
    """Whether it has a path, on whatever mount, and not a URL."""
    return model.path().startswith("/")


def size_in_bytes(what: str, size: int | str) -> int:
    if count := _native.to_size(str(size)):
        return count
    raise ValueError(f"{what} is a positive size, such as 4096, '64MiB' or '1.5GB', not {size!r}")


def metadata_pairs(metadata: Metadata) -> tuple[tuple[str, str], ...] | None:
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata maps text to text, and is no {type(metadata).__name__}")
    return tuple(metadata.items())
