"""One call of `load` or `stream`: its arguments, checked and bound to a framework."""

from collections.abc import Iterable
from typing import Any

from .. import _native
from .._core import dtypes
from .._core.read_job import ReadJob
from . import registry


class LoadJob(ReadJob):
    def __init__(
        self, framework: str, device: Any, dtype: Any, only: Iterable[str] | None, *common: Any
    ) -> None:
        """The last arguments are those of `ReadJob`."""
        self.framework, self.device, self.dtype = framework, device, dtypes.cast_target(dtype)
        self.receive = registry.receiver(framework, device)
        self.gpu_options = registry.gpu_options_of(self.receive)
        super().__init__(*common)
        self.only = (only,) if isinstance(only, str) else () if only is None else tuple(only)
        self.requests: tuple[_native.Request, ...] | None = None
        if only is not None and not self.only:
            self.requests = ()
        elif self.sliced:
            self.requests = tuple((name, self.select(name).slices) for name in self.opened.names())

    def options(self, **changes: Any) -> dict[str, Any]:
        """Return the keyword arguments for the extension."""
        chosen = {"requests": self.requests, "only": self.only, "dtype": self.dtype}
        common = {**self.read_options, **self.gpu_options, "progress": self.on_progress}
        return common | chosen | changes

    def convert(self, loaded: _native.Tensor) -> tuple[str, Any]:
        selection = self.sliced.get(loaded.name)
        return loaded.name, self.receive(loaded, selection and selection.shape)
