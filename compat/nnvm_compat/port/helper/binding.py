"""Gives a Relay expression the shapes and types that NNVM scripts name only at build time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relay

from nnvm_compat.port.helper.typing_calls import _typed_call
from nnvm_compat.port.helper.walk import (
    Expr,
    _op_name,
    _operands,
    _outputs,
    _post_order,
    _shape,
    _type,
    input_names,
    input_variables,
)

# What expands each deferred call, from the binder and its typed operands.
_deferred: dict[str, Callable[..., Expr]] = {}


def _by_name(given: Any, names: Any = ()) -> dict[str, Any]:
    """From a dict by name or by variable, or from one value for every name."""
    if isinstance(given, Mapping):
        return {str(getattr(key, "name_hint", key)): value for key, value in given.items()}
    return {} if given is None else dict.fromkeys(names, given)


def _dtype_name(dtype: Any) -> str:
    return str(dtype.dtype if isinstance(dtype, np.generic) else np.dtype(dtype))


class _Binder:
    """Rebuilds expressions on typed variables. A declared shape of () stands for none."""

    def __init__(self, net: Any, shape: Any, dtype: Any, params: Any = None) -> None:
        self.outputs = [] if isinstance(net, tvm.IRModule) else _outputs(net)
        self.order = _post_order(self.outputs)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, str] = {}
        self.inputs: dict[str, Expr] = {}
        self.typed: dict[Expr, Expr] = {}
        self.params = dict(params or {})
        for variable in input_variables(net):
            if declared := variable.type_annotation:
                self.shapes[variable.name_hint] = tuple(declared.shape)
                if declared.dtype != "float32":  # which is also what no declaration gives
                    self.dtypes[variable.name_hint] = declared.dtype
        names = set(input_names(net))
        for name, value in _by_name(shape, names).items():
            self.shapes[name] = tuple(map(int, np.atleast_1d(value)))
        self.given_dtype = dtype
        for name, value in _by_name(dtype, names).items():
            if name in names:
                self.dtypes[name] = _dtype_name(value)
        for name in self.params.keys() & names:
            self.shapes[name] = tuple(self.params[name].shape) or (1,)
            self.dtypes[name] = str(self.params[name].dtype)
        indices = [call.args[1] for call in self.order if _op_name(call) == "take"]
        index_names = [index.name_hint for index in indices if isinstance(index, relay.Var)]
        others = [value for name, value in self.dtypes.items() if name not in index_names]
        self.usual_dtype = min(others, key=lambda name: "float" not in name, default="float32")
        self.dtypes = dict.fromkeys(index_names, "int32") | self.dtypes

    def variable(self, name: str) -> Expr:
        if name not in self.inputs:
            dtype = self.dtypes.get(name, self.usual_dtype)
            self.inputs[name] = relay.var(name, shape=self.shapes[name], dtype=dtype)
        return self.inputs[name]

    def adopt(self, module: Any) -> Expr:
        """The body of a typed module, on this binder's variables."""
        main = module["main"]
        for param in main.params:
            self.shapes.setdefault(param.name_hint, tuple(param.type_annotation.shape))
            self.dtypes.setdefault(param.name_hint, param.type_annotation.dtype)
        return relay.bind(main.body, {p: self.variable(p.name_hint) for p in main.params})

    def run(self, net: Any) -> list[Expr | None]:
        """The typed outputs; None for one whose inputs' shapes are not all known."""
        if isinstance(net, tvm.IRModule):
            return _outputs(self.adopt(net))
        pending = self.order
        while pending:
            left = [expr for expr in pending if not self.resolve(expr)]
            if len(left) == len(pending) and not any(map(self.match_operands, left)):
                break
            pending = left
        return [self.typed.get(output) for output in self.outputs]

    def resolve(self, expr: Expr) -> bool:
        parts = _operands(expr)
        if isinstance(expr, relay.Var):
            if not self.shapes.get(expr.name_hint) or 0 in self.shapes[expr.name_hint]:
                return False
            self.typed[expr] = self.variable(expr.name_hint)
            return True
        if parts[1:] and _op_name(expr) and parts[0] in self.typed:
            data = self.typed[parts[0]]
            for part in parts[1:]:
                if part not in self.typed and (shape := _weight_shape(expr, data)):
                    self.learn(part, shape, _type(data).dtype)
        if not all(part in self.typed for part in parts):
            return False
        parts = [self.typed[part] for part in parts]
        if _op_name(expr) in _deferred:
            self.typed[expr] = _deferred[_op_name(expr)](self, *parts)
        elif isinstance(expr, relay.Call):
            self.typed[expr] = _typed_call(expr, parts)
        elif isinstance(expr, relay.TupleGetItem):
            whole, index = parts[0], expr.index
            picked = isinstance(whole, relay.Tuple)
            self.typed[expr] = whole[index] if picked else relay.TupleGetItem(whole, index)
        else:
            self.typed[expr] = relay.Tuple(parts) if parts else expr
        return True

    def match_operands(self, expr: Expr) -> bool:
        """As a last resort, the operands of an element-wise operator have one shape."""
        known = [self.typed[p] for p in _tensors(expr) if p in self.typed]
        unknown = [part for part in _tensors(expr) if part not in self.typed]
        if not (known and _is_elementwise(expr)):
            return False
        return any(self.learn(part, _shape(known[0]), _type(known[0]).dtype) for part in unknown)

    def learn(self, expr: Expr, shape: tuple[int, ...], dtype: str | None) -> bool:
        """Hand a shape back, through operators that keep it, to the variable it comes from."""
        while _is_elementwise(expr) or _op_name(expr) == "layout_transform":
            if _op_name(expr) == "layout_transform":
                shape = tuple(shape[expr.attrs.dst_layout.index(a)] for a in expr.attrs.src_layout)
            dtype = None if _op_name(expr) == "cast" else dtype
            expr = next((part for part in _tensors(expr) if part not in self.typed), None)
        if not isinstance(expr, relay.Var) or expr.name_hint in self.inputs:
            return False
        self.shapes[expr.name_hint] = shape
        self.dtypes.setdefault(expr.name_hint, dtype or self.usual_dtype)
        return self.resolve(expr)


