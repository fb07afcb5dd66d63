"""PyTorch's modules and optimizers, of which a restore knows more than their two methods."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer

from .._frameworks.pytorch import is_plain, unwrap
from .._into.mismatches import abridged, describe_mismatches
from . import PerRank, tensors
from .flatten import MayDiffer
from .reader import Reader, fits
from .structure import Stored


class _ModuleAdapter:
    def __init__(self, module: Module) -> None:
        self._module = unwrap(module)
        self._buffers = dict(self._module.named_buffers(remove_duplicate=False))

    def state_dict(self) -> Any:
        """Buffers such as the statistics of batch normalisation drift apart between ranks."""
        state = self._module.state_dict()
        for name in self._buffers.keys() & state.keys():
            if is_plain(state[name]):
                state[name] = MayDiffer(state[name])
        return state

    def _may_resize(self, name: str, own: torch.Tensor) -> bool:
        """Lazy modules and quantisation's observers take the shape that they are given."""
        if torch.nn.parameter.is_lazy(own):
            return True
        if name not in self._buffers:
            return False
        owner = self._module.get_submodule(name.rpartition(".")[0])
        if isinstance(owner, torch.nn.modules.batchnorm._NormBase):
            return False
        is_overridden = type(owner)._load_from_state_dict is not Module._load_from_state_dict
        return is_overridden or bool(owner._load_state_dict_pre_hooks)

    def _differences(self, own: dict[str, Any], saved: dict[str, Any]) -> Iterator[str]:
        for name, stored in saved.items():
            tensor, stored = (x.value if isinstance(x, PerRank) else x for x in (own[name], stored))
            if not isinstance(tensor, torch.Tensor) or name.endswith("_extra_state"):
                continue
            if not isinstance(stored, Stored):
                yield f"{name!r} is no tensor there"
            elif not (fits(stored, tensor) or self._may_resize(name, tensor)):
                yield f"{name!r} {stored.describe_difference(tensor)}"

    def find_mismatch(self, own: dict[str, Any], saved: Any) -> str:
        if not isinstance(saved, dict):
            return "that is not the state of a module"
        missing = [name for name in own if name not in saved]
        unexpected = [name for name in saved if name not in own]
        if missing or unexpected:
            return describe_mismatches(missing, unexpected)
        return abridged(list(self._differences(own, saved)), "; ")

    def allocate(self, saved: Any, reader: Reader) -> None:
        """A module has all its tensors."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._buffers.keys() & state.keys():
            if isinstance(state[name], PerRank):
                state[name] = state[name].value
        self._module.load_state_dict(state)


class _OptimizerAdapter:
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.state_dict = optimizer.state_dict

    def _tensors(self, saved: Any) -> Iterator[tuple[torch.Tensor, str, Any]]:
        """Yield each parameter with each key and value of its saved state."""
        if not isinstance(saved, dict) or not {"state", "param_groups"} <= saved.keys():
            return  # A subclass has a layout of its own.
        for group, theirs in zip(self._optimizer.param_groups, saved["param_groups"], strict=False):
            for parameter, index in zip(group["params"], theirs["params"], strict=False):
                if isinstance(state := saved["state"].get(index), dict):
                    yield from ((parameter, key, value) for key, value in state.items())

    def find_mismatch(self, own: dict[str, Any], saved: Any) -> str:
        if "param_groups" not in own:
            return ""
        if not isinstance(saved, dict) or "param_groups" not in saved:
            return "that is not the state of an optimizer"
        ours, theirs = ([len(each["params"]) for each in x["param_groups"]] for x in (own, saved))
        if ours != theirs:
            return f"its groups have {ours} parameters here, and {theirs} there"
        kind = type(self._optimizer)
        if not kind.__module__.startswith("torch.optim."):
            return ""
        for name, value in self._optimizer.defaults.items():
            # Later versions of PyTorch add flags, and fill those in for an older state.
            if type(value) in (int, float, tuple) and name not in saved["param_groups"][0]:
                return f"that has no {name!r}, so it is not the state of {kind.__name__}"
        if kind is not torch.optim.LBFGS:
            for parameter, _, stored in self._tensors(saved):
                if isinstance(stored, Stored) and not _is_shaped_after(stored, parameter):
                    shapes = list(stored.shape), list(parameter.shape)
                    return f"{stored.name!r} is {shapes[0]}, and its parameter is {shapes[1]}"
        return ""

    def allocate(self, saved: Any, reader: Reader) -> None:
        """As its first step would: on each parameter's device, in its layout and its shards."""
        for parameter, key, stored in self._tensors(saved):
            is_new = (
                isinstance(stored, Stored) and stored.kind == "tensor" and stored.target is None
            )
            if is_new and key != "step" and stored.shape == parameter.shape:
                reader.use_new(stored, tensors.allocate_like(parameter, stored.dtype))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """PyTorch casts the state to each parameter's dtype, unless it is new enough to ask."""
        with getattr(torch.optim, "preserve_state_dtype_on_load", nullcontext)():
            self._optimizer.load_state_dict(state)
        for parameter, key, value in self._tensors(state):
            loaded = self._optimizer.state.get(parameter, {}).get(key)
            if torch.is_tensor(value) and torch.is_tensor(loaded) and loaded.dtype != value.dtype:
                self._optimizer.state[parameter][key] = value.to(loaded.device)


class _ZeroAdapter:
    """The `state_dict` of a ZeroRedundancyOptimizer needs a gather, which its own part does not."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer, self._local = optimizer, _OptimizerAdapter(optimizer.optim)

    def state_dict(self) -> Any:
        groups = self._optimizer.param_groups
        return {
            "world_size": self._optimizer.world_size,
            "settings": [{k: v for k, v in each.items() if k != "params"} for each in groups],
            "local": PerRank(self._local.state_dict()),
        }

    def find_mismatch(self, own: dict[str, Any], saved: Any) -> str:
        if not isinstance(saved, dict) or saved.get("world_size") != own["world_size"]:
            return "a ZeroRedundancyOptimizer takes only its own state, at the same world size"
        return self._local.find_mismatch(own["local"].value, saved["local"].value)

    def allocate(self, saved: Any, reader: Reader) -> None:
        self._local.allocate(saved["local"].value, reader)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._local.load_state_dict(state["local"].value)
        for group, settings in zip(self._optimizer.param_groups, state["settings"], strict=True):
            group.update(settings)


def _is_shaped_after(stored: Stored, parameter: torch.Tensor) -> bool:
    """A scalar is, and so is what has been reduced along some dimensions."""
    if len(stored.shape) != parameter.dim():
        return not stored.shape
    return all(size in (1, own) for size, own in zip(stored.shape, parameter.shape, strict=True))


def adapter_for(live: object) -> _ModuleAdapter | _OptimizerAdapter | _ZeroAdapter | None:
    zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", ())
    if isinstance(live, zero):
        return _ZeroAdapter(live)
    if isinstance(live, Module):
        return _ModuleAdapter(live)
    return _OptimizerAdapter(live) if isinstance(live, Optimizer) else None
