"""How kernels enter TVM's tensor expressions, and the schedule for what surrounds them.

A kernel with an epilogue enters as a mere stand-in, which is inlined into what follows it. The
schedule puts the real call in a pragma on that stage, and a lowering pass swaps it for the loops.
"""

import math
from collections.abc import Sequence
from typing import Any

from tvm import te, tir

from nnvm_compat.backends.relay.relay_walk import key
from nnvm_compat.kernels.language import FAILURE
from nnvm_compat.kernels.layers.channelwise import Depthwise
from nnvm_compat.kernels.layers.expansion import Expansion
from nnvm_compat.kernels.layers.kernel import CpuKernel
from nnvm_compat.kernels.layers.moves import Elementwise
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.link import formulas
from nnvm_compat.kernels.link.entries import EntryPoint
from nnvm_compat.kernels.link.formulas import FusedOperators, extents, is_inlinable
from nnvm_compat.kernels.link.layer_calls import ENTRY, STAND_IN, FusedLayer
from nnvm_compat.kernels.link.planning import WORTH_A_KERNEL
from nnvm_compat.kernels.routines.formula import FLOAT, sums_of

_PRAGMA = f"pragma_{STAND_IN}"
_WIDEST_VECTOR = 32
_WORTH_THREADS = 2**14  # elements
_COSTLY = {"tir.exp": 8, "tir.sigmoid": 8, "tir.tanh": 12}  # against a copy

_kernels: dict[str, CpuKernel] = {}  # by the tags of their stand-ins


def _checked(call: Any) -> Any:
    """A statement that makes the call and asserts its status.

    The call is outside the assertion, which a setting of TVM's can remove.
    """
    status = tir.Var("status", "int32")
    check = tir.AssertStmt(tir.EQ(status, 0), tir.StringImm(FAILURE), tir.Evaluate(0))
    return tir.LetStmt(status, call, check)


def stand_in(kernel: CpuKernel, inputs: Sequence[Any], dtype: str = FLOAT) -> Any:
    """The kernel's result, for an operator that chooses the schedule of its fused group."""
    tag = f"{STAND_IN} {kernel!r}"
    _kernels[tag] = kernel
    # TE computes only as much of an input as is read, so this reads both of its ends.
    corners = [tensor[(0,) * len(tensor.shape)] for tensor in inputs]
    corners += [tensor[tuple(extent - 1 for extent in extents(tensor))] for tensor in inputs]
    value = tir.call_pure_extern(dtype, STAND_IN, *corners)
    return te.compute(kernel.shape, lambda *_: value, name="kernel", tag=tag)


def external(kernel: CpuKernel, inputs: Sequence[Any]) -> Any:
    """The kernel's result under any schedule. It has no epilogue, and its inputs are in memory."""

    def call(sources: Sequence[Any], results: Sequence[Any]) -> Any:
        addresses = [buffer.access_ptr("rw") for buffer in (*sources, *results)]
        return _checked(
            tir.call_extern("int32", FusedLayer(kernel, len(inputs)).name(), *addresses)
        )

    return te.extern([kernel.shape], list(inputs), call, name="kernel", dtype="float32")


def schedule(_attrs: object, outs: Sequence[Any], _target: object) -> Any:
    """The schedule of a fused group: a call for each kernel, and plain loops for the rest."""
    ends = [out.op for out in outs]
    operations = [stage.op for stage in te.create_schedule(ends).stages]
    calls: dict[Any, Any] = {}  # by the stage that each takes the place of
    stored = set(ends)
    for op in operations:
        if not is_inlinable(op):
            stored.update(tensor.op for tensor in op.input_tensors)
    for op, (kernel, inputs) in _layers(operations).items():
        found = formulas.read(outs[0], op.output(0), kernel.channels_last)
        unfused = FusedOperators(sums_of(op.output(0).dtype), [])
        holder, fused = (ends[0], found) if found and len(ends) == 1 else (op, unfused)
        calls[holder] = _call(kernel, inputs, holder, fused)
        stored.update(tensor.op for tensor in inputs)
    if not calls and len(ends) == 1 and (call := _elementwise(outs[0], operations)) is not None:
        calls[ends[0]] = call
    # A kernel writes all of its result. TE would allocate only what is read, except for an end.
    made = te.create_schedule(list(dict.fromkeys([*ends, *calls])))
    for op in filter(is_inlinable, operations):
        if op in calls:
            made[op].pragma(op.axis[0], STAND_IN, calls[op])
        elif op in stored:
            _schedule_loops(made[op], operations)
        else:
            made[op].compute_inline()
    return made


