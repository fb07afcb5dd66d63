"""Patching an installed safetensors.

Its functions are replaced in its own modules, now or when those are imported, and in every module
that has bound them to a name. One that is held elsewhere still ends up here, since it looks
`safe_open` and `serialize_file` up in its module when it runs.
"""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .. import _errors
from .._core.imports import ImportWatcher
from .fallback import fall_back, is_supported
from .patched_open import PatchedHandle, PatchedType, members_for

_COMMON_CALLS = ("load", "load_file", "save", "save_file")
_PATCHED_NAMES = {
    "safetensors": ("safe_open", "deserialize", "serialize", "serialize_file"),
    "safetensors.torch": (*_COMMON_CALLS, "load_model", "save_model"),
    "safetensors.numpy": _COMMON_CALLS,
    "safetensors.flax": _COMMON_CALLS,
}
_PLANNERS = {
    "transformers.core_model_loading": ".transformers_load",
    "diffusers.models.model_loading_utils": ".diffusers_load",
}
_NOT_PATCHED = ("safetensors.tensorflow", "safetensors.mlx", "safetensors.paddle")

_lock = threading.RLock()
_replacements: list[tuple[object, object]] = []  # Each original, and what stands in for it.
_without_urls: set["_Patch"] = set()  # The patches in force that were given urls=False.


def _fetches_urls() -> bool:
    return _watcher.is_started and not _without_urls


def _patched_open(original: Any) -> type:
    members = {"__module__": __name__, **members_for(original, _fetches_urls)}
    return PatchedType("safe_open", (PatchedHandle,), members)


def _patched_call(module: str, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """It is not our function itself, so that undoing leaves those alone who imported ours."""

    @functools.wraps(original)
    def patched(*arguments: Any, **options: Any) -> Any:
        ours = getattr(importlib.import_module(module.replace("safetensors", "tensorlift")), name)
        if not is_supported(ours, arguments, options, _fetches_urls()):
            return original(*arguments, **options)
        try:
            return ours(*arguments, **options)
        except Exception as failure:
            # A TypeError of load_model may come from the module's hooks, which must not run twice.
            if name == "load_model" and isinstance(failure, TypeError):
                raise
            return fall_back(failure, lambda: original(*arguments, **options))

    return patched


def _patch_module(module: ModuleType) -> None:
    names: Sequence[str] = _PATCHED_NAMES[module.__name__]
    if module.__name__ == "safetensors":
        _errors.safetensors_classes[:] = (
            [module.SafetensorError] if hasattr(module, "SafetensorError") else []
        )
        if not hasattr(module, "TensorSpec"):  # Before 0.8, the raw calls took something else.
            names = ["safe_open"]
    for name in names:
        if (original := getattr(module, name, None)) is None:
            continue
        patched = (
            _patched_open(original)
            if name == "safe_open"
            else _patched_call(module.__name__, name, original)
        )
        _replacements.append((original, patched))
        setattr(module, name, patched)


def _rebind(replacements: dict[int, object], skipped: Sequence[str] = ()) -> None:
    for name, module in list(sys.modules.items()) if replacements else ():
        if name in skipped or not issubclass(type(module), ModuleType):
            continue
        members = object.__getattribute__(module, "__dict__")  # A lazy module stays lazy.
        for key, value in list(members.items()):
            if id(value) in replacements:
                members[key] = replacements[id(value)]


def _on_import(module: ModuleType) -> None:
    with _lock:
        if module.__name__ in _PATCHED_NAMES:
            _patch_module(module)
            return
        planner = importlib.import_module(_PLANNERS[module.__name__], __package__)
        for name, patched in planner.replacements_for(module).items():
            _replacements.append((getattr(module, name), patched))
            setattr(module, name, patched)


_watcher = ImportWatcher([*_PATCHED_NAMES, *_PLANNERS], _on_import)


class _Patch(contextlib.AbstractContextManager["_Patch"]):
    def __init__(self, is_outermost: bool) -> None:
        self._is_outermost = is_outermost

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        if self._is_outermost:
            unpatch()
        _without_urls.discard(self)


def patch(*, urls: bool = True) -> contextlib.AbstractContextManager[object]:
    """Have safetensors' calls for PyTorch, NumPy and JAX served by Tensorlift, in every library.

    In transformers and diffusers, `from_pretrained` then reads each tensor straight to its dtype
    and device. It lasts until `unpatch()`, or until the end of a `with` block that it starts. While
    a patch with `urls=False` lasts, a URL is left to safetensors, whatever other patches say.
    """
    with _lock:
        is_outermost = not _watcher.is_started
        made = _Patch(is_outermost)
        if not urls:
            _without_urls.add(made)
        if is_outermost:
            _watcher.start()
            _rebind({id(original): patched for original, patched in _replacements}, _NOT_PATCHED)
    return made


def unpatch() -> None:
    """Undo `patch()`, in modules that were imported since too."""
    with _lock:
        _watcher.stop()
        _rebind({id(patched): original for original, patched in _replacements})
        _replacements.clear()
        _without_urls.clear()
        _errors.safetensors_classes.clear()
