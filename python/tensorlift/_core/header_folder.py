"""A local folder that describes a model, for programs that take nothing but a folder.

It has links to the companions, and for the model and each of its components one file that has the
header and no data. Programs read headers to learn dtypes, ties and what is quantised. One that
tries to read a tensor there fails, since the file is cut short.
"""

import json
import os
import re
import tempfile
from pathlib import Path

from .. import _native
from .arguments import models_by_path

_KNOWN_NAME = r"(model|diffusion_pytorch_model|adapter_model|consolidated)(\.\w+)?\.safetensors"

_kept: list[object] = []  # Programs go back to the folder at any time, so it stays until the exit.


def _name_of(model: _native.Model) -> str:
    """Return what the weights would be called as one file."""
    shard = re.sub(r"(-v\d+)?-\d+-of-\d+", "", os.path.basename(model.shards()[0]))
    shard = re.sub(r"\.bin$", ".safetensors", shard)
    return shard if re.fullmatch(_KNOWN_NAME, shard) else "model.safetensors"


def _write_header(model: _native.Model, folder: Path) -> None:
    metadata = (model.metadata() or {}) if model.is_viewable() else {"format": "pt"}
    header: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, dtype, shape, _, begin, end in filter(None, map(model.find, model.names())):
        offsets = offset, offset + end - begin
        header[name], offset = {"dtype": dtype, "shape": shape, "data_offsets": offsets}, offsets[1]
    text, path = json.dumps(header).encode(), folder / _name_of(model)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    models_by_path[str(path)] = model


def _fill(folder: Path, model: _native.Model, companions: Path) -> None:
    components = dict(model.components())
    for each in companions.iterdir() if companions.is_dir() else ():
        if ".safetensors" not in each.name and each.name not in components:
            (folder / each.name).symlink_to(each)
    if model.shards():
        _write_header(model, folder)
    for name, component in components.items():
        (folder / name).mkdir()
        _fill(folder / name, component, companions / name)


def make_header_folder(model: _native.Model) -> str:
    copy = _native.fetch(model, weights_only=False, companions_only=True, progress=None)
    folder = tempfile.TemporaryDirectory(prefix="tensorlift-")
    _kept.append((copy, folder))
    _fill(Path(folder.name), model, Path(copy.path()))
    return folder.name
