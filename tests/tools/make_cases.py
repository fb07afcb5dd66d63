#!/usr/bin/env python3
"""Write tiny safetensors edge-case files.

Usage: make_cases.py OUTDIR

Files in OUTDIR/valid are accepted by safetensors 0.8.0
and files in OUTDIR/invalid are refused by it. Names starting with "tolerated-"
mark files safetensors accepts although the format's description does not
allow them. The output is the same on every run.
"""

from __future__ import annotations

import argparse
import io
import json
import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

MAX_HEADER_BYTES = 100_000_000

# Bits per element, in the order in which safetensors lays tensors out.
DTYPE_BITS: dict[str, int] = {
    "U64": 64,
    "I64": 64,
    "F64": 64,
    "C64": 64,
    "F32": 32,
    "U32": 32,
    "I32": 32,
    "BF16": 16,
    "F16": 16,
    "U16": 16,
    "I16": 16,
    "F8_E5M2FNUZ": 8,
    "F8_E4M3FNUZ": 8,
    "F8_E8M0": 8,
    "F8_E4M3": 8,
    "F8_E5M2": 8,
    "I8": 8,
    "U8": 8,
    "F6_E3M2": 6,
    "F6_E2M3": 6,
    "F4": 4,
    "BOOL": 8,
}


class Tensor(NamedTuple):
    dtype: str
    shape: Sequence[int]
    data: bytes


def floats(*values: float) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def length_prefix(length: int) -> bytes:
    return struct.pack("<Q", length)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def entry(
    dtype: object = "F32", shape: object = (2,), offsets: object = (0, 8)
) -> dict[str, object]:
    """Return a header entry; the defaults describe DATA."""
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


DATA = floats(1.0, 2.0)
MORE_DATA = floats(1.0, 2.0, 3.0, 4.0)
PAIR = Tensor("F32", [2], DATA)
ENTRY = compact(entry())
HEADER = compact({"a": entry()})


def frame(header: str | bytes, data: bytes = DATA, *, pad: bytes = b" ") -> bytes:
    """Return a file with this header text, padded to 8 bytes unless pad is empty."""
    text = header.encode() if isinstance(header, str) else header
    text += pad * (-len(text) % 8)
    return length_prefix(len(text)) + text + data


def from_json(header: object, data: bytes = DATA) -> bytes:
    return frame(compact(header), data)


def from_tensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """Return a well-formed file holding the tensors in the order given."""
    header: dict[str, object] = {}
    if metadata is not None:
        header["__metadata__"] = dict(metadata)
    data = b""
    for name, tensor in tensors.items():
        end = len(data) + len(tensor.data)
        header[name] = entry(tensor.dtype, tensor.shape, (len(data), end))
        data += tensor.data
    return from_json(header, data)


def with_raw_name(name: bytes) -> bytes:
    """Return a file whose one tensor name is spliced in without escaping."""
    return frame(b'{"' + name + b'":' + ENTRY.encode() + b"}")


def every_dtype() -> bytes:
    """Return four elements of each dtype; the bytes count 1, 2, 3, ... except BOOL."""
    tensors = {}
    for dtype, bits in DTYPE_BITS.items():
        size = 4 * bits // 8
        data = bytes([0, 1, 1, 0] if dtype == "BOOL" else range(1, size + 1))
        tensors[dtype] = Tensor(dtype, [4], data)
    return from_tensors(tensors)


def zipped_folder() -> bytes:
    members = {"model/config.json": b"{}"}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            info = zipfile.ZipInfo(name)
            info.create_system = 0  # The default depends on the platform.
            archive.writestr(info, content)
    return buffer.getvalue()


def valid_cases() -> dict[str, bytes]:
    empty = Tensor("F32", [0], b"")
    return {
        # Header text.
        "one-tensor": frame(HEADER),
        "unpadded-header": frame(HEADER, pad=b""),
        "mixed-whitespace-padding": frame(HEADER + " \t\r\n" * 16),
        "pretty-printed-header": frame(json.dumps({"a": entry()}, indent=2)),
        "fields-reordered": from_json({"a": dict(sorted(entry().items()))}),
        "unknown-tensor-field": from_json(
            {"a": {**entry(), "extra": {"list": [-1.5, None, True, "}"]}}}
        ),
        # Names.
        "utf8-names": from_tensors({"café": PAIR, "重み": PAIR}),
        "escaped-unicode-names": frame(
            json.dumps({"café": entry(), "重み": entry(offsets=(8, 16))}), MORE_DATA
        ),
        "surrogate-pair-name": with_raw_name(rb"\ud83d\ude00"),
        "short-escapes-in-name": with_raw_name(rb"\"\\\/\b\f\n\r\t"),
        "nul-in-name": from_tensors({"a": PAIR, "a\0b": PAIR}),
        "empty-name": from_tensors({"": PAIR}),
        # Metadata.
        "metadata-empty": from_tensors({"a": PAIR}, {}),
        "metadata-null": from_json({"__metadata__": None, "a": entry()}),
        "metadata-last": from_json({"a": entry(), "__metadata__": {"format": "pt"}}),
        "metadata-json-in-string": from_tensors(
            {"a": PAIR}, {"ss_tag_frequency": json.dumps({"10_cat": {"猫": 3}})}
        ),
        "metadata-only": from_tensors({}, {"format": "pt"}),
        # Shapes, types and layout.
        "no-tensors": from_tensors({}),
        "scalar": from_tensors({"a": Tensor("F32", [], floats(1.0))}),
        "zero-size-dimension": from_tensors({"a": Tensor("F32", [2, 0, 3], b"")}),
        "zero-size-sharing-offsets": from_tensors(
            {"a": empty, "b": PAIR, "c": empty, "d": empty, "e": PAIR, "f": empty}
        ),
        "twenty-dimensions": from_tensors({"a": Tensor("F32", [1] * 19 + [2], DATA)}),
        "every-dtype": every_dtype(),
        "f4-odd-last-dimension": from_tensors({"a": Tensor("F4", [2, 3], b"\1\2\3")}),
        "nan-and-infinity": from_tensors(
            {"a": Tensor("F32", [4], floats(math.nan, math.inf, -math.inf, -0.0))}
        ),
        "offsets-out-of-order": from_json({"a": entry(offsets=(8, 16)), "b": entry()}, MORE_DATA),
        "unaligned-tensor": from_tensors({"a": Tensor("U8", [1], b"\7"), "b": PAIR}),
        # Accepted by safetensors, but outside the format's description.
        "tolerated-leading-whitespace": frame(" \n" + HEADER),
        "tolerated-duplicate-name-last-wins": frame(f'{{"a":{compact(entry("I32"))},"a":{ENTRY}}}'),
        "tolerated-duplicate-metadata-key": frame(
            f'{{"__metadata__":{{"k":"first","k":"last"}},"a":{ENTRY}}}'
        ),
        "tolerated-entry-as-array": from_json({"a": ["F32", [2], [0, 8]]}),
        "tolerated-dtype-as-object": from_json({"a": entry({"F32": None})}),
    }


