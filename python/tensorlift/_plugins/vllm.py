"""vLLM's entry point, which runs in each of its processes and so imports nothing of vLLM's.

vLLM reads a model's config before it makes a loader, and knows URLs only for its own loaders. So
its arguments get a local folder in place of a URL.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._core.imports import ImportWatcher
from .urls import describe, is_url, tokenizer_folder

FORMAT = "tensorlift"


def _replace_urls(arguments: Any) -> None:
    if is_url(model := arguments.model):
        revision = arguments.revision or arguments.tokenizer_revision or arguments.code_revision
        described = describe(model, revision, arguments.model_loader_extra_config)
        arguments.model, name, arguments.model_loader_extra_config = described
        arguments.served_model_name = arguments.served_model_name or name
    arguments.tokenizer = tokenizer_folder(arguments.tokenizer, model, arguments.model)


def _taking_urls(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        if self.load_format.lower() == FORMAT:
            _replace_urls(self)
        return method(self, *arguments, **options)

    return call


def _extend_arguments(module: ModuleType) -> None:
    """The first of these is what calls `register`, unless a command line is parsed first."""
    for name in "__post_init__", "create_engine_config", "create_model_config":
        setattr(module.EngineArgs, name, _taking_urls(getattr(module.EngineArgs, name)))


def _register_loader(module: ModuleType) -> None:
    from .vllm_loader import TensorliftLoader

    module.register_model_loader(FORMAT)(TensorliftLoader)


def _register_engine(module: ModuleType) -> None:
    engine = f"{__package__}.vllm_updates", "TensorliftEngine"
    module.WeightTransferEngineFactory.register_engine(FORMAT, *engine)


_ACTIONS = {
    "vllm.distributed.weight_transfer.factory": _register_engine,
    "vllm.engine.arg_utils": _extend_arguments,
    "vllm.model_executor.model_loader": _register_loader,
}
_watcher = ImportWatcher(_ACTIONS, lambda module: _ACTIONS[module.__name__](module))


def register() -> None:
    _watcher.start()
