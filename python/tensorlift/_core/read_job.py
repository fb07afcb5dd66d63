"""What every call that reads has: an open model, the wanted parts of its tensors, and options."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .. import _native
from .._errors import error
from .arguments import Deltas, Path, open_model
from .progress import Progress, progress_callback
from .warnings import warn

FLATTENED = 2**64 - 1  # As the dimension of a lone slice: all elements in row-major order.


class Selection(NamedTuple):
    """What is read of one stored tensor."""

    name: str
    code: str
    slices: "_native.Slices"  # They keep the rank, and leave out dimensions that are taken whole.
    shape: list[int]


def read_options(engine: str, cache: str, verify: bool, tune: bool) -> "_native.ReadOptions":
    return {"engine": engine, "cache": cache, "verify": verify, "tune": tune}


class ReadJob:
    def __init__(
        self,
        path: Path,
        slices: Mapping[str, Any] | None,
        lenient: bool,
        progress: Progress,
        options: "_native.ReadOptions",
        key: str | None = None,
        deltas: Deltas = None,
        version: int = 0,
    ) -> None:
        self.opened = open_model(
            path, lenient, hold_files=True, key=key, deltas=deltas, version=version
        )
        self.sliced = {name: self._resolve(name, index) for name, index in (slices or {}).items()}
        self.on_progress, self.read_options = progress_callback(progress), options

    def _resolve(self, name: str, index: object) -> Selection:
        if (entry := self.opened.find(name)) is None:
            raise error(f"slices names the tensor {name!r}, which the model does not have")
        if (resolved := _native.resolve_index(name, index, tuple(entry[2]))) is None:
            raise TypeError(f"tensor {name!r}: {index!r} is not made of integers and slices")
        return Selection(name, entry[1], tuple(resolved[0]), resolved[1])

    @functools.cached_property
    def entries(self) -> "dict[str, _native.Entry]":
        return {entry[0]: entry for entry in map(self.opened.find, self.opened.names()) if entry}

    def select(self, name: str) -> Selection:
        _, code, shape, *_ = self.entries[name]
        return self.sliced.get(name) or Selection(name, code, (), shape)

    def ask_for_nothing(self, only: tuple[str, ...], dtype: str | None) -> list[_native.Tensor]:
        """Asking for no element of each tensor has the library match the names and cast."""
        nothing = tuple((name, ((FLATTENED, 0, 0, 1),)) for name in self.opened.names())
        return _native.load(self.opened, requests=nothing, only=only, dtype=dtype, tune=False)[0]

    def names_matching(self, only: str | Iterable[str] | None) -> list[str]:
        if only is None:
            return self.opened.names()
        patterns = (only,) if isinstance(only, str) else tuple(only)
        return [each.name for each in self.ask_for_nothing(patterns, None)] if patterns else []

    def require_base(self) -> None:
        """Before deltas land in live tensors: check a base whose header could not tell."""
        if _native.checksum_key not in (self.opened.metadata() or {}):
            _native.verify(self.opened)

    def warn_if_unverified(self, count: int | str) -> None:
        if count and self.read_options["verify"]:
            warn(f"{self.opened.path()}: there are no checksums to verify for {count} tensors")
