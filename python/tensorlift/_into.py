"""Loading into tensors that exist already."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _dtypes, _native
from ._arguments import Path, Progress, open_model, watcher
from ._errors import error
from ._index import Cut
from ._load import Reading, resolve_slices, warn_if_unverified

if TYPE_CHECKING:
    import torch

    from ._boxes import Box
    from ._native import _Progress, _Request
    from ._team import Team

_BUDGET = 256 << 20
_Chosen = Mapping[str, tuple[str, Any, list[int]]]  # The stored dtype, the slices and the shape.


class Mismatches(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Targets:
    """The tensors of a module or a mapping, by name."""

    def __init__(self, module: Any) -> None:
        import torch

        from ._boxes import is_distributed, local_part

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
        if not _is_plain(tensor) or not tensor.numel():
            return id(tensor)
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def mark_changed(self, names: Iterable[str]) -> None:
        """Autograd cannot see a write that goes around PyTorch."""
        import torch

        tensors = [self.parts.get(name, [self.tensors[name]])[0] for name in names]
        torch.autograd.graph.increment_version(tensors)

    def assign(self, name: str, value: "torch.Tensor") -> None:
        import torch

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


def _is_plain(tensor: Any) -> bool:
    import torch

    is_tensor = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and tensor.layout is torch.strided and not tensor.is_meta


def _direct_request(
    targets: _Targets, name: str, stored: str
) -> tuple[str | None, int, int, int] | None:
    """Return the cast, the address, the size and the GPU, if reads can land in the tensor."""
    from ._torch import CODES, gpu_of

    tensor = targets.tensors[name]
    if not (targets.is_own(name) and _is_plain(tensor) and tensor.numel()):
        return None
    if not tensor.is_cpu and gpu_of(tensor) < 0:
        return None
    code = CODES.get(tensor.dtype)
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    if _dtypes.cast_result(stored, code) != code:
        return None
    return None if code == stored else code, tensor.data_ptr(), tensor.nbytes, gpu_of(tensor)


def _require_shape(name: str, code: str, shape: list[int], tensor: Any) -> None:
    theirs = [*shape[:-1], shape[-1] // 2] if code == "F4" else shape
    if list(tensor.shape) != theirs:
        message = f"tensor {name!r} is {theirs} in the model, and {list(tensor.shape)} here"
        raise error(message, RuntimeError)


def _cut_for_part(targets: _Targets, name: str, code: str, shape: list[int]) -> Cut | None:
    """Return None if the rank has nothing of the DTensor."""
    from ._boxes import as_slices, count, shape_of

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


def _match(
    targets: _Targets, opened: _native.Model, slices: Mapping[str, Any] | None
) -> tuple[_Chosen, Mismatches]:
    from ._torch import require_memory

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
        if _is_plain(tensor):
            require_memory(name, tensor)
        chosen[targets.identity(name)] = name, (entry[1], *cut)
    missing = [name for name in targets.tensors if targets.identity(name) not in found]
    unexpected = [name for name in opened.names() if name not in targets.tensors]
    return dict(chosen.values()), Mismatches(missing, unexpected)


def _direct_requests(targets: _Targets, chosen: _Chosen) -> "dict[int, list[_Request]]":
    """Return them by GPU, with -1 for the host. A tensor that overlaps another is left out."""
    places = {name: _direct_request(targets, name, chosen[name][0]) for name in chosen}
    requests: dict[int, list[_Request]] = {}
    end = 0
    for name, place in sorted(places.items(), key=lambda item: item[1][1] if item[1] else 0):
        if place and place[1] >= end:
            requests.setdefault(place[3], []).append((name, chosen[name][1], *place))
            end = place[1] + place[2]
    return requests


def _share_of(watch: "_Progress", before: int, total: int) -> "_Progress":
    return watch and (lambda done, _: watch(before + done, total))


def _standing_at(watch: "_Progress", total: int) -> "_Progress":
    return watch and (lambda *_: watch(total, total))


def _read_alone(
    targets: _Targets, opened: _native.Model, chosen: _Chosen, reading: Reading, watch: "_Progress"
) -> int:
    """Return how many tensors had no checksums."""
    from ._cuda import Destination
    from ._torch import receive

    by_gpu = _direct_requests(targets, chosen)
    direct = {
        request[0]: targets.tensors[request[0]] for each in by_gpu.values() for request in each
    }
    targets.mark_changed(direct)
    total = sum(tensor.nbytes for tensor in direct.values())
    verified = done = 0
    for gpu, requests in by_gpu.items():
        place = Destination(gpu).place if gpu >= 0 else None
        options = reading.options(tuple(requests), watch=_share_of(watch, done, total), place=place)
        verified += _native.load(opened, options)[1]
        done += sum(direct[request[0]].nbytes for request in requests)
    others = tuple((name, chosen[name][1]) for name in chosen if name not in direct)
    if direct:  # The others do not count then, but the callback still hears that time passes.
        watch = _standing_at(watch, total) if others else None
    options = reading.options(others, budget=_BUDGET, watch=watch)
    rest = _native.open_stream(opened, options)
    for loaded in rest:
        targets.assign(loaded.name, receive(loaded, chosen[loaded.name][2]))
    return len(chosen) - verified - rest.verified()


def _read_together(
    team: "Team",
    targets: _Targets,
    opened: _native.Model,
    chosen: _Chosen,
    reading: Reading,
    watch: "_Progress",
) -> str:
    """Return "some" if any tensor that this rank read had no checksums."""
    from ._boxes import empty
    from ._exchange import Exchange, Want
    from ._team import CPU
    from ._torch import CODES, layout_of

    tensors = {name: targets.tensors[name] for name in chosen}
    in_place = {name for name in chosen if targets.is_own(name) and _is_plain(tensors[name])}
    wants = {
        name: Want(
            cut,
            _dtypes.cast_result(code, CODES.get(tensors[name].dtype)) if name in in_place else code,
        )
        for name, (code, cut, _) in chosen.items()
    }
    prefers_gpu = any(tensors[name].is_cuda for name in in_place)
    exchange = Exchange(team, opened, wants, reading, prefers_gpu)
    sizes = {name: tensors[name].nbytes if name in in_place else 0 for name in chosen}
    total = sum(sizes.values())
    alone = {name: chosen[name] for name in chosen if name not in exchange.boxes}
    with team.keeping_in_touch(_share_of(watch, 0, total)) as pulse:
        unverified = _read_alone(targets, opened, alone, reading, pulse)
    done = sum(sizes[name] for name in alone)

    def target_for(name: str) -> "torch.Tensor":
        if name in in_place:
            target: torch.Tensor = tensors[name].detach()
            return target
        dtype, shape = layout_of(name, chosen[name][0], chosen[name][2])
        return empty(shape, dtype, CPU)

    targets.mark_changed(in_place & exchange.boxes.keys())
    for name in exchange.boxes:
        value = exchange.take(name, target_for)
        if value is not None and name not in in_place:
            targets.assign(name, value)
        done += sizes[name]
        if watch:
            watch(done, total)
    exchange.finish(target_for)
    return "some" if unverified or not exchange.is_verified() else ""


def _together(group: Any) -> Any:
    if group is None:
        return nullcontext()
    from ._team import Team

    return Team(group).together()


def load_into(
    module: "torch.nn.Module | Mapping[str, torch.Tensor]",
    model: Path,
    strict: bool = True,
    *,
    slices: Mapping[str, Any] | None = None,
    verify: bool = False,
    engine: str = "auto",
    cache: str = "auto",
    group: Any = None,
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
) -> Mismatches:
    """Read a model straight into a PyTorch module's parameters and buffers, casting as needed.

    Of tied names, the model needs only one. Those on the meta device are replaced, and stay tied.
    Names and shapes are checked before anything is written; after a later failure, the contents
    are unspecified. A DTensor gets this rank's shard. The other arguments are those of `load`.
    """
    with _together(group) as team:
        targets, opened = _Targets(module), open_model(model, lenient)
        chosen, mismatches = _match(targets, opened, slices)
        if strict and any(mismatches):
            missing, unexpected = mismatches
            raise error(
                f"{opened.path()}: missing {missing}, unexpected {unexpected}", RuntimeError
            )
        work = targets, opened, chosen, Reading(engine, cache, verify, tune), watcher(progress)
        unverified = _read_together(team, *work) if team else _read_alone(*work)
        mismatches.unexpected_keys.extend(targets.finish())
        if strict and any(mismatches):
            message = f"{opened.path()}: the module does not take back {mismatches[1]}"
            raise error(message, RuntimeError)
    warn_if_unverified(opened, unverified if verify else 0)
    return mismatches
