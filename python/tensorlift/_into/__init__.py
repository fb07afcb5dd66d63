"""How `load_into` matches a model with a module's tensors, checks them and fills them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None] | None


# Pickles name this module, so the class has to stay in it.
class Mismatches(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]
