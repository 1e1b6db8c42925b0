"""Relay's operator fusion, with its groups kept small enough to compile."""

from nnvm_compat.backends.relay import relay_walk
from nnvm_compat.backends.relay.relay_walk import Expr, key, op_name, pattern, post_order
from nnvm_compat.ops.registrations import OpPattern
from nnvm_compat.ops.traits import Trait
from nnvm_compat.ops.vocabulary import primitive
from nnvm_compat.toolchain import relay

# A fused group becomes one expression, in which every use of a value repeats all of its
# computation. Its size can double with each operator, so groups are cut at this many terms.
_MAX_TERMS = 48
_MENTIONS_OF_A_DIVISOR = 6
# A kernel's build time grows with the square of its inputs.
_MOST_JOINED = 64
_JOINED_A_STEP = 32


def fuse(function: Expr, enabled: bool) -> Expr:
    """The typed function, with every operator in a kernel: alone, unless fusion is `enabled`."""
    if enabled:
        function = relay_walk.with_body(function, _bound_groups(function.body))
    fused = relay_walk.run_passes(function, relay.transform.FuseOps(int(enabled)))
    return relay_walk.run_passes(relay_walk.with_body(fused, _tidy(fused.body, merge=enabled)))


def _bound_groups(body: Expr) -> Expr:
    terms: dict[int, int] = {}

    def visit(expr: Expr, parts: list[Expr]) -> Expr | None:
        inlined = sum(terms[key(part)] for part in relay_walk.operands(expr))
        name = op_name(expr)
        called = primitive(name or "")
        if Trait.FILLS in called.traits and called.tensors:
            terms[key(expr)] = 1
            return _fill(called.name, expr.checked_type, parts)
        if name == "concatenate" and len(relay_walk.operands(parts[0])) > _MOST_JOINED:
            terms[key(expr)] = 0
            return _joined_in_steps(relay_walk.operands(parts[0]), expr.attrs.axis)
        if name is not None:
            inlines = pattern(expr) <= OpPattern.INJECTIVE
            inlined = 1 + _mentions(expr) * inlined if inlines else 0
        cut = inlined > _MAX_TERMS and isinstance(expr.checked_type, relay.TensorType)
        terms[key(expr)] = 0 if cut else inlined
        return relay.annotation.stop_fusion(relay_walk.with_operands(expr, parts)) if cut else None

    return relay_walk.rewrite(body, visit)


def _mentions(call: Expr) -> int:
    """How often a call's expression repeats an operand, with strict arithmetic's checks."""
    called = primitive(op_name(call) or "")
    if Trait.ELEMENTWISE not in called.traits:
        return called.mentions
    types = [expr.checked_type.dtype for expr in (call.args[-1], call)]
    if called.guarded and "int" in types[0] and not isinstance(call.args[-1], relay.Constant):
        return _MENTIONS_OF_A_DIVISOR
    return 2 if types == ["float64", "float16"] else called.mentions


def _joined_in_steps(tensors: list[Expr], axis: int) -> Expr:
    while len(tensors) > 1:
        tensors = [
            relay.annotation.stop_fusion(
                relay.concatenate(tensors[first : first + _JOINED_A_STEP], axis)
            )
            for first in range(0, len(tensors), _JOINED_A_STEP)
        ]
    return tensors[0]


def _fill(name: str, result: Expr, parts: list[Expr]) -> Expr:
    """A fill of a stated shape, in place of one that takes its shape from a tensor.

    Fused with a convolution that it never reads, the second would break its schedule.
    """
    make = getattr(relay, name.removesuffix("_like"))
    return make(*parts[1:], shape=relay_walk.shape_of(result), dtype=result.dtype)


def kernel_calls(kernel: Expr) -> list[Expr]:
    return [expr for expr, _ in post_order(kernel.body) if op_name(expr)]


def _tidy(body: Expr, merge: bool) -> Expr:
    """The body with scalar arguments, and lone reshapes before reductions, moved into kernels.

    Relay would turn a scalar argument into a param, which the script never expected to set.
    """
    readers: dict[int, int] = {}
    for _, parts in post_order(body):
        for part in parts:
            readers[key(part)] = readers.get(key(part), 0) + 1

    def visit(call: Expr, args: list[Expr]) -> Expr | None:
        if not isinstance(call, relay.Call):
            return None
        kernel = call.op
        moved = {}
        kept = []
        reduces = merge and _has_pattern(kernel, OpPattern.COMM_REDUCE)
        for param, old, arg in zip(kernel.params, call.args, args, strict=True):
            is_scalar = isinstance(arg, relay.Constant) and not arg.data.shape
            if is_scalar and _has_pattern(kernel, OpPattern.OPAQUE):  # these need it in memory
                maker = relay.Function([], relay.copy(arg)).with_attr("Primitive", 1)
                kept.append((param, relay.Call(maker, [])))
            elif is_scalar:
                moved[key(param)] = arg
            elif reduces and readers[key(old)] == 1 and _is_reshape(arg):
                moved[key(param)] = arg.op.body
                kept += zip(arg.op.params, arg.args, strict=True)
            else:
                kept.append((param, arg))
        if not moved and [key(arg) for _, arg in kept] == [*map(key, args)]:
            return None
        if moved:
            inner = relay_walk.rewrite(kernel.body, lambda expr, _: moved.get(key(expr)))
            kernel = relay.Function([param for param, _ in kept], inner, attrs=kernel.attrs)
        return relay.Call(kernel, [arg for _, arg in kept])

    return relay_walk.rewrite(body, visit)


def _is_reshape(expr: Expr) -> bool:
    return isinstance(expr, relay.Call) and "relay.reshape_only" in expr.op.attrs


def _has_pattern(kernel: Expr, wanted: int) -> bool:
    return bool(op_name(kernel.body)) and pattern(kernel.body) == wanted
