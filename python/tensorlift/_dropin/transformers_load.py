"""A planned load for the `from_pretrained` of transformers.

transformers decides on each tensor's device and dtype, and submits a task that reads and converts
it. It waits for none until it has submitted all. So the tasks can be collected instead, and those
of one file become one load when the first result is asked for.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from .patched_open import PatchedSlice
from .planned_reads import PlannedReads

_KNOWN_VERSION = "5."
_KNOWN_PARAMETERS = ["thread_pool", "tensor", "device", "dtype", "sharding_op", "tensor_idx"]
_reads: WeakKeyDictionary[Any, PlannedReads] = WeakKeyDictionary()  # By thread pool.


def _patched_spawn(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def spawn(
        thread_pool: Any,
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        *rest: Any,
        **options: Any,
    ) -> Any:
        # With no pool, it reads one tensor at a time to save memory.
        is_plain = thread_pool and not any(rest[:1]) and options.get("sharding_op") is None
        planned = None
        if is_plain and type(tensor) is PatchedSlice:
            planned = _reads.setdefault(thread_pool, PlannedReads()).add(tensor, device, dtype)
        return planned or original(thread_pool, tensor, device, dtype, *rest, **options)

    return spawn


def replacements_for(module: ModuleType) -> dict[str, object]:
    """There are none for a version whose loading may work in another way."""
    spawn = getattr(module, "spawn_materialize", None)
    if not spawn or not sys.modules["transformers"].__version__.startswith(_KNOWN_VERSION):
        return {}
    is_known = list(inspect.signature(spawn).parameters) == _KNOWN_PARAMETERS
    return {"spawn_materialize": _patched_spawn(spawn)} if is_known else {}
