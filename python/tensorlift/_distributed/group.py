"""The ranks of a process group, kept in step so that an error on one is raised on all.

The rule: whatever a rank does on its own, its next collective is an agreement. So a rank that fails
there meets the others at theirs, and tells them. Between the collectives of one exchange, a failure
is put off until the exchange is over.
"""

import pickle
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.distributed_c10d import _get_process_group_store

from .._errors import SafetensorError, error

T = TypeVar("T")
CPU = torch.device("cpu")
_PULSE = 1.0  # Seconds
Message = tuple[torch.Tensor, int]  # Contiguous bytes, and the other rank.


def _portable(failure: BaseException, rank: int) -> bytes:
    """The other ranks raise the same class, if they are sure to have it."""
    message = f"on rank {rank}: {failure}"
    if isinstance(failure, SafetensorError):
        copy = pickle.loads(pickle.dumps(failure))
        copy.args = (message,)
    elif type(failure) in (TypeError, ValueError, MemoryError) or (
        isinstance(failure, OSError) and type(failure).__module__ == "builtins"
    ):
        copy = type(failure)(message)
    else:
        copy = error(f"on rank {rank}: {type(failure).__name__}: {failure}", RuntimeError)
    return pickle.dumps(copy)


class Team:
    """It calls the group's own methods, which a backend that is in no registry has too."""

    def __init__(self, group: Any, backends: str | None = None) -> None:
        if backends is None and not isinstance(group, dist.ProcessGroup):
            raise TypeError(f"group is a process group that this rank is in, not {group!r}")
        backends = backends or dist.get_backend_config(group)
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.has_nccl = "nccl" in backends
        self.device = CPU if "cpu:" in backends else self._gpu()
        self._failure: BaseException | None = None
        self._is_in_step = True

    @staticmethod
    def _gpu() -> torch.device:
        return torch.device("cuda", torch.cuda.current_device())

    def beside(self) -> "Team":
        """Return the same ranks on Gloo connections of their own.

        `new_group` would need all ranks of the job, or put its numbering of groups out of step.
        """
        with self.together():
            prefix = self.gather(f"tensorlift/{secrets.token_hex(8)}")[0]
        store = PrefixStore(prefix, _get_process_group_store(self.group))
        options = getattr(self.group._get_backend(self.device), "options", None)
        timeout = getattr(options, "_timeout", dist.default_pg_timeout)
        return Team(dist.ProcessGroupGloo(store, self.rank, self.size, timeout), "cpu:gloo")

    @contextmanager
    def together(self) -> Iterator[Self]:
        """If the block fails on any rank, it fails on all."""
        self._is_in_step = True
        try:
            yield self
            self.agree()
        except GeneratorExit:
            raise  # A stream may be dropped at any time, which is none for a collective.
        except BaseException as failure:
            if self._is_in_step:
                self._failure = failure
                self.agree()
            raise

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        """For collectives that every rank makes, right after an agreement."""
        self.agree()
        self._is_in_step = False
        yield
        self._is_in_step = True
        if self._failure:
            raise self._failure

    @contextmanager
    def putting_off(self) -> Iterator[None]:
        """For a rank's own work within an exchange."""
        try:
            yield
        except BaseException as failure:
            self._failure = self._failure or failure

    @contextmanager
    def keeping_in_touch(
        self, watch: Callable[[int, int], object] | None
    ) -> Iterator[Callable[[int, int], None]]:
        """For reads that take some ranks much longer than others. They report to what this gives.

        So nobody waits for a whole read in one collective, and news of a failure stops the reads.
        """
        due = time.monotonic() + _PULSE

        def pulse(done: int, total: int) -> None:
            nonlocal due
            if watch:
                watch(done, total)
            if time.monotonic() > due:
                self.reduce([True], dist.ReduceOp.MAX)
                due = time.monotonic() + _PULSE

        yield pulse
        while self.reduce([False], dist.ReduceOp.MAX)[0]:
            pass

    def agree(self) -> None:
        failure, self._failure, self._is_in_step = self._failure, None, False
        news = _portable(failure, self.rank) if failure else b""
        # The largest number is that of the lowest rank that failed, with the size of its news.
        code = (self.size - self.rank) << 32 | len(news) if failure else 0
        code = self._reduce([code], dist.ReduceOp.MAX)[0]
        if code:
            source, size = self.size - (code >> 32), code & 0xFFFFFFFF
            text = self._encode(news[:size], size)
            self.broadcast(text, source).wait()
            raise failure or self._decode(text)
        self._is_in_step = True

    def reduce(self, numbers: Sequence[int], operation: Any) -> list[int]:
        with self.exchanging():
            return self._reduce(numbers, operation) if numbers else []

    def gather(self, value: T) -> list[T]:
        text = pickle.dumps(value)
        size = self.reduce([len(text)], dist.ReduceOp.MAX)[0]
        ours = self._encode(text, size)
        texts = [torch.empty_like(ours) for _ in range(self.size)]
        with self.exchanging():
            self.group.allgather([texts], [ours]).wait()
        return [self._decode(each) for each in texts]

    def choose_wire(self, prefers_gpu: bool) -> torch.device:
        """Return where buckets lie: on the GPU if NCCL is all there is, or all ranks prefer it."""
        on_gpu = self.reduce([prefers_gpu and self.has_nccl], dist.ReduceOp.MIN)[0]
        return self._gpu() if on_gpu else self.device

    def broadcast(self, tensor: torch.Tensor, source: int) -> Any:
        options = dist.BroadcastOptions()
        options.rootRank = source
        return self.group.broadcast([tensor], options)

    def post(self, receives: Sequence[Message], sends: Sequence[Message]) -> list[Any]:
        """Between two ranks, messages arrive in the order in which they were posted."""
        if not any(tensor.is_cuda for tensor, _ in (*receives, *sends)):
            works = [self.group.recv([tensor], peer, 0) for tensor, peer in receives]
            return works + [self.group.send([tensor], peer, 0) for tensor, peer in sends]
        operations = [
            dist.P2POp(call, tensor, dist.get_global_rank(self.group, peer), self.group)
            for call, messages in ((dist.irecv, receives), (dist.isend, sends))
            for tensor, peer in messages
        ]
        return dist.batch_isend_irecv(operations)

    def _reduce(self, numbers: Sequence[int], operation: Any) -> list[int]:
        values = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        options = dist.AllreduceOptions()
        options.reduceOp = operation
        self.group.allreduce([values], options).wait()
        return values.tolist()

    def _encode(self, text: bytes, size: int) -> torch.Tensor:
        return torch.frombuffer(bytearray(text.ljust(size)), dtype=torch.uint8).to(self.device)

    @staticmethod
    def _decode(text: torch.Tensor) -> Any:
        """A pickle knows where it ends."""
        copy = bytearray(len(text))
        torch.frombuffer(copy, dtype=torch.uint8).copy_(text)
        return pickle.loads(copy)
