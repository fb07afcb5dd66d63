"""The copies that are still to be made, found by the addresses that they write to."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch

from .._core.read_job import ReadJob
from .._frameworks.boxes import Box


class Copy(NamedTuple):
    number: int  # In the order of the function's calls.
    job: ReadJob
    name: str
    box: Box
    target: torch.Tensor  # It has the box's shape.
    is_first: bool  # No earlier pending copy can overlap it, so it may land at any time.


class Extent(NamedTuple):
    """The addresses from a tensor's first element to its last."""

    device: torch.device
    start: int
    end: int


def extent_of(tensor: torch.Tensor, of_storage: bool = False) -> Extent:
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    if of_storage or not tensor.numel():
        return Extent(storage.device, start, start + storage.nbytes() * of_storage)
    first = int(tensor.storage_offset())
    last = first + sum(
        (n - 1) * each for n, each in zip(tensor.shape, tensor.stride(), strict=True)
    )
    size = tensor.element_size()
    return Extent(storage.device, start + first * size, start + (last + 1) * size)


class _Cluster(NamedTuple):
    """Copies whose extents overlap."""

    start: int
    end: int
    copies: list[Copy]


class Pending:
    def __init__(self) -> None:
        self._clusters: defaultdict[torch.device, list[_Cluster]] = defaultdict(list)

    def _find(self, extent: Extent) -> slice:
        clusters = self._clusters[extent.device]
        first = bisect_right(clusters, extent.start, key=lambda each: each.end)
        return slice(first, bisect_left(clusters, extent.end, first, key=lambda each: each.start))

    def add(self, extent: Extent, copies: Iterable[Copy]) -> None:
        """These come from one call, so they do not overlap each other."""
        clusters, place = self._clusters[extent.device], self._find(extent)
        if not (met := clusters[place]):
            clusters[place] = [_Cluster(extent.start, extent.end, list(copies))]
            return
        merged = met[0].copies
        merged += (copy for cluster in met[1:] for copy in cluster.copies)
        merged += (copy._replace(is_first=False) for copy in copies)
        start, end = min(extent.start, met[0].start), max(extent.end, met[-1].end)
        clusters[place] = [_Cluster(start, end, merged)]

    def take(self, extent: Extent) -> list[Copy]:
        """Remove those that may write there, with all that may overlap them."""
        if extent.start == extent.end:
            return []
        clusters, place = self._clusters[extent.device], self._find(extent)
        taken = _in_order(clusters[place])
        del clusters[place]
        return taken

    def take_all(self) -> list[Copy]:
        taken = _in_order(each for clusters in self._clusters.values() for each in clusters)
        self._clusters.clear()
        return taken


def _in_order(clusters: Iterable[_Cluster]) -> list[Copy]:
    return sorted((copy for each in clusters for copy in each.copies), key=lambda copy: copy.number)
