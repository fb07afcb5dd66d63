"""Which of PyTorch's tensors share their memory, as safetensors judges it."""

from collections.abc import Iterable, Mapping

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
    reach = 0
    for name in sorted(names, key=lambda name: tensors[name].data_ptr()):
        if tensors[name].data_ptr() >= reach:
            groups.append(set())
        groups[-1].add(name)
        reach = max(reach, end_address(tensors[name]))
    return groups


def overlapping(state_dict: Mapping[str, torch.Tensor]) -> list[set[str]]:
    """Group the names whose tensors overlap in one storage. Those with no memory are left out."""
    tenants: dict[object, list[str]] = {}
    for name, tensor in state_dict.items():
        place = storage_ptr(tensor), storage_size(tensor)
        if all(place):
            tenants.setdefault((tensor.device, *place), []).append(name)
    groups = []
    for names in tenants.values():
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
