"""Making the copies of `load_through`, for the ranks of a group."""

from collections.abc import Sequence

from .. import _native
from .._core.progress import offset_progress
from .._core.read_job import ReadJob, Selection
from .._frameworks import boxes
from .._through.pending import Copy
from .._through.read import cast_code, read_copies, slices_of
from .communicator import Communicator
from .exchange import Exchange, Target


def _want(copies: Sequence[Copy]) -> Selection:
    """Several copies from one tensor ask for the box around them all."""
    first, codes = copies[0], set(map(cast_code, copies))
    code = codes.pop() if len(codes) == 1 else first.job.entries[first.name][1]
    if len(copies) > 1:
        first = first._replace(box=boxes.around(each.box for each in copies))
    return Selection(first.name, code, slices_of(first), list(boxes.shape_of(first.box)))


def _share(
    comm: Communicator, job: ReadJob, copies: Sequence[Copy], on_done: "_native.ProgressCallback"
) -> tuple[set[str], bool]:
    """Return the names whose copies are made, and whether checksums were missing."""
    by_name: dict[str, list[Copy]] = {}
    for each in copies:
        by_name.setdefault(each.name, []).append(each)

    def target_for(name: str) -> Target:
        own = by_name[name]
        return own[0].target if len(own) == 1 else [(each.box, each.target) for each in own]

    wants = {name: _want(own) for name, own in by_name.items()}
    exchange = Exchange(comm, job, wants, any(each.target.is_cuda for each in copies))
    done = 0
    for name in exchange.boxes:
        exchange.take(name, target_for)
        done += sum(each.target.nbytes for each in by_name[name])
        if on_done:
            on_done(done, 0)
    exchange.finish(target_for)
    return set(exchange.boxes), not exchange.is_verified()


def share_copies(
    comm: Communicator,
    jobs: Sequence[ReadJob],
    copies: Sequence[Copy],
    on_progress: "_native.ProgressCallback",
) -> int:
    """As `read_copies`. A copy that must follow another is left to its own rank, and comes last."""
    if len(set(comm.all_gather(len(jobs)))) > 1:
        raise ValueError("the ranks of a group must load the same models")
    total, unverified = sum(each.target.nbytes for each in copies), 0

    def progress() -> "_native.ProgressCallback":
        left = sum(each.target.nbytes for each in copies)
        return offset_progress(on_progress, total - left, total)

    for job in jobs:
        free = [each for each in copies if each.job is job and each.is_first]
        shared, lacks_checksums = _share(comm, job, free, progress())
        copies = [x for x in copies if not (x.job is job and x.is_first and x.name in shared)]
        unverified += lacks_checksums
    with comm.heartbeats(progress()) as heartbeat:
        return unverified + read_copies(copies, heartbeat)
