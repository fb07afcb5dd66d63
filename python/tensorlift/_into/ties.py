"""Noticing that a model has different values under names that a module ties together."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import torch

from .. import _native
from .._core.warnings import warn
from .._frameworks.boxes import as_integers
from .mismatches import abridged
from .selections import Part, chunks_of, read_chunk

if TYPE_CHECKING:
    from .._distributed.group import Team


class Tie(NamedTuple):
    dropped: Part
    kept: Part
    dtype: torch.dtype  # The module's.

    @property
    def label(self) -> str:
        return f"{self.dropped.name!r} holds the values of {self.kept.name!r}"


def _differs(opened: _native.Model, tie: Tie, turn: slice) -> bool:
    """Compare those of the chunks that `turn` picks. Two dtypes are compared in the module's."""
    parts = tie.dropped, tie.kept
    pairs = list(zip(*(chunks_of(opened, part) for part in parts), strict=False))
    for pair in pairs[turn]:
        values = [
            read_chunk(opened, part.name, each) for part, each in zip(parts, pair, strict=True)
        ]
        if tie.dropped.code != tie.kept.code:
            values = [each.to(tie.dtype) for each in values]
        if not torch.equal(*map(as_integers, values)):
            return True
    return False


def _differing_together(opened: _native.Model, ties: list[Tie], team: "Team") -> set[str]:
    """The ranks that have the same tie take turns, so that each chunk is read once."""
    seen = [set(theirs) for theirs in team.gather(list(map(repr, ties)))]
    if not any(seen):
        return set()
    labels = set()
    with team.keeping_in_touch(None) as pulse:
        for tie in ties:
            ranks = [rank for rank, theirs in enumerate(seen) if repr(tie) in theirs]
            if _differs(opened, tie, slice(ranks.index(team.rank), None, len(ranks))):
                labels.add(tie.label)
            pulse(0, 0)
    return set().union(*team.gather(labels))


def warn_if_different(opened: _native.Model, ties: Iterable[Tie], team: "Team | None") -> None:
    ties = list(ties)
    if team:
        labels = _differing_together(opened, ties, team)
    else:
        labels = {tie.label for tie in ties if _differs(opened, tie, slice(None))}
    if labels:
        warn(
            f"{opened.path()}: names that are tied here have different values in the model, so "
            f"{abridged(sorted(labels))}; untie them to load both"
        )
