"""A local folder that describes a model, for programs that take nothing but a folder.

It has links to the companions, and for the model and each of its components one file that has the
header and no data. Programs read headers to learn dtypes, ties and what is quantised. One that
tries to read a tensor there fails, since the file is cut short.
"""

import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

from .. import _native
from .arguments import models_by_path

_KNOWN_NAME = r"(model|diffusion_pytorch_model|adapter_model|consolidated)(\.\w+)?\.safetensors"

Models = dict[str, _native.Model]
_kept: list[object] = []  # Programs go back to the folder at any time, so it stays until the exit.


def _name_of(model: _native.Model) -> str:
    """Return what the weights would be called as one file."""
    shard = re.sub(r"(-v\d+)?-\d+-of-\d+", "", os.path.basename(model.shards()[0]))
    shard = re.sub(r"\.bin$", ".safetensors", shard)
    return shard if re.fullmatch(_KNOWN_NAME, shard) else "model.safetensors"


def _write_header(model: _native.Model, folder: Path, models: Models) -> None:
    metadata = (model.metadata() or {}) if model.is_viewable() else {"format": "pt"}
    header: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, dtype, shape, _, begin, end in filter(None, map(model.find, model.names())):
        offsets = offset, offset + end - begin
        header[name], offset = {"dtype": dtype, "shape": shape, "data_offsets": offsets}, offsets[1]
    text, path = json.dumps(header).encode(), folder / _name_of(model)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    models[str(path)] = model


def _fill(folder: Path, model: _native.Model, companions: Path, models: Models) -> None:
    components = dict(model.components())
    for each in companions.iterdir() if companions.is_dir() else ():
        if ".safetensors" not in each.name and each.name not in components:
            (folder / each.name).symlink_to(each)
    if model.shards():
        _write_header(model, folder, models)
    for name, component in components.items():
        (folder / name).mkdir()
        _fill(folder / name, component, companions / name, models)


def _fetch_companions(model: _native.Model) -> Path:
    _kept.append(
        copy := _native.fetch(model, weights_only=False, companions_only=True, progress=None)
    )
    return Path(copy.path())


def make_header_folder(model: _native.Model) -> str:
    """Under the patch, this process reads the model when it opens the folder's files."""
    _kept.append(folder := tempfile.TemporaryDirectory(prefix="tensorlift-"))
    _fill(Path(folder.name), model, _fetch_companions(model), models_by_path)
    return folder.name


def make_lasting_header_folder(model: _native.Model) -> str:
    """Its path has the model's name, and is the same for as long as its contents are.

    Programs key their compiled code by that path, and some choose settings by the name.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    (parent := cache / "tensorlift-headers").mkdir(0o700, parents=True, exist_ok=True)
    name = re.sub(r"[^\w.-]|^\.|^$", "_", os.path.basename(model.path().rstrip("/")))[:100]
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        (made := Path(scratch, name)).mkdir()
        _fill(made, model, _fetch_companions(model), {})
        digest = hashlib.sha256(os.fsencode(model.path()))
        for each in sorted(made.rglob("*")):
            digest.update(bytes(each.relative_to(made)))
            if each.is_symlink() or each.is_file():
                digest.update(bytes(each.readlink()) if each.is_symlink() else each.read_bytes())
        (folder := parent / digest.hexdigest()[:32] / name).parent.mkdir(exist_ok=True)
        try:
            made.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    return str(folder)
