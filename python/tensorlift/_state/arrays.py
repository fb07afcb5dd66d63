"""NumPy's arrays, scalars and dtypes in a state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from .. import _native
from .._core import dtypes
from .._core.read_job import ReadJob
from .._frameworks.numpy import dtype_for

Convert = Callable[[Any], Any]


def _code_of(dtype: np.dtype[Any]) -> str | None:
    """Return None for a dtype whose arrays are stored as bytes."""
    code = dtypes.CODES.get(dtype.name) if dtype.isnative else None
    return None if code == "F4" else code


def to_dtype(description: Any) -> np.dtype[Any]:
    if isinstance(description, str) and description in dtypes.CODES:
        return dtype_for(dtypes.CODES[description])
    dtype: np.dtype[Any] = descr_to_dtype(description)
    if dtype.hasobject:
        raise TypeError("its elements are Python objects")
    return dtype


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.hasobject:
        raise TypeError("its elements are Python objects")
    description = dtype.name if _code_of(dtype) else dtype_to_descr(dtype)
    if to_dtype(description) != dtype:
        raise TypeError(f"its dtype {dtype} has no description")
    return description


def encode_plain(value: Any, encode: Convert) -> dict[str, Any] | None:
    """Return None unless it is a dtype or a scalar."""
    if isinstance(value, np.dtype):
        return {"numpy.dtype": encode(_describe(value))}
    if not isinstance(value, np.generic):
        return None
    item = value.item()
    if isinstance(item, np.generic) or value.dtype.kind in "mMV":
        item = value.tobytes()
    return {"numpy.scalar": encode(item), "dtype": encode(_describe(value.dtype))}


def decode_plain(node: dict[str, Any], decode: Convert) -> Any:
    if "numpy.dtype" in node:
        return to_dtype(decode(node["numpy.dtype"]))
    dtype, item = to_dtype(decode(node["dtype"])), decode(node["numpy.scalar"])
    if isinstance(item, bytes) and dtype.kind != "S":
        return np.frombuffer(item, dtype)[0]
    return np.array(item, dtype)[()]


def identity(array: NDArray[Any]) -> object:
    """Return a key that is equal for tied arrays."""
    if not array.size:
        return id(array)
    return array.ctypes.data, array.dtype, array.shape, array.strides


def describe(array: NDArray[Any], encode: Convert) -> dict[str, Any]:
    return {"dtype": encode(_describe(array.dtype)), "shape": list(array.shape)}


def stored_form(array: NDArray[Any]) -> NDArray[Any]:
    if _code_of(array.dtype):
        return array
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def stored_layout(dtype: np.dtype[Any], shape: list[int]) -> tuple[str, list[int]]:
    code = _code_of(dtype)
    return (code, shape) if code else ("U8", [int(np.prod(shape, dtype=object)) * dtype.itemsize])


def can_fill(array: NDArray[Any]) -> bool:
    return array.flags.writeable


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.empty(shape, dtype)


def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    np.copyto(target, source)


def read(job: ReadJob, arrays: Mapping[str, NDArray[Any]], comm: object) -> bool:
    """Return whether any had no checksums. Each rank reads its own."""
    # Views may overlap, and reads may not.
    landings = {
        name: each
        if each.base is None and each.flags.c_contiguous
        else np.empty(each.shape, each.dtype)
        for name, each in arrays.items()
        if each.nbytes
    }
    requests = tuple(
        (name, (), None, each.ctypes.data, each.nbytes, -1, 0) for name, each in landings.items()
    )
    verified = _native.load(job.opened, requests=requests, **job.read_options)[1]
    for name, landing in landings.items():
        if landing is not arrays[name]:
            copy(arrays[name], landing)
    return verified < len(requests)
