"""A planned load for `from_pretrained`.

transformers decides on each tensor's device and dtype, and submits a task that reads and converts
it. It waits for none until it has submitted all. So the tasks can be collected instead, and those
of one file become one load when the first result is asked for.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .. import _native
from .._frameworks import registry
from .._frameworks.torch_dtypes import CODES, DTYPES
from .patched_open import PatchedSlice

_KNOWN_VERSION = "5."
_KNOWN_PARAMETERS = ["thread_pool", "tensor", "device", "dtype", "sharding_op", "tensor_idx"]


class _Batch:
    """The tensors that are wanted from one file on one device."""

    def __init__(self, model: _native.Model, device: torch.device) -> None:
        self._model, self._device, self._lock = model, device, threading.Lock()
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
        options = {**options, "requests": requests, "copy_from_mapping": True}
        model = self._model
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


_batches: WeakKeyDictionary[Any, dict[object, _Batch]] = WeakKeyDictionary()  # By thread pool.


def _plan(pool: Any, part: PatchedSlice, device: Any, dtype: torch.dtype | None) -> Any:
    """Return None for what is left to transformers."""
    file, stored = part._file, part.get_dtype()
    device = torch.device("cpu" if device is None else device)
    if stored not in DTYPES or device.type == "meta" or isinstance(dtype, str):
        return None
    dtype = dtype or DTYPES[stored]
    if (device.type, dtype) == ("cpu", DTYPES[stored]) and file.gives_views():
        view: Future[torch.Tensor] = Future()
        view.set_result(part[...])
        return view
    batches = _batches.setdefault(pool, {})
    if (file, device) not in batches:
        batches[file, device] = _Batch(file.model(), device)
    return batches[file, device].add(part._name, stored, dtype)


def patched_spawn(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return the original for a version whose loading may work in another way."""
    version = sys.modules["transformers"].__version__
    parameters = list(inspect.signature(original).parameters)
    if not version.startswith(_KNOWN_VERSION) or parameters != _KNOWN_PARAMETERS:
        return original

    @functools.wraps(original)
    def spawn(
        thread_pool: Any,
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        *rest: Any,
        **options: Any,
    ) -> Any:
        # With no pool, it reads one tensor at a time to save memory.
        is_plain = thread_pool and not any(rest[:1]) and options.get("sharding_op") is None
        planned = (
            is_plain and type(tensor) is PatchedSlice and _plan(thread_pool, tensor, device, dtype)
        )
        return planned or original(thread_pool, tensor, device, dtype, *rest, **options)

    return spawn
