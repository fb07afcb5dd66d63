"""The `from_pretrained` of transformers, diffusers and their like, for any model."""

import os
from typing import Any

from .._api.remote import fetch
from .._core.arguments import Path, open_model
from .._core.header_folder import make_header_folder
from .patch import patch


def _is_offloaded_to_disk(loaded: Any) -> bool:
    return "disk" in (getattr(loaded, "hf_device_map", None) or {}).values()


def from_pretrained(cls: Any, model: Path, /, *arguments: Any, **options: Any) -> Any:
    """Return what `cls.from_pretrained` would for a local copy of the model, with no download step.

    `cls` is a class of models, tokenizers, processors or pipelines. `model` is a file, an index, a
    folder, a URL, or a name on the Hub. The other arguments are those of `cls.from_pretrained`.
    """
    where, variant = os.fspath(model), options.get("variant")
    with patch():
        if "://" not in where and not os.path.isfile(where):
            return cls.from_pretrained(model, *arguments, **options)
        if options.get("revision") is not None:
            raise ValueError("a URL or a file has no `revision`; write hf://owner/name@revision")
        opened = open_model(where, hold_files=True, components=True, variant=variant)
        loaded = cls.from_pretrained(make_header_folder(opened), *arguments, **options)
        if not _is_offloaded_to_disk(loaded):
            return loaded
        del loaded  # It would read its weights from the folder for as long as it lives.
        return cls.from_pretrained(fetch(where, variant=variant), *arguments, **options)
