"""A perceptron with two hidden layers."""

from collections.abc import Sequence

from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol, Variable
from nnvm_compat.testing.utils import IMAGENET, Workload, create_workload


def get_symbol(num_classes: int = 1000) -> Symbol:
    net = sym.flatten(Variable("data"))
    for number, units in enumerate((128, 64), 1):
        net = sym.relu(sym.dense(net, units=units, name=f"fc{number}"), name=f"relu{number}")
    return sym.softmax(sym.dense(net, units=num_classes, name="fc3"), name="softmax")


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = IMAGENET,
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_symbol(num_classes), batch_size, image_shape, dtype)
