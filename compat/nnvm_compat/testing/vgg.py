"""VGG, of Simonyan and Zisserman, 2014."""

from collections.abc import Sequence
from typing import Any

from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol, Variable
from nnvm_compat.testing.utils import IMAGENET, Workload, create_workload

_CHANNELS = (64, 128, 256, 512, 512)
_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_feature(
    internel_layer: Symbol, layers: Sequence[int], filters: Sequence[int], batch_norm: bool = False
) -> Symbol:
    net = internel_layer
    for stage, (depth, channels) in enumerate(zip(layers, filters, strict=False), 1):
        for label in (f"{stage}_{number + 1}" for number in range(depth)):
            net = sym.conv2d(
                net, channels=channels, kernel_size=(3, 3), padding=(1, 1), name=f"conv{label}"
            )
            net = sym.batch_norm(net, name=f"bn{label}") if batch_norm else net
            net = sym.relu(net, name=f"relu{label}")
        net = sym.max_pool2d(net, pool_size=(2, 2), strides=(2, 2), name=f"pool{stage}")
    return net


def get_classifier(input_data: Symbol, num_classes: int) -> Symbol:
    net = sym.flatten(input_data, name="flatten")
    for number in (6, 7):
        net = sym.relu(sym.dense(net, units=4096, name=f"fc{number}"), name=f"relu{number}")
        net = sym.dropout(net, rate=0.5, name=f"drop{number}")
    return sym.dense(net, units=num_classes, name="fc8")


def get_symbol(num_classes: int, num_layers: int = 11, batch_norm: bool = False) -> Symbol:
    if num_layers not in _DEPTHS:
        raise ValueError(f"expected num_layers among {list(_DEPTHS)}, got {num_layers}")
    features = get_feature(Variable("data"), _DEPTHS[num_layers], _CHANNELS, batch_norm)
    return sym.softmax(get_classifier(features, num_classes), name="softmax")


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = IMAGENET,
    dtype: str = "float32",
    **kwargs: Any,
) -> Workload:
    return create_workload(get_symbol(num_classes, **kwargs), batch_size, image_shape, dtype)
