"""Parts of tensors, in the library's terms."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from .. import _native
from .._errors import error

FLATTENED = 2**64 - 1  # As the dimension of a lone slice: all elements in row-major order.


class Slicing(NamedTuple):
    slices: (
        "_native.Slices"  # They keep the rank, and leave out the dimensions that are taken whole.
    )
    shape: list[int]


def resolve_slices(model: _native.Model, slices: Mapping[str, Any] | None) -> dict[str, Slicing]:
    slicings = {}
    for name, index in (slices or {}).items():
        entry = model.find(name)
        if entry is None:
            raise error(f"slices names the tensor {name!r}, which the model does not have")
        slicing = _native.resolve_index(name, index, entry[2])
        if slicing is None:
            raise TypeError(f"tensor {name!r}: {index!r} is not made of integers and slices")
        slicings[name] = Slicing(*slicing)
    return slicings


class Selection(NamedTuple):
    """What is read of one stored tensor."""

    name: str
    code: str
    slicing: Slicing

    @classmethod
    def of(cls, opened: _native.Model, name: str, slicings: Mapping[str, Slicing]) -> Self:
        entry = opened.find(name)
        assert entry
        return cls(name, entry[1], slicings.get(name, Slicing((), entry[2])))
