"""Reading a state's tensors: into new memory, or into live tensors once nothing can go wrong."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .._core.arguments import Path
from .._core.progress import Progress
from .._core.read_job import FLATTENED, ReadJob, read_options
from .._core.warnings import warn
from .._into.mismatches import abridged
from .flatten import kind_of
from .structure import Stored, Structure, substitute

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator
    from .tensors import Allocator

_PIECE = 1 << 22  # Elements, which are whole checksum blocks in any dtype.
_VERIFY_BUDGET = 96 << 20


def _module_for(kind: str) -> Any:
    if kind == "tensor":
        from . import tensors

        return tensors
    from . import arrays

    return arrays


def fits(stored: Stored, live: Any) -> bool:
    """Whether it has the kind, dtype and shape of what is stored, and memory to take that."""
    if kind_of(live) != stored.kind or not _module_for(stored.kind).can_fill(live):
        return False
    return (live.dtype, tuple(live.shape)) == (stored.dtype, stored.shape)


class Reader:
    """With a group, use it inside `Communicator.sharing_errors`."""

    def __init__(
        self, path: Path, comm: "Communicator | None", device: Any, progress: Progress
    ) -> None:
        self.job = ReadJob(path, None, False, progress, read_options("auto", "auto", True, True))
        self.structure = Structure(self.job.opened, comm.rank if comm else 0)
        self.comm, self._device = comm, device
        self._allocator: Allocator | None = None
        self._new: dict[str, Stored] = {}  # For each name, the place whose target is read into.
        self._live: dict[str, Stored] = {}
        self._untied: list[Stored] = []  # Live tensors that get a copy of another target.
        self._names: dict[object, str] = {}  # By the identities of the live tensors.
        self._views: dict[tuple[str, bool, bool], Any] = {}

    def use_live(self, stored: Stored, live: Any) -> str | None:
        """Have a tensor that `fits` filled, or return the name of what it is to be filled with."""
        identity = stored.kind, _module_for(stored.kind).identity(live)
        is_known = identity in self._names
        if self._names.setdefault(identity, stored.name) != stored.name:
            return self._names[identity]
        stored.target = live
        if self._live.setdefault(stored.name, stored) is not stored and not is_known:
            self._untied.append(stored)
        return None

    def use_new(self, stored: Stored, tensor: Any) -> None:
        if stored.name not in self._live and self._new.setdefault(stored.name, stored) is stored:
            stored.target = tensor

    def use_new_like(self, stored: Stored, live: Any) -> None:
        if stored.kind == "tensor":
            self.use_new(stored, _module_for(stored.kind).allocate_like(live, stored.dtype))

    def _allocate(self, stored: Stored) -> Any:
        if stored.kind == "ndarray":
            return _module_for(stored.kind).allocate(stored.shape, stored.dtype)
        if not self._allocator:
            group = self.comm and self.comm.group
            self._allocator = _module_for(stored.kind).Allocator(self._device, group)
        assert self._allocator
        return self._allocator.allocate(stored.node, stored.dtype)

    def _tensor_for(self, stored: Stored) -> Any:
        if self._live.get(stored.name) and stored.target is not None:
            return stored.target
        if stored.name not in self._live and stored.name not in self._new:
            self.use_new(stored, self._allocate(stored))
        target = (self._live.get(stored.name) or self._new[stored.name]).target
        if stored.kind == "ndarray":
            return target
        key = stored.name, "requires_grad" in stored.node, "parameter" in stored.node
        if key not in self._views:
            self._views[key] = _module_for(stored.kind).with_flags(target, stored.node)
        return self._views[key]

    def build(self, value: Any) -> Any:
        """Return a part of the structure with its tensors, which have no values yet."""
        if self.comm:
            self.comm.check_errors()  # Making a mesh may be a collective.
        return substitute(value, self._tensor_for)

    def read_new(self) -> None:
        """Read the new tensors, and verify the bytes of the live ones. It changes none of those."""
        unverified = self._read(list(self._new.values()))
        unverified |= self._verify_live()
        self.job.warn_if_unverified("some" if unverified else 0)
        path, size = self.job.opened.path(), self.comm.size if self.comm else 1
        if self._allocator and self._allocator.gathered:
            names = abridged(list(map(repr, self._allocator.gathered)))
            warn(f"{path}: the group has no mesh for the DTensors {names}, so they come whole")
        if self.structure.has_own_values and size != self.structure.world_size:
            warn(
                f"{path}: its per-rank values are from a world size of "
                f"{self.structure.world_size}, and this one is {size}"
            )

    def read_live(self) -> None:
        # Bytes that are still in the page cache are the ones that were verified.
        self.job.read_options["verify"] = bool(self.comm) or not self.job.opened.is_cached()
        self._read(list(self._live.values()))
        for stored in self._untied:
            _module_for(stored.kind).copy(stored.target, self._live[stored.name].target)

    def _read(self, places: Sequence[Stored]) -> bool:
        """Return whether any had no checksums."""
        unverified = False
        for kind in "ndarray", "tensor":
            targets = {each.name: each.target for each in places if each.kind == kind}
            if targets or (kind == "tensor" and self.comm):
                unverified |= _module_for(kind).read(self.job, targets, self.comm)
        return unverified

    def _pieces(self) -> Iterator["_native.Request"]:
        """Ranks that want the same tensors each take a run of pieces, as FSDP takes rows."""
        rank, size = 0, 1
        if comm := self.comm:
            shared = sorted(name for name, stored in self._live.items() if not stored.is_own)
            if len(set(comm.all_gather(hashlib.sha256(repr(shared).encode()).digest()))) == 1:
                rank, size = comm.rank, comm.size
        for number, (name, _, shape, *_) in enumerate(self.job.entries.values()):
            count = math.ceil(math.prod(shape) / _PIECE) if name in self._live else 0
            for at in range(count):
                verifier = at * size // count if count >= size else (number + at) % size
                if verifier == rank or self._live[name].is_own:
                    yield name, ((FLATTENED, at * _PIECE, (at + 1) * _PIECE, 1),)

    def _verify_live(self) -> bool:
        """The page cache keeps the bytes for the read that follows, and a mapping fills it fastest.

        On a network mount, a mapping would turn another machine's removal into SIGBUS.
        """
        opened = self.job.opened
        pieces = _native.open_stream(
            opened,
            requests=tuple(self._pieces()),
            engine="auto" if opened.storage()[1] else "map",
            cache="keep",
            unaligned_views=True,
            verify=True,
            budget=_VERIFY_BUDGET,
        )
        return sum(1 for _ in pieces) > pieces.verified()
