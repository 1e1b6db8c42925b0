"""The DCGAN generator of Radford et al., 2015."""

import itertools
from collections.abc import Sequence
from typing import Any

from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol, Variable
from nnvm_compat.testing.utils import Workload, create_workload

_EPSILON = 1e-5 + 1e-12


def deconv2d(
    data: Symbol,
    ishape: Sequence[int],
    oshape: Sequence[int],
    kshape: Sequence[int],
    name: str,
    stride: Sequence[int] = (2, 2),
) -> Symbol:
    """A transposed convolution, padded so that its output has the shape `oshape`."""
    padding = tuple((kernel - 1) // 2 for kernel in kshape)
    shortfall = tuple(
        (extent + 2 * pad - kernel) % step
        for extent, pad, kernel, step in zip(oshape[-2:], padding, kshape, stride, strict=True)
    )
    window = {"kernel_size": kshape, "strides": stride, "padding": padding}
    return sym.conv2d_transpose(
        data, channels=oshape[0], output_padding=shortfall, use_bias=False, name=name, **window
    )


def deconv2d_bn_relu(data: Symbol, prefix: str, **kwargs: Any) -> Symbol:
    enlarged = deconv2d(data, name=f"{prefix}_deconv", **kwargs)
    return sym.relu(
        sym.batch_norm(enlarged, epsilon=_EPSILON, name=f"{prefix}_bn"), name=f"{prefix}_act"
    )


def get_symbol(oshape: Sequence[int], ngf: int = 128, code: Symbol | None = None) -> Symbol:
    if tuple(oshape[-2:]) != (64, 64):
        raise AssertionError(f"DCGAN makes 64x64 images, not {tuple(oshape)}")
    stages = [(ngf * 8 >> step, 4 << step, 4 << step) for step in range(4)]
    net = sym.dense(code or Variable("data"), units=ngf * 8 * 16, use_bias=False, name="g1")
    net = sym.reshape(sym.relu(net), shape=(-1, *stages[0]))
    for number, (before, after) in enumerate(itertools.pairwise(stages), 2):
        net = deconv2d_bn_relu(net, f"g{number}", ishape=before, oshape=after, kshape=(4, 4))
    return sym.tanh(deconv2d(net, stages[-1], oshape[-3:], (4, 4), "g5_deconv"))


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_symbol(oshape, ngf), batch_size, (random_len,), dtype)
