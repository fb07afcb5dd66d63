"""Noticing that a model has different values under names that a module ties together."""

from typing import NamedTuple

import torch

from .._core.read_job import ReadJob, Selection
from .._frameworks.torch_memory import as_integers
from .chunks import read_chunks


class Tie(NamedTuple):
    dropped: Selection
    kept: Selection
    dtype: torch.dtype  # The module's.

    @property
    def label(self) -> str:
        return f"{self.dropped.name!r} holds the values of {self.kept.name!r}"


def differs(job: ReadJob, tie: Tie, chunks: slice) -> bool:
    """Compare the chunks that the slice picks. Two dtypes are compared in the module's."""
    both = (read_chunks(job, selection, chunks) for selection in (tie.dropped, tie.kept))
    for values in zip(*both, strict=False):
        if tie.dropped.code != tie.kept.code:
            values = tuple(each.to(tie.dtype) for each in values)
        if not torch.equal(*map(as_integers, values)):
            return True
    return False
