"""Running a module's own loading code before the model has been read.

The code gets a state dict of placeholders: real tensors whose storage is still empty. A `copy_`
from one is only noted, so that its read can later land in the target. PyTorch shows a function mode
each call on a tensor. When a call needs the values of a placeholder, or of a target whose copy is
outstanding, they are read first. When it reaches a tensor of the module, which it might write to,
the old values are kept for a rollback.

The mode cannot see what code hands to another thread or to a C extension. PyTorch's own loading
code does neither. Any other gets placeholders that are views of the files, and so have values.
Those that it keeps are detached from the files at the end.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .._core.read_job import ReadJob, Selection
from .._errors import SafetensorError
from .._frameworks.boxes import as_index, is_distributed, local_part
from .._frameworks.pytorch import has_own_copy, is_plain, tensors_in
from .._frameworks.torch_dtypes import layout_of
from .conversions import require_convertible, warn_of_losses
from .placeholders import LazyViews, Placeholder, was_written
from .read import read_into
from .rollback import Rollback, leaves
from .targets import Owners, Targets, identity, write

# The functions that need no values, and the properties that do.
_DESCRIBING = frozenset(
    """__hash__ __len__ detach dim element_size empty_like is_complex is_contiguous
    is_floating_point is_pinned ndimension nelement new_empty new_zeros numel requires_grad_ size
    storage_offset stride zeros_like""".split()  # noqa: SIM905
)
_VALUED = frozenset(["H", "T", "__cuda_array_interface__", "imag", "mH", "mT", "real"])
_SOURCE_AT = {"copy_": 1, "__setitem__": 2}  # The functions that convert without being asked to.


def _storages(tensor: torch.Tensor) -> Iterator[int]:
    """Yield a number for each storage that it lies in, which its views have too."""
    for leaf in leaves(tensor):
        has_storage = leaf.layout is torch.strided and not torch.nn.parameter.is_lazy(leaf)
        yield leaf.untyped_storage()._cdata if has_storage else id(leaf)


def _name_of(function: Any) -> str:
    """Return "detach" for `.data`, and "size" for any other property that needs no values."""
    name: str = getattr(function, "__name__", "")
    if name != "__get__":
        return name
    getter = getattr(function.__self__, "fget", function.__self__)
    name = getattr(getter, "__name__", "")
    return name if name in _VALUED else "detach" if name == "data" else "size"


class DeferredReads(TorchFunctionMode):
    def __init__(
        self, job: ReadJob, owners: Owners, rollback: Rollback, views: LazyViews | None
    ) -> None:
        """With `views`, placeholders have their values even for code that the mode does not see."""
        super().__init__()
        self._job, self._owners, self._rollback, self._views = job, owners, rollback, views
        self._placeholders: dict[int, Placeholder] = {}
        self._guarded: dict[int, list[torch.Tensor]] = {}
        self._outstanding: dict[int, list[str]] = {}  # The names in `deferred`, by storage.
        self._shards: set[int] = set()  # The storages of DTensors.
        self._tried: set[type] = set()
        self.deferred: dict[str, torch.Tensor] = {}  # The target of each stored name.
        self.copies: list[tuple[Selection, torch.Tensor]] = []  # Of whole tensors, done or not.
        self.written: list[torch.Tensor] = []
        self.used: set[str] = set()  # The stored names that the code has copied, read or kept.
        self.unverified = 0
        self.failure: Exception | None = None  # load_state_dict would hide its class.

    def placeholder(self, name: str) -> torch.Tensor:
        selection = self._job.select(name)
        dtype, shape = layout_of(name, selection.code, selection.shape)
        view = self._views.view(selection, dtype) if self._views else None
        tensor = torch.empty(shape, dtype=dtype, device="cpu") if view is None else view.view(shape)
        made = Placeholder(selection, tensor, view is not None)
        self._placeholders[next(_storages(tensor))] = made
        if self._views and view is None:
            self._read({name: made.allocate()})
        return tensor

    def guard(self, tensors: Iterable[torch.Tensor]) -> None:
        """Have their values kept before anything may write to them."""
        for tensor in tensors:
            self._shards.update(_storages(tensor) if is_distributed(tensor) else ())
            for storage in _storages(tensor):
                self._guarded.setdefault(storage, []).append(tensor)

    def finish(self) -> None:
        """Read the placeholders that the module has kept, into memory that no file backs."""
        if any(each.is_kept() for each in self._placeholders.values()):
            gc.collect()
            kept = {p.selection.name: p for p in self._placeholders.values() if p.is_kept()}
            self.used.update(kept)
            self._read({name: p.allocate() for name, p in kept.items() if p.needs_reading()})
            if self._views:
                self._views.detach(name for name, p in kept.items() if p.is_view)
        self._placeholders.clear()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = _name_of(function), options or {}
        try:
            if self._take_copy(name, arguments, options):
                return arguments[0] if name == "copy_" else arguments[0].detach()
            self._prepare(name, arguments, options)
        except (SafetensorError, OSError, Warning) as failure:
            self.failure = self.failure or failure
            raise
        if self._owners.replaced:
            arguments, options = tree_map_only(torch.Tensor, self._current, (arguments, options))
        return function(*arguments, **options)

    def _prepare(self, name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        """Read what the call needs. Only its first tensor can be one whose values it does not."""
        for at, tensor in enumerate(tensors_in((arguments, options))):
            # An alias of a tensor on the meta device would miss its replacement.
            is_alias = at == 0 and (self._is_view(name, arguments) or name == "detach")
            if at == 0 and name in _DESCRIBING and not (is_alias and tensor.is_meta):
                continue
            self._read_placeholder(tensor)
            if not is_alias or tensor.is_meta:
                self._bring_up_to_date(tensor)
        if name in _SOURCE_AT and len(arguments) > _SOURCE_AT[name]:
            self._warn_of_losses(arguments[0], arguments[_SOURCE_AT[name]])

    def _is_view(self, name: str, arguments: Sequence[Any]) -> bool:
        """These need memory, but not its values. FSDP's hooks call them on every shard."""
        if name == "untyped_storage":  # Pickling reads values that way, but FSDP only an address.
            return not self._shards.isdisjoint(_storages(arguments[0]))
        return name in ("narrow", "view") or (name == "__getitem__" and type(arguments[1]) is slice)

    def _current(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._owners.replaced.get(id(tensor), (None, tensor))[1]

    def _read(self, tensors: Mapping[str, torch.Tensor]) -> None:
        targets = Targets(tensors, self._job, self._owners)
        self.unverified += read_into(targets, targets.chosen, None)

    def _read_placeholder(self, tensor: torch.Tensor) -> None:
        for found in filter(None, map(self._placeholders.get, _storages(tensor))):
            self.used.add(found.selection.name)
            if found.needs_reading(tensor):
                self._read({found.selection.name: found.allocate()})

    def _bring_up_to_date(self, tensor: torch.Tensor) -> None:
        for storage in list(_storages(tensor)):
            self._rollback.keep_values(self._guarded.get(storage, ()))
            names = [name for name in self._outstanding.pop(storage, ()) if name in self.deferred]
            if due := {name: self.deferred.pop(name) for name in names}:
                self._rollback.keep_values(due.values())
                self.written += due.values()
                self._read(due)

    def _take_copy(self, name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> bool:
        """Return whether the call was a copy into a tensor, and has been handled."""
        if name not in ("copy_", "module_load") or len(arguments) < 2 or options.get("assign"):
            return False
        target, source = self._current(arguments[0]), arguments[1]
        if not isinstance(source, torch.Tensor) or target.shape != source.shape:
            return False
        if name == "module_load" and type(target).module_load is not torch.Tensor.module_load:
            return False
        if target.is_meta and not self._owners.name_of(target):
            target = self._own_meta_tensor(target)
        found = self._placeholders.get(next(_storages(source)))
        self._read_placeholder(target)
        if found:
            self.used.add(found.selection.name)
        if found and was_written(source):
            self._read_placeholder(source)
        # A hook may convert codes into a tensor of its own, in order to dequantise them.
        is_as_stored = found is not None and source.dtype == found.dtype
        if found and is_as_stored and (source.dtype == target.dtype or self._is_own(target)):
            if source.shape == found.shape and source.is_contiguous():
                self.copies.append((found.selection, target))
                if self._defer(found, target):
                    return True
            require_convertible(self._job, found.selection, target.dtype)
        self._copy_now(target, source)
        return True

    def _is_own(self, tensor: torch.Tensor) -> bool:
        is_guarded = any(each in self._guarded for each in _storages(tensor))
        return is_guarded or self._owners.name_of(tensor) is not None

    def _warn_of_losses(self, target: torch.Tensor, source: object) -> None:
        """The target may be an alias of a tensor of the module. Any other is the code's affair."""
        if isinstance(source, torch.Tensor) and source.dtype != target.dtype:
            tensors = *self._guarded.get(next(_storages(target)), ()), target
            if name := next(filter(None, map(self._owners.name_of, tensors)), None):
                warn_of_losses(self._job.opened, name, source, target)

    def _own_meta_tensor(self, alias: torch.Tensor) -> torch.Tensor:
        """Find the parameter whose `.data` this is, since only that can be replaced."""
        sharing = self._guarded.get(next(_storages(alias)), ())
        return next((each for each in sharing if each.shape == alias.shape), alias)

    def _defer(self, source: Placeholder, target: torch.Tensor) -> bool:
        """A stored tensor is read into one target, and only if no hook can have changed it."""
        name = source.selection.name
        if source.is_read or identity(self.deferred.get(name, target)) != identity(target):
            return False
        if has_own_copy(target) and type(target) not in self._tried:
            self._tried.add(type(target))  # If its `copy_` refuses, that can still be undone.
            return False
        self.deferred.pop(name, None)  # The order decides between tied names.
        self.deferred[name] = target
        for storage in _storages(target):
            self._outstanding.setdefault(storage, []).append(name)
        return True

    def _copy_now(self, target: torch.Tensor, source: torch.Tensor) -> None:
        self._read_placeholder(source)
        self._bring_up_to_date(source)
        self._bring_up_to_date(target)
        self.written.append(target)
        target, source = self._current(target), self._current(source)
        self._warn_of_losses(target, source)
        if target.is_meta and not source.is_meta and self._owners.name_of(target):
            self._owners.replace(target, source.detach().clone())
        elif is_distributed(target) and is_plain(source):
            local, box = local_part("", target)
            if box is not None and local.numel():
                write(local, source[as_index(box)])
        elif target is not source:
            write(target, source)
