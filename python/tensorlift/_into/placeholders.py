"""Tensors that stand for stored ones until those are read."""

import contextlib
import mmap

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import _native
from .._core.arguments import is_local
from .._core.read_job import Selection
from .._frameworks.torch_dtypes import layout_of

_MAP_NORESERVE = 0x4000


class Placeholder:
    """It holds its storage weakly, to tell whether anything else still does."""

    def __init__(self, selection: Selection, tensor: torch.Tensor, is_view: bool) -> None:
        self.selection, self.is_read, self.is_view = selection, False, is_view
        self.dtype, self.shape, self._size = tensor.dtype, tensor.shape, tensor.nbytes
        self._storage = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
        if not is_view:
            tensor.untyped_storage().resize_(0)

    def allocate(self) -> torch.Tensor:
        storage = torch.UntypedStorage._new_with_weak_ptr(self._storage.cdata)
        if not self.is_view:
            storage.resize_(self._size)
        self.is_read = True
        tensor = torch.empty(0, dtype=self.dtype, device="cpu")
        return tensor.set_(storage, 0, self.shape)  # type: ignore[call-overload,no-any-return]

    def is_in_use(self) -> bool:
        return not (self.is_read or self._storage.expired())  # type: ignore[no-untyped-call]


class LazyViews:
    """Copy-on-write views of a model's files, which read nothing until they are touched."""

    def __init__(self, opened: _native.Model) -> None:
        self._opened = opened
        self._files: dict[int, tuple[mmap.mmap, int]] = {}
        for shard, (path, start) in enumerate(opened.locations() if is_local(opened) else ()):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                flags = mmap.MAP_PRIVATE | _MAP_NORESERVE
                self._files[shard] = mmap.mmap(file.fileno(), 0, flags), start

    def view(self, selection: Selection) -> torch.Tensor | None:
        """Return None for a slice, and for a file that cannot be mapped."""
        entry = self._opened.find(selection.name)
        assert entry
        shard, begin, end = entry[3:]
        if selection.slices or begin == end or shard not in self._files:
            return None
        memory, start = self._files[shard]
        dtype, shape = layout_of(selection.name, selection.code, selection.shape)
        count = (end - begin) // dtype.itemsize
        return torch.frombuffer(memory, dtype=dtype, count=count, offset=start + begin).view(shape)