def _layers(operations: Sequence[Any]) -> dict[Any, tuple[CpuKernel, list[Any]]]:
    """The kernel of each stand-in, with its inputs. Two that `pairing` joined become one."""
    layers = {}
    for op in (op for op in operations if op.tag in _kernels):
        corners = op.body[0].args[1:]
        layers[op] = _kernels[op.tag], [load.producer for load in corners[: len(corners) // 2]]
    match [*layers.items()]:
        case [
            (first, (PlanarConvolution() as pointwise, inputs)),
            (op, (Depthwise() as last, own)),
        ]:
            if between := formulas.read(own[0], first.output(0), channels_last=False):
                kernel = Expansion(pointwise, between.formula, last)
                return {op: (kernel, [*inputs, own[1], *between.tensors])}
    return layers


def _call(kernel: CpuKernel, inputs: list[Any], holder: Any, fused: FusedOperators) -> Any:
    name = FusedLayer(kernel, len(inputs), fused.formula, len(fused.tensors)).name()
    tensors = [*inputs, holder.output(0), *fused.tensors]
    starts = [tir.ProducerLoad(tensor, [0] * len(tensor.shape)) for tensor in tensors]
    return tir.call_extern("int32", name, *map(tir.address_of, starts))


def _elementwise(result: Any, operations: Sequence[Any]) -> Any:
    """A call that computes the whole group as an epilogue, where there is one."""
    shape = extents(result)
    if len(shape) < 2 or math.prod(shape) < WORTH_A_KERNEL or not is_inlinable(result.op):
        return None
    inputs = [op.output(0) for op in operations if isinstance(op, te.PlaceholderOp)]
    source = next((x for x in inputs if extents(x) == shape and x.dtype == "float32"), None)
    if source is None:
        return None
    for channels_last in (False, True):
        found = formulas.read(result, source, channels_last)
        length = shape[-1] if channels_last else math.prod(shape[2:])
        if found and length >= 4:
            return _call(Elementwise(shape, channels_last), [source], result.op, found)
    return None


def _schedule_loops(stage: Any, group: Sequence[Any]) -> None:
    shape = extents(stage.op.output(0))
    if not shape or min(shape) < 1:
        return
    *outer, row = stage.op.axis
    width = next(n for n in range(min(_WIDEST_VECTOR, shape[-1]), 0, -1) if shape[-1] % n == 0)
    if shape[-1] % 16 == 0 or width < 4 <= shape[-1] // 8:
        width = 16
    part, lane = stage.split(row, width)
    stage.vectorize(lane)
    calls = [op.body[0] for op in group if is_inlinable(op) and isinstance(op.body[0], tir.Call)]
    cost = 1 + sum(_COSTLY.get(str(call.op.name), 0) for call in calls)
    if math.prod(shape) * cost >= _WORTH_THREADS:
        # The fewest axes that give every thread a share, as each that is fused costs a division.
        count = next((n for n in range(1, len(shape)) if math.prod(shape[:n]) >= 16), len(shape))
        stage.parallel(stage.fuse(*[*outer, part][:count]))


def calling_layers(leaves_entries: bool) -> Any:
    """The lowering pass, for phase 0, that replaces each stand-in's loops with its call.

    If it `leaves_entries`, a function that only calls a layer gives way to an `EntryPoint`.
    """

    def replace(node: Any) -> Any:
        return _checked(node.value) if node.attr_key == _PRAGMA else None

    def transform(function: Any, _module: object, _context: object) -> Any:
        if leaves_entries and (entry := _as_entry(function)):
            empty = tir.PrimFunc([], tir.Evaluate(0), attrs=function.attrs)
            return empty.with_attr(ENTRY, entry.to_text())
        body = tir.stmt_functor.ir_transform(function.body, replace, None, ["tir.AttrStmt"])
        return function.with_body(body)

    return tir.transform.prim_func_pass(transform, opt_level=0)


def _as_entry(function: Any) -> EntryPoint | None:
    body = function.body
    bound = {}  # an external call has buffers of its own, which stand for the function's
    while isinstance(body, tir.AttrStmt | tir.BufferRealize):
        attribute = body.attr_key if isinstance(body, tir.AttrStmt) else ""
        if attribute == _PRAGMA:
            break
        if attribute == "buffer_bind_scope":
            own, real = body.node
            bound[own.data] = real
        body = body.body
    call = body.value if isinstance(body, tir.AttrStmt | tir.LetStmt) else None
    if not isinstance(call, tir.Call) or call.op.name != "tir.call_extern":
        return None
    name, *addresses = call.args
    if not name.value.startswith(STAND_IN):
        return None
    by_param = function.buffer_map
    buffers = [by_param[param] for param in function.params]
    passed = [bound[x.args[1]] if bound else x.args[0].buffer for x in addresses]
    positions = {key(buffer): position for position, buffer in enumerate(buffers)}
    if any(buffer.dtype != FLOAT for buffer in buffers):
        return None
    shapes = [[*extents(buffer)] for buffer in buffers]
    return EntryPoint(name.value, shapes, [positions[key(buffer)] for buffer in passed])
