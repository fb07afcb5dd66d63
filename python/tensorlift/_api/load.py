"""Loading a model at once, or as a stream."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any

from .. import _native
from .._core.arguments import Deltas, Path, delta_paths, is_local, size_in_bytes
from .._core.progress import Progress
from .._core.read_job import read_options
from .._core.report import OnReport, ask_for_report
from .._core.warnings import warn
from .._errors import SafetensorError, is_change
from .._frameworks.load_job import LoadJob

_ATTEMPTS = 8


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
    key: str | None = None,
    deltas: Deltas = None,
    lenient: bool = False,
    progress: Progress = False,
    report: OnReport = None,
    tune: bool = True,
    unaligned_views: bool = False,
) -> dict[str, Any]:
    """Load a file, an index or a folder into writable tensors that own their memory.

    The files are those of safetensors or of PyTorch, and nothing in them is run. `key` keeps the
    tensors below a path such as "state_dict", and drops that from their names. `deltas` are
    applied in their order as the model is read.

    `framework` is "pt", "numpy" or "jax". `dtype` casts the floating-point tensors. `only` keeps
    the names that match a shell pattern, or any of several. `slices` maps a name to an index
    expression such as `numpy.s_[:, :128]`. `verify` checks stored checksums. `progress` is True
    for a bar, or a function of the bytes done and their total. `tune` lets a large load use and
    store the settings that suit this storage. With a torch.distributed `group`, all of whose ranks
    must call, each reads a different part. With `unaligned_views`, the engine "map" gives views
    even of tensors that their file does not align, as safetensors does. `report` is called with
    a `LoadReport` once all is read.
    """
    if group is None and not isinstance(only, str | None):
        only = tuple(only)  # An iterator would be empty for a second attempt.
    options = read_options(engine, cache, verify, tune)
    ask_for_report(options, report, group)
    options["unaligned_views"] = unaligned_views
    common = model, slices, lenient, progress, options, key, delta_paths(deltas)
    arguments = framework, device, dtype, only, *common
    if group is not None:
        from .._distributed import load as group_load

        return group_load.load(group, arguments)
    for _ in range(_ATTEMPTS - 1):
        job = LoadJob(*arguments)
        try:
            return _load_all(job)
        except SafetensorError as failure:
            is_pruned = job.opened.version() and isinstance(failure, FileNotFoundError)
            if not (is_pruned or (is_change(failure) and _may_lose_files(job.opened))):
                raise
    return _load_all(LoadJob(*arguments))


def _may_lose_files(opened: _native.Model) -> bool:
    """A file that is held outlives a save, except in a bucket, or if another machine saves."""
    if opened.version():
        return True
    return opened.storage()[1] if is_local(opened) else opened.path().startswith(("s3:", "gs:"))


def _warn_of_unaligned(opened: _native.Model) -> None:
    shards = range(len(opened.shards())) if is_local(opened) and opened.is_viewable() else ()
    if any(opened.map_shard(shard)[1] % 4 for shard in shards):
        warn(
            f"{opened.path()}: tensors that the file does not align are copied, so processes do "
            "not share them; pass unaligned_views=True to map them too"
        )


def _load_all(job: LoadJob) -> dict[str, Any]:
    if str(job.device) != "cpu" and not job.gpu_options:  # Each leaves the host as it arrives.
        return dict(_yield_tensors(job, _native.open_stream(job.opened, **job.options())))
    tensors, verified = _native.load(job.opened, **job.options())
    job.warn_if_unverified(len(tensors) - verified)
    if job.read_options["engine"] == "map" and not job.read_options["unaligned_views"]:
        _warn_of_unaligned(job.opened)
    return dict(map(job.convert, tensors))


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
    key: str | None = None,
    deltas: Deltas = None,
    budget: int | str = "1GiB",
    lenient: bool = False,
    progress: Progress = False,
    report: OnReport = None,
    tune: bool = True,
) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and tensor while later ones are read, up to `budget` bytes ahead.

    The other arguments are those of `load`. Closing or dropping the generator stops the reads.
    """
    options = read_options(engine, cache, verify, tune)
    ask_for_report(options, report, group)
    common = model, slices, lenient, progress, options, key, delta_paths(deltas)
    arguments = framework, device, dtype, only, *common
    if group is not None:
        from .._distributed import load as group_load

        return group_load.stream(group, arguments, budget)
    size, job = size_in_bytes("budget", budget), LoadJob(*arguments)
    return _yield_tensors(job, _native.open_stream(job.opened, **job.options(budget=size)))


def _yield_tensors(job: LoadJob, tensors: _native.Stream) -> Generator[tuple[str, Any], None, None]:
    count = 0
    for loaded in tensors:
        count += 1
        yield job.convert(loaded)
        del loaded  # It would live on while the next one arrives, outside the budget.
    job.warn_if_unverified(count - tensors.verified())
