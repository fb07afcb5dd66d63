"""torch_files.py FOLDER: write seeds for the fuzzers of PyTorch's files, with no PyTorch.

The tests use these functions too, for the files that PyTorch would never write.
"""

import io
import struct
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path


class Code(bytes):
    """Opcodes that leave one value on the stack."""


def name(dotted: str) -> Code:
    module, _, last = dotted.rpartition(".")
    return Code(f"c{module}\n{last}\n".encode())


def code(value: object) -> bytes:
    match value:
        case Code():
            return value
        case None | bool():
            return {None: b"N", True: b"\x88", False: b"\x89"}[value]
        case int():
            size = value.bit_length() // 8 + 1
            return bytes([0x8A, size]) + value.to_bytes(size, "little", signed=True)
        case float():
            return b"G" + struct.pack(">d", value)
        case str():
            return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
        case tuple():
            return b"(" + b"".join(map(code, value)) + b"t"
        case list():
            return b"](" + b"".join(map(code, value)) + b"e"
        case dict():
            return b"}(" + b"".join(code(k) + code(v) for k, v in value.items()) + b"u"
    raise TypeError(value)


def call(function: str, *arguments: object) -> Code:
    return Code(name(function) + code(arguments) + b"R")


def instance(kind: str, state: object) -> Code:
    return Code(name(kind) + b")\x81" + code(state) + b"b")


def storage(count: int = 6, kind: str = "FloatStorage", key: str = "0") -> Code:
    return Code(code(("storage", name(f"torch.{kind}"), key, "cpu", count)) + b"Q")


def tensor(
    shape: Sequence[int] = (2, 3), strides: Sequence[int] = (3, 1), offset: int = 0, count: int = 6
) -> Code:
    view = storage(count), offset, tuple(shape), tuple(strides)
    return call("torch._utils._rebuild_tensor_v2", *view, False, call("collections.OrderedDict"))


def pickled(value: object) -> bytes:
    return b"\x80\x02" + code(value) + b"."


SIX_FLOATS = struct.pack("<6f", *range(6))


def archive(value: object, entries: Mapping[str, bytes] | None = None) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        usual = {"data.pkl": pickled(value), "data/0": SIX_FLOATS}
        for path, data in {**usual, **(entries or {})}.items():
            file.writestr(zipfile.ZipInfo(f"m/{path}"), data)
    return content.getvalue()


def legacy(value: object) -> bytes:
    pickles: Sequence[object] = 0x1950A86A20F9469CFC6C, 1001, {}, value, ["0"]
    return b"".join(map(pickled, pickles)) + struct.pack("<q", 6) + SIX_FLOATS


def dcp_metadata(
    shape: Sequence[int], starts: Sequence[Sequence[int]], length: int, path: str = "0.distcp"
) -> bytes:
    """The tensor "w" has a tile of 2 by 3 at each start, and those follow each other in a file."""

    def of(kind: str, **fields: object) -> Code:
        return instance(f"torch.distributed.checkpoint.metadata.{kind}", fields)

    def size(numbers: Sequence[int]) -> Code:
        return call("torch.Size", tuple(numbers))

    chunks = [of("ChunkStorageMetadata", offsets=size(x), sizes=size((2, 3))) for x in starts]
    properties = instance("TensorProperties.x", (name("torch.float32"), None))
    item = of("TensorStorageMetadata", properties=properties, size=size(shape), chunks=chunks)
    places = {
        of("MetadataIndex", fqn="w", offset=size(start)): of(
            "Info", relative_path=path, offset=at * length, length=length
        )
        for at, start in enumerate(starts)
    }
    return pickled(of("Metadata", state_dict_metadata={"w": item}, storage_data=places))


def write_seeds(folder: Path) -> None:
    view = storage(24, "storage.UntypedStorage"), 1, (2,), (2,), False, None
    typed = call("torch._utils._rebuild_tensor_v3", *view, name("torch.int32"), {"neg": True})
    parameter = call("torch._utils._rebuild_parameter", tensor(), True, None)
    values = [
        {
            "w": tensor(),
            "t": tensor((3, 2), (1, 3)),
            "epoch": 3,
            4: [0.5, None, 1 << 70],
            (1, 2): typed,
        },
        instance("net.Net", {"_parameters": {"w": parameter}, "_modules": {"a": Code(b"}q\0")}}),
        call("collections.OrderedDict", [["a", storage()], ["b", tensor((5, 2), (0, 1))]]),
        Code(b"]q\0(h\0" + tensor() + b"q\1h\1e"),
    ]
    seeds = {
        "zip": [archive(each, {"byteorder": b"big"}) for each in values],
        "pickle": list(map(legacy, values)),
        "dcp": [
            dcp_metadata((4, 3), [(0, 0), (2, 0)], 9),
            dcp_metadata((2, 6), [(0, 0), (0, 3)], 9),
        ],
    }
    for reader, files in seeds.items():
        (folder / reader).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (folder / reader / str(number)).write_bytes(content)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
