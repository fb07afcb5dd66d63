"""One run of a function on placeholders: which are unread, and which copies are pending.

A placeholder lies in memory that has never been touched, so PyTorch takes its views as it would any
others, and they all get their values when that memory is filled.
"""

import gc
import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .._core.read_job import ReadJob
from .._frameworks import boxes
from .._frameworks.pytorch import has_memory, is_wrapper
from .._frameworks.torch_dtypes import CODES
from .._frameworks.torch_memory import allocate, copy_bits
from . import TraceReport
from .copies import alias, split_copy
from .pending import Copy, Pending, extent_of
from .read import read_copies, stored_size, wait_for_gpus
from .read_ahead import ReadAhead

_HOST = torch.device("cpu")
_WORTH_COLLECTING = 32 << 20  # A collection can take as long as reading much more than this.


@dataclass
class _Placeholder:
    job: ReadJob
    name: str
    read_ahead: ReadAhead
    dtype: torch.dtype
    shape: torch.Size
    storage: StorageWeakRef  # It tells whether the function still has a view.
    views: list["weakref.ref[torch.Tensor]"] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.shape.numel() * self.dtype.itemsize

    def memory(self) -> torch.Tensor:
        storage = torch.UntypedStorage._new_with_weak_ptr(self.storage.cdata)
        tensor = torch.empty(0, dtype=self.dtype, device="cpu")
        return tensor.set_(storage, 0, self.shape)  # type: ignore[call-overload,no-any-return]


def _has_storage(tensor: torch.Tensor) -> bool:
    return (tensor.is_cpu or tensor.is_cuda) and not (
        tensor.layout is not torch.strided
        or is_wrapper(tensor)
        or torch.nn.parameter.is_lazy(tensor)
        or not torch._C._has_storage(tensor)
    )


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_conj() or tensor.is_neg() or tensor.is_quantized or tensor.is_nested
    return _has_storage(tensor) and not is_special and has_memory(tensor)


