"""safetensors' calls that know no framework, and what its framework modules share."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native
from .._core import dtypes, pending_saves
from .._core.arguments import Metadata, Path, metadata_pairs
from .._errors import error
from .._frameworks.registry import Describe, describe_all


class TensorSpec:
    """A tensor in memory that the caller keeps alive. `dtype` is a name such as "float32"."""

    __module__ = "tensorlift"
    dtype: str
    shape: list[int]
    data_ptr: int
    data_len: int

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        self.dtype = dtypes.code_of(dtype)
        self.shape = [operator.index(size) for size in shape]
        if self.dtype == "F4" and self.shape:
            self.shape[-1] *= 2
        self.data_ptr = operator.index(data_ptr)
        self.data_len = operator.index(data_len)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"TensorSpec({fields})"


def _describe(name: str, spec: TensorSpec, _: object) -> "_native.Input":
    if not hasattr(spec, "data_len"):  # That of safetensors will do as well as ours.
        raise TypeError(f"{name!r} is a {type(spec).__name__}, not a TensorSpec")
    if math.prod(spec.shape) * _native.dtype_bits(spec.dtype) != 8 * spec.data_len:
        raise error(f"tensor {name!r}: {spec.data_len} bytes are no {spec.dtype} {spec.shape}")
    return name, spec.dtype, tuple(spec.shape), spec.data_ptr, None


def to_bytes(describe: Describe, tensors: Mapping[str, Any], metadata: Metadata) -> bytes:
    pairs, kept = metadata_pairs(metadata), list[object]()
    return _native.serialize(inputs=describe_all(describe, tensors, kept), metadata=pairs)


def to_file(
    describe: Describe, tensors: Mapping[str, Any], path: Path, metadata: Metadata, durable: bool
) -> None:
    pending_saves.await_earlier(path)
    pairs, kept = metadata_pairs(metadata), list[object]()
    _native.save(path, describe_all(describe, tensors, kept), metadata=pairs, durable=durable)


def serialize(tensor_dict: Mapping[str, TensorSpec], metadata: Metadata = None) -> bytes:
    """Return the bytes of a file."""
    return to_bytes(_describe, tensor_dict, metadata)


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec],
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = False,
) -> None:
    """Replace a file atomically. Only with `durable` does it wait for the storage."""
    to_file(_describe, tensor_dict, filename, metadata, durable)


def deserialize(bytes: Any) -> list[tuple[str, dict[str, Any]]]:
    """Return each name with its `shape`, its `dtype` and a copy of its `data`."""
    return _native.deserialize(bytes)
