"""The values that contain no others, and their JSON. A type's name is only ever looked up here."""

import base64
import importlib
import math
import struct
import sys
from collections.abc import Callable
from pathlib import PosixPath, PurePosixPath
from typing import Any, NamedTuple

_EXACT = 2**53  # Other programs read any number as a double.
_NAMED_FLOATS = {struct.pack(">d", float(name)): name for name in ("inf", "-inf", "nan")}


class _Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _float_to_text(value: float) -> str:
    bits = struct.pack(">d", value)
    return repr(value) if math.isfinite(value) else _NAMED_FLOATS.get(bits) or f"0x{bits.hex()}"


def _float_from_text(text: str) -> float:
    if not text.startswith("0x"):
        return float(text)
    return float(struct.unpack(">d", int(text, 16).to_bytes(8))[0])


def _torch() -> Any:
    return importlib.import_module("torch")


def torch_dtype(name: str) -> Any:
    """Unlike `getattr`, this imports none of PyTorch's modules."""
    if not isinstance(dtype := vars(_torch()).get(name), _torch().dtype):
        raise ValueError(f"this PyTorch has no dtype {name!r}")
    return dtype


_CODECS = {
    "int": _Codec(hex, lambda text: int(text, 16)),
    "float": _Codec(_float_to_text, _float_from_text),
    "complex": _Codec(
        lambda value: [_float_to_text(value.real), _float_to_text(value.imag)],
        lambda parts: complex(*map(_float_from_text, parts)),
    ),
    "str": _Codec(
        lambda text: _to_base64(text.encode(errors="surrogatepass")),
        lambda text: _from_base64(text).decode(errors="surrogatepass"),
    ),
    "bytes": _Codec(_to_base64, _from_base64),
    "bytearray": _Codec(_to_base64, lambda text: bytearray(_from_base64(text))),
    "range": _Codec(
        lambda value: [encode(each) for each in (value.start, value.stop, value.step)],
        lambda parts: range(*map(decode, parts)),
    ),
    "PosixPath": _Codec(lambda path: encode(str(path)), lambda node: PosixPath(decode(node))),
    "PurePosixPath": _Codec(
        lambda path: encode(str(path)), lambda node: PurePosixPath(decode(node))
    ),
    "torch.dtype": _Codec(lambda dtype: str(dtype).removeprefix("torch."), torch_dtype),
    "torch.device": _Codec(str, lambda text: _torch().device(text)),
    "torch.Size": _Codec(list, lambda sizes: _torch().Size(sizes)),
}
_BUILT_IN = int, float, complex, str, bytes, bytearray, range, PosixPath, PurePosixPath


def _name_of(kind: type) -> str | None:
    if kind in _BUILT_IN:
        return kind.__name__
    name = f"torch.{kind.__name__}"
    is_torchs = name in _CODECS and kind is getattr(sys.modules.get("torch"), kind.__name__, None)
    return name if is_torchs else None


def is_literal(value: Any) -> bool:
    """Whether JSON has it as it is."""
    kind = type(value)
    if kind is float:
        return math.isfinite(value)
    if kind is int:
        return bool(-_EXACT <= value <= _EXACT)
    if kind is str:
        return bool(value.isascii() or value.encode(errors="replace").decode() == value)
    return value is None or kind is bool


def can_encode(value: object) -> bool:
    return is_literal(value) or _name_of(type(value)) is not None


def encode(value: Any) -> Any:
    if is_literal(value):
        return value
    name = _name_of(type(value))
    assert name
    return {name: _CODECS[name].encode(value)}


def decode(node: Any) -> Any:
    if type(node) is not dict:
        return node
    name, content = next(iter(node.items()))
    if name not in _CODECS:
        raise ValueError(f"it has a value of the unknown type {name!r}")
    return _CODECS[name].decode(content)