def _as_stored(
    source: torch.Tensor, target: torch.Tensor, stored: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """A view as another dtype that is copied without a conversion is a copy of the stored bits."""
    if source.dtype == stored:
        return source, target
    source, target = (
        alias(x, x.shape, x.stride(), int(x.storage_offset())) for x in (source, target)
    )
    try:
        return (source.view(stored), target.view(stored)) if source.dtype == target.dtype else None
    except RuntimeError:  # It cuts through elements.
        return None


class Trace:
    """Any thread may call it. Each method does its work unseen by PyTorch's modes."""

    def __init__(self, unread_class: type[torch.Tensor]) -> None:
        self.unread_class = unread_class
        self._lock = threading.RLock()
        self._unread: dict[int, _Placeholder] = {}  # By storage.
        self._pending, self._numbers = Pending(), itertools.count()
        self._read_aheads: dict[ReadJob, ReadAhead] = {}
        self._reason_to_read: str | None = None  # Why no more copies are deferred.
        self._failure: Exception | None = None  # The function may have caught it.
        self._planned_bytes = self._early_bytes = self._fallback_bytes = self._unverified = 0
        self._fallbacks: dict[str, str] = {}
        self.landed_early: set[str] = set()
        self.last_copies: list[Copy] = []  # Those that `finish` returned.

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Tensors that are made here can be written to later, in any mode and on any thread."""
        with (
            self._lock,
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._InferenceMode(False),  # It restores the mode of autograd too.
        ):
            torch._C._set_grad_enabled(False)
            yield

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    @property
    def jobs(self) -> list[ReadJob]:
        return list(self._read_aheads)

    def tensors(self, job: ReadJob, names: Sequence[str]) -> Iterator[tuple[str, torch.Tensor]]:
        self._read_aheads[job] = ReadAhead(job, names)
        return ((name, self._make_placeholder(job, name)) for name in names)

    def _make_placeholder(self, job: ReadJob, name: str) -> torch.Tensor:
        read_ahead = self._read_aheads[job]
        with self.unseen():
            if self._reason_to_read:
                with self._reading():
                    tensor = read_ahead.read(name)
                self._note_fallback(name, tensor.nbytes, self._reason_to_read)
                return alias(tensor, tensor.shape, tensor.stride(), 0)
            tensor = allocate(job.select(name), _HOST)
            if tensor._is_view():
                tensor = alias(tensor, tensor.shape, tensor.stride(), 0)
            if tensor.numel():
                storage = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
                self._unread[storage.cdata] = _Placeholder(
                    job, name, read_ahead, tensor.dtype, tensor.shape, storage
                )
                self.adopt(tensor)
            return tensor

    def _find(self, tensor: torch.Tensor) -> _Placeholder | None:
        return self._unread.get(tensor.untyped_storage()._cdata) if _has_storage(tensor) else None

    def adopt(self, tensor: torch.Tensor) -> None:
        """Give a view of an unread placeholder the class by which other threads know it."""
        with self._lock, torch._C.DisableTorchFunction():
            if type(tensor) is torch.Tensor and (found := self._find(tensor)):
                tensor.__class__ = self.unread_class
                found.views.append(weakref.ref(tensor))

    def _note_fallback(self, name: str, size: int, reason: str) -> None:
        self._fallbacks[name] = reason
        self._fallback_bytes += size

    def _mark_read(self, placeholder: _Placeholder, reason: str) -> None:
        del self._unread[placeholder.storage.cdata]
        self._note_fallback(placeholder.name, placeholder.size, reason)
        for view in (each() for each in placeholder.views):
            if type(view) is self.unread_class:
                view.__class__ = torch.Tensor

    def _fill(self, tensor: torch.Tensor, reason: str) -> None:
        if found := self._find(tensor):
            with self._reading():
                copy_bits(found.memory(), found.read_ahead.read(found.name))
            self._mark_read(found, reason)

    def _land_early(self, copies: list[Copy]) -> None:
        if copies:
            self._early_bytes += stored_size(copies)
            self.landed_early.update(each.name for each in copies)
            with self._reading():
                wait_for_gpus(copies)
                self._unverified += read_copies(copies)

    def make_real(self, tensors: Sequence[torch.Tensor], reason: str, of_storage: bool) -> None:
        """Give them the values that they would have with no trace, or their whole storages."""
        with self.unseen():
            for tensor in filter(_has_storage, tensors):
                self._fill(tensor, reason)
                self._land_early(self._pending.take(extent_of(tensor, of_storage)))

    def defer(self, target: torch.Tensor, source: torch.Tensor) -> bool:
        """Return whether this copy will be made later."""
        with self.unseen():
            found = self._find(source)
            if not found or self._reason_to_read or self._find(target):
                return False
            if not (_is_ordinary(target) and _is_ordinary(source) and target.numel()):
                return False
            is_same = source.numel() == target.numel() and source.dim() <= target.dim()
            if not is_same or source.shape != target.shape[target.dim() - source.dim() :]:
                return False
            if source.dim() < target.dim():
                source = source.view(target.shape)
            views = _as_stored(source, target, found.dtype)
            if not views or not _converts_quietly(*views):
                return False
            parts = split_copy(found.shape, *views)
            is_packed = found.job.entries[found.name][1] == "F4"
            if parts is None or (is_packed and any(box[-1].step > 1 for box, _ in parts)):
                return False
            number = next(self._numbers)
            copies = [Copy(number, found.job, found.name, *part, True) for part in parts]
            self._pending.add(extent_of(target), copies)
            self._planned_bytes += stored_size(copies)
            if not target.untyped_storage().resizable():  # NumPy or the like has this memory too.
                self._land_early(self._pending.take(extent_of(target)))
            return True

    def stop_deferring(self, reason: str) -> None:
        with self.unseen():
            self._reason_to_read = self._reason_to_read or reason
            self._land_early(self._pending.take_all())

    def finish(self) -> list[Copy]:
        """Fill the placeholders that the function has kept, and return the pending copies."""
        with self.unseen():
            self._reason_to_read = "use after the return"
            for read_ahead in self._read_aheads.values():
                read_ahead.close()
            if self._failure:
                raise self._failure
            if sum(each.size for each in self._kept()) > _WORTH_COLLECTING:
                gc.collect()
            kept = self._kept()
            with self._reading():
                self._unverified += read_copies(
                    [Copy(0, x.job, x.name, boxes.whole(x.shape), x.memory(), True) for x in kept]
                )
            for each in kept:
                self._mark_read(each, "being kept")
            self._unread.clear()
            self.last_copies = self._pending.take_all()
            return self.last_copies

    def _kept(self) -> list[_Placeholder]:
        return [each for each in self._unread.values() if not each.storage.expired()]  # type: ignore[no-untyped-call]

    def is_verified(self) -> bool:
        return not (self._unverified or any(x.unverified for x in self._read_aheads.values()))

    def report(self) -> TraceReport:
        sizes = self._planned_bytes, self._early_bytes, self._fallback_bytes
        return TraceReport(*sizes, dict(self._fallbacks))


def _converts_quietly(source: torch.Tensor, target: torch.Tensor) -> bool:
    """PyTorch refuses to convert packed dtypes, and warns when it drops an imaginary part."""
    if source.dtype == target.dtype:
        return True
    is_packed = any("_x2" in str(each.dtype) for each in (source, target))
    return not (is_packed or source.is_complex()) and target.dtype in CODES
