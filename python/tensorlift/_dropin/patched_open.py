"""The `safe_open` of the patch: ours, with that of safetensors behind it for what ours lacks."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from .._errors import error
from .fallback import fall_back, is_supported
from .safe_open import PySafeSlice, safe_open


def _status(path: Any) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


class _Original:
    """A handle of safetensors on the same file, which is opened only when it is needed."""

    def __init__(self, open_path: Callable[[Any], Any], path: Any) -> None:
        self._open_path, self._path, self._status = open_path, path, _status(path)
        self._handle: Any = None

    def _is_same_file(self, path: Any) -> bool:
        status = _status(path)
        return bool(status and self._status and os.path.samestat(status, self._status))

    def _find_file(self) -> Any:
        """A file that was replaced or removed is still open under a descriptor of ours."""
        if self._status is None or self._is_same_file(self._path):
            return self._path
        with contextlib.suppress(OSError):
            for entry in list(os.scandir("/proc/self/fd")):
                if self._is_same_file(entry.path):
                    return entry.path
        raise error(f"{os.fsdecode(self._path)}: the file was replaced since it was opened")

    def handle(self) -> Any:
        if (handle := self._handle) is None:
            handle = self._handle = self._open_path(self._find_file())
        return handle

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.__exit__(None, None, None)


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(self._theirs(), name)(*arguments, **options)

    return method


def _with_fallback(ours: Callable[..., Any]) -> Any:
    theirs = _forwarded(ours.__name__)

    @functools.wraps(ours)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return ours(self, *arguments, **options)
        except TypeError as failure:
            return fall_back(failure, lambda: theirs(self, *arguments, **options))

    return method


def _attribute(patched: Any, name: str, is_declared: bool = False) -> Any:
    """`hasattr` must not fail just because safetensors cannot open a URL or a folder."""
    if name not in ("_file", "_name", "_original"):
        with contextlib.nullcontext() if is_declared else contextlib.suppress(Exception):
            return getattr(patched._theirs(), name)
    raise AttributeError(f"{type(patched).__name__!r} object has no attribute {name!r}")


class PatchedSlice(PySafeSlice):
    __slots__ = ("_original",)
    _original: _Original

    get_shape = _with_fallback(PySafeSlice.get_shape)
    get_dtype = _with_fallback(PySafeSlice.get_dtype)
    __getitem__ = _with_fallback(PySafeSlice.__getitem__)

    def _theirs(self) -> Any:
        return self._original.handle().get_slice(self._name)

    def __getattr__(self, name: str) -> Any:
        return _attribute(self, name)

    def __len__(self) -> int:
        """Python looks for this on the class, so `__getattr__` is not enough."""
        try:
            theirs = self._theirs()
        except Exception as failure:
            raise TypeError(f"a slice has no len(): {failure}") from None
        return len(theirs)

    def __bool__(self) -> bool:
        return True


class PatchedType(type):
    """Gives our class the members that only safetensors' has, such as another constructor."""

    _original_class: Any

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or name == "_original_class":
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        member = getattr(cls._original_class, name)
        if not callable(member) or isinstance(member, type):
            return member

        @functools.wraps(member)
        def call(*arguments: Any, **options: Any) -> Any:
            theirs = (each._theirs() if type(each) is cls else each for each in arguments)
            return member(*theirs, **options)

        return call

    def __instancecheck__(cls, instance: object) -> bool:
        is_theirs = "_original_class" in vars(cls) and type(instance) is cls._original_class
        return is_theirs or super().__instancecheck__(instance)


class PatchedHandle(safe_open):
    _original_class: ClassVar[Any]
    _fetches_urls: ClassVar[Callable[[], bool]]
    _original: _Original

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        theirs = cls._original_class
        self = super().__new__(cls)
        if not is_supported(safe_open.__init__, (self, *arguments), options, cls._fetches_urls()):
            return theirs(*arguments, **options)
        try:
            safe_open.__init__(self, *arguments, **options)
        except Exception as failure:
            return fall_back(failure, lambda: theirs(*arguments, **options))
        path, rest = (arguments[0], arguments[1:]) if arguments else (options.pop("filename"), ())
        self._original = _Original(lambda found: theirs(found, *rest, **options), path)
        return self

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """`__new__` opens the file, since only it can return a handle of safetensors instead."""

    def _theirs(self) -> Any:
        self._file.model()  # It raises once the handle is closed.
        return self._original.handle()

    def __getattr__(self, name: str) -> Any:
        return _attribute(self, name, hasattr(self._original_class, name))

    keys = _with_fallback(safe_open.keys)
    offset_keys = _with_fallback(safe_open.offset_keys)
    metadata = _with_fallback(safe_open.metadata)
    get_tensor = _with_fallback(safe_open.get_tensor)
    get_tensors = _with_fallback(safe_open.get_tensors)
    get_tensor_meta = _with_fallback(safe_open.get_tensor_meta)
    prefetch = _with_fallback(safe_open.prefetch)

    @_with_fallback
    def get_slice(self, name: str) -> PySafeSlice:
        made = PatchedSlice(self._file, name)
        made._original = self._original
        return made

    def __exit__(self, kind: object, value: object, traceback: object) -> None:
        super().__exit__(kind, value, traceback)
        self._original.close()


class _Absent:
    """Programs tell the version of safetensors by the methods that a handle has."""

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError


def members_for(original: Any, fetches_urls: Callable[[], bool]) -> dict[str, Any]:
    """Return what a subclass of `PatchedHandle` needs to stand in for this `safe_open`."""
    # Python looks for these on the class, so `__getattr__` is not enough.
    protocols = "len", "iter", "reversed", "contains", "getitem", "bool"
    members: dict[str, Any] = {
        name: _forwarded(name)
        for name in (f"__{each}__" for each in protocols)
        if hasattr(original, name)
    }
    newer = "get_tensor_meta", "prefetch"
    members |= {name: _Absent() for name in newer if not hasattr(original, name)}
    return members | {"_original_class": staticmethod(original), "_fetches_urls": fetches_urls}
