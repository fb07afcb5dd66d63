"""Hooks that give SGLang's default loader a planned load.

Several of SGLang's features demand that exact class, so it is not replaced. It still finds the
files, downloads a Hub name, renames the tensors and processes them afterwards.
"""

import contextlib
import json
import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from sglang.srt.arg_groups.overrides import declare_resolution, resolving_view
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_exec, get_model, get_parallel
from sglang.srt.utils.runai_utils import is_runai_obj_uri

from .._core.arguments import open_model
from .._through.modes import current_trace
from .planned_load import Settings, load_planned, unseen, weights_of
from .urls import below, describe, is_url, tokenizer_folder

Original = Callable[..., Any]
_FORMATS = "auto", "safetensors", "mistral"  # The others have readers of their own.
_REVISIONS = {
    "speculative_draft_model_path": "speculative_draft_model_revision",
    "model_path": "revision",
}
_logger = logging.getLogger(f"sglang.{__name__}")
_group: ContextVar[Any] = ContextVar("group", default=None)


def _parsed(extra_config: str | dict[str, Any] | None) -> dict[str, Any]:
    return json.loads(extra_config) if isinstance(extra_config, str) else extra_config or {}


def _settings() -> Settings:
    """An update of the weights makes a loader that has no settings, so they are the server's."""
    return Settings.split(_parsed(get_model().model_loader_extra_config))[0]


def _served_name(url: str) -> str:
    """A colon would start an adapter's name, except in the URLs that SGLang knows."""
    return url if is_runai_obj_uri(url) else url.partition("://")[2].replace(":", "-")


def _replace_urls(server_args: Any, previous: Original) -> None:
    given, fields = resolving_view(server_args), {}
    if given.load_format in _FORMATS:
        settings = _parsed(given.model_loader_extra_config)
        Settings.split(settings)  # It refuses bad ones before any worker starts.
        for field, revision in _REVISIONS.items():
            if is_url(url := getattr(given, field)):
                fields[field], name, settings = describe(url, getattr(given, revision), settings)
                fields["model_loader_extra_config"] = json.dumps(settings)
        if "model_path" in fields:
            fields["served_model_name"] = given.served_model_name or _served_name(name)
            if given.model_checksum is not None:
                raise ValueError("--model-checksum needs local files; pull the model first")
        folder = fields.get("model_path", given.model_path)
        tokenizer = tokenizer_folder(given.tokenizer_path, given.model_path, folder)
        fields |= {"tokenizer_path": tokenizer} if tokenizer else {}
        declare_resolution(server_args, "tensorlift", **fields)
    previous(server_args)


def _validate_extra_config(original: Original, *, extra_config: Any, load_format: Any) -> None:
    others = Settings.split(extra_config)[1] if load_format.value in _FORMATS else extra_config
    original(extra_config=others, load_format=load_format)


def _mistrals_copy(url: str) -> str:
    """A folder may have that of transformers too, which would count otherwise."""
    for name in "consolidated.safetensors.index.json", "consolidated.safetensors":
        with contextlib.suppress(FileNotFoundError):
            open_model(found := below(url, name))
            return found
    return url


def _prepare_weights(
    original: Original,
    loader: Any,
    model_name_or_path: str,
    revision: str | None,
    fall_back_to_pt: bool,
    allow_patterns_overrides: Sequence[str] | None = None,
    *arguments: Any,
    **options: Any,
) -> Any:
    """Return a folder, its files of weights, and whether they are safetensors files."""
    model, patterns = model_name_or_path, allow_patterns_overrides
    is_ours = loader.load_config.load_format.value in _FORMATS
    if is_ours and (url := _settings().location_of(model, patterns=patterns)):
        is_mistral = loader.load_config.load_format.value == "mistral"
        return model, [_mistrals_copy(url) if is_mistral else url], True
    with unseen():
        return original(loader, model, revision, fall_back_to_pt, patterns, *arguments, **options)


def _select_files(original: Original, loader: Any, source: Any, files: list[str]) -> Any:
    """It would open them, to drop those that are not needed. A planned load skips those anyway."""
    return files if any(map(is_url, files)) else original(loader, source, files)


def _read_files(original: Original, hf_weights_files: list[str], *rest: Any, **options: Any) -> Any:
    """SGLang may give each rank another order, and ranks that share their reads need one."""
    if get_model().load_format not in _FORMATS:
        return original(hf_weights_files, *rest, **options)
    return weights_of(sorted(hf_weights_files), _settings())


def _load_at_start(original: Original, loader: Any, **options: Any) -> Any:
    """Only here are all the ranks of a pipeline stage known to load at the same time."""
    ranks = get_parallel().tp_group
    may_be_alone = (
        loader.load_config.load_group is None
        or get_exec().moe.elastic_ep_backend
        or get_model().weight_cache_mode != "off"
    )
    is_shared = _settings().share and ranks.world_size > 1 and not may_be_alone
    token = _group.set(ranks.device_group if is_shared else None)
    try:
        return original(loader, **options)
    finally:
        _group.reset(token)


def _load_weights(original: Original, *arguments: Any, **options: Any) -> None:
    if get_model().load_format in _FORMATS:
        load_planned(lambda: original(*arguments, **options), _group.get(), _logger)
    else:
        original(*arguments, **options)


def _should_async_load(original: Original, weight: Any) -> bool:
    """DeepSeek's loaders copy on a pool of threads, where no copy could be planned."""
    return not current_trace() and original(weight)


_HOOKS: dict[str, Original] = {
    "loader._validate_default_loader_extra_config": _validate_extra_config,
    "loader.DefaultModelLoader._prepare_weights": _prepare_weights,
    "loader.DefaultModelLoader._select_safetensors_files": _select_files,
    "loader.DefaultModelLoader.load_weights": _load_at_start,
    "loader.DefaultModelLoader.load_weights_only": _load_weights,
    "weight_utils.safetensors_weights_iterator": _read_files,
    "weight_utils.buffered_multi_thread_safetensors_weights_iterator": _read_files,
    "utils.should_async_load": _should_async_load,
}


def register_hooks() -> None:
    register_resolution_hook("handle_model_source_paths")(_replace_urls)
    for name, hook in _HOOKS.items():
        HookRegistry.register(f"sglang.srt.model_loader.{name}", hook, HookType.AROUND)
