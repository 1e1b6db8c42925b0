"""The project's CPU kernels against Relay's own, and at their edges."""

import platform
import random

import numpy as np
import pytest
import tvm

import nnvm
import nnvm.symbol as sym
from nnvm_compat.kernels.link import host_cpu
from support import close, conv2d_reference, load, noise, outputs, python, random_inputs, run

RELAYS_OWN = "llvm -libs=none -opt-level=0"  # `-libs` leaves the choice of kernels to Relay
TARGETS = ["llvm", "llvm -mcpu=x86-64"] if platform.machine() == "x86_64" else ["llvm"]
if " avx2" in host_cpu.cpuinfo():
    TARGETS.append("llvm -mcpu=core-avx2")


def random_layer(rng, data, channels, layout):
    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    kind = rng.choice(["conv", "conv", "transpose", "pool"])
    size = pair(1, 4)
    window = {"strides": pair(1, 3), "layout": layout}
    if kind == "pool":
        sides = [rng.randrange(size[axis % 2]) for axis in range(4)]
        return sym.max_pool2d(data, pool_size=size, padding=sides, **window)
    groups = rng.choice([1, 1, 2, channels])
    window |= {"kernel_size": size, "groups": groups, "channels": groups * rng.randint(1, 14)}
    if kind == "transpose":
        return sym.conv2d_transpose(data, padding=pair(0, 2), **window)
    window |= {"kernel_layout": "HWIO"} if layout == "NHWC" else {}
    return sym.relu(
        sym.conv2d(data, padding=pair(0, 2) + pair(0, 2), dilation=pair(1, 2), **window)
    )


@pytest.mark.parametrize("seed", range(6))
def test_windows(seed):
    rng = random.Random(seed)
    layout = "NHWC" if seed >= 4 else "NCHW"
    extents = {"N": rng.randint(1, 2), "C": 4, "H": rng.randint(7, 12), "W": rng.randint(7, 19)}
    data = sym.Variable("x")
    net = sym.Group(random_layer(rng, data, 4, layout) for _ in range(6))
    inputs = random_inputs(net, x=[extents[letter] for letter in layout])
    ours = run(net, inputs, target=TARGETS[seed % len(TARGETS)])
    for actual, expected in zip(ours, run(net, inputs, target=RELAYS_OWN), strict=True):
        close(actual, expected)


def same_as_relay(net, target="llvm", **shapes):
    inputs = random_inputs(net, **shapes)
    ours, theirs = (outputs(load(net, inputs, target=t)[0]) for t in (target, RELAYS_OWN))
    for actual, expected in zip(ours, theirs, strict=True):
        close(actual, expected, 1e-3)


