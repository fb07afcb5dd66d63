# The type aliases and TypedDicts exist only here, so annotations that use them are quoted.

from collections.abc import Callable
from typing import Any, Final, Protocol, Self, TypeAlias, TypedDict, Unpack, final

from _typeshed import ReadableBuffer, StrOrBytesPath

# name, dtype, shape, shard, first byte, end
Entry: TypeAlias = tuple[str, str, list[int], int, int, int]
# dimension, start, stop, step
Slices: TypeAlias = tuple[tuple[int, int, int, int], ...]
# name, slices, and perhaps a dtype to cast to and a destination: address, size, GPU or -1, stream
Request: TypeAlias = (
    tuple[str, Slices]
    | tuple[str, Slices, str | None]
    | tuple[str, Slices, str | None, int, int, int, int]
)
# name, dtype, shape, address, and either strides in bytes or None, a GPU or -1, its stream, and
# perhaps whether to leave it uncast
Input: TypeAlias = (
    tuple[str, str, tuple[int, ...], int, tuple[int, ...] | None]
    | tuple[str, str, tuple[int, ...], int, None, int, int]
    | tuple[str, str, tuple[int, ...], int, None, int, int, bool]
)
Inputs: TypeAlias = tuple[Input, ...]
# name, dtype, shape, where its box starts, its sizes, address, bytes
Part: TypeAlias = tuple[str, str, tuple[int, ...], tuple[int, ...], tuple[int, ...], int, int]
# dtype, shape, CRC
DeltaSide: TypeAlias = tuple[str, list[int], int]
# max_abs, mse, snr_db, cosine, mismatches, nonfinite_mismatches
_Figures: TypeAlias = tuple[float, float, float, float, int, int]
ProgressCallback: TypeAlias = Callable[[int, int], object] | None

class ReadOptions(TypedDict, total=False):
    engine: str
    cache: str
    verify: bool
    tune: bool  # True unless it is given
    unaligned_views: bool
    copy_from_mapping: bool
    report: Callable[..., object]  # It gets the fields of LoadReport.

class _Allocator(Protocol):
    # It returns an address and its owner.
    def allocate(self, name: str, code: str, shape: list[int]) -> tuple[int, object]: ...
    def reserve(self, sizes: list[int]) -> None: ...

class GpuOptions(TypedDict, total=False):
    gpu: int
    cuda_stream: int
    allocator: _Allocator

class _LoadOptions(ReadOptions, GpuOptions, total=False):
    requests: tuple[Request, ...] | None
    only: tuple[str, ...]
    dtype: str | None
    budget: int
    progress: ProgressCallback

class SaveOptions(TypedDict, total=False):
    metadata: tuple[tuple[str, str], ...] | None
    max_shard_size: int
    checksum: bool
    durable: bool
    dtype: str | None
    engine: str
    progress: ProgressCallback
    snapshot: Tensor

version: str
structure_name: str
versions_name: str
ties_key: str
step_key: str
checksum_key: str
usual_shard_size: int

