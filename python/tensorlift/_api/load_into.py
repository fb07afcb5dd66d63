"""Loading into tensors that exist already."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._core.arguments import Deltas, Path
from .._core.progress import Progress
from .._core.read_job import ReadJob, read_options
from .._core.warnings import warn
from .._errors import error
from .._into import Mismatches, Rename
from .._into.mismatches import abridged, describe_mismatches
from .ranks import sharing_errors

if TYPE_CHECKING:
    import torch

    from .._distributed.communicator import Communicator
    from .._into.match import Match


def _report(matched: "Match", job: ReadJob, strict: bool, comm: "Communicator | None") -> None:
    from .._into.ties import differs

    path, missing, unexpected = job.opened.path(), matched.missing, matched.unexpected
    if strict and (missing or unexpected):
        raise error(f"{path}: {describe_mismatches(missing, unexpected)}", RuntimeError)
    if missing and unexpected and len(unexpected) == len(job.entries):
        warn(f"{path}: no tensor was loaded: {describe_mismatches(missing, unexpected)}")
    if matched.needed:
        warn(
            f"{path}: the module's own loading code needs the missing {matched.needed!r}, "
            "so its tensors are loaded by name, and no load hook has an effect"
        )
    if comm:
        from .._distributed.load_into import differing_ties

        labels = differing_ties(job, matched.ties, comm)
    else:
        labels = {tie.label for tie in matched.ties if differs(job, tie, slice(None))}
    if labels:
        warn(
            f"{path}: names that are tied here have different values in the model, so "
            f"{abridged(sorted(labels))}; untie them to load both"
        )


def load_into(
    module: "torch.nn.Module | Mapping[str, torch.Tensor]",
    model: Path,
    strict: bool = True,
    *,
    key: str | None = None,
    deltas: Deltas = None,
    rename: Rename = None,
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
    which keeps a copy of the old values in host memory. `rename` is a function or a mapping from a
    name in the model to one in the module, or to None for a tensor to leave out. The other
    arguments are those of `load`.
    """
    from .._into.match import match
    from .._into.read import read_into
    from .._into.rollback import Rollback
    from .._into.targets import mark_changed

    with Rollback() as rollback, sharing_errors(group) as comm:
        options = read_options(engine, cache, verify, tune)
        job = ReadJob(model, slices, lenient, progress, options, key, deltas)
        if deltas:
            job.require_base()
        matched = match(module, job, rename, rollback)
        _report(matched, job, strict, comm)
        targets, unverified = matched.targets, matched.unverified
        changed = [*targets.whole.values(), *matched.written]
        if comm:
            from .._distributed.load_into import GroupReader

            reader = GroupReader(comm, targets)
        if atomic:
            rollback.keep_structure(module)
            rollback.keep_values(targets.whole.values())
        else:
            rollback.release()
            mark_changed(changed)
        if comm:
            job.warn_if_unverified(reader.read(unverified))
        else:
            job.warn_if_unverified(unverified + read_into(targets, targets.chosen, job.on_progress))
    if atomic:
        mark_changed(changed)
    return Mismatches(matched.missing, matched.unexpected)
