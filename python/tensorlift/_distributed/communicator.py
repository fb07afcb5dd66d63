"""Collectives on a process group, arranged so that an error on one rank is raised on all.

After any work that a rank does on its own, its next collective is `check_errors`. A rank that fails
calls that at once, so the calls match and the others receive its error. A failure in the middle of
a series of collectives is deferred until the series is over.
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
_HEARTBEAT_INTERVAL = 1.0  # Seconds
Message = tuple[torch.Tensor, int]  # Contiguous bytes, and the other rank.


def _pickle_error(failure: BaseException, rank: int) -> bytes:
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


class Communicator:
    """Wraps a process group. It calls the group's methods, which unregistered backends have."""

    def __init__(self, group: Any, backends: str | None = None) -> None:
        if backends is None and not isinstance(group, dist.ProcessGroup):
            raise TypeError(f"group is a process group that this rank is in, not {group!r}")
        backends = backends or dist.get_backend_config(group)
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.has_nccl = "nccl" in backends
        self.device = CPU if "cpu:" in backends else self._gpu()
        self.shared_failure: Exception | None = None  # The same on all ranks, once one has failed.
        self._failure: BaseException | None = None
        self._is_synchronised = True

    @staticmethod
    def _gpu() -> torch.device:
        return torch.device("cuda", torch.cuda.current_device())

    def duplicate(self) -> "Communicator":
        """Return the same ranks on Gloo connections of their own.

        `new_group` would need all ranks of the job, or else leave their group numbers different.
        """
        with self.sharing_errors():
            prefix = self.all_gather(f"tensorlift/{secrets.token_hex(8)}")[0]
        store = PrefixStore(prefix, _get_process_group_store(self.group))
        options = getattr(self.group._get_backend(self.device), "options", None)
        timeout = getattr(options, "_timeout", dist.default_pg_timeout)
        return Communicator(dist.ProcessGroupGloo(store, self.rank, self.size, timeout), "cpu:gloo")

    @contextmanager
    def sharing_errors(self) -> Iterator[Self]:
        """If the block fails on any rank, it fails on all."""
        self._is_synchronised = True
        try:
            yield self
            self.check_errors()
        except GeneratorExit:
            raise  # A stream may be dropped at any time, when a collective is unsafe.
        except BaseException as failure:
            if self._is_synchronised:
                self._failure = failure
                self.check_errors()
            raise

    @contextmanager
    def collectives(self) -> Iterator[None]:
        """Check for errors, and then run a block of collectives that every rank makes."""
        self.check_errors()
        self._is_synchronised = False
        yield
        self._is_synchronised = True
        if self._failure:
            raise self._failure

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """Run a rank's own work inside `collectives`. Its failure is raised when that ends."""
        try:
            yield
        except BaseException as failure:
            self._failure = self._failure or failure

    @contextmanager
    def heartbeats(
        self, on_progress: Callable[[int, int], object] | None
    ) -> Iterator[Callable[[int, int], None]]:
        """Yield a progress callback that checks for errors, for reads of very unequal length.

        No rank then waits for a whole read in one collective, and a failure stops all the reads.
        """
        due = time.monotonic() + _HEARTBEAT_INTERVAL

        def heartbeat(done: int, total: int) -> None:
            nonlocal due
            if on_progress:
                on_progress(done, total)
            if time.monotonic() > due:
                self.all_reduce([True], dist.ReduceOp.MAX)
                due = time.monotonic() + _HEARTBEAT_INTERVAL

        yield heartbeat
        while self.all_reduce([False], dist.ReduceOp.MAX)[0]:
            pass

    def check_errors(self) -> None:
        failure, self._failure, self._is_synchronised = self._failure, None, False
        pickled = _pickle_error(failure, self.rank) if failure else b""
        # The largest number is that of the lowest rank that failed, with its error's size.
        code = (self.size - self.rank) << 32 | len(pickled) if failure else 0
        code = self._all_reduce([code], dist.ReduceOp.MAX)[0]
        if code:
            source, size = self.size - (code >> 32), code & 0xFFFFFFFF
            text = self._encode(pickled[:size], size)
            self.broadcast(text, source).wait()
            shared = self.shared_failure = self._decode(text)
            raise failure or shared
        self._is_synchronised = True

    def all_reduce(self, numbers: Sequence[int], operation: Any) -> list[int]:
        with self.collectives():
            return self._all_reduce(numbers, operation) if numbers else []

    def all_gather(self, value: T) -> list[T]:
        text = pickle.dumps(value)
        size = self.all_reduce([len(text)], dist.ReduceOp.MAX)[0]
        ours = self._encode(text, size)
        texts = [torch.empty_like(ours) for _ in range(self.size)]
        with self.collectives():
            self.group.allgather([texts], [ours]).wait()
        return [self._decode(each) for each in texts]

    def choose_device(self, prefers_gpu: bool) -> torch.device:
        """Return the device for buckets: the GPU if there is only NCCL, or all ranks prefer it."""
        on_gpu = self.all_reduce([prefers_gpu and self.has_nccl], dist.ReduceOp.MIN)[0]
        if on_gpu and self.device == CPU:
            # NCCL needs every rank in a group's first call, and a transfer may have only some.
            self.group.allreduce([torch.zeros(1, device=self._gpu())]).wait()
        return self._gpu() if on_gpu else self.device

    def broadcast(self, tensor: torch.Tensor, source: int) -> Any:
        options = dist.BroadcastOptions()
        options.rootRank = source
        return self.group.broadcast([tensor], options)

    def start_transfers(self, receives: Sequence[Message], sends: Sequence[Message]) -> list[Any]:
        """Between two ranks, messages arrive in the order in which they were started."""
        if not any(tensor.is_cuda for tensor, _ in (*receives, *sends)):
            works = [self.group.recv([tensor], peer, 0) for tensor, peer in receives]
            return works + [self.group.send([tensor], peer, 0) for tensor, peer in sends]
        operations = [
            dist.P2POp(call, tensor, dist.get_global_rank(self.group, peer), self.group)
            for call, messages in ((dist.irecv, receives), (dist.isend, sends))
            for tensor, peer in messages
        ]
        return dist.batch_isend_irecv(operations)

    def _all_reduce(self, numbers: Sequence[int], operation: Any) -> list[int]:
        values = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        options = dist.AllreduceOptions()
        options.reduceOp = operation
        self.group.allreduce([values], options).wait()
        return values.tolist()

    def _encode(self, text: bytes, size: int) -> torch.Tensor:
        return torch.frombuffer(bytearray(text.ljust(size)), dtype=torch.uint8).to(self.device)

    @staticmethod
    def _decode(text: torch.Tensor) -> Any:
        """Unpickling ignores the padding at the end."""
        copy = bytearray(len(text))
        torch.frombuffer(copy, dtype=torch.uint8).copy_(text)
        return pickle.loads(copy)
