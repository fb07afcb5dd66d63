"""Running a function under a trace, and then making its copies, alone or with a group."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from .. import _native
from .._through import TraceReport
from .._through.modes import create_trace, tracing
from .._through.read import read_copies, wait_for_gpus
from .._through.trace import Trace

T = TypeVar("T")


def _run(function: Callable[[Trace], T], trace: Trace) -> T:
    """A function that raises has still made its copies up to there."""
    try:
        with tracing(trace):
            return function(trace)
    except Exception:
        with suppress(Exception):
            trace.stop_deferring("an exception")
        trace.finish()
        raise


def run_traced(
    function: Callable[[Trace], T], group: Any, on_progress: "_native.ProgressCallback"
) -> tuple[T, TraceReport]:
    """The function gets its tensors from `Trace.tensors`, for the same models on each rank."""
    sharing_errors: Any = nullcontext()
    if group is not None:
        from .._distributed.communicator import Communicator
        from .._distributed.load_through import share_copies

        sharing_errors = Communicator(group).sharing_errors()
    with sharing_errors as comm:
        result = _run(function, trace := create_trace())
        copies = trace.finish()
        with trace.unseen():
            wait_for_gpus(copies)
            if comm:
                unverified = share_copies(comm, trace.jobs, copies, on_progress)
            else:
                unverified = read_copies(copies, on_progress)
    if unverified or not trace.is_verified():
        trace.jobs[0].warn_if_unverified("some")
    return result, trace.report()
