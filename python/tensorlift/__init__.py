"""Load and save safetensors files as fast as the hardware allows."""

# Each name is imported when it is first used, and even `typing` would double the time of this.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.checkpoints import Checkpoints
    from ._api.delta import apply_delta, save_delta
    from ._api.inspect import diff, inspect
    from ._api.load import load, stream
    from ._api.load_into import load_into
    from ._api.load_through import load_through
    from ._api.publisher import Publisher
    from ._api.recorder import Recorder
    from ._api.remote import Server, companions, fetch, pull, serve
    from ._api.save import save, save_async
    from ._api.state import load_state, save_state
    from ._api.subscriber import Subscriber
    from ._api.tools import convert, doctor, hash, verify
    from ._api.training import training_metadata
    from ._core.report import LoadReport
    from ._dropin.patch import patch, unpatch
    from ._dropin.prefetch import PrefetchLoader
    from ._dropin.pretrained import from_pretrained
    from ._dropin.safe_open import PySafeSlice, TensorMeta, safe_open
    from ._dropin.serialize import TensorSpec, deserialize, serialize, serialize_file
    from ._errors import DamagedError, SafetensorError
    from ._state import PerRank
    from ._state.rng import RNGState
    from ._through import TraceReport

from ._native import version as __version__  # noqa: E402

__all__ = [
    "Checkpoints",
    "DamagedError",
    "LoadReport",
    "PerRank",
    "PrefetchLoader",
    "Publisher",
    "PySafeSlice",
    "RNGState",
    "Recorder",
    "SafetensorError",
    "Server",
    "Subscriber",
    "TensorMeta",
    "TensorSpec",
    "TraceReport",
    "__version__",
    "apply_delta",
    "companions",
    "convert",
    "deserialize",
    "diff",
    "doctor",
    "fetch",
    "from_pretrained",
    "hash",
    "inspect",
    "load",
    "load_into",
    "load_state",
    "load_through",
    "patch",
    "pull",
    "safe_open",
    "save",
    "save_async",
    "save_delta",
    "save_state",
    "serialize",
    "serialize_file",
    "serve",
    "stream",
    "training_metadata",
    "unpatch",
    "verify",
]

_MODULES = {
    "_errors": ["DamagedError", "SafetensorError"],
    "_api.checkpoints": ["Checkpoints"],
    "_api.state": ["load_state", "save_state"],
    "_api.delta": ["apply_delta", "save_delta"],
    "_api.publisher": ["Publisher"],
    "_api.subscriber": ["Subscriber"],
    "_state": ["PerRank"],
    "_state.rng": ["RNGState"],
    "_api.inspect": ["diff", "inspect"],
    "_api.load_into": ["load_into"],
    "_api.load_through": ["load_through"],
    "_through": ["TraceReport"],
    "_api.load": ["load", "stream"],
    "_dropin.safe_open": ["PySafeSlice", "TensorMeta", "safe_open", "_safe_open_handle"],
    "_dropin.prefetch": ["PrefetchLoader"],
    "_dropin.patch": ["patch", "unpatch"],
    "_dropin.pretrained": ["from_pretrained"],
    "_api.recorder": ["Recorder"],
    "_api.remote": ["Server", "companions", "fetch", "pull", "serve"],
    "_api.save": ["save", "save_async"],
    "_dropin.serialize": ["TensorSpec", "deserialize", "serialize", "serialize_file"],
    "_api.tools": ["convert", "doctor", "hash", "verify"],
    "_core.report": ["LoadReport"],
    "_api.training": ["training_metadata"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("torch", "numpy", "flax"):
            return import_module(f"{__name__}.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
