"""How a model was trained."""

import json
import os
from typing import Any

from .. import _native
from .._core.arguments import Path, open_model
from .._core.warnings import warn
from .._errors import SafetensorError


def _catalog(path: Path, lenient: bool) -> list[tuple[str, str, bytes]]:
    """Return each file's path, what is wrong with it, and its JSON if that could be read."""
    texts = iter(_native.catalog(os.fsencode(path), lenient).split(b"\0")[:-1])
    entries = zip(texts, texts, texts, strict=True)
    return [(os.fsdecode(file), problem.decode(), text) for file, problem, text in entries]


def _of_file(path: Path, lenient: bool) -> dict[str, Any]:
    try:
        return dict(json.loads(_native.training_metadata(open_model(path, lenient))))
    except SafetensorError:
        for _, problem, text in _catalog(path, lenient) if lenient else ():
            if text:
                warn(problem)
                return dict(json.loads(text))
        raise


def training_metadata(path: Path, *, lenient: bool = False) -> dict[str, Any]:
    """Return a file's metadata, with the JSON inside its strings decoded.

    For a folder, return path -> metadata for each safetensors file below it. A bad file there is
    left out, with a warning. `lenient` reads the metadata even of a file that cannot be loaded.
    """
    if not os.path.isdir(path):
        return _of_file(path, lenient)
    found = {}
    for file, problem, text in _catalog(path, lenient):
        if problem:
            warn(problem)
        if text:
            found[file] = json.loads(text)
    return found
