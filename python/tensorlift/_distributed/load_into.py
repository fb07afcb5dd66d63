"""Reading into the targets of `load_into`, for the ranks of a group."""

import torch

from .._core.progress import offset_progress
from .._core.read_job import ReadJob
from .._frameworks.pytorch import is_plain
from .._frameworks.torch_memory import allocate
from .._into.read import read_into
from .._into.targets import Targets
from .._into.ties import Tie, differs
from .communicator import CPU, Communicator
from .exchange import Exchange


class GroupReader:
    """Once one is made, every rank has passed its checks, and nothing has been written."""

    def __init__(self, comm: Communicator, targets: Targets) -> None:
        self._comm, self._targets = comm, targets
        tensors = {name: targets.tensors[name] for name in targets.chosen}
        self._in_place = {name: tensor for name, tensor in tensors.items() if is_plain(tensor)}
        self._wants = {name: targets.after_cast(name) for name in tensors}
        prefers_gpu = any(tensor.is_cuda for tensor in self._in_place.values())
        self._exchange = Exchange(comm, targets.job, self._wants, prefers_gpu)

    def _target_for(self, name: str) -> torch.Tensor:
        if name in self._in_place:
            return self._in_place[name].data
        return allocate(self._wants[name], CPU)

    def read(self, unverified: int) -> str:
        """Return "some" if any tensor that this rank read, now or earlier, had no checksums."""
        targets, exchange = self._targets, self._exchange
        sizes = {name: tensor.nbytes for name, tensor in self._in_place.items()}
        total, on_progress = sum(sizes.values()), targets.job.on_progress
        alone = [name for name in targets.chosen if name not in exchange.boxes]
        with self._comm.heartbeats(offset_progress(on_progress, 0, total)) as heartbeat:
            unverified += read_into(targets, alone, heartbeat)
        done = sum(sizes.get(name, 0) for name in alone)
        for name in exchange.boxes:
            value = exchange.take(name, self._target_for)
            if value is not None and name not in self._in_place:
                targets.assign(name, value)
            done += sizes.get(name, 0)
            if on_progress:
                on_progress(done, total)
        exchange.finish(self._target_for)
        return "some" if unverified or not exchange.is_verified() else ""


def differing_ties(job: ReadJob, ties: list[Tie], comm: Communicator) -> set[str]:
    """Return their labels. Ranks with the same tie divide its chunks, so each is read once."""
    seen = [set(theirs) for theirs in comm.all_gather(list(map(repr, ties)))]
    if not any(seen):
        return set()
    labels = set()
    with comm.heartbeats(None) as heartbeat:
        for tie in ties:
            ranks = [rank for rank, theirs in enumerate(seen) if repr(tie) in theirs]
            if differs(job, tie, slice(ranks.index(comm.rank), None, len(ranks))):
                labels.add(tie.label)
            heartbeat(0, 0)
    return set().union(*comm.all_gather(labels))
