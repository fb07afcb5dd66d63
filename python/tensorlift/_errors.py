"""One exception class, which is also whatever else a caller would try to catch."""

import contextlib
import copyreg
import errno
import functools
import importlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

# While safetensors is patched, this holds its own SafetensorError.
safetensors_classes: list[type[Exception]] = []


class SafetensorError(Exception):
    """A file, a tensor or a request is wrong, or the system failed.

    Where a built-in class fits too, such as OSError, the error is an instance of both.
    """

    __module__ = "tensorlift"


class DamagedError(SafetensorError):
    """Stored bytes do not match their checksums or hashes."""

    __module__ = "tensorlift"
    damaged: Mapping[str, str] = MappingProxyType({})
    """A message for each damaged tensor. Only `verify` reads on to find them all, and fills it."""


class _GeneratedType(type):
    """The type of the classes that are made on demand, which pickle cannot find by their names."""


@functools.cache
def _class_with(*others: Any) -> type[Exception]:
    def reduce(self: Exception) -> tuple[Any, ...]:
        made_from = type(self), self.args, getattr(self, "errno", None)
        return _create, made_from, self.__dict__ or None

    if others in ((), (DamagedError,)):
        return DamagedError if others else SafetensorError
    members = {"__module__": "tensorlift", "__reduce__": reduce, "_others": others}
    return _GeneratedType("SafetensorError", (*others, SafetensorError), members)  # type: ignore[return-value]


def _reduce_class(kind: _GeneratedType) -> str | tuple[Any, ...]:
    """The class of safetensors is left out: before 0.8 it cannot be pickled itself."""
    others = vars(kind).get("_others")
    if others is None:  # A caller's subclass.
        return kind.__qualname__
    built_in = tuple(each for each in others if each.__module__ in ("builtins", "tensorlift"))
    return _find_class, (built_in, built_in != others)


def _find_class(built_in: tuple[type, ...], has_safetensors: bool) -> type[Exception]:
    if has_safetensors:
        with contextlib.suppress(ImportError, AttributeError):
            return _class_with(*built_in, importlib.import_module("safetensors").SafetensorError)
    return _class_with(*built_in)


copyreg.pickle(_GeneratedType, _reduce_class)


def _create(kind: type[Exception], args: tuple[Any, ...], code: int | None) -> Exception:
    made = kind(*args)
    if isinstance(made, OSError):
        made.errno = code
    return made


def error(message: str, *also: type[Exception], code: int | None = None) -> Exception:
    others: tuple[Any, ...] = (*also, *safetensors_classes)
    return _create(_class_with(*others), (message,), code)


def from_library(kind: str, code: int, message: str) -> Exception:
    """The extension calls this to raise a tl_error, with the name of its status."""
    if kind == "memory":
        return error(message, MemoryError)
    if kind in ("changed", "format", "conflict"):
        made = error(message, type(OSError(code, "")), code=code) if code else error(message)
        vars(made)["_kind"] = kind
        return made
    if kind == "damaged":
        return error(message, DamagedError)
    if code:
        return error(message, type(OSError(code, "")), code=code)
    builtins = {"argument": ValueError, "index": IndexError, "unsupported": NotImplementedError}
    return error(message, builtins[kind]) if kind in builtins else error(message)


def is_change(failure: Exception) -> bool:
    """Whether a file was replaced or modified while it was being read."""
    return vars(failure).get("_kind") == "changed"


def malformed(message: str) -> Exception:
    return from_library("format", 0, message)


def wrong_base(message: str) -> Exception:
    return from_library("conflict", 0, message)


def is_wrong_base(failure: Exception | None) -> bool:
    return getattr(failure, "_kind", None) == "conflict"


def no_state(message: str) -> Exception:
    made = error(message, ValueError)
    vars(made)["_kind"] = "no state"
    return made


def is_no_state(failure: Exception | None) -> bool:
    return getattr(failure, "_kind", None) == "no state"


def is_damage(failure: Exception | None) -> bool:
    """Whether stored files are bad or gone. A network that is down says nothing of that."""
    if isinstance(failure, DamagedError | FileNotFoundError):
        return True
    is_unreadable = getattr(failure, "errno", None) == errno.EIO
    return is_unreadable or getattr(failure, "_kind", None) in ("format", "changed")


def not_found(message: str) -> FileNotFoundError:
    """A model that is missing is not damaged, so this is no SafetensorError."""
    made = FileNotFoundError(message)
    made.errno = vars(made)["errno"] = errno.ENOENT  # Only the second survives pickling.
    return made
