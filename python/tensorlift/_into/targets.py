"""The tensors that `load_into` fills, and what a model has for each."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .. import _native
from .._core.dtypes import header_shape
from .._core.read_job import ReadJob, Selection
from .._errors import error
from .._frameworks.boxes import Box, as_slices, count, is_distributed, local_part, shape_of
from .._frameworks.pytorch import has_own_copy, is_plain, require_memory
from .._frameworks.torch_dtypes import CODES
from .conversions import require_convertible, warn_of_losses


def identity(tensor: Any) -> object:
    """Return a key that is equal for tied tensors."""
    if is_distributed(tensor):
        local = tensor._local_tensor  # An empty shard has a storage, though no address.
        return local.untyped_storage()._cdata, local.storage_offset(), tensor.shape, tensor.dtype
    if not is_plain(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def registered(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Return a module's own parameters and buffers, without those of its children."""
    members = (*module._parameters.items(), *module._buffers.items())
    return [(name, tensor) for name, tensor in members if tensor is not None]


class Owners:
    """The attributes of a module that hold each tensor, for replacing those on the meta device."""

    def __init__(self, module: torch.nn.Module | None) -> None:
        self._module = module
        self._attributes: dict[int, list[tuple[str, torch.nn.Module, str]]] = {}
        self.replaced: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # The old and the new.

    def name_of(self, tensor: torch.Tensor) -> str | None:
        """Return None if the module does not have it."""
        # A hook may have made it since the last search.
        if id(tensor) not in self._attributes and self._module is not None:
            self._attributes = {}
            for path, child in self._module.named_modules():
                for attribute, each in registered(child):
                    name = f"{path}.{attribute}" if path else attribute
                    self._attributes.setdefault(id(each), []).append((name, child, attribute))
        return self._attributes[id(tensor)][0][0] if id(tensor) in self._attributes else None

    def replace(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        value = value.to(tensor.dtype)
        if isinstance(tensor, torch.nn.Parameter):
            value = torch.nn.Parameter(value, tensor.requires_grad)
        vars(value).update(vars(tensor))
        for _, owner, attribute in self._attributes[id(tensor)]:
            setattr(owner, attribute, value)
        self.replaced[id(tensor)] = tensor, value


class Targets:
    """Tensors by their names in a model. Making this checks all that the headers can tell."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], job: ReadJob, owners: Owners) -> None:
        self.whole, self.job, self.owners = tensors, job, owners
        self.tensors: dict[str, torch.Tensor] = {}  # Of a DTensor, the rank's part.
        self.tied: dict[object, list[Selection]] = {}  # All that the model has for one tensor.
        for name, tensor in tensors.items():
            self.tensors[name], box = local_part(name, tensor)
            if selection := self._match(name, box):
                require_convertible(job, selection, tensor.dtype)
                self.tied.setdefault(identity(tensor), []).append(selection)
        # As in load_state_dict, the last of tied names counts.
        self.chosen = {each[-1].name: each[-1] for each in self.tied.values()}

    def _match(self, name: str, box: Box | None) -> Selection | None:
        tensor, selection = self.whole[name], self.job.select(name)
        if selection.shape == [1] and not tensor.shape:  # As load_state_dict allows.
            selection = selection._replace(shape=[])
        if is_distributed(tensor) and name in self.job.sliced:
            raise ValueError(f"tensor {name!r} is a DTensor, whose placements say what to slice")
        shape = selection.shape
        shape = [*shape[:-1], shape[-1] // 2] if selection.code == "F4" else shape
        if list(tensor.shape) != shape:
            message = describe_shapes(name, shape, list(tensor.shape))
            raise error(f"{self.job.opened.path()}: {message}", RuntimeError)
        if is_distributed(tensor):
            return _shard_of(selection, tensor, box)
        if tensor.is_meta and not self.owners.name_of(tensor):
            raise ValueError(f"tensor {name!r} is on the meta device, and has no memory")
        if is_plain(tensor):
            require_memory(name, tensor)
        return selection

    def after_cast(self, name: str) -> Selection:
        """The library makes every cast that it can, wherever the tensor then goes."""
        tensor, stored = self.tensors[name], self.chosen[name]
        own = None if has_own_copy(tensor) else CODES.get(tensor.dtype)
        return stored._replace(code=_native.dtype_cast(stored.code, own) or stored.code)

    def assign(self, name: str, value: torch.Tensor) -> None:
        tensor = self.tensors[name]
        warn_of_losses(self.job.opened, name, value, tensor)
        if tensor.is_meta:
            self.owners.replace(tensor, value)
        else:
            write(tensor, value)


def describe_shapes(name: str, stored: object, own: object) -> str:
    return f"tensor {name!r} is {stored} in the model, and {own} here"


def _shard_of(selection: Selection, tensor: torch.Tensor, box: Box | None) -> Selection | None:
    """Return None if the rank has nothing of the DTensor."""
    name, code, *_ = selection
    if tensor.is_meta:
        raise ValueError(f"the DTensor {name!r} is on the meta device; call to_empty() first")
    if box is None or not count(box):
        return None
    shape = list(header_shape(code, shape_of(box)))
    return Selection(name, code, as_slices(box, tensor.shape, code), shape)


def write(tensor: torch.Tensor, value: torch.Tensor) -> None:
    """Like a read that lands in a plain tensor, it leaves telling autograd to `mark_changed`."""
    with torch.no_grad():
        (tensor.data if is_plain(tensor) else tensor).copy_(value)


def mark_changed(tensors: Iterable[torch.Tensor]) -> None:
    """Autograd cannot see a write that goes around PyTorch."""
    torch.autograd.graph.increment_version([each for each in tensors if not each.is_inference()])
