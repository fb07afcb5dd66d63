"""What the frameworks call the dtypes of a header. They agree, where they have one at all."""

from collections.abc import Sequence

from .._errors import error
from .._native import dtype_cast

NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",  # One of these is two elements of the header's last dimension.
}
CODES = {name: code for code, name in NAMES.items()}


def code_of(name: str) -> str:
    if name not in CODES:
        raise error(f"Unknown dtype {name!r}: a file can hold {', '.join(CODES)}")
    return CODES[name]


def cast_target(dtype: object) -> str | None:
    """Accept a header's name, or any framework's dtype, scalar type or name."""
    if dtype is None:
        return None
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").lower()
    code = CODES.get(name.replace("fp", "float"), name.upper())
    if code not in NAMES or not dtype_cast(code, code):
        raise ValueError(f"dtype is float64, float32, float16 or bfloat16, not {dtype!r}")
    return code


def header_shape(code: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape that a header has for a framework's, in which F4 comes in pairs."""
    return (*shape[:-1], 2 * (shape[-1] if shape else 1)) if code == "F4" else tuple(shape)
