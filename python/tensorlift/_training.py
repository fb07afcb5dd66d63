"""How a model was trained."""

import json
import os
import warnings
from typing import Any

from . import _native
from ._arguments import Path, open_model


def training_metadata(path: Path, *, lenient: bool = False) -> dict[str, Any]:
    """Return a file's metadata, with the JSON inside its strings decoded.

    For a folder, return path -> metadata for each safetensors file below it. A bad file there is
    left out, with a warning.
    """
    if not os.path.isdir(path):
        return dict(json.loads(_native.training_metadata(open_model(path, lenient))))
    found = {}
    texts = _native.catalog(os.fsencode(path), lenient).split(b"\0")
    for file, text in zip(texts[:-1:2], texts[1::2], strict=True):
        if text.startswith(b"!"):
            warnings.warn(text[1:].decode(), stacklevel=2)
        else:
            found[os.fsdecode(file)] = json.loads(text)
    return found
