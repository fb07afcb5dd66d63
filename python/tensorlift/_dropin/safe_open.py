"""safetensors' `safe_open`."""

import os
import re
import sys
from typing import Any, Self

from .. import _native
from .._core.arguments import Path, is_local
from .._errors import error, not_found
from .._frameworks import registry

BACKENDS = ("mmap", "pread")
_SURELY_FITS = 64 << 20
_DEVICE_BUDGET = 256 << 20


def is_known_device(device: object) -> bool:
    names = r"\d+|cpu|mps(:0)?|(cuda|npu|xpu|xla|mlu|musa|hpu)(:\d+)?"
    return bool(re.fullmatch(names, str(device)))


class _File:
    """What a handle shares with its slices, which outlive it."""

    __slots__ = ("_reader", "gpu_options", "is_mapped", "model", "on_host", "path", "receive")

    def __init__(self, path: Path, framework: str, device: object, backend: str) -> None:
        if backend not in BACKENDS:
            raise error(f'backend "{backend}" is invalid (expected one of: "mmap", "pread")')
        self.on_host = device is None or str(device) == "cpu"
        if not (self.on_host or is_known_device(device)):
            raise error(f"device {device} is invalid")
        self.receive = registry.receiver(framework, None if self.on_host else device)
        self.gpu_options = registry.gpu_options_of(self.receive)
        try:
            self.model = _native.open_model(path, hold_files=True)
        except (FileNotFoundError, NotADirectoryError):
            raise not_found(f"No such file or directory: {os.fsdecode(path)}") from None
        self.path = path
        self.is_mapped = (
            backend == "mmap" and self.on_host and registry.MODULES[framework] == "pytorch"
        )
        self._reader: _native.Reader | None = None

    def options(self) -> dict[str, Any]:
        """Ask for views where safetensors has them, and keep the file cached for the next run."""
        size = self.model.storage()[0]
        self.is_mapped &= is_local(self.model)
        fits = self.is_mapped or size <= _SURELY_FITS or 2 * size <= _native.available_memory()
        engine, cache = "map" if self.is_mapped else "auto", "keep" if fits else "auto"
        if _native.is_logging():
            print(
                f"tensorlift: reading {self.path!r}: engine {engine}, cache {cache}",
                file=sys.stderr,
            )
        return {"engine": engine, "cache": cache, "budget": _DEVICE_BUDGET, **self.gpu_options}

    def start(self, call: Any) -> Any:
        try:
            return call(self.model, unaligned_views=True, **self.options())
        except NotImplementedError:  # The mount refuses mmap.
            self.is_mapped = False
            return call(self.model, **self.options())

    def read(self, name: str, slices: "_native.Slices" = ()) -> _native.Tensor:
        if self._reader is None:
            self._reader = self.start(_native.open_reader)
        try:
            return self._reader.get(name, slices)
        except Exception:
            self.find(name)
            raise

    def find(self, name: str) -> tuple[str, list[int]]:
        entry = self.model.find(name)
        if entry is None:
            raise error(f"File does not contain tensor {name}") from None
        return entry[1], entry[2]


class PySafeSlice:
    """One tensor, of which indexing reads just what it takes."""

    __slots__ = ("_dtype", "_file", "_name", "_shape")

    def __init__(self, file: _File, name: str) -> None:
        self._file, self._name = file, name
        self._dtype, self._shape = file.find(name)

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> Any:
        file, name = self._file, self._name
        if index is Ellipsis:
            return file.receive(file.read(name))
        is_empty_list = isinstance(index, list) and not index
        slicing = _native.resolve_index(name, slice(0) if is_empty_list else index, self._shape)
        if slicing is None:
            return file.receive(file.read(name))[index]
        slices, sizes = slicing
        shape = None if len(sizes) == len(self._shape) and not _adds_axes(index) else sizes
        inner = file.is_mapped and [part for part in slices if part[0] > 0]
        if not inner or self._dtype == "F4" or min(part[3] for part in inner) < 0:
            return file.receive(file.read(name, slices), shape)
        # A strided view of the rows costs no copy.
        columns = [slice(None)] * len(self._shape)
        for dimension, *bounds in inner:
            columns[dimension] = slice(*bounds)
        view = file.receive(file.read(name, slices[: -len(inner)]))[tuple(columns)]
        return view if shape is None else view.reshape(shape)


def _adds_axes(index: object) -> bool:
    return index is None or (isinstance(index, tuple) and None in index)


class safe_open:
    """Open a file and read its tensors on demand, from any number of threads.

    Reading ahead starts once they are being asked for in order.
    """

    __module__ = "tensorlift"

    def __init__(
        self, filename: Path, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        self._file: _File | None = _File(filename, framework, device, backend)

    def _open_file(self) -> _File:
        if self._file is None:
            raise error("File is closed")
        return self._file

    def keys(self) -> list[str]:
        return sorted(self._open_file().model.names())

    def offset_keys(self) -> list[str]:
        return self._open_file().model.names()

    def metadata(self) -> dict[str, str] | None:
        return self._open_file().model.metadata()

    def get_tensor(self, name: str) -> Any:
        file = self._open_file()
        return file.receive(file.read(name))

    def get_tensors(self) -> dict[str, Any]:
        file = self._open_file()
        at_once = file.on_host or file.gpu_options
        tensors = file.start(_native.load)[0] if at_once else file.start(_native.open_stream)
        return {loaded.name: file.receive(loaded) for loaded in tensors}

    def get_slice(self, name: str) -> PySafeSlice:
        return PySafeSlice(self._open_file(), name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        self._file = None


class _safe_open_handle(safe_open):
    """A `safe_open` that takes an open file, and opens it again by its name."""

    def __init__(
        self, f: Any, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        super().__init__(f.name, framework, device, backend=backend)
