"""Keeps TVM's reports off the terminal, and cuts its errors down to the cause."""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Iterator

from nnvm_compat.errors import NNVMError
from nnvm_compat.toolchain import autotvm, tvm

_LOGGERS = ("autotvm", "strategy", "te_compiler", "topi", "conv2d_winograd")
_HUB_VARIABLE = "TOPHUB_LOCATION"  # Arm and GPU schedules download their defaults from there
_CHECK_PREFIX = re.compile(r"^(\w*Error: )?(Check failed: .*?(is false|\))\s*: )?")

_lock = threading.RLock()  # the renderer and autotvm's state are process-wide
_depth = 0
_reports: list[str] = []


def _record(context: object) -> None:
    _reports.extend(str(report.message) for report in context.diagnostics)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    levels, silent = [logger.level for logger in loggers], autotvm.GLOBAL_SCOPE.silent
    tvm.ir.diagnostics.override_renderer(_record)
    autotvm.GLOBAL_SCOPE.silent = True
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    hub = os.environ.get(_HUB_VARIABLE)
    os.environ[_HUB_VARIABLE] = "NONE"
    try:
        yield
    finally:
        del os.environ[_HUB_VARIABLE]
        os.environ.update({} if hub is None else {_HUB_VARIABLE: hub})
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        autotvm.GLOBAL_SCOPE.silent = silent
        tvm.ir.diagnostics.override_renderer(None)


class RelayError(NNVMError):
    """A failure inside Relay, which does not know the node at fault."""


@contextlib.contextmanager
def quiet_relay() -> Iterator[None]:
    """One thread at a time calls TVM, in silence; any failure becomes an NNVMError."""
    global _depth
    with _lock, contextlib.nullcontext() if _depth else _silenced():
        _depth += 1
        _reports.clear()
        try:
            yield
        except (NNVMError, MemoryError):
            raise
        except Exception as error:
            text = _reports[0] if _reports else str(error)
            raise RelayError(f"Relay refused it: {_cause(text) or type(error).__name__}") from None
        finally:
            _depth -= 1


def _cause(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip(" -")]
    # TVM puts its own stack first, and the cause on the last line that starts with an error's name.
    named = [line for line in lines if re.match(r"\w*Error: |Check failed", line)]
    return _CHECK_PREFIX.sub("", (named or lines or [""])[-1])[:400]
