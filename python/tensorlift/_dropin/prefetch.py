"""safetensors' `prefetch`: a file's tensors on their way to a GPU, in the background."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

from .. import _native
from .._errors import error
from .._frameworks import Receiver, registry

Plan = Mapping[str, slice | None]


def _rows(name: str, shape: list[int], rows: object) -> "_native.Slices":
    """Unlike an index, a plan is not clamped."""
    if rows is None:
        return ()
    if not isinstance(rows, slice):
        raise error(f"tensor {name!r}: a prefetch plan has None or a slice, not {rows!r}")
    if rows.step not in (None, 1):
        raise error(f"tensor {name!r}: invalid prefetch plan slice {rows}, which needs step 1")
    if not shape:
        raise error(f"tensor {name!r} is 0-d, and has no rows")
    if any(abs(bound or 0) > shape[0] for bound in (rows.start, rows.stop)):
        raise error(f"tensor {name!r} has {shape[0]} rows, so {rows} is out of range")
    return ((0, *rows.indices(shape[0])),)


def requests_for(model: _native.Model, plan: Plan | None) -> "dict[str, _native.Slices]":
    """They are in the order of the file."""
    from .._frameworks.torch_dtypes import layout_of

    if plan is not None and not plan:
        raise error("the prefetch plan selects no tensors")
    found = {}
    for name, rows in (plan or dict.fromkeys(model.names())).items():
        if (entry := model.find(name)) is None:
            raise error(f"File does not contain tensor {name}")
        layout_of(*entry[:3])
        found[name] = _rows(name, entry[2], rows)
    return {name: found[name] for name in model.names() if name in found}


class _Arrivals:
    """What the reading thread shares with the loader, which it must not keep alive."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.tensors: dict[str, _native.Tensor] = {}
        self.failure: Exception | None = None

    def read(self, stream: _native.Stream) -> None:
        try:
            for loaded in stream:
                with self.changed:
                    if self.failure:
                        return
                    self.tensors[loaded.name] = loaded
                    self.changed.notify_all()
        except Exception as failure:
            self.fail(failure)

    def fail(self, failure: Exception) -> None:
        with self.changed:
            self.failure = failure
            self.tensors.clear()
            self.changed.notify_all()


class PrefetchLoader:
    """Hands each tensor out once, by `take` or by iterating. `safe_open.prefetch` makes one."""

    __module__ = "tensorlift"

    def __init__(
        self, model: _native.Model, requests: "dict[str, _native.Slices]", receive: Receiver
    ) -> None:
        self._names, self._receive = list(requests), receive
        self._is_taken, self._arrivals = dict.fromkeys(requests, False), _Arrivals()
        options: Any = registry.gpu_options_of(receive)
        stream = _native.open_stream(model, requests=tuple(requests.items()), **options)
        self._reader = threading.Thread(target=self._arrivals.read, args=[stream], daemon=True)
        self._reader.start()

    def names(self) -> list[str]:
        return list(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _take(self, name: str) -> Any:
        """Return None if it was taken, perhaps by another thread meanwhile."""
        arrivals = self._arrivals
        with arrivals.changed:
            arrivals.changed.wait_for(
                lambda: arrivals.failure or self._is_taken[name] or name in arrivals.tensors
            )
            if arrivals.failure:
                raise arrivals.failure
            self._is_taken[name] = True
            loaded = arrivals.tensors.pop(name, None)
        return None if loaded is None else self._receive(loaded, None)

    def take(self, name: str) -> Any:
        """Wait for a tensor, and return it."""
        if name not in self._is_taken:
            raise error(f"tensor {name!r} is not in the prefetch plan")
        if (tensor := self._take(name)) is None:
            raise error(f"tensor {name!r} was already delivered")
        return tensor

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, each) for name in self._names if (each := self._take(name)) is not None)

    def close(self) -> None:
        """Stop reading, and free the tensors that were not taken."""
        self.__del__()
        self._reader.join()

    def __del__(self) -> None:
        self._arrivals.fail(error("the prefetch loader is closed"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        self.close()
