"""What is in a model, and how two differ. The results have the keys of the command's JSON."""

from typing import Any

from .. import _native
from .._core.arguments import Path, open_model
from .._core.progress import Progress, progress_callback

_FIGURES = ("max_abs", "mse", "snr_db", "cosine", "mismatches", "nonfinite_mismatches")


def inspect(
    model: Path, *, lenient: bool = False, variant: str | None = None, key: str | None = None
) -> dict[str, Any]:
    """Return the header: `__metadata__`, and each name's dtype, shape, offsets and any shard.

    For a diffusers pipeline, return the header of each component under its name.
    """
    opened = open_model(model, lenient, components=True, variant=variant, key=key)
    if opened.shards():
        return _header(opened)
    return {name: _header(component) for name, component in opened.components()}


def _header(opened: _native.Model) -> dict[str, Any]:
    metadata, shards = opened.metadata(), opened.shards()
    header: dict[str, Any] = {} if metadata is None else {"__metadata__": metadata}
    for name, dtype, shape, shard, *offsets in filter(None, map(opened.find, opened.names())):
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        if len(shards) > 1:
            header[name]["file"] = shards[shard]
    return header


def diff(
    a: Path,
    b: Path,
    atol: float = 0,
    rtol: float = 0,
    *,
    lenient: bool = False,
    progress: Progress = False,
) -> dict[str, Any]:
    """Compare two models or recordings in bounded memory: `same`, `only_a`, `only_b`, `tensors`.

    The tensors come worst first. Their figures are None where the shapes differ.
    """
    models = open_model(a, lenient), open_model(b, lenient)
    result: dict[str, Any] = {"same": True, "only_a": [], "only_b": [], "tensors": {}}
    for first, second, differs, figures in _native.diff(
        *models, atol=atol, rtol=rtol, progress=progress_callback(progress)
    ):
        result["same"] &= not differs
        if first and second:
            result["tensors"][first[0]] = {
                "differs": differs,
                **dict(zip(_FIGURES, figures or [None] * len(_FIGURES), strict=True)),
                **{"dtype_a": first[1], "dtype_b": second[1]},
                **{"shape_a": first[2], "shape_b": second[2]},
            }
        elif first:
            result["only_a"].append(first[0])
        elif second:
            result["only_b"].append(second[0])
    return result
