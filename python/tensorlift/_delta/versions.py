"""The versions of a published folder, and the cheapest way from one to another."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import _native
from .._errors import not_found


class Version(NamedTuple):
    number: int
    id: str
    full_size: int
    delta_size: int


def listed(versions: _native.Versions) -> list[Version]:
    return list(map(Version._make, versions.listed()))


def cheapest_deltas(history: Sequence[Version], own_id: str | None) -> range | None:
    """Return the numbers of the deltas that lead to the last, or None if its whole is cheaper."""
    start = max((at for at, each in enumerate(history) if each.id == own_id), default=None)
    if start is None or not all(each.delta_size for each in history[start + 1 :]):
        return None
    full = max(at for at, each in enumerate(history) if each.full_size)
    if sum(each.delta_size for each in history[start + 1 : full + 1]) > history[full].full_size:
        return None
    return range(history[start].number + 1, history[-1].number + 1)


def open_deltas(versions: _native.Versions, numbers: range) -> list[_native.Delta]:
    indices = {each.number: at for at, each in enumerate(listed(versions))}
    if not all(number in indices for number in numbers):
        raise not_found(f"the versions {numbers.start} to {numbers[-1]} are not all published")
    return [versions.open_delta(indices[number]) for number in numbers]
