"""What the commands of the same names do. The results have the keys of their JSON."""

import os
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._core import dtypes, pending_saves
from .._core.arguments import Deltas, Metadata, Path, metadata_pairs, open_model, size_in_bytes
from .._core.progress import Progress, progress_callback
from .._errors import DamagedError, error
from .._into.mismatches import abridged


def _strings(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _output(model: Path, out: Path, size: int | str | None) -> tuple[str, int]:
    """Return its path and its shard size. An input that is its own output stays what it is."""
    path = os.fsdecode(out)
    is_input = os.path.isfile(model) and os.path.isfile(path) and os.path.samefile(model, path)
    if path.lower().endswith(".json"):
        if not is_input:
            raise ValueError(f"{path}: the output must be the folder, not the index")
        path = os.path.dirname(path) or "."
    elif is_input or path.lower().endswith(".safetensors"):
        if size is not None:
            raise ValueError(f"{path}: max_shard_size needs a folder as the output")
        return path, 0
    return path, _native.usual_shard_size if size is None else size_in_bytes("max_shard_size", size)


def convert(
    model: Path,
    out: Path,
    *,
    dtype: Any = None,
    only: str | Iterable[str] | None = None,
    key: str | None = None,
    deltas: Deltas = None,
    max_shard_size: int | str | None = None,
    metadata: Metadata = None,
    unset: str | Iterable[str] = (),
    checksum: bool = False,
    align_data: bool = False,
    durable: bool = True,
    verify: bool = True,
    force: bool = False,
    weights_only: bool = False,
    variant: str | None = None,
    lenient: bool = False,
    progress: Progress = False,
) -> None:
    """Rewrite a model in bounded memory: as one file if `out` ends in .safetensors, or as a folder.

    The result atomically replaces what is there, which may be the model itself. `metadata` is set
    on top of the model's, and the keys in `unset` are removed. A folder gets the companions too.
    """
    patterns = () if only is None else _strings(only)
    if only is not None and not patterns:
        raise ValueError("only is empty, which would leave no tensor")
    out, shard_size = _output(model, out, max_shard_size)
    options: _native.SaveOptions = {
        "max_shard_size": shard_size,
        "metadata": metadata_pairs(metadata),
        "checksum": checksum,
        "durable": durable,
        "dtype": dtypes.cast_target(dtype),
        "progress": progress_callback(progress),
    }
    for path in model, out:
        pending_saves.await_earlier(path)
    opened = open_model(model, lenient, components=True, variant=variant, key=key, deltas=deltas)
    flags = verify, force, weights_only, align_data
    _native.convert(opened, patterns, _strings(unset), *flags, path=os.fsencode(out), **options)


def verify(
    model: Path,
    *,
    require_checksums: bool = False,
    variant: str | None = None,
    lenient: bool = False,
    progress: Progress = False,
) -> dict[str, Any]:
    """Read a whole model from its storage. Return `tensors`, `verified`, `unchecked` and `hashes`.

    Damage raises `DamagedError` once all is read, and its `damaged` maps each name to a message.
    """
    opened = open_model(model, lenient, hold_files=True, components=True, variant=variant)
    parts = [("", opened)] if opened.shards() else []
    parts += [(f"{name}/", component) for name, component in opened.components()]
    tensors = verified = 0
    damaged: dict[str, str] = {}
    hashes: list[dict[str, Any]] = []
    problems: list[str] = []
    for prefix, part in parts:
        bad: list[tuple[str, str]] = []
        stored: list[tuple[bytes, str, str | None]] = []
        verified += _native.verify(part, progress_callback(progress), bad, stored)
        tensors += len(part.names())
        damaged |= {prefix + name: message for name, message in bad}
        for file, key, problem in stored:
            hashes.append({"file": prefix + os.fsdecode(file), "key": key, "matches": not problem})
            problems += [problem] if problem else []
    if damaged or problems:
        failure = error(abridged([*damaged.values(), *problems], "; "), DamagedError)
        vars(failure)["damaged"] = damaged
        raise failure
    if require_checksums and verified < tensors:
        raise error(f"{opened.path()}: {tensors - verified} of its tensors have no checksums")
    counts = {"tensors": tensors, "verified": verified, "unchecked": tensors - verified}
    return counts | {"damaged": damaged, "hashes": hashes}


def hash(file: Path, *, lenient: bool = False, progress: Progress = False) -> dict[str, str | None]:
    """Return a file's `sha256` and `payload_sha256`, and its `autov1`, `autov2` and `autov3`."""
    return _native.hash(open_model(file, lenient, hold_files=True), progress_callback(progress))


def doctor(path: Path = ".") -> dict[str, dict[str, str | None]]:
    """Examine this machine and a path. Return each topic's `verdict`, `detail` and `advice`."""
    return dict(_native.doctor(os.fsencode(path)))
