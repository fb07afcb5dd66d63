"""One exception class, which is also whatever else a caller would try to catch."""

import errno
import functools
from typing import Any

# While safetensors is patched, its own SafetensorError.
foreign: list[type[Exception]] = []


class SafetensorError(Exception):
    """A file, a tensor or a request is wrong, or the system failed.

    Where a built-in class fits too, such as OSError, the error is an instance of both.
    """

    __module__ = "tensorlift"


@functools.cache
def _blend(*others: Any) -> type[Exception]:
    def reduce(self: Exception) -> tuple[Any, ...]:
        return _revive, (others, self.args, getattr(self, "errno", None)), self.__dict__ or None

    members = {"__module__": "tensorlift", "__reduce__": reduce}
    return type("SafetensorError", (*others, SafetensorError), members)


def _revive(others: tuple[Any, ...], args: tuple[Any, ...], code: int | None) -> Exception:
    made = _blend(*others)(*args) if others else SafetensorError(*args)
    if isinstance(made, OSError):
        made.errno = code
    return made


def error(message: str, *also: type[Exception], code: int | None = None) -> Exception:
    return _revive((*also, *foreign), (message,), code)


def from_library(kind: str, code: int, message: str) -> Exception:
    """The extension calls this to raise a tl_error."""
    if kind == "memory":
        return error(message, MemoryError)
    if code:
        return error(message, type(OSError(code, "")), code=code)
    builtins = {"argument": ValueError, "index": IndexError, "unsupported": NotImplementedError}
    return error(message, builtins[kind]) if kind else error(message)


def not_found(message: str) -> FileNotFoundError:
    """A model that is missing is not damaged, so this is no SafetensorError."""
    made = FileNotFoundError(message)
    made.errno = errno.ENOENT
    return made
