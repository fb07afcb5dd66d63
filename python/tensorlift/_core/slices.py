"""Parts of tensors, in the library's terms."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .._native import _Slices

FLATTENED = 2**64 - 1  # As the dimension of a lone slice: all elements in row-major order.


class Cut(NamedTuple):
    slices: "_Slices"  # They keep the rank, and leave out the dimensions that are taken whole.
    shape: list[int]
