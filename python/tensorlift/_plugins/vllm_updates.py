"""vLLM's weight-transfer engine, which follows a published folder.

The first update loads a whole version through a trace, which tells where each box of a stored
tensor lies in this rank's parameters. Later ones patch those places.
"""

import dataclasses
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from vllm.distributed.weight_transfer import base
from vllm.logger import init_logger
from vllm.model_executor.model_loader.reload.inplace import reload_weights
from vllm.model_executor.model_loader.weight_utils import finalize_model_weights
from vllm.model_executor.utils import weights_already_processed

from .. import _native
from .._api.traced import run_traced
from .._core.read_job import ReadJob, read_options
from .._delta import shards
from .._delta.traced_plan import TracedPlan
from .._delta.update import Update
from .._delta.versions import Version, cheapest_deltas, listed, open_deltas
from .._distributed.replicas import quick_checksum_of
from .._errors import not_found
from .._through.trace import Trace
from .planned_load import names_in_order, stream_weights

_logger = init_logger(f"vllm.{__name__}")


@dataclasses.dataclass
class InitInfo(base.WeightTransferInitInfo):  # type: ignore[misc]
    folder: str  # A path or a URL.


@dataclasses.dataclass
class UpdateInfo(base.WeightTransferUpdateInfo):  # type: ignore[misc]
    version: int


def _fingerprint(model: torch.nn.Module) -> object:
    """Return what differs if any parameter has other bytes or other memory."""
    found = shards.shards_of(dict(model.named_parameters()))
    return shards.crcs_of(found, None), list(map(shards.identity, found.values()))


def _quick_fingerprint(model: torch.nn.Module) -> object:
    """As `_fingerprint`, but from sums that are taken on each parameter's own device."""
    return [(each.data_ptr(), quick_checksum_of(each)) for each in model.parameters()]


def _verify(job: ReadJob, names: Sequence[str]) -> None:
    """Loading writes as it reads, so damage must be found before."""
    for _ in stream_weights(job, names):
        pass


class TensorliftEngine(base.WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    _folder: str | None = None
    _current: Version | None = None
    _plan: TracedPlan | None = None
    _may_plan = True
    _seen: object = None  # The quick fingerprint after the last update.

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        _native.open_versions(os.fsencode(init_info.folder))  # It refuses a bad URL now.
        self._folder = init_info.folder

    def start_weight_update(self) -> None:
        """Each version is an update of its own."""

    def finish_weight_update(self) -> None:
        """Each version is an update of its own."""

    def shutdown(self) -> None:
        self._folder = None

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """Unlike its base class's, this needs no accelerator."""
        self.receive_weights(self.parse_update_info(update_info))
        if self.device.type != "cpu":
            torch.accelerator.synchronize()

    def receive_weights(self, update_info: UpdateInfo) -> None:
        if self._folder is None:
            raise RuntimeError("init_weight_transfer_engine must give the published folder first")
        start, versions = time.perf_counter(), _native.open_versions(os.fsencode(self._folder))
        history = [each for each in listed(versions) if each.number <= update_info.version]
        if not history or history[-1].number != update_info.version:
            raise not_found(f"version {update_info.version} is not in the published folder")
        is_known = self._current and self._plan and _quick_fingerprint(self.model) == self._seen
        numbers = cheapest_deltas(history, self._current.id if self._current and is_known else None)
        deltas = open_deltas(versions, numbers) if numbers else []
        if numbers is None or not self._patch(deltas, update_info.version):
            self._reload(update_info.version)
        self._current, self._seen = history[-1], self._plan and _quick_fingerprint(self.model)
        seconds = time.perf_counter() - start
        _logger.info("Tensorlift went to version %d in %.2f seconds", update_info.version, seconds)

    def _open(self, version: int) -> ReadJob:
        assert self._folder
        options = read_options("auto", "auto", True, True)
        return ReadJob(self._folder, None, False, False, options, version=version)

    def _load_traced(self, job: ReadJob, names: Iterable[str]) -> Trace:
        def load(trace: Trace) -> Trace:
            self.model.load_weights(trace.tensors(job, list(names)))
            return trace

        with torch.no_grad():
            return run_traced(load, None, None)[0]

    def _patch(self, deltas: "Sequence[_native.Delta]", version: int) -> bool:
        """Return False, having changed nothing, if the tensors are no longer those of the plan."""
        assert self._plan
        changed = self._plan.changed_by(deltas)
        if changed is None:
            return False
        update, places = Update(), self._plan.places
        job = self._open(version) if changed & set(self._plan.reloaded) else None
        if job:
            _verify(job, self._plan.reloaded)
        if deltas:
            update.patch(deltas, (each for each in places if each.name in changed))
        self._current = None
        if job:
            self._load_traced(job, self._plan.reloaded)
        update.apply()
        with weights_already_processed():
            finalize_model_weights(self.model)
        return True

    def _reload(self, version: int) -> None:
        """A plan holds only if vLLM's own reload, which processes weights, gives the same bytes."""
        job = self._open(version)
        _verify(job, names := names_in_order(job))
        self._current = self._plan = plan = expected = None
        if self._may_plan and self.model_config.quantization is None:
            try:
                plan = TracedPlan(self._load_traced(job, names), job, names)
                expected = _fingerprint(self.model)
            except OSError:
                raise
            except Exception as failure:
                _logger.info("Tensorlift cannot trace the running model: %s", failure)
        reload_weights(self.vllm_config, self.model, stream_weights(job, names), None, True)
        self._plan = plan if plan and _fingerprint(self.model) == expected else None
        self._may_plan = self._plan is not None
        if not self._plan:
            _logger.info("This model's weights are processed, so each update reloads them all")
