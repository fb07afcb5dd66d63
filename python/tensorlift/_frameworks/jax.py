"""Handing loaded tensors to JAX. On a CPU it takes aligned NumPy memory over without a copy."""

from typing import Any

import jax

from .._errors import error
from . import Receiver, numpy


def _find(device: Any) -> Any:
    if device == "cpu":
        return None if jax.default_backend() == "cpu" else jax.devices("cpu")[0]
    if isinstance(device, str | int):
        raise error(f"Device {device} is not supported for framework flax", ValueError)
    return device


def from_torch(tensor: Any, device: object) -> Any:
    return jax.device_put(numpy.from_torch(tensor, None), _find(device))


def receiver(device: object) -> Receiver:
    device = _find(device)
    return lambda loaded, shape=None: jax.device_put(numpy.receive(loaded, shape), device)
