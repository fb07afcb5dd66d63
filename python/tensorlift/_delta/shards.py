"""What this rank has of each tensor of a state, and getting those bytes into host memory."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._core import dtypes
from .._errors import error
from .._frameworks import registry

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator

_STAGING_BYTES = 256 << 20
Box = tuple[range, ...]


class Shard(NamedTuple):
    """A box of a tensor. The shape and the box are those of a header, in which F4 has no pairs."""

    name: str
    code: str
    shape: tuple[int, ...]
    box: Box
    value: Any = None  # A tensor or an array of the box's shape. Its dtype may be still to be cast.

    @property
    def layout(self) -> tuple[str, tuple[int, ...]]:
        return self.code, self.shape

    @property
    def size(self) -> int:
        return math.prod(map(len, self.box)) * _native.dtype_bits(self.code) // 8

    @property
    def slices(self) -> "_native.Slices":
        sides = enumerate(zip(self.box, self.shape, strict=True))
        return tuple((at, x.start, x.stop, 1) for at, (x, size) in sides if len(x) < size)

    def part(self, address: int = 0) -> "_native.Part":
        starts, counts = tuple(each.start for each in self.box), tuple(map(len, self.box))
        return self.name, self.code, self.shape, starts, counts, address, self.size


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def whole(name: str, code: str, shape: Sequence[int], value: Any = None) -> Shard:
    return Shard(name, code, tuple(shape), tuple(map(range, shape)), value)


def header_box(code: str, box: Box) -> Box:
    if code != "F4":
        return box
    last = box[-1] if box else range(1)
    return *box[:-1], range(2 * last.start, 2 * last.stop)


def _shard_of(name: str, value: Any) -> Shard:
    if not isinstance(name, str) or not (is_torch(value) or hasattr(value, "__array__")):
        raise TypeError(f"{name!r} is a {type(value).__name__}, not a tensor or an array by name")
    if not is_torch(value):
        return whole(name, dtypes.code_of(value.dtype.name), value.shape, value)
    from .._frameworks import boxes, pytorch, torch_dtypes

    local, box = boxes.local_part(name, value)
    pytorch.require_memory(name, local)
    code = torch_dtypes.code_for(name, local)
    if box is None:
        raise ValueError(f"this rank is not in the mesh of the DTensor {name!r}")
    shape = dtypes.header_shape(code, value.shape)
    return Shard(name, code, shape, header_box(code, box), local.detach())


def tensors_of(state: Any) -> Mapping[str, Any]:
    """Return a mapping as it is, and the `state_dict()` of a module."""
    if isinstance(state, Mapping):
        return state
    if not hasattr(state, "state_dict"):
        raise TypeError(f"the state is a module or a mapping, not a {type(state).__name__}")
    from .._frameworks.pytorch import unwrap

    found = unwrap(state).state_dict().items()
    return {k.replace("_orig_mod.", ""): v for k, v in found if not k.endswith("_extra_state")}


def is_resizable(state: Any) -> bool:
    """A module would never see new entries in its `state_dict()` or in a dict of its parameters."""
    parameter = getattr(sys.modules.get("torch.nn"), "Parameter", ())
    if not isinstance(state, MutableMapping) or hasattr(state, "_metadata"):
        return False
    return not any(isinstance(each, parameter) for each in state.values())


def shards_of(state: Any, cast: str | None = None) -> dict[str, Shard]:
    shards = {name: _shard_of(name, value) for name, value in tensors_of(state).items()}
    if not cast:
        return shards
    inputs = tuple((each.name, each.code, (0,), 0, None) for each in shards.values())
    stored = zip(shards.values(), _native.preview(inputs=inputs, dtype=cast), strict=True)
    return {each.name: each._replace(code=code) for each, (code, _) in stored}


def group_of(state: Any, group: Any) -> Any:
    """DTensors can be checked only together, so without a group their mesh gives one."""
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    meshes = {x.device_mesh for x in tensors_of(state).values() if isinstance(x, kind)}
    if group is not None or not meshes:
        return group
    distributed, mesh = sys.modules["torch.distributed"], max(meshes, key=lambda each: each.size())
    if mesh.size() == distributed.get_world_size():
        return distributed.group.WORLD
    if mesh.ndim == 1:
        return mesh.get_group()
    raise ValueError("the DTensors' mesh has some of the ranks; pass those as group=")


def address_of(shard: Shard) -> int | None:
    """Return None unless its bytes are in host memory, as a file would have them."""
    value = shard.value
    if not shard.size:
        return 0
    if not is_torch(value):
        is_array = hasattr(value, "flags") and value.flags.c_contiguous and value.dtype.isnative
        has_dtype = value.dtype.name == dtypes.NAMES[shard.code]
        return _native.address_of(value) if is_array and has_dtype else None
    from .._frameworks.torch_dtypes import DTYPES
    from .._frameworks.torch_memory import is_sendable

    device = sys.modules["torch"].device("cpu")
    return int(value.data_ptr()) if is_sendable(value, DTYPES[shard.code], device) else None


def _staged(shard: Shard) -> Shard:
    if not is_torch(shard.value):
        from .._frameworks.numpy import dtype_for

        array = sys.modules["numpy"].array(shard.value, dtype_for(shard.code), order="C")
        return shard._replace(value=array)
    from .._frameworks.torch_dtypes import DTYPES

    cast = shard.value.resolve_conj().resolve_neg().to(DTYPES[shard.code]).contiguous()
    if not cast.is_cuda:
        return shard._replace(value=cast.cpu())
    pinned = sys.modules["torch"].empty(cast.shape, dtype=cast.dtype, pin_memory=True)
    return shard._replace(value=pinned.copy_(cast))


def on_host(shards: Iterable[Shard]) -> Iterator["list[_native.Part]"]:
    """Yield their parts in order, in batches whose copies last until the next is asked for."""
    batch: list[_native.Part] = []
    copies: list[Shard] = []
    copied = 0
    for shard in shards:
        if (address := address_of(shard)) is None:
            copies.append(_staged(shard))
            address, copied = address_of(copies[-1]), copied + shard.size
        assert address is not None
        batch.append(shard.part(address))
        if copied >= _STAGING_BYTES:
            yield batch
            batch, copies, copied = [], [], 0
    yield batch


def identity(shard: Shard) -> object:
    """Return a key that is equal for tied tensors."""
    value = shard.value
    if not shard.size:
        return shard.name
    if is_torch(value):
        return value.device, value.data_ptr(), value.stride(), shard[1:4]
    return _native.address_of(value), value.strides, shard[1:4]


def require_own_memory(state: Any) -> None:
    first, second = shards_of(state), shards_of(state)
    for name in (name for name in first if identity(first[name]) != identity(second[name])):
        raise error(f"state_dict() gives a copy of {name!r}, which cannot be patched", ValueError)


def crcs_of(shards: Mapping[str, Shard], comm: "Communicator | None") -> dict[str, int | None]:
    """Return the CRCs of the whole tensors, or None where the ranks' copies of a box differ."""
    own = [crc for batch in on_host(shards.values()) for crc in _native.parts_crc(tuple(batch))]
    shares = {(x.name, x.box): crc for x, crc in zip(shards.values(), own, strict=True)}
    crcs: dict[str, int | None] = {}
    seen: dict[tuple[str, Box], int] = {}
    for theirs in comm.all_gather(shares) if comm else [shares]:
        for (name, box), share in theirs.items():
            crc = crcs.get(name, 0)
            if crc is not None and (name, box) not in seen:
                crcs[name] = crc ^ share
            elif seen.get((name, box)) != share:
                crcs[name] = None
            seen.setdefault((name, box), share)
    return crcs


def receive_like(like: Iterable[Shard], loaded: _native.Tensor) -> Any:
    """Hand a new tensor to the framework that the others are of, which by default is PyTorch."""
    first = next(iter(like), None)
    is_array = first is not None and not is_torch(first.value)
    device = None if first is None or is_array else first.value.device
    return registry.receiver("numpy" if is_array else "pt", device)(loaded)
