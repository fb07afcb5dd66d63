"""Loading into tensors that exist already."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from .._core.arguments import Path, Reading, open_model, warn_if_unverified
from .._core.progress import Progress, watcher
from .._core.slices import resolve_slices
from .._core.warnings import warn
from .._errors import error
from .._into import Mismatches
from .._into.mismatches import describe

if TYPE_CHECKING:
    import torch

    from .._distributed.group import Team
    from .._into.match import Match
    from .._native import Model


def _together(group: Any) -> Any:
    if group is None:
        return nullcontext()
    from .._distributed.group import Team

    return Team(group).together()


def _report(found: "Match", opened: "Model", strict: bool, team: "Team | None") -> None:
    from .._into.ties import differs, warn_of_different

    if strict and (found.missing or found.unexpected):
        raise error(f"{opened.path()}: {describe(found.missing, found.unexpected)}", RuntimeError)
    if found.needed:
        warn(
            f"{opened.path()}: the module's own loading code needs the missing {found.needed!r}, "
            "so its tensors are loaded by name, and no load hook has an effect"
        )
    if team:
        from .._distributed.load_into import differing_ties

        labels = differing_ties(opened, found.ties, team)
    else:
        labels = {tie.label for tie in found.ties if differs(opened, tie, slice(None))}
    warn_of_different(opened, labels)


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
    from .._into.read import read_alone
    from .._into.rollback import Rollback
    from .._into.targets import mark_changed

    reading = Reading(engine, cache, verify, tune)
    with Rollback() as rollback, _together(group) as team:
        opened, watch = open_model(model, lenient, hold_files=True), watcher(progress)
        found = match(module, opened, resolve_slices(opened, slices), reading, rollback)
        _report(found, opened, strict, team)
        targets, unverified = found.targets, found.unverified
        changed = [*targets.whole.values(), *found.written]
        if team:
            from .._distributed.load_into import GroupFill

            together = GroupFill(team, targets, opened, reading)
        if atomic:
            rollback.keep_structure(module)
            rollback.keep_values(targets.whole.values())
        else:
            rollback.release()
            mark_changed(changed)
        if team:
            count: int | str = together.read(watch, unverified)
        else:
            count = unverified + read_alone(targets, opened, targets.chosen, reading, watch)
        warn_if_unverified(opened, count if verify else 0)
    if atomic:
        mark_changed(changed)
    return Mismatches(found.missing, found.unexpected)
