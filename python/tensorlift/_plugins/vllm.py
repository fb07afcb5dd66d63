"""vLLM's entry point, which runs in each of its processes and so imports nothing of vLLM's.

vLLM reads a model's config before it makes a loader, and knows URLs only for its own loaders. So
its arguments get a local folder that describes the model, and the loader is told that folder's URL.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._core.imports import ImportWatcher

FORMAT = "tensorlift"


def _replace_urls(arguments: Any) -> None:
    from .._api.remote import companions
    from .._core.arguments import open_model
    from .._core.header_folder import make_header_folder

    url = arguments.model
    if "://" in url:
        opened = open_model(url, components=True)
        arguments.model = make_header_folder(opened)
        arguments.served_model_name = arguments.served_model_name or opened.path()
        settings = arguments.model_loader_extra_config
        arguments.model_loader_extra_config = {**settings, "urls": {arguments.model: url}}
    if arguments.tokenizer == url:
        arguments.tokenizer = arguments.model
    elif "://" in (arguments.tokenizer or ""):
        arguments.tokenizer = companions(arguments.tokenizer)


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


_ACTIONS = {
    "vllm.engine.arg_utils": _extend_arguments,
    "vllm.model_executor.model_loader": _register_loader,
}
_watcher = ImportWatcher(_ACTIONS, lambda module: _ACTIONS[module.__name__](module))


def register() -> None:
    _watcher.start()
