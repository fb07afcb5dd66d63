"""Which of a model's tensors goes where: by name, or as the module's own loading code decides."""

import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._errors import error
from .._frameworks.pytorch import has_own_copy
from .._frameworks.torch_dtypes import DTYPES
from . import Rename
from .deferred_reads import DeferredReads
from .mismatches import abridged
from .placeholders import LazyViews
from .rollback import Rollback
from .targets import Owners, Targets, describe_shapes, identity, registered
from .ties import Tie

Names = Mapping[str, str]  # For each name that the module is given, the one in the model.
_SIZE_MISMATCH = (
    r"size mismatch for (.+): .*?Size\((\[.*?\])\) from checkpoint.*?Size\((\[.*?\])\)\."
)


class Match(NamedTuple):
    targets: Targets  # Those that are still to be read.
    missing: list[str]
    unexpected: list[str]
    ties: list[Tie]
    written: list[torch.Tensor]  # What the module's code needed early.
    unverified: int  # How many of the tensors that it needed had no checksums.
    needed: str | None = None  # A missing name without which that code cannot run.


def _overrides(module: Module, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method) is not getattr(Module, method)


def _loading_code(module: Module) -> Iterator[Any]:
    if _overrides(module, "load_state_dict"):
        yield module.load_state_dict
    for child in module.modules():
        hooks = child._load_state_dict_pre_hooks.values()
        yield from (getattr(each, "hook", each) for each in hooks)
        yield from child._load_state_dict_post_hooks.values()
        methods = "_load_from_state_dict", "set_extra_state"
        yield from (getattr(child, each) for each in methods if _overrides(child, each))


def _is_pytorchs(code: Any) -> bool:
    return str(getattr(getattr(code, "func", code), "__module__", "")).startswith("torch.")


def _registered_tensors(module: Module) -> dict[str, torch.Tensor]:
    """Return what `load_state_dict` copies into, by the names that it uses."""
    return {
        f"{prefix}.{name}" if prefix else name: tensor
        for prefix, child in module.named_modules(remove_duplicate=False)
        for name, tensor in registered(child)
        if name not in child._non_persistent_buffers_set
    }


def _loads_by_name(module: Module, state: Mapping[str, Any]) -> bool:
    if list(_loading_code(module)) or torch.__future__.get_swap_module_params_on_conversion():
        return False
    own = _registered_tensors(module)
    if any(map(has_own_copy, own.values())):
        return False  # Their `copy_` may refuse.
    return own.keys() == state.keys() and all(own[name] is state[name] for name in own)


def _ties(copies: Iterable[tuple[Selection, torch.Tensor]], targets: Targets) -> list[Tie]:
    """`targets` knows a rank's own part of a DTensor, but not the copies that were made early."""
    groups: dict[object, dict[str, Selection]] = {}
    dtypes = {}
    for selection, tensor in copies:
        groups.setdefault(identity(tensor), {})[selection.name] = selection
        dtypes[identity(tensor)] = tensor.dtype
    ties = []
    for key, selections in groups.items():
        if selections.keys() <= targets.tensors.keys():
            selections = {selection.name: selection for selection in targets.tied.get(key, ())}
        ordered = list(selections.values())
        ties += [Tie(selection, ordered[-1], dtypes[key]) for selection in ordered[:-1]]
    return ties


def _match_by_name(
    state: Mapping[str, torch.Tensor], job: ReadJob, stored: Names, owners: Owners
) -> Match:
    targets = Targets({stored[k]: v for k, v in state.items() if k in stored}, job, owners)
    found = set(map(identity, targets.whole.values()))
    missing = [k for k, v in state.items() if k not in stored and identity(v) not in found]
    unexpected = [name for name in stored if name not in state]
    tied = (selection for each in targets.tied.values() if len(each) > 1 for selection in each)
    ties = _ties(((selection, targets.whole[selection.name]) for selection in tied), targets)
    return Match(targets, missing, unexpected, ties, [], 0)


def _shorten(failure: RuntimeError, opened: _native.Model) -> Exception:
    """Turn the list of problems that `load_state_dict` raises into an error of ours."""
    heading, *lines = str(failure).split("\n\t")
    if not heading.startswith("Error(s) in loading state_dict"):
        return failure
    lines = [re.sub(_SIZE_MISMATCH, lambda m: describe_shapes(*m.groups()), each) for each in lines]
    return error(f"{opened.path()}: {abridged(lines, '; ')}", RuntimeError)


