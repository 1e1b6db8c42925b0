"""The networks of `models.py`, one of each kind. Each gives a Symbol and its input's shape."""

from typing import NamedTuple

import numpy as np

import nnvm.symbol as sym
from nnvm import graph, testing
from nnvm.compiler import graph_util


class Layers(NamedTuple):
    layout: str

    @property
    def channel_axis(self):
        return self.layout.index("C")

    def image(self, batch, size):
        return tuple({"N": batch, "C": 3}.get(letter, size) for letter in self.layout)

    def conv(self, x, channels, size, stride=1, groups=1, **attrs):
        size = size if isinstance(size, tuple) else (size, size)
        if self.layout == "NHWC":
            attrs["kernel_layout"] = "HWIO" if groups == 1 else "HWOI"
        return sym.conv2d(
            x,
            channels=channels,
            kernel_size=size,
            strides=(stride, stride),
            padding=tuple(extent // 2 for extent in size),
            groups=groups,
            layout=self.layout,
            **attrs,
        )

    def normed(self, x, *args, **kwargs):
        return sym.batch_norm(self.conv(x, *args, use_bias=False, **kwargs), axis=self.channel_axis)

    def unit(self, x, *args, **kwargs):
        return sym.relu(self.normed(x, *args, **kwargs))

    def pool(self, x, size, stride, kind=sym.max_pool2d):
        window = {"pool_size": (size, size), "padding": ((size - 1) // 2,) * 2}
        return kind(x, strides=(stride, stride), layout=self.layout, **window)

    def classes(self, x):
        return sym.dense(sym.flatten(sym.global_avg_pool2d(x, layout=self.layout)), units=1000)


def bottlenecks(groups=1, layout="NCHW", size=224):
    layers = Layers(layout)
    x = layers.pool(layers.unit(sym.Variable("data"), 64, 7, 2), 3, 2)
    for stage, count in enumerate((3, 4, 6, 3)):
        width = (64 if groups == 1 else 128) << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            y = layers.unit(layers.unit(x, width, 1), width, 3, stride, groups)
            skip = x if block else layers.normed(x, 256 << stage, 1, stride)
            x = sym.relu(layers.normed(y, 256 << stage, 1) + skip)
    return layers.classes(x), layers.image(1, size)


def inverted_residuals(layout):
    layers = Layers(layout)

    def clipped(*args, **kwargs):
        return sym.clip(layers.normed(*args, **kwargs), a_min=0, a_max=6)

    x = layers.normed(clipped(clipped(sym.Variable("data"), 32, 3, 2), 32, 3, groups=32), 16, 1)
    depth = 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, count, stride in stages:
        for block in range(count):
            y = clipped(clipped(x, 6 * depth, 1), 6 * depth, 3, 1 if block else stride, 6 * depth)
            y = layers.normed(y, channels, 1)
            x = x + y if block else y
            depth = channels
    return layers.classes(clipped(x, 1280, 1)), layers.image(1, 224)


def branches():
    layers = Layers("NCHW")
    unit = layers.unit
    x = layers.pool(unit(unit(sym.Variable("data"), 32, 3, 2), 64, 3), 3, 2)
    x = layers.pool(unit(unit(x, 80, 1), 192, 3), 3, 2)
    for width in (128, 160, 160, 192):
        short = unit(unit(unit(x, width, 1), width, (1, 7)), 192, (7, 1))
        long = unit(x, width, 1)
        for size in ((7, 1), (1, 7), (7, 1), (1, 7)):
            long = unit(long, width, size)
        pooled = unit(layers.pool(x, 3, 1, sym.avg_pool2d), 192, 1)
        x = sym.concatenate(unit(x, 192, 1), short, long, pooled)
    return layers.classes(x), layers.image(2, 136)


def encoder_decoder(layout):
    layers = Layers(layout)

    def twice(x, channels):
        return sym.relu(layers.conv(sym.relu(layers.conv(x, channels, 3)), channels, 3))

    x = sym.Variable("data")
    skips = {}
    for channels in (32, 64, 128):
        skips[channels] = twice(x, channels)
        x = layers.pool(skips[channels], 2, 2)
    x = twice(x, 256)
    for channels, skip in reversed(skips.items()):
        larger = sym.upsampling(x, scale=2, layout=layout)
        x = twice(sym.concatenate(larger, skip, axis=layers.channel_axis), channels)
    return sym.sigmoid(layers.conv(x, 2, 1)), layers.image(1, 96)


def dense_layers():
    x = sym.Variable("data")
    for units in (1024, 512, 512):
        x = sym.relu(sym.dense(x, units=units))
    return sym.dense(x, units=10), (128, 784)


def lstm(steps=12, batch=16, units=256):
    names = ("input_weight", "gate_bias", "state_weight")
    weight, bias, recurrent = map(sym.Variable, names)
    hidden = None
    cell = None
    for step in sym.split(sym.Variable("data"), indices_or_sections=steps, axis=1):
        gates = sym.dense(step, weight, bias, units=4 * units)
        if hidden is not None:
            gates += sym.dense(hidden, recurrent, units=4 * units, use_bias=False)
        enter, forget, leave, fresh = sym.split(gates, indices_or_sections=4, axis=1)
        added = sym.sigmoid(enter) * sym.tanh(fresh)
        cell = added if cell is None else sym.sigmoid(forget) * cell + added
        hidden = sym.sigmoid(leave) * sym.tanh(cell)
    return hidden, (batch, steps * 128)


def integers():
    """Layers of int8 with int32 sums, each scaled back by a shift and a clip."""
    x = sym.cast(sym.clip(sym.Variable("data") * 32, a_min=-127, a_max=127), dtype="int8")
    for channels, size, stride, groups in (
        (32, 3, 2, 1), (64, 3, 1, 1), (64, 3, 2, 64), (128, 1, 1, 1), (128, 3, 1, 1),
        (256, 3, 2, 1), (256, 3, 1, 256), (256, 1, 1, 1), (256, 3, 1, 1),
    ):  # fmt: skip
        x = Layers("NCHW").conv(x, channels, size, stride, groups, out_dtype="int32")
        shift = 6 if groups > 1 else 7 if channels == 32 else 8 if size == 1 else 10
        x = sym.cast(sym.clip(x >> shift, a_min=0, a_max=127), dtype="int8")
    return sym.cast(x, dtype="float32"), (1, 3, 160, 160)


def normalised(x, axis):
    centred = sym.broadcast_sub(x, sym.mean(x, axis=axis, keepdims=True))
    variance = sym.mean(centred * centred, axis=axis, keepdims=True)
    return sym.broadcast_div(centred, sym.sqrt(variance + 1e-5))


def attention(tokens=192, width=320):
    x = sym.Variable("data")
    for _ in range(3):
        query, key, value = (sym.dense(x, units=width) for _ in range(3))
        scores = sym.softmax(sym.matmul(query, key, transpose_b=True) * width**-0.5)
        x = normalised(x + sym.dense(sym.matmul(scores, value), units=width), 1)
        x = normalised(x + sym.dense(sym.relu(sym.dense(x, units=3 * width)), units=width), 1)
    return x, (tokens, width)


def faces(batch):
    layers = Layers("NCHW")

    def sloped(*args, **kwargs):
        return sym.prelu(layers.normed(*args, **kwargs))

    x = sloped(sloped(sym.Variable("data"), 48, 3, 2), 48, 3, groups=48)
    for channels, count in (64, 4), (112, 5), (128, 2):
        for block in range(count):
            wide = (2 if block else 3) * channels
            y = layers.normed(
                sloped(sloped(x, wide, 1), wide, 3, 1 if block else 2, wide), channels, 1
            )
            x = x + y if block else y
    return layers.classes(sloped(x, 512, 1)), layers.image(batch, 112)


def wide_stem():
    layers = Layers("NCHW")
    x = sym.Variable("data")
    for window in (80, 11, 4), (224, 5, 1, 2):
        x = layers.pool(
            sym.lrn(
                sym.relu(layers.conv(x, *window)), size=5, axis=1, alpha=0.01, beta=0.75, bias=2
            ),
            3,
            2,
        )
    for window in (320, 3), (320, 3, 1, 2), (224, 3, 1, 2):
        x = sym.relu(layers.conv(x, *window))
    return layers.classes(x), layers.image(1, 208)


def style():
    layers = Layers("NCHW")

    def unit(*args):
        return sym.relu(normalised(layers.conv(*args), (2, 3)))

    x = unit(unit(unit(sym.Variable("data"), 16, 9), 32, 3, 2), 64, 3, 2)
    for _ in range(3):
        x += normalised(layers.conv(unit(x, 64, 3), 64, 3), (2, 3))
    for channels in 32, 16:
        x = unit(sym.upsampling(x, scale=2, method="BILINEAR"), channels, 3)
    return sym.tanh(layers.conv(x, 3, 9)), layers.image(1, 128)


def excited():
    layers = Layers("NCHW")

    def swish(x):
        return x * sym.sigmoid(x)

    x = swish(layers.normed(sym.Variable("data"), 24, 3, 2))
    for channels, size, count in (24, 3, 2), (40, 5, 2), (80, 3, 3), (160, 5, 2):
        for block in range(count):
            wide = 4 * channels
            y = swish(layers.normed(x, wide, 1))
            y = swish(layers.normed(y, wide, size, 1 if block else 2, wide))
            gate = layers.conv(swish(layers.conv(sym.global_avg_pool2d(y), wide // 8, 1)), wide, 1)
            y = layers.normed(sym.broadcast_mul(y, sym.sigmoid(gate)), channels, 1)
            x = x + y if block else y
    return layers.classes(x), layers.image(1, 192)


def dilated():
    layers = Layers("NCHW")
    x = layers.unit(layers.unit(layers.unit(sym.Variable("data"), 32, 3, 2), 64, 3, 2), 96, 3, 2)
    window = {"channels": 64, "kernel_size": (3, 3)}
    rates = [sym.relu(sym.conv2d(x, dilation=(r, r), padding=(r, r), **window)) for r in (2, 4, 8)]
    x = layers.conv(layers.unit(sym.concatenate(x, *rates), 96, 1), 12, 1)
    return sym.softmax(sym.upsampling(x, scale=4, method="BILINEAR"), axis=1), layers.image(1, 256)


def leaky():
    layers = Layers("NCHW")
    x = sym.Variable("data")
    for channels in 16, 32, 64, 128, 256:
        x = layers.pool(sym.leaky_relu(layers.normed(x, channels, 3), alpha=0.1), 2, 2)
    return layers.conv(sym.leaky_relu(layers.normed(x, 512, 3), alpha=0.1), 75, 1), (1, 3, 320, 320)


def shuffled():
    layers = Layers("NCHW")
    x = layers.pool(layers.unit(sym.Variable("data"), 24, 3, 2), 3, 2)
    for half, size in (56, 28), (112, 14), (224, 7):
        x = layers.unit(layers.unit(x, 2 * half, 1), 2 * half, 3, 2, 2 * half)
        for _ in range(3):
            kept, y = sym.split(x, indices_or_sections=2, axis=1)
            y = layers.unit(layers.normed(layers.unit(y, half, 1), half, 3, 1, half), half, 1)
            pairs = sym.reshape(sym.concatenate(kept, y), shape=(1, 2, half, size * size))
            x = sym.reshape(sym.transpose(pairs, axes=(0, 2, 1, 3)), shape=(1, -1, size, size))
    return layers.classes(x), layers.image(1, 224)


def pyramid():
    layers = Layers("NCHW")
    x = layers.unit(sym.Variable("data"), 32, 5, 2)
    levels = []
    for channels in 64, 128, 256:
        x = layers.unit(layers.unit(x, channels, 3, 2), channels, 3)
        levels.append(layers.conv(x, 96, 1))
    x = levels.pop()
    for level in reversed(levels):
        x = layers.unit(sym.upsampling(x, scale=2) + level, 96, 3)
    return sym.sigmoid(layers.conv(x, 18, 3)), layers.image(1, 256)


def separable():
    layers = Layers("NCHW")

    def pair(x, inputs, outputs):
        return layers.normed(layers.conv(sym.relu(x), inputs, 3, groups=inputs), outputs, 1)

    x = layers.unit(layers.unit(sym.Variable("data"), 32, 3, 2), 64, 3)
    for inputs, outputs in (64, 128), (128, 256), (256, 440):
        y = layers.pool(pair(pair(x, inputs, outputs), outputs, outputs), 3, 2)
        x = y + layers.normed(x, outputs, 1, 2)
    for _ in range(4):
        x += pair(pair(x, 440, 440), 440, 440)
    return layers.classes(x), layers.image(1, 171)


def mixer(tokens=144, width=256):
    def mixed(x, units):
        return sym.dense(sym.tanh(sym.dense(x, units=2 * units)), units=units)

    x = sym.Variable("data")
    for _ in range(4):
        x += sym.transpose(mixed(sym.transpose(normalised(x, 1)), tokens))
        x += mixed(normalised(x, 1), width)
    return x, (tokens, width)


def small_images():
    layers = Layers("NCHW")
    x = sym.Variable("data")
    for channels in 32, 64, 128:
        x = layers.pool(layers.unit(layers.unit(x, channels, 3), channels, 3), 2, 2)
    return sym.dense(sym.relu(sym.dense(sym.flatten(x), units=256)), units=10), layers.image(16, 32)


def sentences():
    x = sym.Variable("data")
    found = [sym.relu(sym.conv2d(x, channels=100, kernel_size=(n, 128))) for n in (3, 4, 5)]
    pooled = [sym.max_pool2d(y, pool_size=(58 - n, 1)) for n, y in enumerate(found)]
    return sym.dense(sym.concatenate(*map(sym.flatten, pooled)), units=2), (8, 1, 60, 128)


def gated():
    def point(x):
        return sym.conv2d(x, channels=64, kernel_size=(1, 1))

    x = point(sym.Variable("data"))
    for rate in 1, 2, 4, 8, 16, 32:
        window = {
            "channels": 64,
            "kernel_size": (1, 3),
            "dilation": (1, rate),
            "padding": (0, rate),
        }
        x += point(sym.tanh(sym.conv2d(x, **window)) * sym.sigmoid(sym.conv2d(x, **window)))
    return x, (1, 16, 1, 2000)


def gradients():
    layers = Layers("NCHW")
    x = sym.Variable("data")
    for channels in 16, 32:
        x = layers.pool(sym.relu(layers.conv(x, channels, 3)), 2, 2)
    x = sym.dense(sym.relu(sym.dense(sym.flatten(x), units=128)), units=10)
    loss = sym.sum(sym.log_softmax(x) * x)
    learnt = [v for v in loss.list_input_variables() if v.attr("name") != "data"]
    rows = [sym.reshape(each, shape=(1, -1)) for each in graph_util.gradients(loss, learnt)]
    return sym.concatenate(*rows), layers.image(32, 32)


def hourglass():
    layers = Layers("NCHW")

    def block(x):
        return x + layers.conv(layers.unit(layers.unit(x, 48, 1), 48, 3), 96, 1)

    def level(x, depth):
        low = block(layers.pool(x, 2, 2))
        return block(x) + sym.upsampling(block(level(low, depth - 1) if depth else low), scale=2)

    x = layers.unit(layers.pool(layers.unit(sym.Variable("data"), 48, 7, 2), 2, 2), 96, 1)
    return layers.conv(level(x, 2), 17, 1), layers.image(1, 192)


def detector():
    layers = Layers("NCHW")
    x, depth, heads = layers.unit(sym.Variable("data"), 24, 3, 2), 24, []
    for channels, stride in (48, 1), (96, 2), (96, 1), (192, 2), (192, 1), (384, 2), (384, 1):
        x, depth = layers.unit(layers.unit(x, depth, 3, stride, depth), channels, 1), channels
        if stride == 1 and channels > 96:
            heads.append(sym.flatten(sym.transpose(layers.conv(x, 36, 3), axes=(0, 2, 3, 1))))
    return sym.concatenate(*heads), layers.image(1, 300)


def denoiser():
    layers = Layers("NCHW")
    x = data = sym.Variable("data")
    for _ in range(5):
        x = layers.unit(x, 40, 3)
    return data - layers.conv(x, 3, 3), layers.image(1, 120)


def variational():
    layers = Layers("NCHW")
    x = sym.Variable("data")
    for channels in 32, 64, 128:
        x = sym.relu(layers.conv(x, channels, 5, 2))
    x = sym.relu(sym.dense(sym.dense(sym.flatten(x), units=48), units=96 * 64))
    x = sym.reshape(x, shape=(0, 96, 8, 8))
    window = {"kernel_size": (4, 4), "strides": (2, 2), "padding": (1, 1)}
    for channels in 64, 32, 3:
        x = sym.tanh(sym.conv2d_transpose(x, channels=channels, **window))
    return x, layers.image(4, 64)


def ranking():
    x = crossed = deep = sym.Variable("data")
    for units in 400, 400, 200:
        crossed = x * sym.dense(crossed, units=208) + crossed
        deep = sym.relu(sym.dense(deep, units=units))
    return sym.sigmoid(sym.dense(sym.concatenate(crossed, deep), units=1)), (300, 208)


IMAGE = (1, 3, 224, 224)
ZOO = {
    "resnet-18": lambda: (testing.resnet.get_workload(batch_size=1, num_layers=18)[0], IMAGE),
    "mobilenet": lambda: (testing.mobilenet.get_workload(batch_size=1)[0], IMAGE),
    "squeezenet": lambda: (testing.squeezenet.get_workload(batch_size=1, version="1.1")[0], IMAGE),
    "dcgan": lambda: (testing.dcgan.get_workload(batch_size=1)[0], (1, 100)),
    "densenet-121": lambda: (testing.densenet.get_workload(batch_size=1)[0], IMAGE),
    "inception-v3": lambda: (testing.inception_v3.get_workload(batch_size=1)[0], (1, 3, 299, 299)),
    "dqn": lambda: (testing.dqn.get_workload(batch_size=8)[0], (8, 4, 84, 84)),
}
NETWORKS = {
    "bottlenecks": bottlenecks,
    "grouped": lambda: bottlenecks(groups=32),
    "depthwise": lambda: inverted_residuals("NCHW"),
    "depthwise-nhwc": lambda: inverted_residuals("NHWC"),
    "branches": branches,
    "u-net": lambda: encoder_decoder("NCHW"),
    "u-net-nhwc": lambda: encoder_decoder("NHWC"),
    "dense": dense_layers,
    "lstm": lstm,
    "int8": integers,
    "attention": attention,
    "prelu": lambda: faces(1),
    "prelu-batch-8": lambda: faces(8),
    "wide-stem": wide_stem,
    "instance-norm": style,
    "squeeze-excite": excited,
    "dilated": dilated,
    "shuffled": shuffled,
    "pyramid": pyramid,
    "leaky": leaky,
    "separable": separable,
    "mixer": mixer,
    "small-images": small_images,
    "bottlenecks-nhwc": lambda: bottlenecks(layout="NHWC", size=160),
    "sentences": sentences,
    "gated": gated,
    "gradients": gradients,
    **ZOO,
}
# No kernel was written or tuned with these in view, so they are reported apart.
UNTUNED = {net.__name__: net for net in (hourglass, detector, denoiser, variational, ranking)}
NETWORKS |= UNTUNED


def weights(net, shape):
    """Seeded, and scaled so that the signal neither dies nor grows: any side gets 0 right."""
    random = np.random.default_rng(0)
    typed = graph.create(net)
    shapes = dict(zip(typed.index.input_names, graph_util.infer_shape(typed, data=shape)[0]))  # noqa: B905
    types = dict(zip(shapes, graph_util.infer_dtype(typed, data="float32")[0], strict=True))
    reads = {
        typed.index.nodes[node["inputs"][1][0]]["name"]: node
        for node in typed.index.nodes
        if node["op"] in ("conv2d", "conv2d_transpose", "dense")
    }
    found = {}
    for name, extents in shapes.items():
        if types[name] != "float32":
            found[name] = random.integers(-63, 64, extents)
        elif name in reads:
            attrs = reads[name]["attrs"]
            terms = np.prod(extents) / int(attrs.get("channels") or attrs["units"])
            found[name] = random.normal(0, (1.5 / terms) ** 0.5, extents)
        elif name.endswith(("gamma", "var")):
            found[name] = random.uniform(0.8, 1.2, extents)
        elif name != "data":
            found[name] = random.normal(0, 0.1, extents)
    return {name: value.astype(types[name]) for name, value in found.items()}
