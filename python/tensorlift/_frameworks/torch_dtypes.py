"""PyTorch's dtypes and shapes for those of a header."""

from collections.abc import Sequence

import torch

from .._core import dtypes
from .._errors import error

DTYPES = {code: getattr(torch, name) for code, name in dtypes.NAMES.items() if hasattr(torch, name)}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def layout_of(name: str, code: str, shape: Sequence[int]) -> tuple[torch.dtype, tuple[int, ...]]:
    if code not in DTYPES:
        raise error(f"tensor {name!r}: this PyTorch has no dtype for {code}")
    if code == "F4":
        if shape[-1] % 2:
            raise error(f"tensor {name!r}: PyTorch needs an even last dimension for F4")
        shape = [*shape[:-1], shape[-1] // 2]
    return DTYPES[code], tuple(shape)


def code_for(name: str, tensor: torch.Tensor) -> str:
    if tensor.layout is not torch.strided:
        raise ValueError(f"tensor {name!r} is sparse; a file can hold only its .to_dense()")
    return CODES.get(tensor.dtype) or dtypes.code_of(str(tensor.dtype).removeprefix("torch."))
