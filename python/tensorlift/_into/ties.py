"""Noticing that a model has different values under names that a module ties together."""

from typing import NamedTuple

import torch

from .. import _native
from .._core.slices import Selection
from .._core.warnings import warn
from .._frameworks.torch_memory import as_integers
from .chunks import chunks_of, read_chunk
from .mismatches import abridged


class Tie(NamedTuple):
    dropped: Selection
    kept: Selection
    dtype: torch.dtype  # The module's.

    @property
    def label(self) -> str:
        return f"{self.dropped.name!r} holds the values of {self.kept.name!r}"


def differs(opened: _native.Model, tie: Tie, chunks: slice) -> bool:
    """Compare the chunks that the slice picks. Two dtypes are compared in the module's."""
    selections = tie.dropped, tie.kept
    pairs = list(zip(*(chunks_of(opened, selection) for selection in selections), strict=False))
    for pair in pairs[chunks]:
        values = [
            read_chunk(opened, selection.name, each)
            for selection, each in zip(selections, pair, strict=True)
        ]
        if tie.dropped.code != tie.kept.code:
            values = [each.to(tie.dtype) for each in values]
        if not torch.equal(*map(as_integers, values)):
            return True
    return False


def warn_of_differing_ties(opened: _native.Model, labels: set[str]) -> None:
    if labels:
        warn(
            f"{opened.path()}: names that are tied here have different values in the model, so "
            f"{abridged(sorted(labels))}; untie them to load both"
        )
