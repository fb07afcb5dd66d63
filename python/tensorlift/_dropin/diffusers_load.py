"""A planned load for the `from_pretrained` of diffusers.

diffusers reads each file whole, and then casts and moves its tensors. Here it gets them as it would
have left them. A model in one file is opened before the devices are chosen, and so stays unread.
"""

import functools
import inspect
import os
import sys
from collections import UserDict
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from .._frameworks.torch_dtypes import DTYPES
from .planned_reads import PlannedReads
from .safe_open import PySafeSlice, safe_open

_KNOWN_VERSION = "0."
_NEEDED = "load_state_dict", "_load_shard_file", "_determine_param_device", "_TorchStateDict"
_KNOWN_PARAMETERS = {"shard_file", "model_state_dict", "device_map", "dtype", "hf_quantizer"}
_KNOWN_PARAMETERS |= {"keep_in_fp32_modules", "low_cpu_mem_usage", "disable_mmap"}


class _UnreadState(UserDict[str, Any]):
    """A tensor is read when it is looked up, as one that has an outdated name is."""

    def __init__(self, path: Any, disable_mmap: bool) -> None:
        file = safe_open(path, "pt", backend="pread" if disable_mmap else "mmap")
        super().__init__({name: file.get_slice(name) for name in file.offset_keys()})
        self.metadata = file.metadata() or {}

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := self.data[name], PySafeSlice):
            value = self.data[name] = value[...]
        return value


def _open(path: object, disable_mmap: bool) -> _UnreadState | None:
    """What cannot be opened is left to diffusers, which has its own words for that."""
    try:
        is_safetensors = isinstance(path, str | os.PathLike) and str(path).endswith(".safetensors")
        return _UnreadState(path, disable_mmap) if is_safetensors else None
    except Exception:
        return None


def _final_dtype(name: str, part: PySafeSlice, given: Mapping[str, Any]) -> torch.dtype | None:
    stored, in_model = DTYPES.get(part.get_dtype()), given["model_state_dict"][name].dtype
    if not (stored and stored.is_floating_point):
        return None
    if given["dtype"] is None:
        return in_model if in_model.is_floating_point else None
    is_kept = not set(given["keep_in_fp32_modules"] or ()).isdisjoint(name.split("."))
    return torch.float32 if is_kept else given["dtype"]


def _read(module: ModuleType, state: _UnreadState, given: Mapping[str, Any]) -> dict[str, Any]:
    reads, planned = PlannedReads(), {}
    is_plain = given["hf_quantizer"] is None and given["low_cpu_mem_usage"]
    names = [name for name in state if not is_plain or name in given["model_state_dict"]]
    for name in names:
        if not isinstance(part := state.data[name], PySafeSlice):
            continue
        device = module._determine_param_device(name, given["device_map"]) if is_plain else None
        dtype = _final_dtype(name, part, given) if is_plain else None
        planned[name] = reads.add(part, None if device == "disk" else device, dtype)
    return {name: read.result() if (read := planned.get(name)) else state[name] for name in names}


def _patched_load_state_dict(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def load_state_dict(*arguments: Any, **options: Any) -> Any:
        # The loaders of adapters call it too, and need a real dict.
        is_models = sys._getframe(1).f_globals["__name__"] == "diffusers.models.modeling_utils"
        if is_models and len(arguments) == 1 and options.keys() == {"disable_mmap"}:
            return _open(*arguments, **options) or original(*arguments, **options)
        return original(*arguments, **options)

    return load_state_dict


def _patched_load_shard(module: ModuleType) -> Callable[..., Any]:
    original = module._load_shard_file
    signature = inspect.signature(original)

    @functools.wraps(original)
    def load_shard(*arguments: Any, **options: Any) -> Any:
        call = signature.bind(*arguments, **options)
        call.apply_defaults()
        given, shard = call.arguments, call.arguments["shard_file"]
        state = shard if isinstance(shard, _UnreadState) else _open(shard, given["disable_mmap"])
        if state is not None:
            tensors = _read(module, state, given)
            given["shard_file"] = module._TorchStateDict(tensors, metadata=state.metadata)
        return original(*call.args, **call.kwargs)

    return load_shard


def replacements_for(module: ModuleType) -> dict[str, object]:
    """There are none for a version whose loading may work in another way."""
    is_known = (
        sys.modules["diffusers"].__version__.startswith(_KNOWN_VERSION)
        and all(hasattr(module, name) for name in _NEEDED)
        and inspect.signature(module._load_shard_file).parameters.keys() >= _KNOWN_PARAMETERS
    )
    if not is_known:
        return {}
    return {
        "load_state_dict": _patched_load_state_dict(module.load_state_dict),
        "_load_shard_file": _patched_load_shard(module),
    }
