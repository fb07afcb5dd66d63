"""Whole tensors for the operations that cannot be traced.

Layers are alike, so what one of them needed, the later ones will. Once two names that differ only
in their numbers have been asked for, a stream reads ahead over all later names of the kinds seen.
"""

import re
from collections import deque
from collections.abc import Sequence

import torch

from .. import _native
from .._core.read_job import ReadJob
from .._frameworks.pytorch import receive

_BUDGET = 192 << 20


def _kind_of(name: str) -> str:
    return re.sub(r"\d+", "", name)


class ReadAhead:
    def __init__(self, job: ReadJob, names: Sequence[str]) -> None:
        """The function gets the names in this order."""
        self._job, self._names = job, names
        self._positions = {name: at for at, name in enumerate(names)}
        self._kinds: set[str] = set()
        self._last = -1
        self._stream: _native.Stream | None = None
        self._upcoming: deque[str] = deque()
        self.unverified = 0

    def read(self, name: str) -> torch.Tensor:
        at, kind = self._positions[name], _kind_of(name)
        is_expected = kind in self._kinds and at > self._last
        self._kinds.add(kind)
        self._last = max(self._last, at)
        if not is_expected:
            return self._next(self._open([name]))
        if self._stream is None or not self._is_near(name):
            self.close()
            self._upcoming.extend(
                each for each in self._names[at:] if _kind_of(each) in self._kinds
            )
            self._stream = self._open(self._upcoming)
        while self._upcoming.popleft() != name:
            next(self._stream)
        return self._next(self._stream)

    def close(self) -> None:
        self._stream = None
        self._upcoming.clear()

    def _is_near(self, name: str) -> bool:
        """Whether the stream gets there with less than it may have read already."""
        passed = 0
        for each in self._upcoming:
            if each == name or passed > _BUDGET:
                return each == name
            begin, end = self._job.entries[each][4:]
            passed += end - begin
        return False

    def _open(self, names: Sequence[str]) -> _native.Stream:
        requests = tuple((name, ()) for name in names)
        options = self._job.read_options
        return _native.open_stream(self._job.opened, requests=requests, budget=_BUDGET, **options)

    def _next(self, stream: _native.Stream) -> torch.Tensor:
        before = stream.verified()
        loaded = next(stream)
        self.unverified += stream.verified() == before
        return receive(loaded)
