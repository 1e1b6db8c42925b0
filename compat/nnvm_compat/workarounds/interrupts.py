"""Wraps the handler of SIGINT while TVM compiles, so that Ctrl-C is a KeyboardInterrupt.

TVM calls back into Python all the time. A KeyboardInterrupt raised there, or in a finaliser, is
printed and dropped, and TVM goes on with a value that was never returned.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

# An error inside one of these is dropped, or leaves some state half changed.
_CLEANING_UP = ("__del__", "__enter__", "__exit__", "_ctypes_free_resource")
_CALLBACK = "cfun"  # the function of TVM's through which C++ calls Python

_pending: list[BaseException] = []  # what the handler raised; always empty outside `delivered`
_is_wrapped = False


class _Carrier(Exception):
    """Stands in for the interrupt on the way out, as TVM passes on only an `Exception`."""


def check() -> None:
    """Stop the calling thread's work if Ctrl-C has been pressed."""
    if _pending:
        raise _Carrier("the main thread was interrupted")


def is_watched() -> bool:
    """Whether the calling thread is the one that Ctrl-C reaches, inside `delivered`."""
    return _is_wrapped and threading.current_thread() is threading.main_thread()


def _can_raise_in(frame: FrameType | None) -> bool:
    innermost = frame
    while frame is not None:
        name = frame.f_code.co_name
        if name in _CLEANING_UP:
            return False
        if name == _CALLBACK:  # it catches errors only until it has a result
            return frame is not innermost and not {"rv", "err"} & frame.f_locals.keys()
        frame = frame.f_back
    return True


def _raise_at_next_call(frame: FrameType, event: str, _: object) -> None:
    if event == "call" and _can_raise_in(frame):
        check()


@contextlib.contextmanager
def delivered() -> Iterator[None]:
    """Whatever the handler of SIGINT raises inside this block comes out of it, and soon."""
    global _is_wrapped
    usual = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if _is_wrapped or not is_main:
        yield
        return
    profiler = sys.getprofile()
    report_dropped = sys.unraisablehook

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            assert callable(usual)
            usual(number, frame)
        except BaseException as error:
            _pending.append(error)
        if _pending and _is_wrapped:
            if _can_raise_in(frame):
                check()
            sys.setprofile(_raise_at_next_call)

    def recover(dropped: "sys.UnraisableHookArgs") -> None:
        """For a callback that itself raises KeyboardInterrupt or SystemExit."""
        error = dropped.exc_value
        if isinstance(error, KeyboardInterrupt | SystemExit):
            _pending.append(error)
        elif not isinstance(error, _Carrier):
            report_dropped(dropped)

    if callable(usual):  # a background job ignores the signal
        signal.signal(signal.SIGINT, handle)
    sys.unraisablehook = recover
    try:
        _is_wrapped = True
        yield
    finally:
        _is_wrapped = False
        sys.unraisablehook = report_dropped
        if callable(usual):
            signal.signal(signal.SIGINT, usual)
        if _pending:
            sys.setprofile(profiler if callable(profiler) else None)
            interrupt = _pending[0]
            _pending.clear()
            raise interrupt.with_traceback(None) from None
