"""Which calls the patch leaves to the installed safetensors, which may be newer than we are."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._errors import SafetensorError
from .._frameworks import registry
from .safe_open import BACKENDS, is_known_device

_signature = functools.cache(inspect.signature)


def _is_supported_path(path: object, fetches_urls: bool) -> bool:
    if not isinstance(path, str | bytes | os.PathLike):
        return False
    # With one slash, it is a URL that went through pathlib.
    return fetches_urls or ":/" not in os.fsdecode(path)


def is_supported(
    ours: Callable[..., Any],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    fetches_urls: bool,
) -> bool:
    """Whether our function has these parameters, and knows their values."""
    try:
        given = _signature(ours).bind(*arguments, **options).arguments
    except TypeError:
        return False
    framework, device = given.get("framework", "pt"), given.get("device")
    if not isinstance(framework, str) or framework not in registry.MODULES:
        return False
    has_devices = registry.MODULES[framework] == "pytorch"
    return (
        (device is None or str(device) == "cpu" or (has_devices and is_known_device(device)))
        and given.get("backend", "mmap") in BACKENDS
        and _is_supported_path(given.get("filename", ""), fetches_urls)
    )


def fall_back(failure: Exception, original: Callable[[], Any]) -> Any:
    """Repeat a call in safetensors if it failed for a type or a dtype that we do not know.

    Any other failure is raised. So is an error of ours if safetensors fails too, since ours names
    the file and the cause.
    """
    is_ours = isinstance(failure, SafetensorError)
    if isinstance(failure, TypeError) or (is_ours and "unknown dtype" in str(failure).lower()):
        try:
            return original()
        except Exception:
            if not is_ours:
                raise
    raise failure
