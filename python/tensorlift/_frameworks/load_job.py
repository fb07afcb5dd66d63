"""One call of `load` or `stream`: its arguments, checked and bound to a framework."""

from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .._core import dtypes
from .._core.arguments import Path, open_model
from .._core.progress import Progress, progress_callback
from .._core.slices import Slicing, resolve_slices
from . import registry


class LoadJob:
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
        read_options: "_native.ReadOptions",
    ) -> None:
        self.framework, self.device, self.read_options = framework, device, read_options
        self.dtype, self.on_progress = dtypes.cast_target(dtype), progress_callback(progress)
        self.receive = registry.receiver(framework, device)
        self.gpu_options = registry.gpu_options_of(self.receive)
        self.opened = model = open_model(path, lenient, hold_files=True)
        self.slicings = slicings = resolve_slices(model, slices)
        self.only = (only,) if isinstance(only, str) else tuple(only or ())
        self.requests: tuple[_native.Request, ...] | None = None
        if only is not None and not self.only:
            self.requests = ()
        elif slicings:
            whole = Slicing((), [])
            self.requests = tuple(
                (name, slicings.get(name, whole).slices) for name in model.names()
            )

    def options(self, **changes: Any) -> dict[str, Any]:
        """Return the keyword arguments for the extension."""
        chosen = {"requests": self.requests, "only": self.only, "dtype": self.dtype}
        common = {**self.read_options, **self.gpu_options, "progress": self.on_progress}
        return common | chosen | changes

    def convert(self, loaded: _native.Tensor) -> tuple[str, Any]:
        slicing = self.slicings.get(loaded.name)
        return loaded.name, self.receive(loaded, slicing and slicing.shape)
