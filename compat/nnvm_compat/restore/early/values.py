"""What the interpreter and the virtual machine took and returned: now plain arrays and tuples."""

from typing import Any

import tvm
from tvm.runtime import container
from tvm.runtime.container import ADT, tuple_object

__all__ = ["ADT", "Tensor", "TupleValue", "tuple_object"]


class _Tensors(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, tvm.nd.NDArray)


class Tensor(metaclass=_Tensors):
    def __new__(cls, arr: Any, ctx: Any = None) -> Any:
        return arr if isinstance(arr, tvm.nd.NDArray) else tvm.nd.array(arr, ctx or tvm.cpu())


class _Tuples(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, ADT)


class TupleValue(metaclass=_Tuples):
    def __new__(cls, *fields: Any) -> Any:
        return container.tuple_object(list(fields))


tensor_data = property(lambda array: array)
tuple_fields = property(list)
