"""Loading into tensors that exist already."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _dtypes, _native
from ._arguments import Path, Progress, open_model, watcher
from ._errors import error
from ._load import resolve_slices, warn_if_unverified

if TYPE_CHECKING:
    import torch

    from ._native import _Progress, _Request

_BUDGET = 256 << 20


class Mismatches(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Targets:
    """The tensors of a module or a mapping, by name."""

    def __init__(self, module: Any) -> None:
        import torch

        self.module = module if isinstance(module, torch.nn.Module) else None
        self.tensors = dict(module if self.module is None else module.state_dict(keep_vars=True))
        self.owners: dict[int, list[tuple[torch.nn.Module, str]]] = {}
        for child in self.module.modules() if self.module is not None else ():
            for attribute, tensor in (child._parameters | child._buffers).items():
                self.owners.setdefault(id(tensor), []).append((child, attribute))
        self.hooked: dict[str, torch.Tensor] = {}

    def is_own(self, name: str) -> bool:
        """A state dict's hooks can put copies in it, which it is no use to write to."""
        return self.module is None or id(self.tensors[name]) in self.owners

    def identity(self, name: str) -> object:
        """Tied names have the same."""
        tensor = self.tensors[name]
        if not _is_plain(tensor) or not tensor.numel():
            return id(tensor)
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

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
    is_cast = code in _dtypes.CAST_TARGETS and stored.startswith(("F8", *_dtypes.CAST_TARGETS))
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    if not is_cast and code != stored:
        return None
    return code if is_cast else None, tensor.data_ptr(), tensor.nbytes, gpu_of(tensor)


def _match(
    targets: _Targets, opened: _native.Model, slices: Mapping[str, Any] | None
) -> tuple[dict[str, tuple[str, Any, list[int]]], Mismatches]:
    """Return the stored dtype, the slices and the shape of each name to load."""
    from ._torch import require_memory

    cuts = resolve_slices(opened, slices)
    chosen = {}
    for name, tensor in targets.tensors.items():
        entry = opened.find(name)
        if entry is None:
            continue
        parts, shape = cuts.get(name, ((), entry[2]))
        theirs = [*shape[:-1], shape[-1] // 2] if entry[1] == "F4" else shape
        if targets.is_own(name) and list(tensor.shape) != theirs:
            message = f"tensor {name!r} is {theirs} in the model, and {list(tensor.shape)} here"
            raise error(message, RuntimeError)
        if targets.module is None and tensor.is_meta:
            raise ValueError(f"tensor {name!r} is on the meta device, and has no memory")
        if _is_plain(tensor):
            require_memory(name, tensor)
        chosen[targets.identity(name)] = name, (entry[1], parts, shape)
    missing = [name for name in targets.tensors if targets.identity(name) not in chosen]
    unexpected = [name for name in opened.names() if name not in targets.tensors]
    return dict(chosen.values()), Mismatches(missing, unexpected)


def _direct_requests(
    targets: _Targets, chosen: Mapping[str, tuple[str, Any, list[int]]]
) -> "dict[int, list[_Request]]":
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


def load_into(
    module: "torch.nn.Module | Mapping[str, torch.Tensor]",
    model: Path,
    strict: bool = True,
    *,
    slices: Mapping[str, Any] | None = None,
    verify: bool = False,
    engine: str = "auto",
    cache: str = "auto",
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
) -> Mismatches:
    """Read a model straight into a PyTorch module's parameters and buffers, casting as needed.

    Of tied names, the model needs only one. Those on the meta device are replaced, and stay tied.
    Names and shapes are checked before anything is written; after a later failure, the contents
    are unspecified. The other arguments are those of `load`.
    """
    import torch

    from ._cuda import Destination
    from ._torch import receive

    targets, opened = _Targets(module), open_model(model, lenient)
    chosen, mismatches = _match(targets, opened, slices)
    if strict and any(mismatches):
        missing, unexpected = mismatches
        raise error(f"{model}: missing {missing}, unexpected {unexpected}", RuntimeError)

    by_gpu = _direct_requests(targets, chosen)
    direct = {
        request[0]: targets.tensors[request[0]] for each in by_gpu.values() for request in each
    }
    torch.autograd.graph.increment_version(list(direct.values()))
    watch, total = watcher(progress), sum(tensor.nbytes for tensor in direct.values())
    verified = done = 0
    for gpu, requests in by_gpu.items():
        place = Destination(gpu).place if gpu >= 0 else None
        choice = engine, cache, tuple(requests), (), None, verify
        verified += _native.load(opened, (*choice, 0, _share_of(watch, done, total), tune, place))[
            1
        ]
        done += sum(direct[request[0]].nbytes for request in requests)
    others = tuple((name, chosen[name][1]) for name in chosen if name not in direct)
    rest = _native.open_stream(
        opened,
        (engine, cache, others, (), None, verify, _BUDGET, None if direct else watch, tune, None),
    )
    for loaded in rest:
        targets.assign(loaded.name, receive(loaded, chosen[loaded.name][2]))
    mismatches.unexpected_keys.extend(targets.finish())
    if strict and any(mismatches):
        raise error(f"{model}: the module does not take back {mismatches[1]}", RuntimeError)
    warn_if_unverified(model, len(chosen) - verified - rest.verified() if verify else 0)
    return mismatches
