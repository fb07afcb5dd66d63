"""Which stored dtypes `load_into` converts to which.

Quantised weights are codes: their meaning depends on a scale or a packing that a conversion by
value knows nothing of. `copy_` converts them all the same, and gives a wrong model.
"""

import torch

from .. import _native
from .._core.read_job import ReadJob, Selection
from .._errors import error
from .._frameworks.torch_dtypes import CODES, DTYPES, layout_of
from .chunks import read_chunks


def _is_integer(code: str) -> bool:
    return code[0] in "IU" or code == "BOOL"


def _may_change_values(stored: str, own: str) -> bool:
    """Rounding, from one float to another, does not count."""
    if own == "BOOL" or (_is_integer(own) and not _is_integer(stored)):
        return True
    if _is_integer(own) and stored != "BOOL":
        theirs, ours = torch.iinfo(DTYPES[stored]), torch.iinfo(DTYPES[own])
        return theirs.min < ours.min or theirs.max > ours.max
    return own == "F8_E8M0" or (stored.startswith("F8") and own.startswith("F8"))


def _changes_values(job: ReadJob, selection: Selection, dtype: torch.dtype) -> bool:
    return not all(
        torch.allclose(each.to(dtype).double(), each.double(), rtol=0, atol=0, equal_nan=True)
        for each in read_chunks(job, selection, slice(None))
    )


def _reason_to_refuse(job: ReadJob, selection: Selection, dtype: torch.dtype) -> str | None:
    """Decide about a conversion between two different dtypes that a file can hold."""
    stored, own = selection.code, CODES[dtype]
    if job.opened.holds_codes(selection.name):
        return "it holds the codes of a quantised weight, as the tensors beside it tell"
    if "F4" in (stored, own):
        return "F4 elements are packed in pairs"
    if any(map(_is_integer, (stored, own))) and "F8" in (stored[:2], own[:2]):
        return "integers stand for 8-bit floats by their bits, not by their values"
    if stored in ("U8", "I8") and not _is_integer(own):
        return "8-bit integers are usually codes, which need their scale"
    if stored == "C64":
        return "the imaginary parts would be lost"
    if not _is_integer(stored) and _is_integer(own) and own not in ("BOOL", "I64"):
        return "floats would be truncated, not quantised"
    if _may_change_values(stored, own) and _changes_values(job, selection, dtype):
        return "some of its values do not fit"
    return None


def require_convertible(job: ReadJob, selection: Selection, dtype: torch.dtype) -> None:
    """A dtype that no file can hold, such as torch.qint8, is left to PyTorch."""
    if dtype not in CODES or CODES[dtype] == selection.code:
        return
    if not _native.dtype_cast(selection.code, "F32"):  # It can cast some that PyTorch lacks.
        layout_of(selection.name, selection.code, selection.shape)
    if reason := _reason_to_refuse(job, selection, dtype):
        raise error(
            f"{job.opened.path()}: tensor {selection.name!r} is {selection.code} in the model and "
            f"{CODES[dtype]} here, and is not converted: {reason}. Use tensorlift.load, and view "
            "or convert it yourself",
            RuntimeError,
        )
