"""`load` and `stream` for the ranks of a group."""

import hashlib
import math
from collections.abc import Generator
from typing import Any

import torch

from .. import _native
from .._core.arguments import size_in_bytes
from .._core.progress import offset_progress
from .._core.read_job import Selection
from .._frameworks import registry
from .._frameworks.load_job import LoadJob
from .._frameworks.torch_memory import allocate
from .communicator import CPU, Communicator
from .exchange import Exchange


class _RankLoad:
    """One rank's job, divided into what it reads alone and what comes through the exchange."""

    def __init__(self, comm: Communicator, job: LoadJob, budget: int = 2**62) -> None:
        self.job = job
        self.wants = self._find_wants()
        self.exchange = Exchange(comm, job, self.wants, bool(job.gpu_options), budget)
        alone = (each for each in self.wants.values() if each.name not in self.exchange.boxes)
        self.alone = tuple((each.name, each.slices) for each in alone)
        self.device = torch.device("cuda", job.gpu_options["gpu"]) if job.gpu_options else CPU
        self.done, self.total = 0, sum(map(self.size_of, self.wants))

    def _find_wants(self) -> dict[str, Selection]:
        job = self.job
        found = job.ask_for_nothing(job.only, job.dtype) if job.requests != () else []
        return {each.name: job.select(each.name)._replace(code=each.dtype) for each in found}

    def size_of(self, name: str) -> int:
        return math.prod(self.wants[name].shape) * _native.dtype_bits(self.wants[name].code) // 8

    def options(self, budget: int, on_progress: "_native.ProgressCallback") -> dict[str, Any]:
        """Return the options for the tensors that this rank reads alone."""
        return self.job.options(requests=self.alone, only=(), budget=budget, progress=on_progress)

    def allocate(self, name: str) -> torch.Tensor:
        return allocate(self.wants[name], self.device)

    def take(self, name: str) -> Any:
        """Return None for a name that the rank reads alone."""
        tensor = self.exchange.take(name, self.allocate)
        if tensor is None or self.job.gpu_options:
            return tensor
        return registry.from_torch(tensor, self.job.framework, self.job.device)

    def report(self, name: str) -> None:
        self.done += self.size_of(name)
        if self.job.on_progress:
            self.job.on_progress(self.done, self.total)

    def finish(self, verified: int) -> None:
        self.exchange.finish(self.allocate)
        if verified < len(self.alone) or not self.exchange.is_verified():
            self.job.warn_if_unverified("some")


def load(group: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments are those of `LoadJob`. Their errors are raised on all ranks."""
    with Communicator(group).sharing_errors() as comm:
        own = _RankLoad(comm, job := LoadJob(*arguments))
        with comm.heartbeats(offset_progress(job.on_progress, 0, own.total)) as heartbeat:
            tensors, verified = _native.load(job.opened, **own.options(0, heartbeat))
        state = dict.fromkeys(own.wants) | dict(map(job.convert, tensors))
        own.done = sum(own.size_of(name) for name, _ in own.alone)
        for name in own.exchange.boxes:
            state[name] = own.take(name)
            own.report(name)
        own.finish(verified)
    return state


def stream(
    group: Any, arguments: tuple[Any, ...], budget: int | str
) -> Generator[tuple[str, Any], None, None]:
    with Communicator(group).sharing_errors() as comm:
        own = _RankLoad(comm, LoadJob(*arguments), size := size_in_bytes("budget", budget))
        alone = _native.open_stream(own.job.opened, **own.options(max(size // 2, 1), None))
        names = hashlib.sha256(repr(list(own.wants)).encode()).digest()
        has_same_names = len(set(comm.all_gather(names))) == 1
    return _yield_tensors(comm, own, alone, has_same_names)


def _yield_tensors(
    comm: Communicator, own: _RankLoad, alone: _native.Stream, has_same_names: bool
) -> Generator[tuple[str, Any], None, None]:
    with comm.sharing_errors():
        for name in own.wants:
            tensor = own.take(name)
            if name not in own.exchange.boxes:
                tensor = own.job.convert(next(alone))[1]
            own.report(name)
            if has_same_names:  # The caller may use the group before it asks for more.
                comm.check_errors()
            yield name, tensor
            del tensor
        own.finish(alone.verified())
