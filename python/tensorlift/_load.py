"""Loading a model at once, or as a stream."""

import warnings
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _dtypes, _frameworks, _index, _native
from ._arguments import Path, Progress, open_model, size_in_bytes, watcher
from ._errors import error

if TYPE_CHECKING:
    from ._native import _Request


def resolve_slices(model: _native.Model, slices: Mapping[str, Any] | None) -> dict[str, _index.Cut]:
    cuts = {}
    for name, index in (slices or {}).items():
        entry = model.find(name)
        if entry is None:
            raise error(f"slices names the tensor {name!r}, which the model does not have")
        cut = _index.resolve(name, index, entry[2])
        if cut is None:
            raise TypeError(f"tensor {name!r}: {index!r} is not made of integers and slices")
        cuts[name] = cut
    return cuts


def warn_if_unverified(model: Path, count: int) -> None:
    if count:
        warnings.warn(
            f"{model}: there are no checksums to verify for {count} tensors", stacklevel=3
        )


class _Job:
    """What `load` and `stream` have in common."""

    def __init__(
        self,
        model: _native.Model,
        receive: _frameworks.Receiver,
        only: str | Iterable[str] | None,
        slices: Mapping[str, Any] | None,
    ) -> None:
        self.receive, self.place = receive, _frameworks.place_of(receive)
        self.cuts = resolve_slices(model, slices)
        self.only = (only,) if isinstance(only, str) else tuple(only or ())
        self.requests: tuple[_Request, ...] | None = None
        if only is not None and not self.only:
            self.requests = ()
        elif self.cuts:
            whole = _index.Cut((), [])
            self.requests = tuple(
                (name, self.cuts.get(name, whole).slices) for name in model.names()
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
    store the settings that suit this storage.
    """
    target, receive = _dtypes.cast_target(dtype), _frameworks.receiver(framework, device)
    opened = open_model(model, lenient)
    job = _Job(opened, receive, only, slices)
    choice = engine, cache, job.requests, job.only, target, verify
    options = *choice, 0, watcher(progress), tune, job.place
    if str(device) != "cpu" and not job.place:  # Each tensor leaves the host as it arrives.
        return dict(_hand_over_all(model, job, _native.open_stream(opened, options), verify))
    tensors, verified = _native.load(opened, options)
    warn_if_unverified(model, len(tensors) - verified if verify else 0)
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
    *,
    budget: int | str = "1GiB",
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and tensor while later ones are read, up to `budget` bytes ahead.

    The other arguments are those of `load`. Closing or dropping the generator stops the reads.
    """
    target, receive = _dtypes.cast_target(dtype), _frameworks.receiver(framework, device)
    size = size_in_bytes("budget", budget)
    opened = open_model(model, lenient)
    job = _Job(opened, receive, only, slices)
    choice = engine, cache, job.requests, job.only, target, verify
    options = *choice, size, watcher(progress), tune, job.place
    return _hand_over_all(model, job, _native.open_stream(opened, options), verify)


def _hand_over_all(
    model: Path, job: _Job, tensors: _native.Stream, verify: bool
) -> Generator[tuple[str, Any], None, None]:
    count = 0
    for loaded in tensors:
        count += 1
        yield job.hand_over(loaded)
        del loaded  # It would live on while the next one arrives, outside the budget.
    warn_if_unverified(model, count - tensors.verified() if verify else 0)
