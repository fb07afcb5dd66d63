"""Reading a file's tensors straight to the dtypes and devices that a library wants them in."""

import functools
import threading
from concurrent.futures import Future
from typing import Any

import torch

from .. import _native
from .._frameworks import registry
from .._frameworks.torch_dtypes import CODES, DTYPES
from .safe_open import PySafeSlice


class _Batch:
    """The tensors that are wanted from one file on one device."""

    def __init__(self, file: _native.File, device: torch.device) -> None:
        self._file, self._device, self._lock = file, device, threading.Lock()
        self._wanted: list[tuple[_Result, str, str | None, torch.dtype]] = []

    def add(self, name: str, stored: str, dtype: torch.dtype) -> "_Result":
        code = _native.dtype_cast(stored, CODES.get(dtype))
        self._wanted.append((result := _Result(self), name, code, dtype))
        return result

    def load(self) -> None:
        with self._lock:
            wanted, self._wanted = self._wanted, []
            try:
                for (result, *_, dtype), tensor in zip(wanted, self._read(wanted), strict=True):
                    result.set_result(tensor.to(dtype))
            except BaseException as failure:
                for result in (each for each, *_ in wanted if not each.done()):
                    result.set_exception(failure)

    def _read(self, wanted: list[tuple["_Result", str, str | None, torch.dtype]]) -> Any:
        receive = registry.receiver("pt", self._device)
        options: Any = registry.gpu_options_of(receive)
        is_direct = self._device.type == "cpu" or bool(options)
        requests = tuple((name, (), code) for _, name, code, _ in wanted)
        options = {**options, "requests": requests, "copy_from_mapping": self._file.gives_views()}
        model = self._file.model()
        loaded = (
            _native.load(model, **options)[0]
            if is_direct
            else _native.open_stream(model, **options)
        )
        return (receive(each, None) for each in loaded)


class _Result(Future[torch.Tensor]):
    def __init__(self, batch: _Batch) -> None:
        super().__init__()
        self._batch = batch

    def result(self, timeout: float | None = None) -> torch.Tensor:
        if not self.done():
            self._batch.load()
        return super().result(timeout)


def _prefers_views(file: _native.File) -> bool:
    """A network mount fills a mapping in small requests, and few at a time."""
    model = file.model()
    return file.gives_views() and (not model.storage()[1] or model.is_cached())


class PlannedReads:
    """Those of one file to one device become one load, when the first result is asked for."""

    def __init__(self) -> None:
        self._batches: dict[object, _Batch] = {}
        self._prefers_views = functools.cache(_prefers_views)

    def add(
        self, part: PySafeSlice, device: Any, dtype: torch.dtype | None
    ) -> Future[torch.Tensor] | None:
        """Return None for what is left to the library."""
        file, stored = part._file, part.get_dtype()
        device = torch.device("cpu" if device is None else device)
        if stored not in DTYPES or device.type == "meta" or isinstance(dtype, str):
            return None
        dtype = dtype or DTYPES[stored]
        if (device.type, dtype) == ("cpu", DTYPES[stored]) and self._prefers_views(file):
            view: Future[torch.Tensor] = Future()
            view.set_result(part[...])
            return view
        if (file, device) not in self._batches:
            self._batches[file, device] = _Batch(file, device)
        return self._batches[file, device].add(part._name, stored, dtype)
