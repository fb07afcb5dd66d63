"""An update of live tensors, which is prepared in full and then made without any way to fail."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from .. import _native
from .._errors import error
from . import shards
from .shards import Shard

Step = Callable[[], object]


def _require_writable(shard: Shard) -> None:
    value = shard.value
    if shards.is_torch(value):
        strides, is_writable = value.stride(), not (value.is_conj() or value.is_neg())
    else:
        is_writable = hasattr(value, "flags") and value.flags.writeable
        strides = value.strides if is_writable else ()
    repeats = any(not step and size > 1 for step, size in zip(strides, value.shape, strict=False))
    if shard.size and (repeats or not is_writable):
        raise error(f"tensor {shard.name!r} has no memory that can be written", ValueError)


def _require_apart(parts: Iterable["_native.Part"]) -> None:
    ordered = sorted((each for each in parts if each[6]), key=lambda each: each[5])
    for low, high in itertools.pairwise(ordered):
        if low[5] + low[6] > high[5]:
            raise error(f"the tensors {low[0]!r} and {high[0]!r} overlap in part", ValueError)


class Update:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._written: list[Any] = []

    def add_step(self, step: Step) -> None:
        self._steps.append(step)

    def _note(self, shard: Shard) -> None:
        _require_writable(shard)
        if shards.is_torch(shard.value):
            self._written.append(shard.value)

    def patch(self, deltas: "Sequence[_native.Delta]", targets: Iterable[Shard]) -> None:
        """The targets must be of the first delta's base, and none may be tied to another."""
        direct = []
        for shard in targets:
            self._note(shard)
            if (address := shards.address_of(shard)) is not None:
                direct.append(shard.part(address))
            elif shards.is_torch(shard.value):
                from .scatter import scatter_steps

                self._steps += (step for each in deltas for step in scatter_steps(each, shard))
            else:
                copy = shard._replace(value=shard.value.astype(shard.value.dtype.name, order="C"))
                _native.apply_deltas(tuple(deltas), (copy.part(shards.address_of(copy) or 0),))
                self.overwrite(shard, copy.value)
        _require_apart(direct)
        _native.apply_deltas(tuple(deltas), ())  # It checks their order.
        # This one can fail for lack of memory, and only before it writes, so it goes first.
        self._steps.insert(0, lambda: _native.apply_deltas(tuple(deltas), tuple(direct)))

    def overwrite(self, shard: Shard, value: Any) -> None:
        self._note(shard)
        if not shards.is_torch(shard.value):
            self._steps.append(lambda: shard.value.__setitem__(..., value))
            return
        from .._frameworks.torch_memory import copy_bits

        cast = value.to(shard.value.dtype).view(shard.value.shape)
        self._steps.append(lambda: copy_bits(shard.value, cast))

    def _run(self) -> None:
        """Work on any stream may be using the tensors before, and may use them right after."""
        torch: Any = sys.modules["torch"] if self._written else None
        gpus = {each.device for each in self._written if each.is_cuda}
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
        with torch.inference_mode() if torch else contextlib.nullcontext():
            for step in self._steps:
                step()
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
        if torch:
            from .._into.targets import mark_changed

            mark_changed(self._written)

    def apply(self) -> None:
        """Signals reach only the main thread, so on another, Ctrl-C cannot stop it half-way."""
        future: Future[None] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run())  # type: ignore[func-returns-value]
                except BaseException as failure:
                    future.set_exception(failure)

        try:
            threading.Thread(target=run).start()
            future.result()
        finally:
            while not (future.cancel() or future.done()):
                with contextlib.suppress(KeyboardInterrupt):
                    future.exception()
