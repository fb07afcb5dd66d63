"""PyTorch's tensors in a state."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from .._core import dtypes
from .._core.read_job import ReadJob
from .._frameworks import pytorch
from .._frameworks.boxes import is_distributed, local_part
from .._frameworks.torch_dtypes import CODES, DTYPES
from .._frameworks.torch_memory import empty
from .._into import targets
from .._into.read import read_into

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator

_AS_PAIRS = {torch.complex128: torch.float64, torch.complex32: torch.float16}
_CPU = torch.device("cpu")


def identity(tensor: torch.Tensor) -> object:
    """Return a key that is equal for tied tensors."""
    placements = getattr(tensor, "placements", None)
    return targets.identity(tensor), tensor.is_conj(), tensor.is_neg(), placements


def _has_values(tensor: torch.Tensor) -> bool:
    local = getattr(tensor, "_local_tensor", tensor)
    return pytorch.is_plain(local) and not local.is_nested and pytorch.has_memory(local)


def _describe_mesh(tensor: Any, world_size: int) -> dict[str, Any]:
    mesh, placements = tensor.device_mesh, tensor.placements
    if mesh.size() != world_size or any(hasattr(each, "split_factor") for each in placements):
        return {"mesh": None}
    return {
        "mesh": {"device": mesh.device_type, "shape": mesh.shape, "names": mesh.mesh_dim_names},
        "placements": [getattr(each, "dim", None) for each in placements],
    }


def describe(tensor: torch.Tensor, world_size: int | None) -> dict[str, Any]:
    """`world_size` is None where no group saves it."""
    if not _has_values(tensor):
        raise TypeError("it is of a subclass, sparse, quantised or nested, or has no memory")
    if tensor.dtype not in CODES and (tensor.dtype not in _AS_PAIRS or is_distributed(tensor)):
        raise TypeError(f"a file cannot hold {tensor.dtype}")
    node = {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
    flags = {
        "requires_grad": tensor.requires_grad,
        "parameter": isinstance(tensor, torch.nn.Parameter),
    }
    described: dict[str, Any] = node | {flag: True for flag, is_set in flags.items() if is_set}
    if not is_distributed(tensor):
        return described
    if world_size is None:
        raise TypeError("a DTensor needs group=, and cannot belong to one rank")
    return described | _describe_mesh(tensor, world_size)


def stored_form(tensor: torch.Tensor) -> torch.Tensor:
    """It is a view, unless the tensor is lazily conjugated."""
    return (
        torch.view_as_real(tensor.detach().resolve_conj()) if tensor.dtype in _AS_PAIRS else tensor
    )


def stored_layout(dtype: torch.dtype, shape: list[int]) -> tuple[str, list[int]]:
    if dtype in _AS_PAIRS:
        return CODES[_AS_PAIRS[dtype]], [*shape, 2]
    return CODES[dtype], list(dtypes.header_shape(CODES[dtype], shape))


def from_host(value: Any) -> torch.Tensor:
    """Return an array or a blob as a tensor, which is all that a group saves."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, bytearray):
        return torch.frombuffer(value, dtype=torch.uint8)
    dtype = DTYPES[dtypes.code_of(value.dtype.name)]
    if not value.size:
        return torch.empty(value.shape, dtype=dtype, device=_CPU)
    flat = value if value.flags.writeable and value.flags.c_contiguous else value.copy()
    return torch.from_numpy(flat.reshape(-1).view("u1")).view(dtype).view(value.shape)


def can_fill(tensor: torch.Tensor) -> bool:
    if not _has_values(tensor) or tensor.is_conj():
        return False
    local = local_part("", tensor)[0]
    return all(step or size < 2 for size, step in zip(local.shape, local.stride(), strict=True))


def allocate_like(parameter: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if pytorch.is_plain(parameter) and parameter.is_contiguous():
        return empty(parameter.shape, dtype, parameter.device)
    return torch.empty_like(parameter, dtype=dtype, requires_grad=False)


class Allocator:
    """Makes the tensors that have no live one to be read into."""

    def __init__(self, device: Any, group: Any) -> None:
        self._device, self._group = torch.device(device), group
        self._mesh = functools.cache(self._make_mesh)
        self.gathered: list[str] = []  # DTensors for which the group has no mesh.

    def _make_mesh(self, device: str, shape: tuple[int, ...], names: tuple[str, ...]) -> Any:
        from torch.distributed.device_mesh import DeviceMesh

        device = "cuda" if device == "cuda" and torch.cuda.is_available() else "cpu"
        if len(shape) == 1:
            return DeviceMesh.from_group(self._group, device, mesh_dim_names=names or None)
        size = self._group.size()
        if math.prod(shape) != size or size != torch.distributed.get_world_size():
            return None
        ranks = torch.arange(size, device=_CPU).view(shape)
        return DeviceMesh(device, ranks, mesh_dim_names=names or None)

    def _allocate_distributed(self, node: dict[str, Any], dtype: torch.dtype) -> Any:
        from torch.distributed import tensor as dtensor

        if not (saved := node["mesh"]):
            return None
        mesh = self._mesh(saved["device"], tuple(saved["shape"]), tuple(saved["names"] or ()))
        if mesh is None:
            return None
        placements = [
            dtensor.Replicate() if side is None else dtensor.Shard(side)
            for side in node["placements"]
        ]
        return dtensor.empty(node["shape"], dtype=dtype, device_mesh=mesh, placements=placements)

    def allocate(self, node: dict[str, Any], dtype: torch.dtype) -> torch.Tensor:
        if self._group is not None and "mesh" in node:
            made: torch.Tensor | None = self._allocate_distributed(node, dtype)
            if made is not None:
                return made
            self.gathered.append(node["tensor"])
        return empty(node["shape"], dtype, self._device)


def with_flags(tensor: torch.Tensor, node: dict[str, Any]) -> torch.Tensor:
    requires_grad = bool(node.get("requires_grad"))
    if node.get("parameter"):
        return torch.nn.Parameter(tensor.detach(), requires_grad)
    if tensor.requires_grad != requires_grad or isinstance(tensor, torch.nn.Parameter):
        return tensor.detach().requires_grad_(requires_grad)
    return tensor


def copy(target: torch.Tensor, source: torch.Tensor) -> None:
    targets.write(target, source)
    targets.mark_changed([target])


def read(job: ReadJob, tensors: Mapping[str, torch.Tensor], comm: "Communicator | None") -> bool:
    """Return whether any had no checksums."""
    stored = {name: stored_form(tensor) for name, tensor in tensors.items()}
    found = targets.Targets(stored, job, targets.Owners(None))
    targets.mark_changed(tensors.values())
    if comm:
        from .._distributed.load_into import GroupReader

        return bool(GroupReader(comm, found).read(0))
    return read_into(found, found.chosen, job.on_progress) > 0
