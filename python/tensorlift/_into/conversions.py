"""Which stored dtypes `load_into` converts to which, and what PyTorch's conversions lose.

Quantised weights are codes: their meaning depends on a scale or a packing that a conversion by
value knows nothing of. `copy_` converts them all the same, and gives a wrong model.
"""

import torch

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._core.warnings import warn
from .._errors import error
from .._frameworks.pytorch import has_own_copy, is_plain
from .._frameworks.torch_dtypes import CODES, DTYPES, layout_of
from .chunks import CHUNK, read_chunks

_BYTES = "U8", "I8"


def _is_integer(code: str) -> bool:
    return code[0] in "IU" or code == "BOOL"


def _may_change_values(stored: str, own: str) -> bool:
    """Rounding does not count, if it is to a wide float or from one to FP8."""
    if own == "BOOL" or stored == "C64" or (_is_integer(own) and not _is_integer(stored)):
        return True
    if _is_integer(own) and stored != "BOOL":
        theirs, ours = torch.iinfo(DTYPES[stored]), torch.iinfo(DTYPES[own])
        return theirs.min < ours.min or theirs.max > ours.max
    return own == "F8_E8M0" or (own[:2] == "F8" and (stored[:2] == "F8" or _is_integer(stored)))


def _is_exact(values: torch.Tensor, dtype: torch.dtype) -> bool:
    if values.is_complex():
        return not values.imag.any() and (dtype.is_floating_point or _is_exact(values.real, dtype))
    return torch.allclose(values.to(dtype).double(), values.double(), 0, 0, equal_nan=True)


def _reason_to_refuse(job: ReadJob, selection: Selection, own: str) -> str | None:
    stored = selection.code
    if not (_is_integer(stored) and _is_integer(own)) and job.opened.holds_codes(selection.name):
        return "it holds the codes of a quantised weight, as the tensors beside it tell"
    if "F4" in (stored, own):
        return "F4 elements are packed in pairs"
    if (stored in _BYTES or own in _BYTES) and "F8" in (stored[:2], own[:2]):
        return "bytes stand for 8-bit floats by their bits, not by their values"
    chunks = read_chunks(job, selection, slice(None)) if _may_change_values(stored, own) else ()
    if not all(_is_exact(each, DTYPES[own]) for each in chunks):
        return "some of its values do not fit"
    return None


def require_convertible(job: ReadJob, selection: Selection, dtype: torch.dtype) -> None:
    """A dtype that no file can hold, such as torch.qint8, is left to PyTorch."""
    name, stored, own = selection.name, selection.code, CODES.get(dtype)
    if own is None or own == stored:
        return
    if not _native.dtype_cast(stored, "F32"):  # It can cast some that PyTorch lacks.
        layout_of(name, stored, selection.shape)
    subject = f"{job.opened.path()}: tensor {name!r} is {stored} in the model and {own} here"
    if reason := _reason_to_refuse(job, selection, own):
        advice = "Use tensorlift.load, and view or convert it yourself"
        raise error(f"{subject}, and is not converted: {reason}. {advice}", RuntimeError)
    if stored in _BYTES and not _is_integer(own):
        warn(f"{subject}, and is converted by value, which is wrong if it holds quantised codes")


def _can_lose(source: torch.dtype, target: torch.dtype) -> bool:
    if source == target or source == torch.bool or not target.is_floating_point:
        return False
    ours = torch.finfo(target)
    if source.is_floating_point or source.is_complex:
        return torch.finfo(source).max > ours.max or torch.finfo(source).tiny < ours.tiny
    return torch.iinfo(source).max > ours.max


def warn_of_losses(
    opened: _native.Model, name: str, value: torch.Tensor, target: torch.Tensor
) -> None:
    """Warn as the library does, before a `copy_` that converts where the library could not."""
    dtype = target.dtype.to_real()
    if has_own_copy(target) or not (is_plain(value) and _can_lose(value.dtype, dtype)):
        return
    # Some FP8 dtypes have no infinity. What is too large becomes NaN, or their largest value.
    limits, is_scale, overflowed, zeroed = torch.finfo(dtype), opened.holds_scale(name), 0, 0
    for chunk in torch.split(value.detach().reshape(-1), CHUNK) if value.numel() else ():
        before = chunk if chunk.dtype == torch.float64 else chunk.real.float()
        if is_scale or not before.abs().max() <= limits.max:
            after = before.to(dtype).float()
            is_lost = ~after.isfinite() | (before.abs() > limits.max * (1 + limits.eps / 2))
            overflowed += int((is_lost & before.isfinite()).sum())
            zeroed += int(before.count_nonzero() - after.count_nonzero()) if is_scale else 0
    infinite = "infinite" if limits.bits > 8 else "infinite, NaN or clipped"
    for count, noun, result in (overflowed, "finite value", infinite), (zeroed, "scale", "zero"):
        if count:
            warn(
                f"{opened.path()}: the cast to {CODES[dtype]} makes {count} {noun}"
                f'{"s" * (count > 1)} {result}: {count} in "{name}"'
            )
