"""Functions that take their sizes as arguments, so that a library holds each only once."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from nnvm_compat.kernels.language import llvm_ir
from nnvm_compat.kernels.language.llvm_ir import Number, emit, index
from nnvm_compat.kernels.language.memory import Pointer
from nnvm_compat.kernels.language.vectors import Vectors

Argument: TypeAlias = "int | Number | Pointer | tuple[Argument, ...]"  # of a routine


@dataclass
class LLVMModule:
    """The LLVM module that is being written."""

    cpu: Vectors
    links_runtime: bool  # as a system library does. Others are given pointers into TVM's runtime
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    names: dict[Hashable, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def defining(
        self, result: str, name: str, parameters: Iterable[str], linkage: str = "internal"
    ) -> Iterator[None]:
        """A block whose instructions become the body of a new function."""
        body = llvm_ir.Body(self.declarations)
        outer_body = llvm_ir.current.set(body)
        outer_module = _module.set(self)
        try:
            yield
        finally:
            llvm_ir.current.reset(outer_body)
            _module.reset(outer_module)
        heading = f"define {linkage} {result} @{name}({', '.join(parameters)}) nounwind {{"
        self.definitions.append("\n".join([heading, *body.opening, *body.lines, "}"]))

    def once(self, key: Hashable, stem: str, define: Callable[[str], None]) -> str:
        """The name of the function for a key. The first request calls `define` to write it."""
        if key not in self.names:
            self.names[key] = f"nnvm.{stem.strip('_')}.{len(self.names)}"
            define(self.names[key])
        return f"@{self.names[key]}"


_module: contextvars.ContextVar[LLVMModule] = contextvars.ContextVar("module")


def module() -> LLVMModule:
    return _module.get()


def cpu() -> Vectors:
    return module().cpu


def flattened(values: Iterable[Argument]) -> list[Number | Pointer]:
    """The indices and pointers in the values, with tuples unpacked."""
    found: list[Number | Pointer] = []
    for value in values:
        if isinstance(value, tuple):
            found += flattened(value)
        else:
            found.append(value if isinstance(value, Number | Pointer) else index(int(value)))
    return found


@functools.cache
def annotations_of(owner: Hashable) -> dict[str, Any]:
    return typing.get_type_hints(owner)


def rebuilt(kind: Any, next_value: Callable[[str], str]) -> Any:
    """A value of an annotated type, read from its parts. It is the inverse of `flattened`."""
    if isinstance(kind, type) and issubclass(kind, tuple):
        return kind(*(rebuilt(part, next_value) for part in annotations_of(kind).values()))
    if isinstance(kind, type) and issubclass(kind, Pointer):
        return kind(next_value("ptr"))
    return Number(next_value(llvm_ir.INDEX))


class Callee(Pointer):
    """A pointer to a compiled routine."""

    def __call__(self, *arguments: Argument) -> None:
        emit(f"call void {self.text}({', '.join(map(str, flattened(arguments)))})")


class Routine:
    """A function of the library, written by the Python function that this decorates.

    Positional parameters are passed at run time. Each set of keywords is compiled separately.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self._write = write
        parameters = inspect.signature(write).parameters.values()
        self._passed: Sequence[str] = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]

    def variant(self, **fixed: Hashable) -> Callee:
        """The routine as compiled for these keywords."""
        fixed = (self._write.__kwdefaults__ or {}) | fixed

        def define(name: str) -> None:
            parameters: list[str] = []

            def parameter(kind: str) -> str:
                parameters.append(f"{kind} %p{len(parameters)}")
                return f"%p{len(parameters) - 1}"

            kinds = annotations_of(self._write)
            arguments = [rebuilt(kinds[key], parameter) for key in self._passed]
            with module().defining("void", name, parameters):
                self._write(*arguments, **fixed)
                emit("ret void")

        return Callee(module().once((self, *sorted(fixed.items())), self._write.__name__, define))

    def variant_if(self, is_needed: bool, **fixed: Hashable) -> Callee:
        """That variant, or a null pointer for a layer that never calls it."""
        return self.variant(**fixed) if is_needed else Callee("null")

    def __call__(self, *arguments: Argument) -> None:
        self.variant()(*arguments)