def _call_load_state_dict(module: Module, state: dict[str, torch.Tensor]) -> list[list[str]]:
    """Return the missing and the unexpected names, or neither list if the code reports none."""
    seen: list[Any] = []
    key = id(seen)
    parameters = inspect.signature(module.load_state_dict).parameters
    # An override may take no `strict`, and return anything.
    takes_strict = any(p.name == "strict" or p.kind is p.VAR_KEYWORD for p in parameters.values())
    options = {"strict": False} if takes_strict else {}
    module._load_state_dict_post_hooks[key] = lambda _, names: seen.append(names)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
            outcome = module.load_state_dict(state, **options)
    finally:
        module._load_state_dict_post_hooks.pop(key, None)
    if not (isinstance(outcome, tuple) and len(outcome) == 2):
        outcome = seen[-1] if seen else ()
    return [list(names) for names in outcome]


def _run_loading_code(
    module: Module, state: Mapping[str, Any], job: ReadJob, stored: Names, reads: DeferredReads
) -> list[list[str]]:
    before = _registered_tensors(module)
    placeholders = {
        own: reads.placeholder(name)
        for own, name in stored.items()
        if own in state or job.entries[name][1] in DTYPES
    }
    unusable = [name for name in stored if name not in placeholders]
    try:
        with reads:
            reported = _call_load_state_dict(module, placeholders)
    except RuntimeError as failure:
        if (ours := reads.failure or _shorten(failure, job.opened)) is failure:
            raise
        raise ours from None
    if reads.failure:
        raise reads.failure
    del placeholders
    reads.finish()
    if reported:
        return [reported[0], reported[1] + unusable]
    # Then the names decide, but for the tensors that the code has replaced or used.
    after = _registered_tensors(module)
    missing = [k for k in state if k not in stored and after.get(k) is before.get(k)]
    return [missing, [k for k in stored if k not in state and stored[k] not in reads.used]]


def _omitted(own: Mapping[str, torch.Tensor], state: Mapping[str, Any]) -> list[torch.Tensor]:
    """Return what `state_dict()` leaves out, such as the frozen part of a model.

    If its hooks made copies, those may stand for any tensor, so none counts as left out.
    """
    listed = {id(value) for name, value in state.items() if not name.endswith("_extra_state")}
    if not listed <= set(map(id, own.values())):
        return []
    return [tensor for tensor in own.values() if id(tensor) not in listed]


def _match_by_loading_code(
    module: Module, state: Mapping[str, Any], job: ReadJob, stored: Names, rollback: Rollback
) -> Match:
    before = _registered_tensors(module)
    views = None if all(map(_is_pytorchs, _loading_code(module))) else LazyViews(job)
    reads = DeferredReads(job, Owners(module), rollback, views)
    reads.guard(rollback.keep_structure(module))
    missing, unexpected = _run_loading_code(module, state, job, stored, reads)
    # A hook of state_dict() may rename a tensor with no load hook that renames it back.
    now = {id(tensor) for child in module.modules() for _, tensor in registered(child)}
    renamed = {stored[k]: state[k] for k in unexpected if id(state.get(k)) in now and k in stored}
    # A hook may have tied a parameter on the meta device to another, after its copy.
    deferred = {k: v for k, v in reads.deferred.items() if id(v) in now or not v.is_meta}
    targets = Targets(renamed | deferred, job, Owners(module))
    filled = [*targets.whole.values(), *reads.deferred.values(), *reads.written]
    accounted_for = set(map(identity, filled + _omitted(before, state)))
    missing = [k for k in missing if k not in before or identity(before[k]) not in accounted_for]
    unexpected = [name for name in unexpected if stored.get(name) not in renamed]
    copies = [(job.select(name), tensor) for name, tensor in renamed.items()]
    ties = _ties(copies + reads.copies, targets)
    return Match(targets, missing, unexpected, ties, reads.written, reads.unverified)


def _rename(job: ReadJob, rename: Rename) -> Names:
    stored: dict[str, str] = {}
    for name in job.entries:
        own = rename(name) if callable(rename) else (rename or {}).get(name, name)
        if own is not None and stored.setdefault(own, name) != name:
            raise ValueError(f"rename gives both {stored[own]!r} and {name!r} the name {own!r}")
    return stored


def match(module: Any, job: ReadJob, rename: Rename, rollback: Rollback) -> Match:
    """Whatever the module's code changes on the way, `rollback` can undo."""
    stored = _rename(job, rename)
    if not isinstance(module, Module):
        return _match_by_name(dict(module), job, stored, Owners(None))
    state = module.state_dict(keep_vars=True)
    if _loads_by_name(module, state):
        return _match_by_name(state, job, stored, Owners(module))
    try:
        return _match_by_loading_code(module, state, job, stored, rollback)
    except KeyError as failure:
        name = failure.args[0] if failure.args else None
        if not isinstance(name, str) or name not in state or name in stored:
            raise
    # The code cannot do without a missing name, as that of torch.ao's quantised layers.
    rollback.restore()
    own = set(map(id, _registered_tensors(module).values()))
    usable = {k: v for k, v in state.items() if id(v) in own or k not in stored}
    return _match_by_name(usable, job, stored, Owners(module))._replace(needed=name)