def invalid_cases() -> dict[str, bytes]:
    return {
        # Not a safetensors file at all.
        "empty-file": b"",
        "git-lfs-pointer": (
            b"version https://git-lfs.github.com/spec/v1\n"
            b"oid sha256:" + b"0123456789abcdef" * 4 + b"\nsize 548105171\n"
        ),
        "html-error-page": (b"<!DOCTYPE html>\n<html><body><h1>404 Not Found</h1></body></html>\n"),
        "zip-renamed": zipped_folder(),
        "gguf-renamed": b"GGUF" + struct.pack("<IQQ", 3, 0, 0) + bytes(8),
        "all-zero-bytes": bytes(64),
        # Length prefix.
        "shorter-than-length-prefix": frame(HEADER)[:7],
        "header-longer-than-file": frame(HEADER)[:32],
        "header-length-over-limit": length_prefix(MAX_HEADER_BYTES + 1) + b"{}",
        # Header text.
        "nul-padded-header": frame(HEADER, pad=b"\0"),
        "byte-order-mark": frame("\ufeff" + HEADER),
        "header-not-an-object": frame("[]", b""),
        "unterminated-json": frame(HEADER[:-1]),
        "trailing-comma": frame(HEADER[:-1] + ",}"),
        "invalid-utf8": with_raw_name(b"caf\xe9"),
        "lone-surrogate-name": with_raw_name(rb"\ud83d"),
        "raw-newline-in-name": with_raw_name(b"a\nb"),
        # Metadata.
        "metadata-number-value": from_json({"__metadata__": {"k": 1}, "a": entry()}),
        "metadata-null-value": from_json({"__metadata__": {"k": None}, "a": entry()}),
        "metadata-twice": frame(f'{{"__metadata__":{{}},"__metadata__":{{}},"a":{ENTRY}}}'),
        # Entries.
        "unknown-dtype": from_json({"a": entry("float32")}),
        "missing-shape": from_json({"a": {"dtype": "F32", "data_offsets": [0, 8]}}),
        "duplicate-field": frame(HEADER[:-2] + ',"dtype":"F32"}}'),
        "float-in-shape": from_json({"a": entry(shape=[2.0])}),
        "negative-dimension": from_json({"a": entry(shape=[-2])}),
        "negative-offset": from_json({"a": entry(offsets=(-8, 0))}),
        "three-offsets": from_json({"a": entry(offsets=(0, 8, 8))}),
        # Sizes. The first three would look empty if 64-bit arithmetic wrapped.
        "dimension-over-64-bits": from_json({"a": entry("U8", [2**64], (0, 0))}, b""),
        "shape-overflow": from_json({"a": entry("U8", [2**32] * 2, (0, 0))}, b""),
        "bit-count-overflow": from_json({"a": entry("F32", [2**59], (0, 0))}, b""),
        "shape-size-mismatch": from_json({"a": entry(shape=[3])}),
        "f4-partial-byte": from_json({"a": entry("F4", [3], (0, 2))}, b"\1\2"),
        # Layout.
        "truncated-data": frame(HEADER, DATA[:-1]),
        "trailing-bytes": frame(HEADER, DATA + b"\0"),
        "offsets-reversed": from_json({"a": entry(offsets=(8, 0))}),
        "hole": from_json({"a": entry(), "b": entry(shape=[1], offsets=(12, 16))}, MORE_DATA),
        "overlap": from_json({"a": entry(), "b": entry(shape=[3], offsets=(4, 16))}, MORE_DATA),
        "two-names-same-bytes": from_json({"a": entry(), "b": entry()}),
        "zero-size-inside-tensor": from_json({"a": entry(), "b": entry(shape=[0], offsets=(4, 4))}),
        "duplicate-name-separate-data": frame(
            f'{{"a":{ENTRY},"a":{compact(entry(offsets=(8, 16)))}}}', MORE_DATA
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Write safetensors edge-case files.")
    parser.add_argument("outdir", metavar="OUTDIR", type=Path)
    outdir: Path = parser.parse_args().outdir
    for group, cases in (("valid", valid_cases()), ("invalid", invalid_cases())):
        directory = outdir / group
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in cases.items():
            (directory / f"{name}.safetensors").write_bytes(content)
        print(f"{directory}: {len(cases)} files")


if __name__ == "__main__":
    main()
