"""Finding the module that handles a framework, which is imported only then."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .._errors import error
from . import Blob, Receiver

MODULES = {
    **dict.fromkeys(["pt", "torch", "pytorch"], "pytorch"),
    **dict.fromkeys(["np", "numpy"], "numpy"),
    **dict.fromkeys(["jax", "flax"], "jax"),
}

Describe = Callable[[str, Any, list[object]], "_native.Input"]


@functools.cache
def _import(module: str) -> Any:
    return importlib.import_module(f"{__package__}.{module}")


def receiver(framework: str, device: object) -> Receiver:
    """A device of None stands for where the framework puts its tensors anyway."""
    if framework not in MODULES:
        raise error(f"framework {framework} is invalid: use pt, numpy or jax", ValueError)
    choose: Callable[[object], Receiver] = _import(MODULES[framework]).receiver
    return choose(device)


def from_torch(tensor: Any, framework: str, device: object) -> Any:
    """Convert a contiguous PyTorch tensor on the host as the framework's receiver would."""
    return _import(MODULES[framework]).from_torch(tensor, device)


def gpu_options_of(receive: Receiver | None) -> "_native.GpuOptions":
    """They are empty for a receiver that takes its tensors from host memory."""
    return receive.gpu_options if receive and hasattr(receive, "gpu_options") else {}


def describe(name: str, tensor: object, kept: list[object]) -> "_native.Input":
    """Say where a tensor's elements are. `kept` gets what must live while they are read."""
    if isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ())):
        module = "pytorch"
    elif hasattr(tensor, "__array__"):
        module = "numpy"
    elif isinstance(tensor, Blob):
        kept.append(tensor)
        return name, "U8", (len(tensor),), _native.address_of(tensor), None
    else:
        raise TypeError(f"{name!r} is a {type(tensor).__name__}, not a tensor or an array")
    described: _native.Input = _import(module).describe(name, tensor, kept)
    return described


def describe_all(one: Describe, tensors: Mapping[str, Any], kept: list[object]) -> "_native.Inputs":
    return tuple([one(name, tensor, kept) for name, tensor in tensors.items()])
