"""Which of PyTorch's tensors share their memory, as safetensors judges it."""

import math
from collections.abc import Collection, Iterable, Mapping

import torch


def storage_ptr(tensor: torch.Tensor) -> int:
    """Return the address of the tensor's storage, which is 0 if it has no memory."""
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return 0


def storage_size(tensor: torch.Tensor) -> int:
    """Return the bytes of the tensor's storage."""
    return tensor.untyped_storage().nbytes()


def end_address(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + ((last + 1) * tensor.element_size() if tensor.numel() else 0)


def fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() == storage_ptr(tensor) and tensor.nbytes == storage_size(tensor)


def _split(names: list[str], tensors: Mapping[str, torch.Tensor]) -> list[set[str]]:
    groups: list[set[str]] = []
    end = 0
    for name in sorted(names, key=lambda name: tensors[name].data_ptr()):
        if tensors[name].data_ptr() >= end:
            groups.append(set())
        groups[-1].add(name)
        end = max(end, end_address(tensors[name]))
    return groups


def overlapping(state_dict: Mapping[str, torch.Tensor]) -> list[set[str]]:
    """Group the names whose tensors overlap in one storage. Those with no memory are left out."""
    names_by_storage: dict[object, list[str]] = {}
    for name, tensor in state_dict.items():
        storage = storage_ptr(tensor), storage_size(tensor)
        if all(storage):
            names_by_storage.setdefault((tensor.device, *storage), []).append(name)
    groups = []
    for names in names_by_storage.values():
        groups += _split(names, state_dict) if len(names) > 1 else [set(names)]
    return groups


def aliases(
    state_dict: Mapping[str, torch.Tensor],
    *,
    preferred_names: Iterable[str] | None = None,
    discard_names: Iterable[str] | None = None,
) -> dict[str, list[str]]:
    """Map the name to keep of each group that overlaps to the names that it covers."""
    preferred, discarded = set(preferred_names or ()), set(discard_names or ())
    covered = {}
    for group in overlapping(state_dict):
        whole = [name for name in group if fills_storage(state_dict[name])]
        if not whole:
            raise RuntimeError(
                f"None of {sorted(group)} covers the whole storage that they lie in, so there is "
                "none to keep for the others. Clone them, or use tensorlift.save."
            )
        kept = min(whole, key=lambda name: (name not in preferred, name in discarded, name))
        if len(group) > 1:
            covered[kept] = sorted(group - {kept})
    return covered


def _covers(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    start, end = tensor.data_ptr(), end_address(tensor)
    if end - start == tensor.nbytes:
        return start <= other.data_ptr() and end_address(other) <= end
    ours, theirs = ((t.data_ptr(), t.dtype, t.shape, t.stride()) for t in (tensor, other))
    return ours == theirs


def _are_disjoint(tensors: list[torch.Tensor]) -> bool:
    """Views may interleave, as the columns of a matrix do, so this marks their elements."""
    unit = math.gcd(*(tensor.element_size() for tensor in tensors))
    start = min(tensor.data_ptr() for tensor in tensors)
    size = (max(map(end_address, tensors)) - start) // unit
    taken = torch.zeros(size, dtype=torch.bool, device="cpu")
    for tensor in tensors:
        width = tensor.element_size() // unit
        strides = [*(width * stride for stride in tensor.stride()), 1]
        own = taken.as_strided([*tensor.shape, width], strides, (tensor.data_ptr() - start) // unit)
        if own.any():
            return False
        own.fill_(True)
    return True


def covered_names(
    state_dict: Mapping[str, torch.Tensor], preferred: Collection[str] = ()
) -> dict[str, str]:
    """Map each name that needs no saving to the one that holds its elements.

    Unlike `aliases`, it does not ask that the one which is kept fills its storage.
    """
    covered = {}
    for group in (group for group in overlapping(state_dict) if len(group) > 1):
        extents = {
            name: end_address(state_dict[name]) - state_dict[name].data_ptr() for name in group
        }
        kept: dict[str, torch.Tensor] = {}
        for name in sorted(
            group, key=lambda n: (-extents[n], -state_dict[n].nbytes, n not in preferred, n)
        ):
            cover = next((each for each in kept if _covers(kept[each], state_dict[name])), None)
            if cover is None:
                kept[name] = state_dict[name]
            else:
                covered[name] = cover
        if len(kept) > 1 and not _are_disjoint(list(kept.values())):
            raise RuntimeError(
                f"The tensors {sorted(kept)} overlap, and none covers the others, so there is "
                "none to keep for them all. Clone them, or use tensorlift.save."
            )
    return covered
