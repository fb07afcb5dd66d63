"""Making sure that the ranks of a group have opened the same model."""

import hashlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _native
from ._errors import error
from ._index import FLATTENED
from ._load import PLAINLY
from ._team import Team

if TYPE_CHECKING:
    from ._native import _Entry

_SAMPLES = 16
_SAMPLE_ELEMENTS = 32


def entries_of(opened: _native.Model) -> "dict[str, _Entry]":
    return {entry[0]: entry for entry in map(opened.find, opened.names()) if entry}


def _sample(opened: _native.Model, entries: "Mapping[str, _Entry]") -> bytes:
    """Two checkpoints of one model have the same headers, so this reads a few values too."""
    large = [each for each in entries.values() if math.prod(each[2]) >= 128 * _SAMPLE_ELEMENTS]
    chosen = {entry[3]: entry for entry in large}.values()
    requests = tuple(
        (name, ((FLATTENED, start, start + _SAMPLE_ELEMENTS, 1),))
        for name, _, shape, *_ in [*_thin(large), *_thin(list(chosen))]
        or _thin([*entries.values()])
        for start in [math.prod(shape) // 16 * 8]
    )
    return b"".join(map(bytes, _native.load(opened, PLAINLY.options(requests))[0]))


def _thin(entries: "list[_Entry]") -> "list[_Entry]":
    return entries[:: len(entries) // _SAMPLES + 1]


def require_same_model(team: Team, opened: _native.Model, entries: "Mapping[str, _Entry]") -> None:
    headers = repr((list(entries.values()), sorted((opened.metadata() or {}).items()))).encode()
    values = _sample(opened, entries) if team.size > 1 else b""
    seen = team.gather((opened.path(), *(hashlib.sha256(x).digest() for x in (headers, values))))
    for rank, (path, *digests) in enumerate(seen):
        if digests != list(seen[0][1:]):
            what = "values" if digests[0] == seen[0][1] else "names, shapes, dtypes or metadata"
            raise error(
                f"the ranks do not see the same model: {path} on rank {rank} has other {what} "
                f"than {seen[0][0]} on rank 0"
            )
