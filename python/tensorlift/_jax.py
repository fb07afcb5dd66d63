"""Tensors on their way to JAX. On a CPU it takes aligned NumPy memory over without a copy."""

from typing import TYPE_CHECKING

import jax

from . import _numpy
from ._errors import error

if TYPE_CHECKING:
    from ._frameworks import Receiver


def receiver(device: object) -> "Receiver":
    if device == "cpu":
        device = None if jax.default_backend() == "cpu" else jax.devices("cpu")[0]
    elif isinstance(device, str | int):
        raise error(f"Device {device} is not supported for framework flax", ValueError)
    return lambda loaded, shape=None: jax.device_put(_numpy.receive(loaded, shape), device)
