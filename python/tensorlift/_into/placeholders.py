"""Tensors that stand for stored ones until those are read."""

import contextlib
from collections.abc import Iterable

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._errors import SafetensorError


class Placeholder:
    """It holds its storage weakly, to tell whether anything else still does."""

    def __init__(self, selection: Selection, tensor: torch.Tensor, is_view: bool) -> None:
        self.selection, self.is_read, self.is_view = selection, False, is_view
        self.dtype, self.shape, self._size = tensor.dtype, tensor.shape, tensor.nbytes
        self._storage = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
        self._versions = tensor.detach()  # It shares the count of writes, and then no memory.
        self._versions.data = tensor.new_empty(0)
        if not is_view:
            tensor.untyped_storage().resize_(0)

    def needs_reading(self, *aliases: torch.Tensor) -> bool:
        """A write to a view that no mode saw has gone over its stored values."""
        self.is_read |= self.is_view and any(map(was_written, (self._versions, *aliases)))
        return not self.is_read

    def allocate(self) -> torch.Tensor:
        storage = torch.UntypedStorage._new_with_weak_ptr(self._storage.cdata)
        if not self.is_view:
            storage.resize_(self._size)
        self.is_read = True
        tensor = torch.empty(0, dtype=self.dtype, device="cpu")
        return tensor.set_(storage, 0, self.shape)  # type: ignore[call-overload,no-any-return]

    def is_kept(self) -> bool:
        return not self._storage.expired()  # type: ignore[no-untyped-call]


def was_written(tensor: torch.Tensor) -> bool:
    return not tensor.is_inference() and tensor._version > 0


class LazyViews:
    """Copy-on-write views of a model's files, which read nothing until they are touched."""

    def __init__(self, job: ReadJob) -> None:
        self._entries = job.entries
        self._files: dict[int, tuple[_native.Tensor, int]] = {}
        for shard in range(len(job.opened.shards())) if job.opened.is_viewable() else ():
            with contextlib.suppress(SafetensorError):  # A URL, or a mount that refuses mmap.
                self._files[shard] = job.opened.map_shard(shard)

    def view(self, selection: Selection, dtype: torch.dtype) -> torch.Tensor | None:
        """Return it flat, or None for a slice and for a file that cannot be mapped."""
        shard, begin, end = self._entries[selection.name][3:]
        if selection.slices or begin == end or shard not in self._files:
            return None
        memory, start = self._files[shard]
        count = (end - begin) // dtype.itemsize
        return torch.frombuffer(memory, dtype=dtype, count=count, offset=start + begin)

    def detach(self, names: Iterable[str]) -> None:
        """Give these views memory of their own, at the same addresses. No other may be in use."""
        bounds: dict[int, list[int]] = {}
        for shard, begin, end in sorted(self._entries[name][3:] for name in names):
            bounds.setdefault(shard, []).extend((begin, end))
        for shard, offsets in bounds.items():
            memory, start = self._files[shard]
            memory.detach(tuple(start + each for each in offsets))
