"""States: nested structures of tensors and plain values. docs/state.md has the stored format."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

VERSION = 1
MOST_LEVELS = 128


@dataclass
class PerRank:
    """Marks a value of a state as this rank's own, where the ranks of a group save together."""

    __module__ = "tensorlift"
    value: Any


def rank_prefix(rank: int) -> str:
    """Return what the names of a rank's own tensors start with."""
    return f"__rank{rank}__." if rank else ""


def dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


def describe_path(path: Iterable[object]) -> str:
    return repr(text) if (text := dotted(path)) else "the state"
