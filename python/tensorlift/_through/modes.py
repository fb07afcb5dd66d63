"""Seeing what a function does with tensors, and having the trace prepare for each call.

A function mode sees each call from Python. Unless that is known to need no values, or to go wholly
through PyTorch's dispatcher, its tensors are made real first. A dispatch mode then sees the
operators, from TorchScript and C++ too. It lets views pass, and defers copies.

Modes belong to one thread. Another shows itself when the function starts it or submits work to it,
or when it uses a placeholder, which has a class of its own until it is read. From then on, nothing
is deferred.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._frameworks.pytorch import is_wrapper, tensors_in
from .trace import Trace

_DESCRIBING = frozenset(
    """__hash__ __len__ dim element_size get_device is_complex is_conj is_contiguous
    is_floating_point is_inference is_neg is_pinned is_signed ndimension nelement numel
    requires_grad_ size storage_offset stride
    device dtype is_cpu is_cuda is_meta ndim requires_grad shape""".split()  # noqa: SIM905
)
_VIEWS = frozenset(
    """T chunk data detach narrow permute select split squeeze t transpose unbind unsqueeze
    view""".split()  # noqa: SIM905
)
# These may give a view of their first argument, or a new tensor that is like it.
_DISPATCHED = _VIEWS | frozenset(
    """__getitem__ __setitem__ __get__ as_strided bfloat16 contiguous copy_ cpu diagonal double
    empty_like expand expand_as flatten float full_like half moveaxis movedim new_empty new_full
    new_ones new_zeros ones_like reshape reshape_as split_with_sizes swapaxes swapdims to type_as
    unflatten view_as zeros_like""".split()  # noqa: SIM905
)
_WITHOUT_VALUES = frozenset(
    """_has_compatible_shallow_copy_type empty_like full_like is_pinned new_empty new_full new_ones
    new_zeros ones_like zeros_like""".split()  # noqa: SIM905
)
# These reach, or may move, all of a tensor's storage.
_OF_STORAGE = frozenset(
    """__array__ __cuda_array_interface__ __deepcopy__ __dlpack__ __reduce_ex__ _typed_storage
    as_strided_ as_strided_copy as_strided_scatter const_data_ptr data_ptr numpy resize_ resize_as_
    set_ share_memory_ storage untyped_storage""".split()  # noqa: SIM905
)
# Where the tensors are that the dispatch mode is left to deal with.
_TRACED_ARGUMENTS = {"copy_": (0, 1), "__setitem__": (0, 2)}
_TRACED_ARGUMENTS |= dict.fromkeys(["expand_as", "reshape_as", "to", "type_as", "view_as"], (0, 1))
_OTHER_THREAD = "another thread"
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@functools.lru_cache(1024)
def _identify(function: Any) -> tuple[str, bool]:
    """Return its name, and whether it is PyTorch's: another library's may have the same name."""
    name: str = getattr(function, "__name__", "")
    if name == "__get__":
        owner = function.__self__
        if getter := getattr(owner, "fget", None):
            name = getter.__name__
        elif owner.__name__ in _DESCRIBING | _VIEWS:
            name = owner.__name__
    module = getattr(function, "__module__", None) or "torch"
    return name, module in ("torch", "torch._tensor", "torch.functional")


def _has_no_other_mode() -> bool:
    """The function mode is off its stack while it runs."""
    return (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()) == (0, 1)


class _Calls(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        (name, is_known), options, others = _identify(function), options or {}, arguments
        if is_known and name in _DESCRIBING:
            if arguments and type(arguments[0]) is self._trace.unread_class:
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*arguments, **options)
            return function(*arguments, **options)
        if is_known and name in _VIEWS and self._is_simple(arguments, options):
            return self._take_views(function, arguments, options)
        if is_known and name in _DISPATCHED:
            traced = _TRACED_ARGUMENTS.get(name, (0,))
            others = [
                each
                for at, each in enumerate(arguments)
                if at not in traced or not isinstance(each, torch.Tensor)
            ]
        if tensors := tensors_in((others, options)):
            self._trace.make_real(tensors, name, name in _OF_STORAGE or not is_known)
        return function(*arguments, **options)

    def _is_simple(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> bool:
        plain = torch.Tensor, torch.nn.Parameter, self._trace.unread_class
        if not arguments or type(arguments[0]) not in plain:
            return False
        return _has_no_other_mode() and not tensors_in((arguments[1:], options))

    def _take_views(
        self, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        """It spares two trips through Python, which add up over a hundred thousand tensors."""
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            result = function(*arguments, **options)
        for each in tensors_in(result):
            self._trace.adopt(each)
        return result


@functools.cache
def _is_composite(operator: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


class _Operators(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace = trace

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes a second.

    def __torch_dispatch__(
        self,
        operator: Any,
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        options, is_aten = options or {}, operator.namespace == "aten"
        name = operator.overloadpacket.__name__
        tensors = tensors_in((arguments, options))
        if any(map(is_wrapper, tensors)):
            return NotImplemented  # Its class comes back with the plain tensors in it.
        with torch._C.DisableTorchFunction():
            if is_aten and operator.is_view and _is_composite(operator):
                with self:  # Only inference mode shows these, and they may copy.
                    key = torch._C.DispatchKey.CompositeImplicitAutograd
                    return operator._op_dk(key, *arguments, **options)
            if is_aten and name == "copy_":
                if arguments[0].is_meta:
                    tensors = []
                elif len(tensors) == 2 and self._trace.defer(*tensors):
                    return arguments[0]
            if not (is_aten and (operator.is_view or name in _WITHOUT_VALUES)):
                self._trace.make_real(tensors, name, name in _OF_STORAGE or not is_aten)
            return operator(*arguments, **options)


class _Unread(torch.Tensor):
    """Each trace has a subclass of its own."""

    _trace: ClassVar[Trace]
    _thread: ClassVar[int]

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        if threading.get_ident() != cls._thread:
            cls._trace.stop_deferring(_OTHER_THREAD)
            cls._trace.make_real(tensors_in((arguments, options)), _OTHER_THREAD, False)
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **(options or {}))
        for tensor in tensors_in(result):
            cls._trace.adopt(tensor)
        return result

    def __setattr__(self, name: str, value: object) -> None:
        """`Parameter` only marks a tensor of a subclass, where it would convert a plain one."""
        if name != "_is_param":
            return super().__setattr__(name, value)
        self._trace.make_real([self], "Parameter", False)
        self.__class__ = sys._getframe(1).f_locals.get("cls", torch.nn.Parameter)
        return None


@contextmanager
def _watching(owner: type, name: str, trace: Trace) -> Iterator[None]:
    """Stop deferring if the function calls this method, which hands work to another thread."""
    original, threads = getattr(owner, name), {threading.get_ident()}

    @functools.wraps(original)
    def watched(*arguments: Any, **options: Any) -> Any:
        is_seen = threading.get_ident() in threads and torch._C._is_torch_function_enabled()
        if is_seen and type(arguments[0]).__module__ != "tqdm._monitor":  # That one draws bars.
            trace.stop_deferring(_OTHER_THREAD)
        return original(*arguments, **options)

    setattr(owner, name, watched)
    try:
        yield
    finally:
        threads.clear()
        if getattr(owner, name) is watched:  # Otherwise another wrapper calls it.
            setattr(owner, name, original)


def current_trace() -> Trace | None:
    return _current.get()


def create_trace() -> Trace:
    """It is for the calling thread."""
    unread: Any = type("UnreadTensor", (_Unread,), {"_thread": threading.get_ident()})
    unread._trace = trace = Trace(unread)
    return trace


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    if outer := _current.get():  # It would not see the copies of this one.
        outer.stop_deferring("a nested load")
    token = _current.set(trace)
    with (
        ExitStack() as stack,
        _watching(threading.Thread, "start", trace),
        _watching(ThreadPoolExecutor, "submit", trace),
        _Operators(trace),
        _Calls(trace),
    ):
        stack.callback(_current.reset, token)
        yield
