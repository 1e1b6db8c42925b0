"""Spares Relay from typing a function twice.

Relay runs InferType after nearly every pass, whether or not that changed anything, and each run
takes half a millisecond for each convolution.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from nnvm_compat.backends.relay.relay_walk import Expr, key
from nnvm_compat.toolchain import tvm

_INFER_TYPE = "InferType"
_LABELLING = "LabelOps"  # it adds attributes that a deploy graph of ours drops, and types it again
_PLACING = "PlanDevicesCore"  # with one device, it copies expressions with their types
_LOWERING = "LowerTE"

_thread = threading.local()


@contextlib.contextmanager
def skipped(
    typed: Expr | None = None, has_one_device: bool = False, **settings: object
) -> Iterator[None]:
    """A `PassContext` in which InferType skips its own last result, which at first is `typed`.

    The settings that are not given stay as they are.
    """
    outer = tvm.transform.PassContext.current()
    inherited = {
        "opt_level": outer.opt_level,
        "required_pass": [*outer.required_pass],
        "disabled_pass": [*outer.disabled_pass],
        "config": dict(outer.config),
    }
    # TVM changes in place only what nothing else holds, so the same object is the same function.
    _thread.typed = [] if typed is None else [typed]
    _thread.has_one_device = has_one_device
    try:
        with tvm.transform.PassContext(**inherited | settings, instruments=[_instrument()]):
            yield
    finally:
        _thread.typed = []


@functools.cache
def _instrument() -> Any:
    @tvm.instrument.pass_instrument
    class SkipRetyping:
        def should_run(self, module: Any, info: Any) -> bool:
            name = info.name
            if name == _LOWERING:  # thousands of small passes follow, and each would call back
                context = tvm.transform.PassContext.current()
                _thread.retired = context.instruments  # TVM is still going through this array
                context.override_instruments([])
            if name != _INFER_TYPE:
                return bool(name != _LABELLING)
            return [*map(key, module.functions.values())] != [*map(key, _thread.typed)]

        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name == _INFER_TYPE or (info.name == _PLACING and _thread.has_one_device):
                _thread.typed = [*module.functions.values()]

    return SkipRetyping()
