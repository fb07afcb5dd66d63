"""From an index expression, as NumPy reads it, to the library's slices."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import error

if TYPE_CHECKING:
    from ._native import _Slices

FLATTENED = 2**64 - 1  # As the dimension of a lone slice: all elements in row-major order.
_BEFORE_FIRST = -(2**63)


class Cut(NamedTuple):
    slices: "_Slices"  # They keep the rank, and leave out the dimensions that are taken whole.
    shape: list[int]


def _is_basic(item: object) -> bool:
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return True
    return isinstance(item, Integral) and not isinstance(item, bool)


def _bounds(taken: range) -> tuple[int, int, int]:
    if len(taken) <= 1:
        return (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1)
    return taken.start, taken.stop if taken.stop >= 0 else _BEFORE_FIRST, taken.step


def resolve(name: str, index: Any, shape: Sequence[int]) -> Cut | None:
    """Return None if there is more to it than integers, slices, None and an ellipsis."""
    items = index if isinstance(index, tuple) else (index,)
    if not all(map(_is_basic, items)):
        return None
    spare = len(shape) - len(items) + items.count(None) + items.count(...)
    if spare < 0 or items.count(...) > 1:
        raise error(f"tensor {name!r} of shape {list(shape)} cannot take [{index}]", IndexError)
    slices, result, dimension = [], [], 0
    for item in items:
        if item is None:
            result.append(1)
        elif item is Ellipsis:
            result += shape[dimension : dimension + spare]
            dimension += spare
        else:
            size = shape[dimension]
            if isinstance(item, slice):
                taken = range(size)[item]
                result.append(len(taken))
            elif -size <= item < size:
                taken = range(int(item) % size, int(item) % size + 1)
            else:
                message = f"Invalid index {item} for dimension {dimension} of size {size}"
                raise error(message, IndexError)
            if taken != range(size):
                slices.append((dimension, *_bounds(taken)))
            dimension += 1
    return Cut(tuple(slices), [*result, *shape[dimension:]])
