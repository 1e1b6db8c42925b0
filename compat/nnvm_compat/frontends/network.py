"""A model during its import: its tensors, their shapes on demand, and the params made so far.

NNVM learns shapes at `build`, so a converter should not ask for one that it can do without. One
that does ask fixes the inputs' shapes, and `build` then refuses others rather than be wrong.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nnvm_compat.errors import NNVMError, caller_origin
from nnvm_compat.frontends.common import UnsupportedError, refuse_unsupported
from nnvm_compat.ir import attr_text, dtypes
from nnvm_compat.ir.node import node_error
from nnvm_compat.ir.shapes import Shape
from nnvm_compat.passes.inference import FIXED_SHAPE, Forward
from nnvm_compat.passes.precompute_prune import unique_name
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Group, Symbol, Variable
from nnvm_compat.toolchain import np, tvm

_EXACT_IN_FLOAT32 = 2**24
_FEW = 64  # more floats than this are weights, which keep their names


class Value:
    """A tensor of the model. NNVM has no rank 0, so a scalar's symbol has shape (1,)."""

    def __init__(
        self,
        network: Network,
        symbol: Symbol | None = None,
        is_scalar: bool = False,
        array: Any = None,
        name: str = "",
    ) -> None:
        self.network, self.is_scalar, self.array, self._name = network, is_scalar, array, name
        self._symbol = symbol

    @property
    def symbol(self) -> Symbol:
        """A constant becomes a param only here, so that shapes and axes never do."""
        if self._symbol is None:
            self._symbol = self.network.param(self._name, self.array)
        return self._symbol

    @property
    def dtype(self) -> str:
        if self.array is not None:
            return str(self.array.dtype.name)
        return self.network.inference.dtype(self.symbol.handle[0]) or "float32"

    def _known_shape(self) -> Shape | None:
        if self.array is not None or self.is_scalar:
            return () if self.is_scalar else tuple(self.array.shape)
        return self.network.inference.shape(self.symbol.handle[0]) or None

    @property
    def known_rank(self) -> int | None:
        try:
            shape = self._known_shape()
        except NNVMError:  # the shapes given to `build` may fit where the declared ones do not
            return None
        return None if shape is None else len(shape)

    @property
    def rank(self) -> int:
        shape = self._known_shape()
        if shape is None:
            raise _needs_shapes()
        return len(shape)

    @property
    def shape(self) -> Shape:
        self.network.batch_matters |= self.array is None
        return self.extents(*range(self.rank))

    @property
    def assumed_shape(self) -> Shape:
        """For asking Relay about an operator that is converted alike at any size."""
        shape = self._known_shape()
        if shape is None or (self.array is None and 0 in shape):
            raise _needs_shapes()
        return shape

    def extents(self, *axes: int) -> Shape:
        """For axes that the batch size has no bearing on, such as height and width."""
        shape = self._known_shape()
        if shape is None or (self.array is None and not all(shape[axis] for axis in axes)):
            raise _needs_shapes()
        self.network.sizes_matter |= self.array is None
        return tuple(shape[axis] for axis in axes)

    def numbers(self, role: str) -> list[Any]:
        if self.array is None:
            raise UnsupportedError(f"{role} computed at run time")
        return list(self.array.reshape(-1).tolist())

    @property
    def is_small_constant(self) -> bool:
        """Such as a shape, an axis or a scale."""
        return self.array is not None and (self.array.size <= _FEW or self.array.dtype.kind in "iu")


def _needs_shapes() -> NNVMError:
    return NNVMError("depends on a shape that the model leaves open; pass the importer `shape=`")


class Network:
    def __init__(self, framework: str, taken: Iterable[str] = ()) -> None:
        self.inference = Forward()
        self.params: dict[str, Any] = {}
        self.batch_matters = self.sizes_matter = False
        self._framework, self._taken = framework, set(taken)
        self._inputs: list[tuple[Symbol, Shape, str]] = []
        self._unsupported: list[tuple[str, str]] = []

    def input(self, name: str, shape: Sequence[int] | None, dtype: str, **attrs: Any) -> Value:
        """An extent of 0 is unknown. The variable carries the shape only if all of it is known."""
        known = () if shape is None else tuple(shape) or (1,)
        if known and all(known):
            attrs["shape"] = known
        if dtypes.name_of(dtype) != "float32":
            attrs["dtype"] = dtypes.to_code(dtype)
        variable = Variable(name, **attrs)
        assumed = (known[0] or 1, *known[1:]) if known else ()
        self.inference.declare(variable.handle[0].node, assumed, dtype)
        self._inputs.append((variable, assumed, dtype))
        return Value(self, variable, is_scalar=shape is not None and not len(shape))

    def constant(self, array: Any, name: str = "") -> Value:
        array = np.asarray(array)
        return Value(self, is_scalar=not array.ndim, array=array, name=name)

    def param(self, name: str, array: Any) -> Symbol:
        dtype = array.dtype.name
        if dtype not in dtypes.NAMES or not array.size:
            raise UnsupportedError(f"a constant of type {dtype} and shape {array.shape}")
        whole = not dtypes.is_float(dtype)
        if array.size == 1 and (whole or not name) and float(array.item()) == array.item():
            return sym.full(shape=array.shape or (1,), fill_value=float(array.item()), dtype=dtype)
        # `build`'s default gives every input the type float32, and refuses params of another.
        disguised = whole and self._takes_float32 and abs(array * 1.0).max() <= _EXACT_IN_FLOAT32
        name = name or unique_name(f"_param_{len(self.params) + 1}", self._taken)
        stored = np.atleast_1d(array.astype("float32") if disguised else array)
        self.params[name] = tvm.nd.array(np.ascontiguousarray(stored))
        variable = Variable(name, shape=stored.shape)
        self.inference.declare(variable.handle[0].node, stored.shape, stored.dtype.name)
        return sym.cast(variable, dtype=dtype) if disguised else variable

    @property
    def _takes_float32(self) -> bool:
        return all(dtype == "float32" for _, _, dtype in self._inputs)

    def value(self, result: Symbol | Value | Any) -> Value:
        if isinstance(result, Value):
            return result
        return Value(self, result) if isinstance(result, Symbol) else self.constant(result)

    def lacks(self, operator: str, name: str) -> None:
        self._unsupported.append((operator, name))

    @contextlib.contextmanager
    def converting(self, operator: str, name: str) -> Iterator[None]:
        """Note what is unsupported and carry on; name the node in any other error."""
        try:
            yield
        except UnsupportedError as detail:
            self.lacks(f"{operator} with {detail}", name)
        except (NNVMError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            self.refuse_unsupported()
            raise node_error(name, operator, caller_origin(), error) from None

    def refuse_unsupported(self) -> None:
        refuse_unsupported(self._framework, self._unsupported)

    def finish(self, outputs: Iterable[Value]) -> tuple[Symbol, dict[str, Any]]:
        self.refuse_unsupported()
        net = Group(value.symbol for value in outputs)
        for variable, shape, _ in self._inputs if self.sizes_matter else ():
            fixed = shape if self.batch_matters else (0, *shape[1:])
            if any(fixed):
                variable.handle[0].node.attrs[FIXED_SHAPE] = attr_text.to_text(fixed)
        used = set(net.list_input_names())
        return net, {name: array for name, array in self.params.items() if name in used}