def conv(shape, channels, size=3, name="x", **attrs):
    attrs = {"kernel_size": (size, size), "padding": (size // 2,) * 2} | attrs
    return sym.conv2d(sym.Variable(name, shape=shape), channels=channels, **attrs)


def large_layers():
    transposed = {"channels": 9, "kernel_size": (4, 3), "strides": (2, 2), "padding": (1, 1)}
    return sym.Group(
        [
            conv((1, 176, 7, 7), 13, name="blocks_of_channels_and_a_leftover_pixel"),
            conv((2, 48, 1, 2), 10, name="only_leftover_pixels"),
            conv((1, 19, 41, 37), 11, name="uneven_panels", strides=(1, 2)),
            conv((1, 2, 40, 90), 3, 7, name="long_steps", strides=(5, 5)),
            conv((2, 11, 29, 23), 11, name="bands", groups=11),
            sym.conv2d_transpose(sym.Variable("phases", shape=(1, 40, 5, 6)), **transposed),
        ]
    )


@pytest.mark.parametrize("target", TARGETS)
def test_layers_that_outgrow_a_panel(target):
    same_as_relay(large_layers(), target)


@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits(tmp_path):
    net = large_layers()
    inputs = random_inputs(net)
    graph, lib, _ = nnvm.compiler.build(net, "llvm")
    lib.save(str(tmp_path / "net.ll"))
    (tmp_path / "net.json").write_text(graph.json())
    np.savez(tmp_path / "inputs.npz", **inputs)
    source = """
        import numpy as np, tvm
        from tvm.contrib import graph_runtime
        module = graph_runtime.create(open("net.json").read(), tvm.module.load("net.ll"), tvm.cpu())
        module.run(**np.load("inputs.npz"))
        for number in range(module.get_num_outputs()):
            print(module.get_output(number).asnumpy().tobytes().hex())
    """
    one, seven = (python(source, cwd=tmp_path, TVM_NUM_THREADS=n).stdout for n in (1, 7))
    assert one == seven and len(one.split()) == 6


FOLLOWERS = {
    "same shape": lambda y: y + sym.Variable("z", shape=(2, 5, 6, 7)),
    "each row": lambda y: sym.broadcast_mul(y, sym.Variable("z", shape=(6, 1))),
    "each column": lambda y: sym.broadcast_sub(sym.Variable("z", shape=(2, 1, 1, 7)), y),
    "each pixel": lambda y: sym.broadcast_add(y, sym.exp(sym.Variable("z", shape=(6, 7)))),
    "read twice": lambda y: sym.leaky_relu(y, alpha=0.1) * sym.tanh(y),
    "never read": lambda y: y * 0,
    "another type": lambda y: sym.cast(sym.sigmoid(y), dtype="float64"),
    "a comparison": lambda y: sym.where(sym.greater(y, y * y), y, -y),
}


def test_fused_operators():
    same_as_relay(sym.Group(follow(conv((2, 3, 6, 7), 5)) for follow in FOLLOWERS.values()))


@pytest.mark.parametrize("target", TARGETS)
def test_layers_with_few_results(target):
    doubling = {"channels": 1, "kernel_size": (4, 3), "strides": (2, 2), "padding": (1, 1)}
    layers = [
        conv((2, 9, 13, 11), 1, name="one"),
        sym.tanh(conv((1, 5, 40, 37), 3, 5, name="dilated", dilation=(2, 1))),
        conv((1, 7, 2, 1), 4, 1, name="narrower_than_a_vector"),
        conv((1, 6, 9, 5), 2, name="channels_last", layout="NHWC", kernel_layout="HWIO"),
        sym.conv2d_transpose(sym.Variable("phases", shape=(1, 6, 5, 6)), **doubling),
    ]
    same_as_relay(sym.Group(layers), target)


@pytest.mark.parametrize("width", [5, 7, 14])
def test_masked_loads_of_ours_and_of_relays_share_a_module(width):
    image = sym.Variable("image", shape=(1, 3, width, width))
    widths = ((0, 0), (0, 0), (1, 1), (1, 1))
    pools = [
        sym.max_pool2d(image, pool_size=(3, 3), padding=(1, 1)),
        sym.pad(image, pad_width=widths),
    ]
    same_as_relay(sym.Group(pools))


def test_upsamplings_among_other_operators():
    small = sym.Variable("small", shape=(1, 9, 31, 33))
    last = sym.Variable("last", shape=(1, 31, 33, 9))
    nearest = sym.upsampling(sym.relu(small), scale=2)
    same_as_relay(sym.Group([
        nearest + conv((1, 4, 62, 66), 9, 1),
        sym.concatenate(sym.upsampling(small, scale=3), sym.upsampling(-small, scale=3)),
        sym.sum(sym.upsampling(last * 2, scale=2, layout="NHWC"), axis=3),
        sym.upsampling(sym.tanh(small), scale=2, method="BILINEAR"),
        sym.resize(small, size=(40, 66), method="NEAREST_NEIGHBOR"),
    ]))  # fmt: skip


def kernel_names(graph):
    return [node["attrs"]["func_name"] for node in graph.index.nodes if node["op"] != "null"]


def test_nothing_is_transposed_around_channels_last_layers_or_a_matmul():
    x = conv((1, 9, 9, 16), 16, layout="NHWC", kernel_layout="HWOI", groups=16)
    x = sym.conv2d(
        x, channels=32, kernel_size=(3, 3), layout="NHWC", kernel_layout="HWIO", groups=2
    )
    x = sym.flatten(sym.conv2d(x, channels=5, kernel_size=(7, 7), layout="NHWC"))
    graph = nnvm.compiler.build(sym.matmul(x, sym.Variable("w", shape=(5, 4))), "llvm")[0]
    assert "trans" not in " ".join(kernel_names(graph))


def test_winograd_rounds_little_reads_new_weights_and_keeps_an_infinity_to_its_windows():
    net = conv((1, 48, 16, 16), 48, use_bias=False)
    inputs = random_inputs(net)
    data_name, weight_name = inputs
    module = load(net, {data_name: inputs[data_name]}, {weight_name: inputs[weight_name] * 0})[0]
    for infinite in (False, True):
        data, weight = (np.abs(value) if infinite else value for value in inputs.values())
        data[0, 5, 6, 7] = np.inf if infinite else 1
        module.set_input(**{data_name: data, weight_name: weight})
        expected = conv2d_reference(data.astype("float64"), weight, padding=1)
        assert np.isinf(expected).sum() == 9 * 48 * infinite
        close(outputs(module)[0], expected, 5e-5)


@pytest.mark.parametrize(
    "function, exact",
    [(sym.exp, np.exp), (sym.tanh, np.tanh), (sym.sigmoid, lambda x: 1 / (1 + np.exp(-x)))],
)
def test_exponentials_over_the_whole_range(function, exact):
    edges = [0, -0.0, 1e-30, np.inf, -np.inf, np.nan, 3e38, -3e38]
    x = np.append(np.linspace(-110, 110, 8184), edges).astype("float32")
    with np.errstate(over="ignore"):
        expected = exact(x.astype("float64")).astype("float32")
    least = 1e-7 if function is sym.tanh else 1e-37  # as by TVM's formulas
    for shape in ((8192,), (2, 4096)):  # in TVM's loops, and in an epilogue
        actual = run(function(sym.Variable("x")), {"x": x.reshape(shape)}).ravel()
        np.testing.assert_allclose(actual, expected, rtol=4e-7, atol=least)


def test_a_kernel_refuses_tensors_that_it_was_not_built_for():
    graph, lib, _ = nnvm.compiler.build(conv((1, 2, 3, 3), 2, use_bias=False), "llvm")
    kernel = lib[kernel_names(graph)[0]]
    image, weight, result = (tvm.nd.array(noise(*shape)) for shape in graph.json_attr("shape"))
    kernel(image, weight, result)
    wrong = tvm.nd.array(noise(1, 2, 3, 4)), tvm.nd.array(noise(2, 3, 3)), 1, None
    for arguments in (
        [weight],
        *([x, weight] for x in (*wrong, tvm.nd.empty(image.shape, "int32"))),
    ):
        with pytest.raises(tvm.TVMError, match=r"float32 CPU tensors of shapes \(1, 2, 3, 3\)"):
            kernel(*arguments, result)


def test_kernels_run_with_assertions_turned_off():
    with tvm.transform.PassContext(config={"tir.disable_assert": True}):
        same_as_relay(sym.cast(conv((1, 2, 5, 5), 3), dtype="float64"))


def test_concatenate():
    parts = [sym.Variable(f"x{n}", shape=(1, n, 37, 41)) for n in (1, 2, 4)]
    rows = [sym.Variable(f"y{n}", shape=(3, 2, n)) for n in (1, 2)]
    same_as_relay(sym.Group([sym.concatenate(*parts) * 2, sym.concatenate(*rows, axis=-1)]))


@pytest.mark.parametrize("rows, depth, units", [(1, 16, 1), (3, 53, 7), (8, 100, 130)])
def test_dense(rows, depth, units):
    x = noise(rows, depth)
    w = noise(units, depth)
    net = sym.dense(sym.Variable("x"), sym.Variable("w"), units=units, use_bias=False)
    close(run(net, {"x": x, "w": w}), x @ w.T)


def test_a_transposed_result_narrower_than_its_stride():
    window = {"kernel_size": (1, 1), "strides": (5, 5), "output_padding": (3, 1)}
    same_as_relay(sym.conv2d_transpose(sym.Variable("x"), channels=2, **window), x=(1, 14, 91, 1))


def test_a_transposed_result_that_is_all_output_padding():
    window = {"kernel_size": (1, 2), "padding": (0, 1), "strides": (2, 2), "output_padding": (0, 1)}
    net = sym.conv2d_transpose(sym.Variable("x"), channels=2, use_bias=False, **window)
    close(run(net, random_inputs(net, x=(1, 3, 2, 1))), np.zeros((1, 2, 3, 1)))


def test_results_between_image_rows_never_leak():
    data = np.ones((1, 1, 5, 5), "float32")
    data[0, 0, 2, 4] = np.nan
    net = sym.conv2d(
        sym.Variable("x"), sym.Variable("w"), channels=1, kernel_size=(1, 2), use_bias=False
    )
    out = run(net, {"x": data, "w": np.ones((1, 1, 1, 2), "float32")})
    assert np.argwhere(np.isnan(out[0, 0])).tolist() == [[2, 3]]


def scattered(data, weight, stride, dilation, padding, groups):
    """A transposed convolution by its definition: each pixel times each tap, added in place."""
    size = (np.array(data.shape[2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1
    out = np.zeros((len(data), groups, weight.shape[1], *size), "float32")
    for channel, row, column, down, along in np.ndindex(*data.shape[1:], *weight.shape[2:]):
        y, x = np.array((row, column)) * stride + np.array((down, along)) * dilation
        products = np.outer(data[:, channel, row, column], weight[channel, :, down, along])
        out[:, channel * groups // len(weight), :, y, x] += products
    top, left = padding
    return out.reshape(len(data), -1, *size)[..., top : size[0] - top, left : size[1] - left]


@pytest.mark.parametrize(
    "stride, dilation, groups, channels",
    [
        ((1, 1), (2, 2), 1, 1),
        ((2, 3), (3, 2), 2, 6),
        ((1, 1), (1, 1), 1, 2),
        ((3, 2), (1, 1), 2, 12),
    ],
)
def test_an_infinite_pixel_reaches_only_a_transposed_kernels_taps(
    stride, dilation, groups, channels
):
    data = noise(2, 4, 5, 6)
    data[0, 1, 2, 5] = data[1, 3, 0, 0] = np.inf
    weight = noise(4, channels // groups, 2, 3, low=0.5)
    window = {"strides": stride, "dilation": dilation, "padding": (0, 1), "kernel_size": (2, 3)}
    net = sym.conv2d_transpose(
        *map(sym.Variable, "xw"), channels=channels, groups=groups, use_bias=False, **window
    )
    expected = scattered(data, weight, stride, dilation, (0, 1), groups)
    close(run(net, {"x": data, "w": weight}), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_an_infinite_pixel_makes_no_nan_in_any_kernel(layout):
    x = sym.Variable("x")
    window = {"kernel_size": (3, 3), "padding": (2, 1), "dilation": (2, 1), "layout": layout}
    window |= {"kernel_layout": "HWIO"} if layout == "NHWC" else {}
    net = sym.Group(
        [
            sym.conv2d(x, channels=2, **window),
            sym.conv2d(x, channels=9, **window),
            sym.conv2d(x, channels=16, groups=16, strides=(2, 1), **window),
            sym.max_pool2d(x, pool_size=(3, 3), padding=(1, 1), layout=layout),
            sym.dense(sym.flatten(x), units=5),
        ]
    )
    extents = {"N": 2, "C": 16, "H": 7, "W": 7}
    inputs = random_inputs(net, x=[extents[letter] for letter in layout])
    inputs = {name: np.abs(value) + 0.1 for name, value in inputs.items()}
    inputs["x"][0, -1, -1, -1] = inputs["x"][0, 3, 3, 0] = np.inf
    for actual, expected in zip(run(net, inputs), run(net, inputs, target=RELAYS_OWN), strict=True):
        assert not np.isnan(actual).any() and np.isfinite(actual[1]).all()
        close(actual, expected, 1e-3)


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("int8", 226), ("int8", 228), ("int8", 910), ("uint8", 56), ("uint8", 228)],
)
def test_tiles_of_bytes_are_exact_at_the_ends_of_their_range(dtype, channels):
    """Each count of channels is at the limit of a size of tile."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    signs = np.random.default_rng(0).random((1, 1, 24, 24)) < 0.5
    signs[..., :6, :6] = dtype == "int8"
    data = np.where(signs, low, high).astype(dtype).repeat(channels, 1)
    weight = np.full((64, channels, 3, 3), low or high, dtype)
    weight[1::2, :, 1] = high if low else 0
    net = sym.conv2d(
        sym.Variable("x"), sym.Variable("w"), channels=64, kernel_size=(3, 3), use_bias=False,
        out_dtype="int32",
    )  # fmt: skip
    result = run(net, {"x": data, "w": weight})
    windows = np.lib.stride_tricks.sliding_window_view(data[0, 0].astype("int64"), (3, 3))
    expected = np.einsum("hwij,oij->ohw", windows, weight[:, 0].astype("int64")) * channels
    np.testing.assert_array_equal(result[0], expected)


def test_an_infinite_pixel_under_a_wide_stem_reaches_only_its_own_windows():
    data, weight = noise(1, 3, 131, 131), noise(96, 3, 11, 11, low=0.1, seed=1)
    data[0, 0, 11, 11] = np.inf  # just past the first window
    window = {"channels": 96, "kernel_size": (11, 11), "strides": (4, 4), "use_bias": False}
    result = run(
        sym.conv2d(sym.Variable("x"), sym.Variable("w"), **window), {"x": data, "w": weight}
    )
    expected = np.zeros((31, 31), bool)
    expected[1:3, 1:3] = True
    assert (np.isposinf(result) == expected).all() and not np.isnan(result).any()
