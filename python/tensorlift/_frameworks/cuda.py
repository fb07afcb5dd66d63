"""Loading straight into tensors that PyTorch allocates on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._errors import error
from .torch_dtypes import layout_of

_Allocated = tuple[torch.Tensor, torch.cuda.Stream]
# PyTorch rounds sizes up to the first, and keeps those up to the second in a pool of their own.
_GRANULE, _LARGEST_SMALL = 512, 1 << 20
_WORTH_RESERVING = 32 << 20


def number_of(device: Any) -> int | None:
    """Return None for a device that the library does not reach. ROCm calls its own "cuda" too."""
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen.type != "cuda" or torch.version.hip:
        return None
    count = torch.cuda.device_count()
    if (chosen.index or 0) >= count:
        message = f"{chosen}: there is no such GPU; PyTorch {torch.__version__} sees {count}"
        raise error(message, RuntimeError)
    return torch.cuda.current_device() if chosen.index is None else chosen.index


class Destination:
    """A GPU, and the stream that was current on it when the load began."""

    def __init__(self, number: int) -> None:
        self.device = torch.device("cuda", number)
        self.stream = torch.cuda.current_stream(number)

    @property
    def gpu_options(self) -> "_native.GpuOptions":
        stream = self.stream.cuda_stream
        return {"gpu": self.device.index, "cuda_stream": stream, "allocator": self}

    def reserve(self, sizes: list[int]) -> None:
        """Have PyTorch take one block from the driver, from which it will cut all these tensors."""
        large = [size + -size % _GRANULE for size in sizes if size > _LARGEST_SMALL]
        if len(large) < 2 or sum(large) < _WORTH_RESERVING:
            return
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        if cached < sum(large) and sum(large) <= torch.cuda.mem_get_info(self.device)[0]:
            torch.empty(sum(large), dtype=torch.uint8, device=self.device)

    def allocate(self, name: str, code: str, shape: list[int]) -> tuple[int, _Allocated]:
        dtype, size = layout_of(name, code, shape)
        tensor = torch.empty(size, dtype=dtype, device=self.device)
        # Work that is queued on the current stream may still be using a block that was freed.
        current = torch.cuda.current_stream(self.device.index)
        if current != self.stream:
            self.stream.wait_stream(current)
        return tensor.data_ptr(), (tensor, current)

    def __call__(self, loaded: _native.Tensor, shape: Sequence[int] | None = None) -> torch.Tensor:
        owner: _Allocated | None = loaded.owner  # An empty tensor has none.
        tensor, stream = owner or self.allocate(loaded.name, loaded.dtype, loaded.shape)[1]
        current = torch.cuda.current_stream(self.device.index)
        if current != stream:  # It was read ahead under another.
            tensor.record_stream(current)
        if shape is None:
            return tensor
        return tensor.view(layout_of(loaded.name, loaded.dtype, shape)[1])
