"""What the loaders for vLLM and SGLang share: settings, the weights, and tracing their use."""

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch

from .. import _native
from .._api.traced import run_traced
from .._core.read_job import ReadJob, read_options
from .._frameworks.pytorch import receive
from .._through.modes import current_trace
from .urls import below, is_url

Weights = Iterator[tuple[str, torch.Tensor]]
_BUDGET = 256 << 20
_WHOLE_MODEL = "*.safetensors", "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Settings:
    """Our keys of `--model-loader-extra-config`."""

    urls: Mapping[str, str] = dataclasses.field(default_factory=dict)  # By their folders.
    share: bool = True
    verify: bool = False
    engine: str = "auto"
    cache: str = "auto"

    @classmethod
    def split(cls, given: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the program's own keys too."""
        others, defaults = dict(given), dataclasses.asdict(cls())
        ours = {key: others.pop(key, default) for key, default in defaults.items()}
        for key, value in ours.items():
            if not isinstance(value, kind := type(defaults[key])):
                raise ValueError(f"the loader's {key} must be a {kind.__name__}, not {value!r}")
        return cls(**ours), others

    def location_of(
        self, model: str, subfolder: str | None = None, patterns: Sequence[str] | None = None
    ) -> str | None:
        """Return None for what the program can find itself: a plain folder or a name on the Hub."""
        if not is_url(url := self.urls.get(model, model)):
            return model if os.path.isfile(os.path.join(model, _native.versions_name)) else None
        name = patterns[0] if patterns and patterns[0] not in _WHOLE_MODEL else None
        name = name and name.removesuffix("/*.safetensors")
        return below(url, subfolder, name) if subfolder or name else url


def unseen() -> AbstractContextManager[object]:
    """The threads of a download would make a trace give up planning."""
    trace = current_trace()
    return trace.unseen() if trace else nullcontext()


def names_in_order(job: ReadJob) -> list[str]:
    """As with the programs' own loaders, shards come in turn, each with its names in order."""
    return sorted(job.entries, key=lambda name: (job.entries[name][3], name))


def weights_of(
    models: Sequence[str],
    settings: Settings,
    choose_names: Callable[[ReadJob], list[str]] = names_in_order,
) -> Weights:
    """Outside `load_planned`, the tensors are real ones."""
    options = read_options(settings.engine, settings.cache, settings.verify, True)
    options["copy_from_mapping"] = True  # So do the programs' own loaders.
    trace = current_trace()
    for job in [ReadJob(model, None, False, False, options) for model in models]:
        yield from (trace.tensors if trace else stream_weights)(job, choose_names(job))


def stream_weights(job: ReadJob, names: Sequence[str]) -> Weights:
    requests = tuple((name, ()) for name in names)
    stream = _native.open_stream(job.opened, requests=requests, budget=_BUDGET, **job.read_options)
    for each in stream:
        yield each.name, receive(each)
    job.warn_if_unverified(len(names) - stream.verified())


def load_planned(load: Callable[[], object], group: Any, logger: logging.Logger) -> None:
    """Run a function that copies `weights_of` into a model. The group's ranks share their reads."""
    start = time.perf_counter()
    _, report = run_traced(lambda _: load(), group, None)
    logger.info(
        "Tensorlift read %.2f GB as planned and %.2f GB in %d whole tensors, in %.2f seconds",
        report.planned_bytes / 1e9,
        report.fallback_bytes / 1e9,
        len(report.fallbacks),
        time.perf_counter() - start,
    )
    logger.debug("The operations that needed whole tensors: %s", report.fallbacks)
