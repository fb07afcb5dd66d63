"""The tensors that `load_into` fills, and what a model has for each."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from . import _native
from ._boxes import Box, as_slices, count, is_distributed, local_part, shape_of
from ._errors import error
from ._index import Cut
from ._load import resolve_slices
from ._torch import require_memory

Chosen = Mapping[str, tuple[str, Any, list[int]]]  # The stored dtype, the slices and the shape.


class Targets:
    """The tensors of a module or a mapping, by name."""

    def __init__(self, module: Any) -> None:
        self.module = module if isinstance(module, torch.nn.Module) else None
        self.tensors = dict(module if self.module is None else module.state_dict(keep_vars=True))
        self.owners: dict[int, list[tuple[torch.nn.Module, str]]] = {}
        for child in self.module.modules() if self.module is not None else ():
            for attribute, tensor in (child._parameters | child._buffers).items():
                self.owners.setdefault(id(tensor), []).append((child, attribute))
        self.hooked: dict[str, torch.Tensor] = {}
        self.parts: dict[str, tuple[Any, Box | None]] = {}  # A DTensor, and the rank's part of it.
        for name, tensor in self.tensors.items():
            if is_distributed(tensor):
                self.tensors[name], box = local_part(name, tensor)
                self.parts[name] = tensor, box

    def is_own(self, name: str) -> bool:
        """A state dict's hooks can put copies in it, which it is no use to write to."""
        return self.module is None or name in self.parts or id(self.tensors[name]) in self.owners

    def identity(self, name: str) -> object:
        """Tied names have the same."""
        tensor = self.tensors[name]
        if name in self.parts:
            whole = self.parts[name][0]  # An empty shard has a storage, though no address.
            return (
                tensor.untyped_storage()._cdata,
                tensor.storage_offset(),
                whole.shape,
                whole.dtype,
            )
        if not is_plain(tensor) or not tensor.numel():
            return id(tensor)
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def mark_changed(self, names: Iterable[str]) -> None:
        """Autograd cannot see a write that goes around PyTorch."""
        tensors = [self.parts.get(name, [self.tensors[name]])[0] for name in names]
        torch.autograd.graph.increment_version(tensors)

    def assign(self, name: str, value: torch.Tensor) -> None:
        tensor = self.tensors[name]
        if not self.is_own(name):
            self.hooked[name] = value
        elif tensor.is_meta:
            value = value.to(tensor.dtype)
            if isinstance(tensor, torch.nn.Parameter):
                value = torch.nn.Parameter(value, tensor.requires_grad)
            vars(value).update(vars(tensor))
            for owner, attribute in self.owners[id(tensor)]:
                setattr(owner, attribute, value)
        else:
            with torch.no_grad():
                tensor.copy_(value)

    def finish(self) -> list[str]:
        """Hand back what hooks took out. Return the names that the module then does not know."""
        if self.module is None or not self.hooked:
            return []
        is_meta = any(getattr(self.tensors[name], "is_meta", False) for name in self.hooked)
        outcome = self.module.load_state_dict(self.hooked, strict=False, assign=is_meta)
        return list(outcome.unexpected_keys)


def is_plain(tensor: Any) -> bool:
    is_tensor = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and tensor.layout is torch.strided and not tensor.is_meta


def _require_shape(name: str, code: str, shape: list[int], tensor: Any) -> None:
    theirs = [*shape[:-1], shape[-1] // 2] if code == "F4" else shape
    if list(tensor.shape) != theirs:
        message = f"tensor {name!r} is {theirs} in the model, and {list(tensor.shape)} here"
        raise error(message, RuntimeError)


def _cut_for_part(targets: Targets, name: str, code: str, shape: list[int]) -> Cut | None:
    """Return None if the rank has nothing of the DTensor."""
    tensor, box = targets.parts[name]
    _require_shape(name, code, shape, tensor)
    if tensor.is_meta:
        raise ValueError(f"the DTensor {name!r} is on the meta device; call to_empty() first")
    if box is None or not count(box):
        return None
    part = list(shape_of(box))
    return Cut(
        as_slices(box, tensor.shape, code), [*part[:-1], 2 * part[-1]] if code == "F4" else part
    )


def match(
    targets: Targets, opened: _native.Model, slices: Mapping[str, Any] | None
) -> tuple[Chosen, list[str], list[str]]:
    """Return what to read, and the names that are missing and unexpected."""
    cuts = resolve_slices(opened, slices)
    chosen, found = {}, set()
    for name, tensor in targets.tensors.items():
        entry = opened.find(name)
        if entry is None:
            continue
        found.add(targets.identity(name))
        if name in targets.parts and name in cuts:
            raise ValueError(f"tensor {name!r} is a DTensor, whose placements say what to slice")
        cut: Cut | None = cuts.get(name, Cut((), entry[2]))
        if name in targets.parts:
            cut = _cut_for_part(targets, *entry[:3])
        if cut is None:
            continue
        if targets.is_own(name):
            _require_shape(name, entry[1], cut.shape, tensor)
        if targets.module is None and tensor.is_meta:
            raise ValueError(f"tensor {name!r} is on the meta device, and has no memory")
        if is_plain(tensor):
            require_memory(name, tensor)
        chosen[targets.identity(name)] = name, (entry[1], *cut)
    missing = [name for name in targets.tensors if targets.identity(name) not in found]
    unexpected = [name for name in opened.names() if name not in targets.tensors]
    return dict(chosen.values()), missing, unexpected
