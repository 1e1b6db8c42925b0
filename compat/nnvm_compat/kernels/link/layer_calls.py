"""A kernel with its epilogue, as a function that TVM's code calls and that `link` then supplies.

What Relay lowers is thus the same for every CPU.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from nnvm_compat.backends.relay.diagnostics import RelayError
from nnvm_compat.kernels.language import Floats, LLVMModule, Number, Vectors, emit, vector_of
from nnvm_compat.kernels.layers.kernel import CpuKernel
from nnvm_compat.kernels.link import entries
from nnvm_compat.kernels.link.entries import EntryPoint
from nnvm_compat.kernels.routines import exponentials
from nnvm_compat.kernels.routines.epilogue import Fused, epilogue_of
from nnvm_compat.kernels.routines.formula import FLOAT, Formula, sums_of

_DECLARED = re.compile(r"^declare .*@(nnvm_layer_\w+)\(.*\n", re.MULTILINE)
_VECTOR_FUNCTIONS = {"exp": exponentials.exp, "tanh": exponentials.tanh}
_VECTOR_CALL = re.compile(rf"@llvm\.({'|'.join(_VECTOR_FUNCTIONS)})\.v(\d+)f32\(")
_NAMED = re.compile(r"^(?:declare [^@]*)?@([\w.]+)", re.MULTILINE)

STAND_IN = "nnvm_layer"  # the function that a kernel's result calls until it is scheduled
ENTRY = "nnvm_entry"  # the attribute of a TIR function that has given way to an `EntryPoint`


class FusedLayer(NamedTuple):
    """A kernel with its formula, called with the inputs, the result and the formula's tensors."""

    kernel: CpuKernel
    inputs: int
    formula: Formula = sums_of(FLOAT)
    tensors: int = 0

    def name(self) -> str:
        """The name of its function, under which `link` will find it."""
        name = f"{STAND_IN}_{hashlib.sha256(repr(self).encode()).hexdigest()[:16]}"
        _by_name[name] = self
        return name


_by_name: dict[str, FusedLayer] = {}  # since TIR can carry only text


def kind_of(entry: EntryPoint) -> type[CpuKernel]:
    return type(_by_name[entry.layer].kernel)


def link(
    source: str, added: Mapping[str, EntryPoint], cpu: Vectors, is_system_library: bool
) -> str:
    """TVM's LLVM IR with more kernels, the layers that they all call, and functions on vectors."""
    if f"@{STAND_IN}(" in source:
        raise RelayError(
            "a kernel was fused under another operator's schedule; "
            "a pattern that was registered with Relay may be the cause"
        )
    names = dict.fromkeys([*_DECLARED.findall(source), *(entry.layer for entry in added.values())])
    functions = sorted({(name, int(lanes)) for name, lanes in _VECTOR_CALL.findall(source)})
    if not names and not functions:
        return source
    module = LLVMModule(cpu, links_runtime=is_system_library)
    for name in names:
        _define_layer(module, name)
    for name, entry in added.items():
        entries.define(module, name, entry)
    for name, lanes in functions:
        vector = vector_of("float", lanes)
        with module.defining(vector, f"nnvm.{name}{lanes}", [f"{vector} %x"]):
            emit(f"ret {_VECTOR_FUNCTIONS[name](Number('%x', 'float', lanes))}")
    source = re.sub(rf"^declare .*{_VECTOR_CALL.pattern}.*\n", "", source, flags=re.MULTILINE)
    source = _VECTOR_CALL.sub(r"@nnvm.\1\2(", _DECLARED.sub("", source))
    present = set(_NAMED.findall(source))
    declarations = [text for name, text in module.declarations.items() if name not in present]
    return "\n".join([source, *declarations, *module.definitions])


def _define_layer(module: LLVMModule, name: str) -> None:
    layer = _by_name[name]
    arguments = [Floats(f"%p{number}") for number in range(layer.inputs + 1 + layer.tensors)]
    with module.defining("i32", name, map(str, arguments)):
        fused = Fused(layer.formula, layer.kernel.channels_last)
        result, *tensors = arguments[layer.inputs :]
        layer.kernel.write(arguments[: layer.inputs], epilogue_of(fused, result, tensors))
        emit("ret i32 0")
