"""Shortens the commonest calls into TVM, of which a build makes a thousand for each kernel.

This TVM has only its ctypes bindings, which test an argument against a dozen abstract classes, and
ask for an array's length with each item. Relay also looks for a tuning task in every operator.
"""

import contextlib
import contextvars
import ctypes
import functools
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nnvm_compat.workarounds import interrupts

_Packer = Callable[[Sequence[Any], list[Any]], tuple[Any, Any, int]]

_LONGEST_NAME = 64

_is_untuned = contextvars.ContextVar("is_untuned", default=False)


@functools.cache
def install() -> None:
    import tvm
    from tvm._ffi._ctypes import packed_func
    from tvm.runtime import _ffi_api

    def items(whole: Any) -> Iterator[Any]:
        return (_ffi_api.ArrayGetItem(whole, n) for n in range(len(whole)))

    if issubclass(tvm.runtime.PackedFunc, packed_func.PackedFuncBase):  # and not Cython's
        tvm.ir.Array.__iter__ = items
        packed_func._make_tvm_args = _packing_plain_arguments(packed_func)


def _packing_plain_arguments(bindings: Any) -> _Packer:
    general: _Packer = bindings._make_tvm_args
    an_object, codes = bindings.ObjectBase, bindings.ArgTypeCode

    def packed(args: Sequence[Any], kept: list[Any]) -> tuple[Any, Any, int]:
        values, kinds = [], []
        for arg in args:
            if isinstance(arg, an_object) and (handle := arg.handle):
                value, kind = handle.value, codes.OBJECT_HANDLE
            elif type(arg) is str and len(arg) <= _LONGEST_NAME:
                kept.append(_c_string(arg))
                value, kind = ctypes.addressof(kept[-1]), codes.STR
            elif type(arg) is int and abs(arg) < 2**63:
                value, kind = arg, codes.INT
            else:
                return general(args, kept)
            values.append(value)
            kinds.append(kind)
        return array("q", values).tobytes(), array("i", kinds).tobytes(), len(values)

    return packed


@functools.lru_cache(maxsize=1024)
def _c_string(text: str) -> Any:
    return ctypes.create_string_buffer(text.encode())


@contextlib.contextmanager
def untuned() -> Iterator[None]:
    """A block in which no tuning record can apply, so Relay takes each operator's first choice."""
    outer = _is_untuned.set(True)
    try:
        yield
    finally:
        _is_untuned.reset(outer)


def selecting(select: Callable[..., Any]) -> Callable[..., Any]:
    """The adapter of `select_implementation`, which is called once for each lowered operator."""

    @functools.wraps(select)
    def selected(*args: Any, **options: Any) -> Any:
        interrupts.check()
        if _is_untuned.get():
            return select(*args[:5], use_autotvm=False)
        return select(*args, **options)

    return selected
