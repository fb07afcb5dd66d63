"""Saving and loading nested states."""

from typing import TYPE_CHECKING, Any

from .._core.arguments import Path
from .._core.progress import Progress
from .._state.flatten import Expand, Flattener, MayDiffer
from .._state.reader import Reader
from .ranks import sharing_errors
from .save import save

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator


def flatten(state: Any, comm: "Communicator | None", expand: Expand | None = None) -> Flattener:
    if comm:
        from .._state.ranks import flatten_together

        return flatten_together(comm, state, expand)
    flat = Flattener(state, expand, 0, None)
    flat.finish(lambda each: not isinstance(each.mark, MayDiffer))
    return flat


def save_state(
    state: Any,
    path: Path,
    group: Any = None,
    *,
    max_shard_size: int | str | None = None,
    checksum: bool = True,
    durable: bool = True,
    progress: Progress = False,
) -> None:
    """Save any nesting of containers, tensors, arrays and plain values, with nothing pickled.

    A value that cannot be stored is refused before anything is written. The ranks of a `group`
    must have the same plain values, except for those in a `PerRank`. The other arguments are those
    of `save`.
    """
    with sharing_errors(group) as comm:
        flat = flatten(state, comm)
    arguments = flat.tensors, path, flat.metadata(), max_shard_size, checksum, durable
    save(*arguments, progress=progress, group=group)


def load_state(
    path: Path, group: Any = None, *, device: Any = "cpu", progress: Progress = False
) -> Any:
    """Load what `save_state` or `Checkpoints` saved, with the same types, and verify it.

    PyTorch's tensors are put on `device`. DTensors come whole unless there is a `group`.
    """
    with sharing_errors(group) as comm:
        reader = Reader(path, comm, device, progress)
        state = reader.build(reader.structure.state)
        reader.read_new()
    return state
