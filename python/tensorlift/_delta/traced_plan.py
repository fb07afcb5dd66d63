"""Where a traced load has put the boxes of each stored tensor, for patching them there."""

from collections.abc import Iterator, Sequence

from .. import _native
from .._core.read_job import ReadJob
from .._frameworks.torch_dtypes import DTYPES
from .._through.pending import Copy, extent_of
from .._through.trace import Trace
from .shards import Shard, header_box


def _overlapping(copies: Sequence[Copy]) -> Iterator[Copy]:
    """Yield those that may have been written over, or have written over another."""
    extents = sorted(
        ((extent_of(x.target), x) for x in copies), key=lambda x: (str(x[0][0]), x[0][1])
    )
    last = None
    for extent, copy in extents:
        meets = last is not None and last[0].device == extent.device and extent.start < last[0].end
        if last and meets and last[1].number != copy.number:
            yield from (last[1], copy)
        if not (last and meets and extent.end < last[0].end):
            last = extent, copy


class TracedPlan:
    def __init__(self, trace: Trace, job: ReadJob, names: Sequence[str]) -> None:
        entries, copies = job.entries, trace.last_copies
        unfit = {*trace.report().fallbacks, *trace.landed_early}
        unfit.update(each.name for each in _overlapping(copies))
        for each in copies:
            is_cast = each.target.dtype != DTYPES[entries[each.name][1]]
            if is_cast or any(side.step != 1 and len(side) > 1 for side in each.box):
                unfit.add(each.name)

        self.reloaded = [name for name in names if name in unfit]
        """Those that cannot be patched. Loading code may combine them, so they go together."""

        self.places = [_place(entries[x.name], x) for x in copies if x.name not in unfit]

    @staticmethod
    def changed_by(deltas: "Sequence[_native.Delta]") -> set[str] | None:
        """Return None if a tensor comes, goes or changes its dtype or shape."""
        tensors = [tensor for delta in deltas for tensor in delta.tensors()]
        if not all(base and result and base[:2] == result[:2] for _, base, result, _ in tensors):
            return None
        return {name for name, *_, is_changed in tensors if is_changed}


def _place(entry: "_native.Entry", copy: Copy) -> Shard:
    name, code, shape, *_ = entry
    box = tuple(range(side.start, side.start + len(side)) for side in copy.box)
    return Shard(name, code, tuple(shape), header_box(code, box), copy.target)
