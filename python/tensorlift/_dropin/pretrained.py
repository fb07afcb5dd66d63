"""The `from_pretrained` of transformers, diffusers and their like, for any model."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .. import _native
from .._api.remote import fetch
from .._core.arguments import Path, open_model
from .._core.header_folder import make_header_folder
from .patch import patch

_lock = threading.Lock()
_shared_patch, _callers = ExitStack(), set[object]()


@contextmanager
def _patched() -> Iterator[None]:
    """Calls may overlap, and the first to return must not undo the patch for the others."""
    with _lock:
        _callers.add(caller := object())
        _shared_patch.enter_context(patch())
    try:
        yield
    finally:
        with _lock:
            _callers.remove(caller)
            if not _callers:
                _shared_patch.close()


def _is_offloaded_to_disk(loaded: Any) -> bool:
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # With output_loading_info.
    return "disk" in (getattr(model, "hf_device_map", None) or {}).values()


def _has_other_weights(folder: str) -> bool:
    """Whether the class would unpickle them, or would not find them."""
    names = os.listdir(folder)
    if any(re.fullmatch(r"(?!shard-).*\.safetensors", name) for name in names):
        return False
    return _native.versions_name in names or any(
        re.fullmatch(r"shard-.*\.safetensors|.*(\.distcp|pytorch_model(-.*)?\.bin)", name)
        for name in names
    )


def _is_left_to_the_class(where: str) -> bool:
    """So is a name on the Hub."""
    if not os.path.isdir(where):
        return "://" not in where and not os.path.isfile(where)
    is_pipeline = os.path.isfile(os.path.join(where, "model_index.json"))
    parts = [each.path for each in os.scandir(where) if each.is_dir()] if is_pipeline else [where]
    return not any(map(_has_other_weights, parts))


def from_pretrained(cls: Any, model: Path, /, *arguments: Any, **options: Any) -> Any:
    """Return what `cls.from_pretrained` would for a local copy of the model, with no download step.

    `cls` is a class of models, tokenizers, processors or diffusers pipelines.
    `model` is a file, an index, a
    folder, a URL, or a name on the Hub. `key` is that of `load`. The other arguments are those
    of `cls.from_pretrained`.
    """
    where, variant = os.fspath(model), options.get("variant")
    key = options.pop("key", None)
    with _patched():
        if key is None and _is_left_to_the_class(where):
            return cls.from_pretrained(model, *arguments, **options)
        if options.get("revision") is not None:
            raise ValueError("a URL or a file has no `revision`; write hf://owner/name@revision")
        opened = open_model(where, hold_files=True, components=True, variant=variant, key=key)
        folder = make_header_folder(opened)
        if not os.path.isdir(os.path.join(folder, options.get("subfolder") or "")):
            raise ValueError(f"{opened.path()}: put the subfolder into the path or the URL itself")
        options.pop("disable_mmap", None)  # transformers would read the folder's file by itself.
        loaded = cls.from_pretrained(folder, *arguments, **options)
        if not _is_offloaded_to_disk(loaded):
            return loaded
        if key is not None or not opened.is_viewable():
            raise ValueError(f"{opened.path()}: to offload this model to disk, convert it first")
        del loaded  # It would read its weights from the folder for as long as it lives.
        return cls.from_pretrained(fetch(where, variant=variant), *arguments, **options)
