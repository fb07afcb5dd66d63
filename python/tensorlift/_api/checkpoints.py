"""The checkpoints of a training run."""

import operator
import os
from collections.abc import Mapping, MutableMapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from .. import _native
from .._core.arguments import Path
from .._core.snapshot import Snapshot
from .._core.warnings import warn
from .._errors import DamagedError, error, is_damage, is_no_state, not_found
from .._state.objects import Restoration, expand
from .._state.reader import Reader
from .ranks import sharing_errors
from .save import SaveCall, SaveFuture, run_in_background
from .state import flatten

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator


def _step_number(step: Any) -> int:
    if not 0 <= (number := operator.index(step)) < 2**63:
        raise ValueError(f"a step is a whole number from 0 on, not {step!r}")
    return number


class Checkpoints:
    """Saves a run's state in the background as `folder/step-N`, and restores the newest.

    A state maps names to plain values, tensors, and objects that have `state_dict` and
    `load_state_dict`. `keep` is how many steps stay, or None for all. `folder` may be an s3:// or
    gs:// URL. With a torch.distributed `group`, all of its ranks call `save` and `restore`.
    Each call first waits for the last save, and raises its failure unless its future has.
    """

    __module__ = "tensorlift"

    def __init__(self, folder: Path, keep: int | None = 3, group: Any = None) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep is at least 1, or None for all steps, not {keep!r}")
        self._folder = _native.open_checkpoints(os.fsencode(folder), keep or 0)
        self._group = group
        self._snapshot = Snapshot()
        self._pending: SaveFuture | None = None

    def wait(self) -> None:
        """Return once the last save is durable and the steps that it outdates are gone."""
        if pending := self._pending:
            pending.exception()
            self._pending = None
            if not pending.was_raised:
                pending.result()

    def steps(self) -> list[int]:
        """Return the steps that are whole, oldest first."""
        self.wait()
        return [step for step, _, is_foreign in self._folder.steps() if not is_foreign]

    def save(self, step: int, state: Mapping[Any, Any]) -> Future[None]:
        """Return as soon as the state is copied, so that training may go on."""
        with sharing_errors(self._group) as comm:
            self.wait()
            step = _step_number(step)
            if not isinstance(state, Mapping):
                raise TypeError(f"the state is a mapping, not a {type(state).__name__}")
            flat = flatten(dict(state), comm, expand)
            if comm and len(set(seen := comm.all_gather(step))) > 1:
                raise ValueError(f"the ranks save different steps: {sorted(set(seen))}")
        folder, is_first = self._folder, not comm or comm.rank == 0
        metadata = {**flat.metadata(), _native.step_key: str(step)}
        try:
            with sharing_errors(self._group) as comm:
                path = folder.begin(step) if is_first else ""
                path = comm.all_gather(path)[0] if comm else path
            call = SaveCall(flat.tensors, path, metadata, checksum=True, group=self._group)
            write = call.take_snapshot(self._snapshot, folder.commit if is_first else lambda: None)
        except BaseException:
            folder.discard()
            raise

        def finish() -> None:
            try:
                write()
            finally:
                folder.discard()

        self._pending = run_in_background(finish, path, self._group)
        return self._pending

    def restore(self, state: MutableMapping[Any, Any], step: int | None = None) -> int | None:
        """Fill the state's objects and tensors in place, and replace its plain values.

        It takes the newest step that is not damaged, or else exactly `step`, and returns its
        number, or None if there are no steps. Nothing changes until all of one has been verified.
        """
        with sharing_errors(self._group) as comm:
            self.wait()
            if not isinstance(state, MutableMapping):
                raise TypeError(f"the state is a dict, not a {type(state).__name__}")
            listed = self._folder.steps() if not comm or comm.rank == 0 else []
            listed = comm.all_gather(listed)[0] if comm else listed
            if step is not None:
                listed = [each for each in listed if each[0] == _step_number(step) and not each[2]]
                if not listed:
                    raise not_found(f"{self._folder.path()}: there is no step {step}")
        failure = None
        for number, path, is_foreign in reversed(listed):
            if is_foreign:
                warn(f"{path}: this folder holds no step of these checkpoints, and is passed over")
                continue
            outcome = self._prepare(path, state)
            if isinstance(outcome, Restoration):
                outcome.apply()
                return number
            if is_damage(outcome):  # A step without a state may be a C program's, and must stay.
                self._folder.mark_damaged(number)
            if step is not None:
                raise outcome
            failure = failure or outcome
            warn(f"step {number} is damaged, and is passed over: {outcome}")
        if failure and is_no_state(failure):
            raise failure
        if failure:
            raise error(f"{self._folder.path()}: every step is damaged: {failure}", DamagedError)
        return None

    def _prepare(self, path: str, state: MutableMapping[Any, Any]) -> Restoration | Exception:
        """Return the damage that any rank has found, if there is some."""
        comm: Communicator | None = None
        try:
            with sharing_errors(self._group) as comm:
                return Restoration(Reader(path, comm, "cpu", False), state)
        except Exception as failure:
            shared = comm.shared_failure if comm else failure
            if not (shared and (is_damage(shared) or is_no_state(shared))):
                raise
            return shared.with_traceback(None)  # Its frames hold the memory that was read into.
