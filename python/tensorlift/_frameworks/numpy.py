"""Handing loaded tensors to NumPy, and describing its arrays for a save."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._core import dtypes
from .._errors import error
from . import Receiver


@functools.cache
def dtype_for(code: str) -> np.dtype[Any]:
    if _native.dtype_bits(code) < 8:
        raise error(f"NumPy has no dtype for the packed elements of {code}", TypeError)
    if not code.startswith(("BF", "F8")):
        return np.dtype(dtypes.NAMES[code])
    try:
        import ml_dtypes
    except ImportError:
        raise error(f"NumPy needs the ml_dtypes package for {code}", TypeError) from None
    scalar: type[np.generic] = getattr(ml_dtypes, dtypes.NAMES[code])
    return np.dtype(scalar)


@functools.cache
def _code_for(dtype: np.dtype[Any]) -> str:
    return dtypes.code_of(dtype.name)


def receive(loaded: _native.Tensor, shape: Sequence[int] | None = None) -> NDArray[Any]:
    memory: Any = loaded
    return np.ndarray(loaded.shape if shape is None else shape, dtype_for(loaded.dtype), memory)


def from_torch(tensor: Any, device: object) -> NDArray[Any]:
    from .torch_dtypes import CODES
    from .torch_memory import as_bytes

    return np.ndarray(tensor.shape, dtype_for(CODES[tensor.dtype]), as_bytes(tensor).numpy())


def receiver(device: object) -> Receiver:
    if device not in (None, "cpu"):
        raise error(f"Device {device} is not supported for framework numpy", ValueError)
    return receive


def describe(name: str, tensor: object, kept: list[object]) -> "_native.Input":
    array = np.asarray(tensor)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    kept.append(array)
    return name, _code_for(array.dtype), array.shape, _native.address_of(array), array.strides
