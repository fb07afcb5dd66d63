"""Handing tensors to PyTorch, NumPy and JAX, and taking them from there."""

from collections.abc import Sequence
from typing import Any, Protocol

from .. import _native


class Receiver(Protocol):
    def __call__(self, loaded: _native.Tensor, shape: Sequence[int] | None = None) -> Any:
        """Hand loaded memory to a framework, perhaps with dimensions of 1 added or dropped."""


class Blob(bytearray):
    """Bytes of our own to be saved as a tensor, for which no framework is needed."""
