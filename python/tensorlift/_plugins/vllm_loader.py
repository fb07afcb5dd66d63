"""vLLM's default loader, with its weights coming from a planned load.

The default loader still finds the files, downloads a Hub name, and checks that all was loaded.
"""

import dataclasses
import functools
import os
import time
from typing import TYPE_CHECKING, Any

import torch
from vllm.distributed import get_tp_group
from vllm.logger import init_logger
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight
from vllm.model_executor.model_loader.weight_utils import _natural_sort_key, record_checkpoint_files

if TYPE_CHECKING:  # vLLM imports this module whatever the load format is.
    from .._core.read_job import ReadJob
    from .planned_load import Weights

_logger = init_logger(f"vllm.{__name__}")


class TensorliftLoader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        from .planned_load import Settings

        self._settings, others = Settings.split(load_config.model_loader_extra_config)
        super().__init__(
            dataclasses.replace(load_config, load_format="auto", model_loader_extra_config=others)
        )

    def _find_models(self, source: Any) -> list[str] | None:
        """Return None for weights that only the default loader reads."""
        patterns = source.allow_patterns_overrides
        if self.load_config.safetensors_load_strategy == "torchao":
            return None
        if url := self._settings.location_of(source.model_or_path, source.subfolder, patterns):
            return [url]
        where = source.model_or_path, source.subfolder, source.revision
        _, files, are_safetensors, *_ = self._prepare_weights(
            *where, source.fall_back_to_pt, patterns
        )
        if are_safetensors and self.load_config.release_weight_page_cache:
            record_checkpoint_files(files)
        return sorted(map(os.fspath, files), key=_natural_sort_key) if are_safetensors else None

    def _names_of(self, source: Any, job: "ReadJob") -> list[str]:
        from .planned_load import names_in_order

        is_unused = source.is_unused_weight or (lambda _: False)
        used = {entry[3] for name, entry in job.entries.items() if not is_unused(name)}
        return [
            name
            for name in names_in_order(job)
            if job.entries[name][3] in used and not should_skip_weight(name, self.local_expert_ids)
        ]

    def _get_weights_iterator(self, source: Any) -> "Weights":
        """A reload calls this alone. It processes each layer once that is whole, so it streams."""
        from .planned_load import unseen, weights_of

        with unseen():
            models = self._find_models(source)
        if models is None:
            _logger.info("Tensorlift leaves %s to the default loader", source.model_or_path)
            yield from super()._get_weights_iterator(source)
            return
        choose_names = functools.partial(self._names_of, source)
        for name, tensor in weights_of(models, self._settings, choose_names):
            yield source.prefix + name, tensor

    def download_model(self, model_config: Any) -> None:
        if not self._settings.location_of(model_config.model):
            super().download_model(model_config)

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        from .planned_load import load_planned

        # The ranks of one pipeline stage want parts of the same tensors, and load together.
        ranks = get_tp_group()
        group = ranks.device_group if self._settings.share and ranks.world_size > 1 else None
        self.counter_before_loading_weights = time.perf_counter()
        load_planned(functools.partial(super().load_weights, model, model_config), group, _logger)
