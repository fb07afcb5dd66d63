"""Putting a module back as it was."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch

from .._frameworks.boxes import is_distributed
from .._frameworks.pytorch import has_memory, is_wrapper

_CONTAINERS = dict, list, set


def leaves(tensor: Any) -> list[torch.Tensor]:
    """Return the tensors that hold the values of one that may wrap others."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [leaf for each in inner if isinstance(each, torch.Tensor) for leaf in leaves(each)]


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values lie in a storage of its own, by its strides."""
    return tensor.layout is torch.strided and not (is_wrapper(tensor) or tensor.is_nested)


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    """Return a plain tensor on the same memory, whatever a subclass would make of `.data`."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.data


def _writable(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return an alias that `copy_` can write to, or None if the tensor has no values."""
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return None
    if not _is_dense(tensor):
        return tensor
    data = _alias(tensor)
    if not has_memory(data):
        return None
    sizes = (
        size if step else min(size, 1) for size, step in zip(data.shape, data.stride(), strict=True)
    )
    return data.as_strided(list(sizes), data.stride()) if 0 in data.stride() else data


class Rollback:
    """A context that undoes, if it is left by an exception, the changes to what it recorded.

    It restores backwards, so that the earliest record of anything counts.
    """

    def __init__(self) -> None:
        self._contents: list[tuple[Any, Any]] = []  # A container, and a shallow copy.
        self._classes: list[tuple[object, type]] = []
        self._aliases: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._values: dict[int, tuple[torch.Tensor, list[tuple[Any, torch.Tensor]]]] = {}

    def keep_structure(self, module: object) -> list[torch.Tensor]:
        """Record the attributes of a module and its children. Return the tensors among them."""
        tensors, seen, waiting = [], set(), list[Any]([module])
        while waiting:
            if id(each := waiting.pop()) in seen:
                continue
            seen.add(id(each))
            if isinstance(each, torch.Tensor):
                tensors.append(each)
            waiting += self._keep(each)
        return tensors

    def _keep(self, thing: Any) -> Iterator[Any]:
        """Yield what it contains that may change in turn."""
        members: Iterable[Any] = thing if isinstance(thing, tuple) else ()
        if isinstance(thing, _CONTAINERS):
            copy = dict(thing) if isinstance(thing, dict) else list(thing)
            self._contents.append((thing, copy))
            members = copy.values() if isinstance(copy, dict) else copy
        elif isinstance(thing, torch.nn.Module | torch.Tensor) and not is_distributed(thing):
            self._classes.append((thing, type(thing)))  # A lazy parameter changes its own.
            members = [vars(thing)]
            if isinstance(thing, torch.Tensor) and _is_dense(thing):
                self._aliases.append((thing, _alias(thing)))
        kinds = (*_CONTAINERS, tuple, torch.nn.Module, torch.Tensor)
        return (each for each in members if isinstance(each, kinds))

    def keep_values(self, tensors: Iterable[torch.Tensor]) -> None:
        """Copy them to the host, unless that was done before."""
        for tensor in (each for each in tensors if id(each) not in self._values):
            views = (view for leaf in leaves(tensor) if (view := _writable(leaf)) is not None)
            with torch.no_grad():
                copies = [(view, view.to("cpu", copy=True)) for view in views]
            self._values[id(tensor)] = tensor, copies

    def release(self) -> None:
        """Drop the records and free their memory. Nothing can be restored afterwards."""
        self._contents, self._classes, self._aliases, self._values = [], [], [], {}

    def _restore_values(self) -> None:
        for tensor, copies in reversed(self._values.values()):
            for view, copy in copies:
                # FSDP's hooks move a shard to other memory, and free what they had gathered.
                now = _writable(leaves(tensor)[0] if is_distributed(tensor) else view)
                if now is not None:
                    with torch.inference_mode(now.is_inference()), torch.no_grad():
                        now.copy_(copy)

    def _restore_structure(self) -> None:
        for tensor, alias in reversed(self._aliases):
            if _layout(_alias(tensor)) != _layout(alias):
                tensor.data = alias
        for thing, kind in reversed(self._classes):
            if type(thing) is not kind:
                thing.__class__ = kind
        for container, copy in reversed(self._contents):
            if _identities(container) != _identities(copy):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(copy)

    def restore(self) -> None:
        self._restore_values()
        self._restore_structure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        must_restore = kind is not None
        while must_restore:
            with contextlib.suppress(KeyboardInterrupt):  # A second Ctrl-C starts it over.
                self.restore()
                must_restore = False
        self.release()


def _layout(tensor: torch.Tensor) -> object:
    start = tensor.untyped_storage()._cdata, tensor.storage_offset()
    return start, tensor.dtype, tensor.shape, tensor.stride()


def _identities(container: Any) -> list[int]:
    members = [*container, *container.values()] if isinstance(container, dict) else container
    return list(map(id, members))
