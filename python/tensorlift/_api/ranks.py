"""Running a call's steps with or without a group."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._distributed.communicator import Communicator


def sharing_errors(group: Any) -> "AbstractContextManager[Communicator | None]":
    if group is None:
        return nullcontext()
    from .._distributed.communicator import Communicator

    return Communicator(group).sharing_errors()
