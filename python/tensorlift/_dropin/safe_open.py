"""safetensors' `safe_open`."""

import functools
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from .. import _native
from .._core.arguments import Path, models_by_path
from .._errors import error, not_found
from .._frameworks import registry

if TYPE_CHECKING:
    from .prefetch import Plan, PrefetchLoader

BACKENDS = ("mmap", "pread")


def is_known_device(device: object) -> bool:
    names = r"\d+|cpu|mps(:0)?|(cuda|npu|xpu|xla|mlu|musa|hpu)(:\d+)?"
    return bool(re.fullmatch(names, str(device)))


def _file_options(framework: str, device: object, backend: str) -> tuple[Any, ...]:
    """Return the arguments of `open_file` after the model."""
    if backend not in BACKENDS:
        raise error(f'backend "{backend}" is invalid (expected one of: "mmap", "pread")')
    on_host = _is_host(device)
    if not (on_host or is_known_device(device)):
        raise error(f"device {device} is invalid")
    receive = registry.receiver(framework, None if on_host else device)
    may_map = backend == "mmap"
    has_views = may_map and on_host and registry.MODULES[framework] == "pytorch"
    return receive, has_views, may_map, *registry.gpu_options_of(receive).values()


_cached_file_options = functools.cache(_file_options)


def _is_host(device: object) -> bool:
    return device is None or str(device) == "cpu"


class _ClosedFile:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # `copy` and `pickle` look for such methods.
            raise AttributeError(name)
        raise error("File is closed")


_CLOSED: Any = _ClosedFile()


class TensorMeta(NamedTuple):
    """A tensor's entry in the header."""

    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


class PySafeSlice(_native.Slice):
    """One tensor, of which indexing reads just what it takes. It outlives its handle."""

    __slots__ = ()

    def __copy__(self) -> Self:
        return self


class safe_open:
    """Open a file and read its tensors on demand, from any number of threads.

    Reading ahead starts once they are being asked for in order.
    """

    __module__ = "tensorlift"

    def __init__(
        self, filename: Path, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        if device == "cpu":
            options = _cached_file_options(framework, device, backend)
        else:  # A GPU's have the stream that is current now.
            options = _file_options(framework, device, backend)
        try:
            model = models_by_path and models_by_path.get(os.fsdecode(filename))
            model = model or _native.open_model(filename, hold_files=True, safetensors_only=True)
        except (FileNotFoundError, NotADirectoryError):
            raise not_found(f"No such file or directory: {os.fsdecode(filename)}") from None
        self._file = _native.open_file(model, *options)
        self._framework, self._device = framework, device
        self._passes_through_host = len(options) == 3 and device != "cpu" and not _is_host(device)

    def keys(self) -> list[str]:
        return sorted(self._file.model().names())

    def offset_keys(self) -> list[str]:
        return self._file.model().names()

    def metadata(self) -> dict[str, str] | None:
        return self._file.model().metadata()

    def get_tensor(self, name: str) -> Any:
        return self._file.get_tensor(name)

    def get_tensors(self) -> dict[str, Any]:
        file = self._file
        if self._passes_through_host:  # Each leaves it before the next few arrive.
            return {name: file.get_tensor(name) for name in file.model().names()}
        return file.get_tensors()

    def get_slice(self, name: str) -> PySafeSlice:
        return PySafeSlice(self._file, name)

    def get_tensor_meta(self, name: str) -> TensorMeta:
        if (entry := self._file.model().find(name)) is None:
            raise error(f"File does not contain tensor {name}")
        return TensorMeta(entry[1], entry[2], entry[4:])

    def prefetch(
        self, plan: "Plan | None" = None, *, device: Any = None, threads: int = 8
    ) -> "PrefetchLoader":
        """Start loading to a GPU: all tensors, or those of the plan, each whole or some rows.

        `threads` has no effect, since the library chooses what suits the storage.
        """
        from .prefetch import PrefetchLoader, requests_for

        model, device = self._file.model(), self._device if device is None else device
        if registry.MODULES[self._framework] != "pytorch":
            raise error('prefetch needs framework="pt"')
        if not (isinstance(device, int) or str(device).startswith("cuda")):
            raise error(f"prefetch loads to cuda devices, not {device}")
        return PrefetchLoader(model, requests_for(model, plan), registry.receiver("pt", device))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        self._file = _CLOSED


class _safe_open_handle(safe_open):
    """A `safe_open` that takes an open file, and opens it again by its name."""

    def __init__(
        self, f: Any, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        super().__init__(f.name, framework, device, backend=backend)
