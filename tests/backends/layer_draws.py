"""Seeded layers for each of the CPU kernels, in sizes that leave remainders of every kind."""

import math
import random

import numpy as np

import nnvm.symbol as sym
from nnvm import _symbol_internal as internal
from nnvm import graph
from nnvm.compiler import graph_util
from nnvm_compat.ir import dtypes
from support import random_inputs


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._names = 0

    def pair(self, low, high):
        return self.randint(low, high), self.randint(low, high)

    def count(self, most):
        """Small numbers and whole vectors are as likely as any other."""
        whole = 16 * self.randint(1, max(1, most // 16))
        return min(most, self.choice([self.randint(1, 5), whole, self.randint(1, most)]))

    def tensor(self, *shape):
        self._names += 1
        return sym.Variable(f"x{self._names}", **({"shape": shape} if shape else {}))

    def image(self, layout, channels, low, high):
        height, width = self.pair(low, high)
        extents = {"N": self.choice([1, 1, 2, 3]), "C": channels, "H": height, "W": width}
        return self.tensor(*map(extents.get, layout))

    def layout(self):
        return self.choice(["NCHW", "NHWC"])

    def follow(self, x, axis=1):
        return self.choice([
            lambda: x,
            lambda: sym.relu(x),
            lambda: sym.clip(sym.batch_norm(x, axis=axis), a_min=-1, a_max=6),
            lambda: sym.leaky_relu(sym.elemwise_add(x, self.tensor()), alpha=0.1),
            lambda: x * sym.sigmoid(x),
        ])()  # fmt: skip

    def convolve(self, layout, inputs, sizes, **attrs):
        if layout == "NHWC":
            is_depthwise = attrs.get("groups") == inputs
            attrs["kernel_layout"] = self.choice(["HWIO", "OIHW", *["HWOI"] * is_depthwise])
        out = sym.conv2d(self.image(layout, inputs, *sizes), layout=layout, **attrs)
        return self.follow(out, layout.index("C"))

    def window(self):
        return {
            "kernel_size": self.pair(1, 4),
            "strides": self.choice([self.pair(1, 2), self.pair(1, 5)]),
            "dilation": self.pair(1, 2),
            "padding": self.pair(0, 2) + self.pair(0, 2),
        }


def convolution(draw):
    groups = draw.choice([1, 1, 2, 3])
    attrs = {"groups": groups, "channels": groups * draw.count(50), **draw.window()}
    return draw.convolve(draw.layout(), groups * draw.count(70), (7, 40), **attrs)


def pointwise(draw):
    attrs = {"channels": draw.count(300), "kernel_size": (1, 1)}
    return draw.convolve(draw.layout(), draw.count(900), (1, draw.choice([7, 30])), **attrs)


def winograd(draw):
    size = draw.choice([(3, 3), (3, 3), (5, 5), (2, 4), (1, 7), (7, 1), (1, 3), (5, 1), (1, 6)])
    inputs, outputs = draw.choice([draw.pair(40, 90), (draw.randint(260, 300), 70), (70, 200)])
    groups = draw.choice([1, 1, 2])
    attrs = {"channels": groups * outputs, "groups": groups, "kernel_size": size}
    attrs["padding"] = draw.pair(0, 3) + draw.pair(0, 3)
    return draw.convolve(draw.layout(), groups * inputs, (11, draw.choice([14, 40])), **attrs)


def wide_stem(draw):
    attrs = {"channels": draw.randint(80, 100), "kernel_size": draw.pair(11, 12), "strides": (4, 4)}
    attrs["padding"] = draw.pair(0, 5) + draw.pair(0, 5)
    return draw.convolve("NCHW", draw.randint(3, 4), (110, 140), **attrs)


def dilated(draw):
    attrs = {"channels": draw.randint(64, 80), "kernel_size": (3, 3), "dilation": draw.pair(1, 3)}
    attrs["padding"] = draw.pair(1, 3) + draw.pair(1, 3)
    return draw.convolve(draw.layout(), draw.randint(64, 80), (22, 30), **attrs)


def one_window(draw):
    size = draw.choice([(1, 1), draw.pair(1, 4)])
    image = draw.tensor(draw.count(5), draw.count(200), *size)
    return draw.follow(sym.conv2d(image, channels=draw.count(200), kernel_size=size))


def few_windows(draw):
    attrs = {**draw.window(), "channels": draw.randint(32, 50), "kernel_size": draw.pair(8, 9)}
    attrs["dilation"] = draw.randint(1, 2), 1
    image = draw.tensor(draw.count(5), draw.count(20), draw.randint(17, 22), draw.randint(9, 11))
    return draw.follow(sym.conv2d(image, **attrs))


def depthwise(draw):
    channels = draw.count(100)
    attrs = {"channels": channels, "groups": channels, **draw.window()}
    return draw.convolve(draw.layout(), channels, (7, draw.choice([9, 80])), **attrs)


def expansion(draw):
    """A 1x1 layer that only a depthwise one reads, over one band of rows or several."""
    channels = draw.randint(2, 70)
    inputs, most = draw.choice([(draw.randint(2, 20), 80), (draw.randint(16, 200), 14)])
    x = sym.conv2d(draw.image("NCHW", inputs, 7, most), channels=channels, kernel_size=(1, 1))
    x = draw.choice([x, sym.prelu(sym.batch_norm(x)), x * sym.sigmoid(x)])
    window = draw.window() | {"strides": (draw.randint(1, 3), draw.randint(1, 2))}
    return draw.follow(sym.conv2d(x, channels=channels, groups=channels, **window))


def column(draw):
    """Layers along a signal that is stored as a column, and along a sentence of embeddings."""
    length, channels, width = draw.randint(30, 300), draw.count(70), draw.randint(2, 40)
    window = {"strides": (draw.randint(1, 3), 1), "padding": (draw.randint(0, 2), 0)}
    size = draw.randint(3, 5)
    signal = draw.tensor(draw.randint(1, 3), channels, length, 1)
    sentence = draw.tensor(draw.randint(1, 3), 1, length, width)
    layer = {"channels": channels, "kernel_size": (size, 1)}
    return sym.Group([
        draw.follow(sym.conv2d(signal, **layer, **window)),
        sym.conv2d(signal, **layer, dilation=(draw.randint(1, 2), 1)),
        sym.conv2d(signal, groups=channels, **layer, **window),
        sym.avg_pool2d(signal, pool_size=(size, 1), count_include_pad=size > 3, **window),
        sym.max_pool2d(signal, pool_size=(size, 1), **window),
        draw.follow(sym.conv2d(sentence, channels=channels, kernel_size=(size, width), **window)),
    ])  # fmt: skip


def transposed(draw):
    groups = draw.choice([1, 1, 2])
    layout = draw.layout()
    return sym.conv2d_transpose(
        draw.image(layout, groups * draw.count(40), 5, 20),
        channels=groups * draw.count(20),
        groups=groups,
        kernel_size=draw.pair(1, 5),
        strides=draw.pair(1, 3),
        padding=draw.pair(0, 2),
        layout=layout,
    )


def pooling(draw):
    layout = draw.layout()
    size = draw.pair(1, 4)
    attrs = {"pool_size": size, "strides": draw.pair(1, 3), "ceil_mode": draw.random() < 0.3}
    attrs["padding"] = [draw.randrange(size[axis % 2]) for axis in range(4)]
    if attrs["ceil_mode"]:
        attrs["strides"] = tuple(map(min, size, attrs["strides"]))
        attrs["padding"] = 0, 0
    image = draw.image(layout, draw.count(70), 4, draw.choice([9, 70]))
    if draw.random() < 0.5:
        return sym.max_pool2d(image, layout=layout, **attrs)
    return sym.avg_pool2d(image, layout=layout, count_include_pad=draw.random() < 0.5, **attrs)


def pool_gradient(draw):
    size = draw.pair(1, 4)
    attrs = {"pool_size": size, "strides": draw.pair(1, 3)}
    attrs["padding"] = [draw.randrange(size[axis % 2]) for axis in range(4)]
    image = draw.image("NCHW", draw.count(20), 4, 30)
    pooled = sym.max_pool2d(sym.round(3 * image), **attrs)  # with ties
    return draw.follow(
        internal._max_pool2d_grad(sym.tanh(pooled), sym.round(3 * image), pooled, **attrs)
    )


def channel_statistics(draw):
    image = draw.tensor(draw.randint(2, 9), draw.randint(6, 40), *draw.pair(19, 30))
    return sym.Group([sym.sum(image, axis=(0, 2, 3)), sym.mean(image * image, axis=(0, 2, 3))])


def image_mean(draw):
    layout = draw.layout()
    image = draw.image(layout, draw.count(600), 2, 13)
    if draw.random() < 0.5:
        return sym.mean(image, axis=(layout.index("H"), layout.index("W")))
    return draw.follow(sym.global_avg_pool2d(image, layout=layout), layout.index("C"))


def whole_image(draw):
    layout, size = draw.layout(), draw.pair(2, 30)
    extents = {"N": draw.randint(1, 3), "C": draw.count(70), "H": size[0], "W": size[1]}
    image = draw.tensor(*map(extents.get, layout)) - 2
    pools = [
        pool(image, pool_size=size, layout=layout) for pool in (sym.max_pool2d, sym.avg_pool2d)
    ]
    return sym.Group([*pools, sym.global_max_pool2d(image, layout=layout)])


def dense(draw):
    data = draw.tensor(
        draw.count(draw.choice([40, 200, 700])), draw.count(draw.choice([100, 3000]))
    )
    return draw.follow(sym.dense(data, units=draw.count(200)))


def matmul(draw):
    depth = draw.count(700)
    lhs = draw.tensor(draw.count(300), depth)
    return draw.follow(sym.matmul(lhs, draw.tensor(depth, draw.count(300))))


def move(draw):
    layout = draw.layout()
    image = draw.image(layout, draw.randint(1, 40), 20, 50)
    axis = draw.randrange(4)
    return draw.choice([
        lambda: sym.transpose(image, axes=draw.choice([(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)])),
        lambda: sym.upsampling(image, scale=draw.randint(2, 3), layout=layout),
        lambda: sym.concatenate(*[image] * draw.randint(1, 4), axis=axis),
        lambda: draw.follow(sym.tanh(image), layout.index("C")),
    ])()  # fmt: skip


def along_an_axis(draw):
    shape = draw.choice([(draw.count(40), draw.count(3000)), [draw.count(30) for _ in range(4)]])
    shape = [*shape[:-1], max(shape[-1], 4096 // math.prod(shape[:-1]) + 1)]
    data = draw.tensor(*shape)
    axis = draw.choice([1, len(shape) - 1])
    first = draw.randrange(len(shape))
    axes = {"axis": list(range(first, draw.randint(first + 1, len(shape)))), "keepdims": True}
    response = {"size": draw.choice([1, 3, 5]), "bias": 2, "alpha": 3, "axis": axis}
    return sym.Group([
        sym.softmax(data * 9, axis=axis),
        sym.mean(data * data, **axes),
        sym.sum(data, **axes),
        *[sym.lrn(data, beta=draw.choice([0.5, 0.75, 0.6]), **response)] * (len(shape) == 4),
    ])  # fmt: skip


def bilinear(draw):
    layout = draw.layout()
    image = draw.image(layout, draw.randint(3, 20), 10, 40)
    size = draw.randint(40, 130), draw.randint(35, 130)
    return sym.resize(image, size=size, layout=layout, align_corners=draw.random() < 0.5)


KINDS = (
    convolution,
    pointwise,
    winograd,
    depthwise,
    transposed,
    pooling,
    image_mean,
    dense,
    matmul,
    move,
    along_an_axis,
    bilinear,
    dilated,
    one_window,
    expansion,
    column,
    whole_image,
    wide_stem,
    few_windows,
    pool_gradient,
    channel_statistics,
)


class IntegerDraw(Draw):
    """Products of narrow integers, scaled back as quantised networks do."""

    def tensor(self, *shape):
        self._names += 1
        dtype = dtypes.to_code(self.dtype)
        return sym.Variable(f"i{self._names}", shape=shape, dtype=dtype)

    def follow(self, x, axis=1):
        return self.choice([
            lambda: x,
            lambda: sym.cast(sym.clip(x >> self.randint(0, 7), a_min=0, a_max=99), dtype="int8"),
            lambda: sym.cast(sym.relu(x * 77), dtype="uint8"),
            lambda: sym.cast(x, dtype="float32") * 0.5,
        ])()  # fmt: skip

    def convolve(self, *args, **attrs):
        return super().convolve(*args, out_dtype="int32", **attrs)


def integer_layers(seed):
    """The layers, and inputs that reach both ends of each type."""
    draw = IntegerDraw(seed)
    found = []
    for kind in convolution, pointwise, winograd, depthwise, dense, matmul:
        draw.dtype = draw.choice(["int8", "uint8", "int16"])
        found.append(kind(draw))
    net = sym.Group(found)
    typed = graph.create(net)
    shapes, types = graph_util.infer_shape(typed)[0], graph_util.infer_dtype(typed)[0]
    numbers = np.random.default_rng(draw.getrandbits(32))
    inputs = {}
    for name, shape, dtype in zip(typed.index.input_names, shapes, types, strict=True):
        low, high = dtypes.bounds(dtype)
        inputs[name] = numbers.integers(2 * low - 9, 2 * high, shape).clip(low, high).astype(dtype)
    return net, inputs


def layers(seed):
    """Layers of floats and of integers, and their inputs."""
    draw = Draw(seed)
    floats = sym.Group([kind(draw) for kind in KINDS])
    integers, inputs = integer_layers(seed)
    return sym.Group([floats, integers]), random_inputs(floats) | inputs
