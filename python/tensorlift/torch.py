"""A drop-in for `safetensors.torch`."""

from typing import Any

import torch

from . import _native
from ._core.arguments import Metadata, Path
from ._dropin import serialize as _serialize
from ._dropin.safe_open import safe_open
from ._frameworks import sharing as _sharing
from ._frameworks.pytorch import describe, receive
from ._frameworks.sharing import storage_ptr, storage_size

__all__ = [
    "load",
    "load_file",
    "load_model",
    "safe_open",
    "save",
    "save_file",
    "save_model",
    "storage_ptr",
    "storage_size",
]

# Other libraries reach for these private names of safetensors.
_end_ptr = _sharing.end_address
_find_shared_tensors = _sharing.overlapping
_is_complete = _sharing.fills_storage
_remove_duplicate_names = _sharing.aliases


def _to_ndarray(tensor: torch.Tensor) -> tuple[Any, torch.Tensor]:
    tensor = tensor.cpu()
    return tensor.detach().reshape(-1).view(torch.uint8).numpy(), tensor


def _require_dense(tensors: dict[str, torch.Tensor]) -> None:
    if not isinstance(tensors, dict):
        raise ValueError(f"Expected a dict of [str, torch.Tensor] but received {type(tensors)}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(
                f"Key `{name}` is invalid, expected torch.Tensor but received {type(tensor)}"
            )
    if sparse := [name for name, tensor in tensors.items() if tensor.layout is not torch.strided]:
        raise ValueError(
            f"You are trying to save a sparse tensors: `{sparse}` which this library does not "
            "support. You can make it a dense tensor before saving with `.to_dense()` but be aware "
            "this might make a much larger file than needed."
        )


def _require_contiguous(tensors: dict[str, torch.Tensor], remedy: str) -> None:
    for name, tensor in tensors.items():
        if not tensor.is_contiguous():
            raise ValueError(f"`{name}` is a non contiguous tensor. {remedy}")


def _check(tensors: dict[str, torch.Tensor]) -> None:
    """Refuse what safetensors refuses. Its tests and its users rely on the first three texts."""
    _require_dense(tensors)
    if shared := [group for group in _sharing.overlapping(tensors) if len(group) > 1]:
        raise RuntimeError(
            f"Some tensors share memory, and would not once they are loaded again: {shared}. "
            "`save_model` stores one of each group, and `tensorlift.save` all of them."
        )
    _require_contiguous(tensors, "Call .contiguous() on it.")


def save(tensors: dict[str, torch.Tensor], metadata: Metadata = None) -> bytes:
    """Return the bytes of a file. The tensors must be dense, contiguous and not shared."""
    _check(tensors)
    return _serialize.to_bytes(describe, tensors, metadata)


def save_file(
    tensors: dict[str, torch.Tensor],
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = False,
) -> None:
    """Replace a file atomically. Only with `durable` does it wait for the storage."""
    _check(tensors)
    _serialize.to_file(describe, tensors, filename, metadata, durable)


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    *,
    durable: bool = False,
) -> None:
    """Save one of each group of tied tensors. The metadata maps the other names to that one."""
    state = model.state_dict()
    dropped = _sharing.covered_names(state)
    tensors = {name: tensor for name, tensor in state.items() if name not in dropped}
    _require_dense(tensors)
    if not force_contiguous:
        _require_contiguous(tensors, "Please use save_model(..., force_contiguous=True).")
    metadata = {**dropped, **(metadata or {})} if dropped else metadata
    _serialize.to_file(describe, tensors, filename, metadata, durable)


def load(data: Any) -> dict[str, torch.Tensor]:
    """Copy the tensors out of a file's bytes, which may be any buffer."""
    return {loaded.name: receive(loaded) for loaded in _native.unpack(data)}


def load_file(
    filename: Path, device: Any = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """Read a file. On a CPU, "mmap" gives copy-on-write views of it."""
    return safe_open(filename, "pt", device, backend=backend).get_tensors()


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Load a file that has one of each group of tied tensors. Return (missing, unexpected)."""
    tensors = load_file(filename, device, backend=backend)
    tied = sorted(_sharing.covered_names(model.state_dict(), preferred=tensors))
    outcome = model.load_state_dict(tensors, strict=False)
    absent = set(outcome.missing_keys)
    missing = absent.difference(tied)
    unexpected = [*outcome.unexpected_keys, *(name for name in tied if name not in absent)]
    lines = [
        f"\n    {kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(names))
        for kind, names in (("Missing", missing), ("Unexpected", unexpected))
        if names
    ]
    if strict and lines:
        heading = f"Error(s) in loading state_dict for {type(model).__name__}:"
        raise RuntimeError(heading + "".join(lines))
    return missing, unexpected
