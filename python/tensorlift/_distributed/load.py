"""`load` and `stream` for the ranks of a group."""

import hashlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._core.arguments import PLAINLY, size_in_bytes, warn_if_unverified
from .._core.slices import FLATTENED
from .._frameworks import boxes, registry
from .._frameworks.load_job import Job
from .._frameworks.torch_dtypes import layout_of
from .._frameworks.torch_memory import empty
from .exchange import Exchange, Want
from .group import CPU, Team

if TYPE_CHECKING:
    from .._native import _Progress


class _Share:
    """One rank's job, divided into what it reads alone and what comes through the exchange."""

    def __init__(self, team: Team, job: Job, budget: int = 2**62) -> None:
        self.job = job
        self.wants = self._find_wants()
        self.exchange = Exchange(team, job.opened, self.wants, job.reading, bool(job.place), budget)
        self.alone = tuple(
            (name, want.slices)
            for name, want in self.wants.items()
            if name not in self.exchange.boxes
        )
        self.device = torch.device("cuda", job.place[0]) if job.place else CPU
        self.done = 0
        self.total = sum(map(self.size_of, self.wants))

    def _find_wants(self) -> dict[str, Want]:
        """Asking for no element of each tensor has the library match the names and cast."""
        job = self.job
        names = job.opened.names() if job.requests != () else []
        nothing = tuple((name, ((FLATTENED, 0, 0, 1),)) for name in names)
        options = PLAINLY.options(nothing, job.only, job.dtype)
        return {
            each.name: Want(job.cuts[each.name].slices if each.name in job.cuts else (), each.dtype)
            for each in _native.load(job.opened, options)[0]
        }

    def _shape_of(self, name: str) -> list[int]:
        entry = self.job.opened.find(name)
        assert entry
        return self.job.cuts[name].shape if name in self.job.cuts else entry[2]

    def size_of(self, name: str) -> int:
        elements = boxes.count(boxes.whole(self._shape_of(name)))
        return elements * _native.dtype_bits(self.wants[name].code) // 8

    def options(self, budget: int, watch: "_Progress") -> Any:
        return self.job.reading.options(
            self.alone, (), self.job.dtype, budget, watch, self.job.place
        )

    def allocate(self, name: str) -> torch.Tensor:
        dtype, shape = layout_of(name, self.wants[name].code, self._shape_of(name))
        return empty(shape, dtype, self.device)

    def take(self, name: str) -> Any:
        """Return None for a name that the rank reads alone."""
        tensor = self.exchange.take(name, self.allocate)
        if tensor is None or self.job.place:
            return tensor
        return registry.from_torch(tensor, self.job.framework, self.job.device)

    def report(self, name: str) -> None:
        self.done += self.size_of(name)
        if self.job.watch:
            self.job.watch(self.done, self.total)

    def finish(self, verified: int) -> None:
        self.exchange.finish(self.allocate)
        if self.job.reading.verify and (
            verified < len(self.alone) or not self.exchange.is_verified()
        ):
            warn_if_unverified(self.job.opened, "some")


def load(group: Any, make_job: Callable[[], Job]) -> dict[str, Any]:
    with Team(group).together() as team:
        share = _Share(team, job := make_job())
        watch = job.watch
        with team.keeping_in_touch(watch and (lambda done, _: watch(done, share.total))) as pulse:
            tensors, verified = _native.load(job.opened, share.options(0, pulse))
        state = dict.fromkeys(share.wants) | dict(map(job.hand_over, tensors))
        share.done = sum(share.size_of(name) for name, _ in share.alone)
        for name in share.exchange.boxes:
            state[name] = share.take(name)
            share.report(name)
        share.finish(verified)
    return state


def stream(
    group: Any, make_job: Callable[[], Job], budget: int | str
) -> Generator[tuple[str, Any], None, None]:
    with Team(group).together() as team:
        share = _Share(team, make_job(), size := size_in_bytes("budget", budget))
        alone = _native.open_stream(share.job.opened, share.options(max(size // 2, 1), None))
        names = hashlib.sha256(repr(list(share.wants)).encode()).digest()
        is_in_step = len(set(team.gather(names))) == 1
    return _hand_over_all(team, share, alone, is_in_step)


def _hand_over_all(
    team: Team, share: _Share, alone: _native.Stream, is_in_step: bool
) -> Generator[tuple[str, Any], None, None]:
    with team.together():
        for name in share.wants:
            tensor = share.take(name)
            if name not in share.exchange.boxes:
                tensor = share.job.hand_over(next(alone))[1]
            share.report(name)
            if is_in_step:  # The caller may use the group before it asks for more.
                team.agree()
            yield name, tensor
            del tensor
        share.finish(alone.verified())
