"""Loading into tensors that exist already."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from ._arguments import Path, Progress, open_model, watcher
from ._errors import error
from ._load import Reading, warn_if_unverified

if TYPE_CHECKING:
    import torch


class Mismatches(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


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
    from ._fill import read_alone
    from ._targets import Targets, match

    with _together(group) as team:
        targets, opened = Targets(module), open_model(model, lenient)
        chosen, missing, unexpected = match(targets, opened, slices)
        mismatches = Mismatches(missing, unexpected)
        if strict and any(mismatches):
            raise error(
                f"{opened.path()}: missing {missing}, unexpected {unexpected}", RuntimeError
            )
        work = targets, opened, chosen, Reading(engine, cache, verify, tune), watcher(progress)
        if team:
            from ._group_fill import read_together
        unverified = read_together(team, *work) if team else read_alone(*work)
        mismatches.unexpected_keys.extend(targets.finish())
        if strict and any(mismatches):
            message = f"{opened.path()}: the module does not take back {mismatches[1]}"
            raise error(message, RuntimeError)
    warn_if_unverified(opened, unverified if verify else 0)
    return mismatches