def _tensors(expr: Expr) -> list[Expr]:
    return [part for part in _operands(expr) if not isinstance(part, relay.Constant)]


def _is_elementwise(expr: Expr) -> bool:
    if not isinstance(expr, relay.Call) or _op_name(expr) in _deferred:
        return False
    keeps_shape = not expr.attrs or _op_name(expr) in ("cast", "clip", "nn.leaky_relu")
    return keeps_shape and expr.op.get_attr("TOpPattern") <= relay.op.OpPattern.BROADCAST


def _weight_shape(call: Expr, data: Expr) -> tuple[int, ...]:
    name, attrs = _op_name(call), call.attrs
    if name in ("nn.bias_add", "nn.batch_norm", "nn.prelu"):
        return (_shape(data)[attrs.axis],)
    if name == "nn.dense" and attrs.units is not None:
        return (int(attrs.units), _shape(data)[-1])
    if name not in ("nn.conv2d", "nn.conv2d_transpose"):
        return ()
    sizes = [_shape(data)[attrs.data_layout.index("C")], attrs.channels, *attrs.kernel_size]
    extents = dict(zip("IOHW", map(int, sizes), strict=True))
    extents["I" if name == "nn.conv2d" else "O"] //= attrs.groups
    return tuple(extents[axis] for axis in attrs.kernel_layout)


def _bound(net: Any, binder: _Binder) -> Any:
    outputs = binder.run(net)
    if any(output is None for output in outputs):
        missing = [name for name in input_names(net) if name not in binder.inputs]
        raise ValueError(f"no shape is known for the inputs {missing}")
    fields = [
        relay.TupleGetItem(output, i) if hasattr(_type(output), "fields") else output
        for output in outputs
        for i in range(len(getattr(_type(output), "fields", [output])))
    ]
    body = fields[0] if len(fields) == 1 else relay.Tuple(fields)
    names = dict.fromkeys([*input_names(net), *binder.inputs])
    function = relay.Function([binder.inputs[name] for name in names], body)
    return relay.transform.InferType()(tvm.IRModule({"main": function}))


def bind(net: Any, shape: Any = None, dtype: Any = None, params: Any = None) -> Any:
    """An IRModule, from an expression whose variables lack types, and its inputs' shapes."""
    return _bound(net, _Binder(net, shape, dtype, params))


def infer_shape(net: Any, /, **shape: Any) -> tuple[list[list[int]], list[list[int]]]:
    """The shapes of the inputs and of the outputs. An unknown one is []."""
    if isinstance(net, tvm.IRModule):  # its calls remember their types for other shapes
        main = bind(net, shape)["main"]
        return [list(_shape(x)) for x in main.params], [
            list(_shape(y)) for y in _outputs(main.body)
        ]
    binder = _Binder(net, shape, None)
    outputs = binder.run(net)
    inputs = [binder.inputs.get(name) for name in input_names(net)]
    ins, outs = ([[] if x is None else list(_shape(x)) for x in xs] for xs in (inputs, outputs))
    return ins, outs


def infer_dtype(net: Any, /, **dtype: Any) -> tuple[list[str], list[str]]:
    """The types of the inputs and of the outputs. Unlike InferType, this needs no shapes."""
    binder = _Binder(net, None, dtype)
    found: dict[Expr, str] = {}
    for expr in binder.order:
        name, attrs = _op_name(expr), getattr(expr, "attrs", None)
        stated = getattr(attrs, "dtype", "") or getattr(attrs, "out_dtype", "")
        if isinstance(expr, relay.Var):
            found[expr] = binder.dtypes.get(expr.name_hint, binder.usual_dtype)
        elif stated or name in ("argmax", "argmin"):
            found[expr] = str(stated or "int32")
        elif _tensors(expr):
            found[expr] = found[_tensors(expr)[-1 if name in ("where", "cast_like") else 0]]
    return [found[x] for x in input_variables(net)], [found[y] for y in binder.outputs]
