"""One call of `load` or `stream`: its arguments, checked and bound to a framework."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _native
from .._core import dtypes
from .._core.arguments import Path, Reading, open_model
from .._core.progress import Progress, watcher
from .._core.slices import Cut, resolve_slices
from . import registry

if TYPE_CHECKING:
    from .._native import _LoadOptions, _Request


class Job:
    """What `load` and `stream` have in common."""

    def __init__(
        self,
        path: Path,
        framework: str,
        device: Any,
        dtype: Any,
        only: str | Iterable[str] | None,
        slices: Mapping[str, Any] | None,
        lenient: bool,
        progress: Progress,
        reading: Reading,
    ) -> None:
        self.framework, self.device, self.reading = framework, device, reading
        self.dtype, self.watch = dtypes.cast_target(dtype), watcher(progress)
        self.receive = registry.receiver(framework, device)
        self.place = registry.place_of(self.receive)
        self.opened = model = open_model(path, lenient, hold_files=True)
        self.cuts = resolve_slices(model, slices)
        self.only = (only,) if isinstance(only, str) else tuple(only or ())
        self.requests: tuple[_Request, ...] | None = None
        if only is not None and not self.only:
            self.requests = ()
        elif self.cuts:
            whole = Cut((), [])
            self.requests = tuple(
                (name, self.cuts.get(name, whole).slices) for name in model.names()
            )

    def options(self, budget: int = 0) -> "_LoadOptions":
        return self.reading.options(
            self.requests, self.only, self.dtype, budget, self.watch, self.place
        )

    def hand_over(self, loaded: _native.Tensor) -> tuple[str, Any]:
        cut = self.cuts.get(loaded.name)
        return loaded.name, self.receive(loaded, cut and cut.shape)
