"""How a load went."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .. import _native


class LoadReport(NamedTuple):
    """The fields are the keys of the same names in the JSON of `tensorlift load`."""

    engine: str
    reason: str
    tuned: bool
    threads: int
    bytes: int
    read_bytes: int
    direct_bytes: int
    verified: int
    queue_depth: int
    request_size: int
    cufile_bytes: int
    transport: str | None
    rdma_bytes: int


OnReport = Callable[[LoadReport], object] | None


def ask_for_report(options: "_native.ReadOptions", report: OnReport, group: object) -> None:
    if report is not None and not callable(report):
        raise TypeError(f"report is a function that takes a LoadReport, not {report!r}")
    if report is not None and group is not None:
        raise ValueError("a load with a group has no report")
    if report is not None:
        options["report"] = lambda *fields: report(LoadReport(*fields))