@final
class Tensor:
    name: Final[str]
    dtype: Final[str]
    shape: Final[list[int]]
    owner: Final[Any]
    def to_dlpack(self) -> Any: ...
    # For a mapped shard: put anonymous memory at its addresses, and keep the bytes of some ranges.
    def detach(self, ascending_begins_and_ends: tuple[int, ...], /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Model:
    def path(self) -> str: ...  # with no secrets
    def version(self) -> int: ...
    def names(self) -> list[str]: ...
    def shards(self) -> list[str]: ...
    def map_shard(self, shard: int, /) -> tuple[Tensor, int]: ...  # the file; its data's start
    def find(self, name: str, /) -> Entry | None: ...
    def is_cached(self) -> bool: ...
    def holds_codes(self, name: str, /) -> bool: ...
    def holds_scale(self, name: str, /) -> bool: ...
    def is_viewable(self) -> bool: ...
    def metadata(self) -> dict[str, str] | None: ...
    def storage(self) -> tuple[int, bool]: ...  # the files' bytes; whether any is on a network
    def components(self) -> list[tuple[str, Model]]: ...

@final
class Stream:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Tensor: ...
    def verified(self) -> int: ...

@final
class File:
    def model(self) -> Model: ...
    def gives_views(self) -> bool: ...
    def get_tensor(self, name: str, /) -> Any: ...
    def get_tensors(self) -> dict[str, Any]: ...

class Slice:
    _name: Final[str]
    _file: Final[File]
    def __new__(cls, file: File, name: str, /) -> Self: ...
    def get_shape(self) -> list[int]: ...
    def get_dtype(self) -> str: ...
    def __getitem__(self, index: Any, /) -> Any: ...

@final
class Saving:
    def wait(self) -> None: ...

@final
class Recorder:
    def add(self, tensor: Input, /) -> None: ...
    def close(self) -> None: ...
    def discard(self) -> None: ...

@final
class LocalCopy:
    def path(self) -> str: ...

@final
class Server:
    def close(self) -> None: ...

@final
class Draft:
    def path(self, shard: int, /) -> bytes: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...

@final
class ShardWriter:
    def put(self, piece: Input, first: int, /) -> None: ...
    def close(self) -> None: ...

@final
class Checkpoints:
    def path(self) -> str: ...
    def steps(self) -> list[tuple[int, str, bool]]: ...  # number, path, whether it is foreign
    def mark_damaged(self, step: int, /) -> None: ...
    def begin(self, step: int, /) -> str: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...

@final
class Delta:
    def info(self) -> tuple[str, str, str]: ...  # its path, and the ids of its base and its result
    # name, base, result, whether any element changes
    def tensors(self) -> list[tuple[str, DeltaSide | None, DeltaSide | None, bool]]: ...
    # As tl_changes: positions, first, values.
    def changes(self, part: Part, /) -> list[tuple[bytes | None, int, bytes]]: ...

@final
class DeltaWriter:
    def add(self, bases: tuple[Part | None, ...], results: tuple[Part | None, ...], /) -> None: ...
    def close(self) -> None: ...
    def discard(self) -> None: ...

@final
class Versions:
    def listed(self) -> list[tuple[int, str, int, int]]: ...
    def open_delta(self, index: int, /) -> Delta: ...
    def open_draft(self, has_full: bool, delta_files: int, grace: int, /) -> VersionDraft: ...

@final
class VersionDraft:
    def paths(self) -> tuple[bytes | None, list[bytes]]: ...  # of the full model, and of the delta
    def commit(self) -> None: ...
    def discard(self) -> None: ...

def open_delta(path: bytes, /) -> Delta: ...
def apply_deltas(deltas: tuple[Delta, ...], parts: tuple[Part, ...], /) -> None: ...  # unverified
def parts_crc(parts: tuple[Part, ...], /) -> list[int]: ...
def content_id(tensors: tuple[Part, ...], crcs: tuple[int, ...], /) -> str: ...

# A publisher's keeps its blocks in memory, and updates the bases.
def open_delta_writer(path: bytes, durable: bool, is_for_publisher: bool, /) -> DeltaWriter: ...
def save_delta(base: Model, result: Model, path: bytes, durable: bool, /) -> None: ...
def open_versions(folder: bytes, /) -> Versions: ...
def allocate_tensor(name: str, dtype: str, shape: tuple[int, ...], /) -> Tensor: ...
def convert(
    model: Model,
    only: tuple[str, ...],
    unset: tuple[str, ...],
    verify: bool,
    force: bool,
    weights_only: bool,
    align_data: bool,
    /,
    *,
    path: bytes,
    **options: Unpack[SaveOptions],
) -> None: ...
def verify(
    model: Model,
    progress: ProgressCallback = None,
    damaged: list[tuple[str, str]] = ...,  # names and messages
    hashes: list[tuple[bytes, str, str | None]] = ...,  # files, keys, and what is wrong
    /,
) -> int: ...  # how many tensors matched
def hash(model: Model, progress: ProgressCallback, /) -> dict[str, str | None]: ...
def doctor(path: bytes, /) -> list[tuple[str, dict[str, str | None]]]: ...
def open_checkpoints(folder: bytes, keep: int, /) -> Checkpoints: ...
def allocate_snapshot(size: int, gpu: int, /) -> Tensor: ...
def address_of(array: Any, /) -> int: ...
def dtype_bits(dtype: str, /) -> int: ...
def dtype_cast(dtype: str, target: str | None, /) -> str | None: ...
def to_size(text: str, /) -> int: ...  # 0 if it is none

# None if there is more to the index than integers, slices, None and an ellipsis.
def resolve_index(
    name: str, index: object, shape: tuple[int, ...], /
) -> tuple[list[tuple[int, int, int, int]], list[int]] | None: ...
def open_model(
    path: StrOrBytesPath,
    /,
    *,
    lenient: bool = False,
    hold_files: bool = False,
    components: bool = False,
    variant: str | None = None,
    key: str | None = None,
    safetensors_only: bool = False,
    deltas: tuple[bytes, ...] = (),
    version: int = 0,
) -> Model: ...

# The tensors, and how many of them were verified.
def load(model: Model, /, **options: Unpack[_LoadOptions]) -> tuple[list[Tensor], int]: ...
def open_stream(model: Model, /, **options: Unpack[_LoadOptions]) -> Stream: ...
def open_file(
    model: Model,
    receive: Callable[..., Any],
    wants_views: bool,
    may_map: bool,
    gpu: int = 0,
    cuda_stream: int = 0,
    allocator: _Allocator = ...,
    /,
) -> File: ...
def unpack(content: ReadableBuffer, /) -> list[Tensor]: ...
def deserialize(content: ReadableBuffer, /) -> list[tuple[str, dict[str, Any]]]: ...
def save(
    path: StrOrBytesPath, inputs: Inputs, **options: Unpack[SaveOptions]
) -> str | None: ...  # why cuFile did not write it
def serialize(*, inputs: Inputs, **options: Unpack[SaveOptions]) -> bytes: ...
def preview(*, inputs: Inputs, **options: Unpack[SaveOptions]) -> list[tuple[str, int]]: ...
def save_async(path: StrOrBytesPath, inputs: Inputs, **options: Unpack[SaveOptions]) -> Saving: ...
def open_recorder(path: StrOrBytesPath, **options: Unpack[SaveOptions]) -> Recorder: ...
def open_draft(
    path: StrOrBytesPath, *, shard_count: int, **options: Unpack[SaveOptions]
) -> Draft: ...
def open_shard_writer(
    path: StrOrBytesPath, inputs: Inputs, **options: Unpack[SaveOptions]
) -> ShardWriter: ...
def diff(
    a: Model, b: Model, /, *, atol: float, rtol: float, progress: ProgressCallback
) -> list[tuple[Entry | None, Entry | None, bool, _Figures | None]]: ...
def training_metadata(model: Model, /) -> str: ...

# For each file its path, what is wrong with it, and its JSON. A NUL ends each; some are empty.
def catalog(path: bytes, lenient: bool, /) -> bytes: ...
def pull(
    model: Model, folder: bytes, /, *, weights_only: bool, progress: ProgressCallback
) -> None: ...
def fetch(
    model: Model, /, *, weights_only: bool, companions_only: bool, progress: ProgressCallback
) -> LocalCopy: ...
def serve(
    model: Model,
    *,
    listen: str | None,
    token: str | None,
    allow_anonymous: bool,
    resident: bool,
    rdma: bool,
    tls_certificate: bytes | None,
    tls_key: bytes | None,
    max_connections: int,
    idle_seconds: int,
    progress: ProgressCallback,
    companions: bool,
) -> tuple[Server, str, str | None]: ...  # its URL, and why it has no RDMA
