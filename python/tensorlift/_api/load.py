"""Loading a model at once, or as a stream."""

from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._core import dtypes
from .._core.arguments import Path, Progress, is_local, open_model, size_in_bytes, watcher
from .._core.slices import Cut
from .._core.warnings import warn
from .._errors import SafetensorError, error, is_change
from .._frameworks import registry

if TYPE_CHECKING:
    from .._native import _LoadOptions, _Place, _Progress, _Request

_ATTEMPTS = 8


def resolve_slices(model: _native.Model, slices: Mapping[str, Any] | None) -> dict[str, Cut]:
    cuts = {}
    for name, index in (slices or {}).items():
        entry = model.find(name)
        if entry is None:
            raise error(f"slices names the tensor {name!r}, which the model does not have")
        cut = _native.resolve_index(name, index, entry[2])
        if cut is None:
            raise TypeError(f"tensor {name!r}: {index!r} is not made of integers and slices")
        cuts[name] = Cut(*cut)
    return cuts


def warn_if_unverified(model: _native.Model, count: int | str) -> None:
    if count:
        message = f"{model.path()}: there are no checksums to verify for {count} tensors"
        warn(message)


class Reading(NamedTuple):
    """How the caller wants a model read, whatever is read of it."""

    engine: str
    cache: str
    verify: bool
    tune: bool

    def options(
        self,
        requests: "tuple[_Request, ...] | None",
        only: tuple[str, ...] = (),
        dtype: str | None = None,
        budget: int = 0,
        watch: "_Progress" = None,
        place: "_Place | None" = None,
    ) -> "_LoadOptions":
        choice = self.engine, self.cache, requests, only, dtype, self.verify
        return *choice, budget, watch, self.tune, place


PLAINLY = Reading("auto", "auto", verify=False, tune=False)


class Job:
    """What `load` and `stream` have in common."""

    def __init__(
        self,
        path: Path,
        framework: str,
        device: Any,
        dtype: Any,
        only: str | Iterable[str] | None,
        slices: Mapping[str, Any] | None,
        lenient: bool,
        progress: Progress,
        reading: Reading,
    ) -> None:
        self.framework, self.device, self.reading = framework, device, reading
        self.dtype, self.watch = dtypes.cast_target(dtype), watcher(progress)
        self.receive = registry.receiver(framework, device)
        self.place = registry.place_of(self.receive)
        self.opened = model = open_model(path, lenient, hold_files=True)
        self.cuts = resolve_slices(model, slices)
        self.only = (only,) if isinstance(only, str) else tuple(only or ())
        self.requests: tuple[_Request, ...] | None = None
        if only is not None and not self.only:
            self.requests = ()
        elif self.cuts:
            whole = Cut((), [])
            self.requests = tuple(
                (name, self.cuts.get(name, whole).slices) for name in model.names()
            )

    def options(self, budget: int = 0) -> "_LoadOptions":
        return self.reading.options(
            self.requests, self.only, self.dtype, budget, self.watch, self.place
        )

    def hand_over(self, loaded: _native.Tensor) -> tuple[str, Any]:
        cut = self.cuts.get(loaded.name)
        return loaded.name, self.receive(loaded, cut and cut.shape)


def load(
    model: Path,
    framework: str = "pt",
    device: Any = "cpu",
    dtype: Any = None,
    only: str | Iterable[str] | None = None,
    slices: Mapping[str, Any] | None = None,
    verify: bool = False,
    engine: str = "auto",
    cache: str = "auto",
    group: Any = None,
    *,
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
) -> dict[str, Any]:
    """Load a file, an index or a folder into writable tensors that own their memory.

    `framework` is "pt", "numpy" or "jax". `dtype` casts the floating-point tensors. `only` keeps
    the names that match a shell pattern, or any of several. `slices` maps a name to an index
    expression such as `numpy.s_[:, :128]`. `verify` checks stored checksums. `progress` is True
    for a bar, or a function of the bytes done and their total. `tune` lets a large load use and
    store the settings that suit this storage. With a torch.distributed `group`, all of whose ranks
    must call, each reads a different part.
    """
    reading = Reading(engine, cache, verify, tune)
    arguments = model, framework, device, dtype, only, slices, lenient, progress, reading
    if group is not None:
        from .._distributed import load as group_load

        return group_load.load(group, lambda: Job(*arguments))
    # A file that is held outlives a save, unless another machine made that.
    for _ in range(_ATTEMPTS - 1):
        job = Job(*arguments)
        try:
            return _load_all(job)
        except SafetensorError as failure:
            if not (is_change(failure) and is_local(job.opened) and job.opened.storage()[1]):
                raise
    return _load_all(Job(*arguments))


def _load_all(job: Job) -> dict[str, Any]:
    if str(job.device) != "cpu" and not job.place:  # Each tensor leaves the host as it arrives.
        return dict(_hand_over_all(job, _native.open_stream(job.opened, job.options())))
    tensors, verified = _native.load(job.opened, job.options())
    warn_if_unverified(job.opened, len(tensors) - verified if job.reading.verify else 0)
    return dict(map(job.hand_over, tensors))


def stream(
    model: Path,
    framework: str = "pt",
    device: Any = "cpu",
    dtype: Any = None,
    only: str | Iterable[str] | None = None,
    slices: Mapping[str, Any] | None = None,
    verify: bool = False,
    engine: str = "auto",
    cache: str = "auto",
    group: Any = None,
    *,
    budget: int | str = "1GiB",
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and tensor while later ones are read, up to `budget` bytes ahead.

    The other arguments are those of `load`. Closing or dropping the generator stops the reads.
    """
    reading = Reading(engine, cache, verify, tune)
    arguments = model, framework, device, dtype, only, slices, lenient, progress, reading
    if group is not None:
        from .._distributed import load as group_load

        return group_load.stream(group, lambda: Job(*arguments), budget)
    size, job = size_in_bytes("budget", budget), Job(*arguments)
    return _hand_over_all(job, _native.open_stream(job.opened, job.options(size)))


def _hand_over_all(job: Job, tensors: _native.Stream) -> Generator[tuple[str, Any], None, None]:
    count = 0
    for loaded in tensors:
        count += 1
        yield job.hand_over(loaded)
        del loaded  # It would live on while the next one arrives, outside the budget.
    warn_if_unverified(job.opened, count - tensors.verified() if job.reading.verify else 0)
