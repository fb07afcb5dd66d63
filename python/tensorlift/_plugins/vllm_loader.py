"""vLLM's default loader, with its weights coming from a planned load.

The default loader still finds the files, downloads a Hub name, and checks that all was loaded.
"""

import dataclasses
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from vllm.distributed import get_tp_group
from vllm.logger import init_logger
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight
from vllm.model_executor.model_loader.weight_utils import _natural_sort_key, record_checkpoint_files

if TYPE_CHECKING:
    from .._core.read_job import ReadJob
    from .._through.trace import Trace

_logger = init_logger(f"vllm.{__name__}")
_DEFAULTS = {"urls": {}, "share": True, "verify": False, "engine": "auto", "cache": "auto"}
_WHOLE_MODEL = "*.safetensors", "model.safetensors"
_BUDGET = 256 << 20
Weights = Iterator[tuple[str, torch.Tensor]]


def _below(url: str, *names: str | None) -> str:
    folder, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
    return "/".join([folder.rstrip("/"), *filter(None, names)]) + mark + query


class TensorliftLoader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        given = dict(load_config.model_loader_extra_config)
        self._settings: dict[str, Any] = {k: given.pop(k, v) for k, v in _DEFAULTS.items()}
        self._trace: Trace | None = None
        super().__init__(
            dataclasses.replace(load_config, load_format="auto", model_loader_extra_config=given)
        )

    def _url_of(self, model: str) -> str | None:
        url: str = self._settings["urls"].get(model, model)
        return url if "://" in url else None

    def _find_models(self, source: Any) -> list[str] | None:
        """Return None for weights that only the default loader reads."""
        patterns = source.allow_patterns_overrides
        if self.load_config.safetensors_load_strategy == "torchao":
            return None
        if url := self._url_of(source.model_or_path):
            name = patterns[0] if patterns and patterns[0] not in _WHOLE_MODEL else None
            return [_below(url, source.subfolder, name) if name or source.subfolder else url]
        where = source.model_or_path, source.subfolder, source.revision
        _, files, are_safetensors, *_ = self._prepare_weights(
            *where, source.fall_back_to_pt, patterns
        )
        if are_safetensors and self.load_config.release_weight_page_cache:
            record_checkpoint_files(files)
        return sorted(map(os.fspath, files), key=_natural_sort_key) if are_safetensors else None

    def _names_of(self, job: "ReadJob", source: Any) -> list[str]:
        """As with the default loader, shards come in turn, each with its names in order."""
        names = sorted(job.entries, key=lambda name: (job.entries[name][3], name))
        is_unused = source.is_unused_weight or (lambda _: False)
        used = {job.entries[name][3] for name in names if not is_unused(name)}
        return [
            name
            for name in names
            if job.entries[name][3] in used and not should_skip_weight(name, self.local_expert_ids)
        ]

    def _get_weights_iterator(self, source: Any) -> Weights:
        from .._core.read_job import ReadJob, read_options

        if (models := self._find_models(source)) is None:
            _logger.info("Tensorlift leaves %s to the default loader", source.model_or_path)
            yield from super()._get_weights_iterator(source)
            return
        settings = self._settings
        options = read_options(settings["engine"], settings["cache"], settings["verify"], True)
        for job in [ReadJob(model, None, False, False, options) for model in models]:
            read = self._trace.tensors if self._trace else _stream
            for name, tensor in read(job, self._names_of(job, source)):
                yield source.prefix + name, tensor

    def download_model(self, model_config: Any) -> None:
        if not self._url_of(model_config.model):
            super().download_model(model_config)

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        from .._api.traced import run_traced

        def load(trace: "Trace") -> None:
            self._trace = trace
            try:
                DefaultModelLoader.load_weights(self, model, model_config)
            finally:
                self._trace = None

        # The ranks of one pipeline stage want parts of the same tensors, and load together.
        ranks, start = get_tp_group(), time.perf_counter()
        self.counter_before_loading_weights = start
        is_shared = self._settings["share"] and ranks.world_size > 1
        _, report = run_traced(load, ranks.device_group if is_shared else None, None)
        _logger.info(
            "Tensorlift read %.2f GB as planned and %.2f GB in %d whole tensors, in %.2f seconds",
            report.planned_bytes / 1e9,
            report.fallback_bytes / 1e9,
            len(report.fallbacks),
            time.perf_counter() - start,
        )
        _logger.debug("The operations that needed whole tensors: %s", report.fallbacks)


def _stream(job: "ReadJob", names: list[str]) -> Weights:
    """A reload processes each layer as soon as it is whole, so it gets real tensors."""
    from .. import _native
    from .._frameworks.pytorch import receive

    requests = tuple((name, ()) for name in names)
    for each in _native.open_stream(
        job.opened, requests=requests, budget=_BUDGET, **job.read_options
    ):
        yield each.name, receive(each)
