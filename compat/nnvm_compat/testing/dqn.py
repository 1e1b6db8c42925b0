"""The deep Q-network of Mnih et al., 2015."""

from collections.abc import Sequence

from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol, Variable
from nnvm_compat.testing.utils import Workload, create_workload

_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel, stride


def get_symbol(num_actions: int = 18) -> Symbol:
    net = Variable("data")
    for number, (channels, kernel, stride) in enumerate(_CONVOLUTIONS, 1):
        window = {"kernel_size": (kernel, kernel), "strides": (stride, stride), "padding": (0, 0)}
        net = sym.conv2d(net, channels=channels, name=f"conv{number}", **window)
        net = sym.relu(net, name=f"relu{number}")
    hidden = sym.dense(sym.flatten(net, name="flatten"), units=512, name="fc4")
    return sym.dense(sym.relu(hidden, name="relu4"), units=num_actions, name="fc5")


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_symbol(num_actions), batch_size, image_shape, dtype)
