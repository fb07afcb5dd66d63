"""A drop-in for `safetensors.numpy`."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._core.arguments import Metadata, Path
from ._dropin import serialize as _serialize
from ._dropin.safe_open import safe_open
from ._frameworks.numpy import receive
from ._frameworks.registry import describe

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def save(tensor_dict: Mapping[str, NDArray[Any]], metadata: Metadata = None) -> bytes:
    """Return the bytes of a file. The arrays may have any strides and byte order."""
    return _serialize.to_bytes(describe, tensor_dict, metadata)


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]],
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = False,
) -> None:
    """Replace a file atomically. Only with `durable` does it wait for the storage."""
    _serialize.to_file(describe, tensor_dict, filename, metadata, durable)


def load(data: Any) -> dict[str, NDArray[Any]]:
    """Copy the arrays out of a file's bytes, which may be any buffer."""
    return {loaded.name: receive(loaded) for loaded in _native.unpack(data)}


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """Read a file into arrays that own their memory."""
    return safe_open(filename, "numpy", backend=backend).get_tensors()
