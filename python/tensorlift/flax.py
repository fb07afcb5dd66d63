"""A drop-in for `safetensors.flax`."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from . import _native, numpy
from ._core.arguments import Metadata, Path
from ._dropin.safe_open import safe_open
from ._frameworks import jax as _jax

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def save(tensors: Mapping[str, Any], metadata: Metadata = None) -> bytes:
    """Return the bytes of a file."""
    return numpy.save(tensors, metadata)


def save_file(
    tensors: Mapping[str, Any],
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = False,
) -> None:
    """Replace a file atomically. Only with `durable` does it wait for the storage."""
    numpy.save_file(tensors, filename, metadata, durable=durable)


def load(data: Any) -> dict[str, Array]:
    """Copy the arrays out of a file's bytes, which may be any buffer."""
    receive = _jax.receiver(None)
    return {loaded.name: receive(loaded) for loaded in _native.unpack(data)}


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, Array]:
    """Read a file into arrays on JAX's default device."""
    return safe_open(filename, "flax", backend=backend).get_tensors()
