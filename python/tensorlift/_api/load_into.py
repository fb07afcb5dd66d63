"""Loading into tensors that exist already."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from .. import _native
from .._core.arguments import Path, open_model, warn_if_unverified
from .._core.progress import Progress, progress_callback
from .._core.slices import resolve_slices
from .._core.warnings import warn
from .._errors import error
from .._into import Mismatches
from .._into.mismatches import describe_mismatches

if TYPE_CHECKING:
    import torch

    from .._distributed.communicator import Communicator
    from .._into.match import Match


def _sharing_errors(group: Any) -> Any:
    if group is None:
        return nullcontext()
    from .._distributed.communicator import Communicator

    return Communicator(group).sharing_errors()


def _report(
    matched: "Match", opened: _native.Model, strict: bool, comm: "Communicator | None"
) -> None:
    from .._into.ties import differs, warn_of_differing_ties

    if strict and (matched.missing or matched.unexpected):
        raise error(
            f"{opened.path()}: {describe_mismatches(matched.missing, matched.unexpected)}",
            RuntimeError,
        )
    if matched.needed:
        warn(
            f"{opened.path()}: the module's own loading code needs the missing {matched.needed!r}, "
            "so its tensors are loaded by name, and no load hook has an effect"
        )
    if comm:
        from .._distributed.load_into import differing_ties

        labels = differing_ties(opened, matched.ties, comm)
    else:
        labels = {tie.label for tie in matched.ties if differs(opened, tie, slice(None))}
    warn_of_differing_ties(opened, labels)


def load_into(
    module: "torch.nn.Module | Mapping[str, torch.Tensor]",
    model: Path,
    strict: bool = True,
    *,
    atomic: bool = False,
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

    It loads what `load_state_dict` would, hooks included. Of tied names, the model needs only one.
    Those on the meta device are replaced, and stay tied. A DTensor gets this rank's shard. Wrong
    names, shapes or dtypes leave the module as it was. So does any later failure with `atomic`,
    which keeps a copy of the old values in host memory. The other arguments are those of `load`.
    """
    from .._into.match import match
    from .._into.read import read_into
    from .._into.rollback import Rollback
    from .._into.targets import mark_changed

    read_options: _native.ReadOptions = {
        "engine": engine,
        "cache": cache,
        "verify": verify,
        "tune": tune,
    }
    with Rollback() as rollback, _sharing_errors(group) as comm:
        opened, on_progress = (
            open_model(model, lenient, hold_files=True),
            progress_callback(progress),
        )
        matched = match(module, opened, resolve_slices(opened, slices), read_options, rollback)
        _report(matched, opened, strict, comm)
        targets, unverified = matched.targets, matched.unverified
        changed = [*targets.whole.values(), *matched.written]
        if comm:
            from .._distributed.load_into import GroupReader

            reader = GroupReader(comm, targets, opened, read_options)
        if atomic:
            rollback.keep_structure(module)
            rollback.keep_values(targets.whole.values())
        else:
            rollback.release()
            mark_changed(changed)
        if comm:
            count: int | str = reader.read(on_progress, unverified)
        else:
            count = unverified + read_into(
                targets, opened, targets.chosen, read_options, on_progress
            )
        warn_if_unverified(opened, count if verify else 0)
    if atomic:
        mark_changed(changed)
    return Mismatches(matched.missing, matched.unexpected)
