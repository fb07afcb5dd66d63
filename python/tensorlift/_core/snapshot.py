"""The host memory that background saves copy their tensors into, kept from one to the next."""

import math

from .. import _native

_MOST_SPARE = 64 << 20
_PADDING = 16 << 10  # For each shard of the usual size, and for a second that is nearly empty.


class Snapshot:
    """No save may be using it when memory is reserved."""

    def __init__(self) -> None:
        self._memory: _native.Tensor | None = None
        self._is_pinned = False

    def reserve(self, size: int, gpu: int) -> _native.Tensor:
        """It is pinned unless `gpu` is -1. Spare room lets the state grow a little."""
        is_large_enough = self._memory is not None and self._memory.shape[0] >= size
        if self._memory is None or not is_large_enough or (gpu >= 0 and not self._is_pinned):
            self._memory = None
            self._memory = _native.allocate_snapshot(size + min(size // 32, _MOST_SPARE), gpu)
            self._is_pinned = gpu >= 0
        return self._memory

    def reserve_for(self, inputs: "_native.Inputs") -> _native.Tensor:
        size = sum(math.prod(each[2]) * _native.dtype_bits(each[1]) for each in inputs) // 8
        gpu = max((each[5] for each in inputs if len(each) > 5), default=-1)
        return self.reserve(size + (size // _native.usual_shard_size + 1) * _PADDING, gpu)
