"""Loading through a function of the program's own."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.arguments import Deltas, Path
from .._core.progress import Progress, progress_callback
from .._core.read_job import ReadJob, read_options
from .._through import TraceReport

if TYPE_CHECKING:
    import torch

    from .._through.trace import Trace

T = TypeVar("T")


def load_through(
    load_weights: Callable[[Iterator[tuple[str, "torch.Tensor"]]], T],
    model: Path,
    group: Any = None,
    *,
    key: str | None = None,
    deltas: Deltas = None,
    only: str | Iterable[str] | None = None,
    verify: bool = False,
    engine: str = "auto",
    cache: str = "auto",
    lenient: bool = False,
    progress: Progress = False,
    tune: bool = True,
    report: Callable[[TraceReport], object] | None = None,
) -> T:
    """Call a function with a model's names and PyTorch tensors, and return what it returns.

    The tensors hold no bytes yet. What the function copies out of them is read at the end, in one
    load and straight into the destinations. Any other use gets the real tensor, so the outcome is
    that of `load_weights(stream(model))`. `report` hears what was planned, and what was not. The
    other arguments are those of `load`.
    """
    from .traced import run_traced

    if report is not None and not callable(report):
        raise TypeError(f"report is a function that takes a TraceReport, not {report!r}")

    def call(trace: "Trace") -> T:
        with trace.unseen():
            options = read_options(engine, cache, verify, tune)
            job = ReadJob(model, None, lenient, False, options, key, deltas)
            if deltas:
                job.require_base()
            names = job.names_matching(only)
        return load_weights(trace.tensors(job, names))

    result, outcome = run_traced(call, group, progress_callback(progress))
    if report:
        report(outcome)
    return result
