"""Old target strings and functions."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import tvm

from nnvm_compat import llvm_support
from nnvm_compat.formats.target_text import SYSTEM_LIB_KEY, modernise, with_vendor
from nnvm_compat.restore.old_calls import old_order
from nnvm_compat.workarounds import interrupts, parallel_codegen

_ARM_TRIPLE = re.compile(r"mtriple\W+((?:arm|aarch64)[\w.-]*)")
_MAY_BE_HARD_FLOAT = re.compile(r"hf\b|pynq")

target_name = property(lambda target: target.kind.name)
options = property(lambda target: [word for word in str(target).split() if word.startswith("-")])


def reading_old_text(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def __init__(self: Any, target: Any, host: Any = None) -> None:
        if isinstance(target, str):
            target, system_lib = modernise(target)
            if system_lib:
                options = dict(tvm.target.Target(target).export())
                target = options | {"keys": [*options["keys"], SYSTEM_LIB_KEY]}
        text = str(target)
        for triple in _ARM_TRIPLE.findall(text):  # TVM asks LLVM about these as it reads them
            llvm_support.check_triple(triple)
        host = tvm.target.Target(host) if isinstance(host, str) else host
        initialise(self, target, host)
        if _MAY_BE_HARD_FLOAT.search(text) and (changes := _for_hard_float(self)):
            initialise(self, dict(self.export()) | changes, host)

    return __init__


def _for_hard_float(target: Any) -> dict[str, str]:
    """Old TVM passed floats in registers by default. Today's does not, whatever the triple says."""
    triple = str(target.attrs.get("mtriple", ""))
    # PYNQ's Linux is hard-float, though TVM's triple for it does not say so.
    is_hard = triple.endswith("hf") or target.model == "pynq"
    if not (is_hard and target.kind.name == "llvm" and triple.startswith(("arm", "thumb"))):
        return {}
    changes = {} if "mfloat-abi" in target.attrs else {"mfloat-abi": "hard"}
    return changes if with_vendor(triple) == triple else changes | {"mtriple": with_vendor(triple)}


def checking_llvm(canonical: Callable[..., Any]) -> "staticmethod[..., Any]":
    """For the functions through which each of TVM's compilers takes its targets."""

    @functools.wraps(canonical)
    def checking(*args: object, **kwargs: object) -> Any:
        result = canonical(*args, **kwargs)
        # Either a list of targets, or a dict by target and a host.
        found = [*(result[0] or ()), result[1]] if isinstance(result, tuple) else result
        for target in found or ():
            if isinstance(target, tvm.target.Target):
                llvm_support.check(target)
        return result

    return staticmethod(checking)


def _is_options(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, str) and value.startswith("-"))


options_first = old_order("options", "options", _is_options)  # until TVM 0.5, there was no model


def create(target_str: Any) -> Any:
    return (
        target_str if isinstance(target_str, tvm.target.Target) else tvm.target.Target(target_str)
    )


def current_target(allow_none: bool = True) -> Any:
    return tvm.target.Target.current(allow_none)


def opengl(model: str = "unknown", options: object = None) -> Any:
    """TVM has dropped OpenGL, so this is an error except under `--device cpu`."""
    return tvm.target.Target("opengl")


def vta(model: str = "unknown", options: str | list[str] | None = None) -> Any:
    """The CPU, marked so that scripts and the `vta` package's kernels know it for VTA."""
    extra = options.split() if isinstance(options, str) else options or ()
    return tvm.target.Target(" ".join([f"llvm -device=vta -keys=vta,cpu -model={model}", *extra]))


def _wants_system_lib(target: Any) -> bool:
    if isinstance(target, tvm.target.Target):
        return SYSTEM_LIB_KEY in list(target.keys) or _wants_system_lib(target.host)
    return (
        isinstance(target, str) and SYSTEM_LIB_KEY in target and _wants_system_lib(create(target))
    )


def with_runtime(build: Callable[..., Any]) -> Callable[..., Any]:
    """`--system-lib` moved from the target to the `runtime` argument. Ctrl-C also works."""
    signature = inspect.signature(build)

    @functools.wraps(build)
    def building(*args: object, **kwargs: object) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        for target in (given.get("target") or current_target(), given.get("target_host")):
            if "runtime" not in given and _wants_system_lib(target):
                kwargs["runtime"] = tvm.relay.backend.Runtime("cpp", {"system-lib": True})
        parallel_codegen.install()
        with interrupts.delivered():
            return build(*args, **kwargs)

    return building
