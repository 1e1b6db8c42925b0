import re
import sys

import numpy as np
import pytest

import nnvm
import nnvm.symbol as sym
from nnvm.compiler import graph_util, lr_scheduler, optimizer
from nnvm.testing.check_computation import check_function
from support import ROOT, close, execute, load, noise, operators, outputs, random_inputs, run

x, y, head = map(sym.Variable, ["x", "y", "head"])


def floats(*values):
    return np.array(values, "float32")


def test_relu_with_a_head_gradient():
    (slope,) = graph_util.gradients(sym.relu(x), x, head)
    assert run(slope, {"x": floats(-1, 2), "head": floats(3, 5)}).tolist() == [0, 5]


def test_division():
    slopes = sym.Group(graph_util.gradients(x / y, [x, y]))
    assert [g.item() for g in run(slopes, {"x": floats(6), "y": floats(2)})] == [0.5, -1.5]


IMAGE = {"x": (2, 4, 5, 6)}
CASES = {
    "relu, clip and leaky_relu in float64": (
        lambda: sym.clip(sym.relu(x) + sym.leaky_relu(x), a_min=-0.1, a_max=1),
        {"x": (9,)},
    ),
    "dense 3-D": (lambda: sym.dense(x, units=3), {"x": (2, 4, 5)}),
    "dense 1-D": (lambda: sym.dense(x, units=3), {"x": (5,)}),
    "matmul N-d": (lambda: sym.matmul(x, y), {"x": (2, 3, 4), "y": (4, 5, 2)}),
    "matmul N-d, both transposed": (
        lambda: sym.matmul(x, y, transpose_a=True, transpose_b=True),
        {"x": (4, 3, 2), "y": (2, 5, 4)},
    ),
    "transpose by a cycle": (lambda: sym.transpose(x, axes=(1, 2, 0)), {"x": (3, 3, 3)}),
    "expand_dims in the middle": (lambda: sym.expand_dims(x, axis=1), {"x": (3, 4)}),
    "expand_like without axes": (lambda: sym.expand_like(x, y), {"x": (1, 4), "y": (3, 4)}),
    "log_softmax on axis 1": (lambda: sym.log_softmax(x, axis=1), IMAGE),
    "mod": (lambda: sym.broadcast_mod(x * 5, y + 2), {"x": (3, 4), "y": (4,)}),
    "steps": (
        lambda: sym.floor(x * 3) * x + sym.broadcast_greater(x, y) * y,
        {"x": (5,), "y": (5,)},
    ),
    "indices from argmax": (lambda: sym.take(x, sym.argmax(x, axis=1), axis=1), {"x": (3, 4)}),
    "lrn": (lambda: sym.lrn(x, size=3, axis=1, alpha=0.5, beta=0.75, bias=1), IMAGE),
    "l2_normalize": (lambda: sym.l2_normalize(x, eps=1e-6, axis=(1, 3)), IMAGE),
    "yolo_reorg": (lambda: sym.yolo_reorg(x, stride=2), {"x": (1, 4, 4, 6)}),
    "bilinear resize": (
        lambda: sym.resize(x, size=(7, 3), layout="NHWC", align_corners=True),
        IMAGE,
    ),
    "bilinear resize of one row": (
        lambda: sym.resize(x, size=(3, 1), align_corners=True),
        {"x": (1, 2, 1, 4)},
    ),
    "avg_pool2d, ceil mode": (
        lambda: sym.avg_pool2d(
            x, pool_size=(3, 2), strides=(3, 3), padding=(1, 0, 0, 1), ceil_mode=True
        ),
        IMAGE,
    ),
    "max_pool2d, NHWC": (
        lambda: sym.max_pool2d(
            x, pool_size=(3, 2), strides=(2, 2), padding=(1, 0), ceil_mode=True, layout="NHWC"
        ),
        IMAGE,
    ),
    "conv2d, grouped, dilated, NHWC": (
        lambda: sym.conv2d(
            x,
            channels=4,
            groups=2,
            kernel_size=(2, 2),
            dilation=(2, 1),
            strides=(1, 2),
            padding=(3, 0),
            layout="NHWC",
            kernel_layout="HWIO",
        ),
        IMAGE,
    ),
    "conv2d, blocked": (
        lambda: nnvm.contrib.conv2d_NCHWc(
            x, channels=4, kernel_size=(2, 2), layout="NCHW2c", kernel_layout="OIHW2i2o"
        ),
        {"x": (1, 2, 4, 4, 2)},
    ),
    "conv2d_transpose, grouped, dilated": (
        lambda: sym.conv2d_transpose(
            x,
            channels=6,
            groups=2,
            kernel_size=(2, 2),
            dilation=(2, 1),
            strides=(2, 1),
            output_padding=(1, 0),
        ),
        IMAGE,
    ),
    "one part of a split": (lambda: sym.split(x, indices_or_sections=(1, 3))[1], IMAGE),
    "one input twice": (lambda: sym.concatenate(x, x * x, x, axis=0), {"x": (2,)}),
    "a second derivative": (
        lambda: graph_util.gradients(sym.tanh(sym.matmul(x, y)), x)[0],
        {"x": (2, 3), "y": (3, 2)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_against_central_differences(case):
    make, shapes = CASES[case]
    out = make()
    inputs = random_inputs(out, "float64", **shapes)
    forward, _, _ = load(out, inputs)
    weights = noise(*outputs(forward)[0].shape, dtype="float64", seed=99)
    slopes = graph_util.gradients(out, out.list_input_variables(), head)
    computed = outputs(load(sym.Group(slopes), inputs | {"head": weights})[0])
    for (name, value), slope in zip(inputs.items(), computed, strict=True):
        direction, ends = noise(*value.shape, dtype="float64", seed=7), []
        for step in (1e-4, -1e-4):
            forward.set_input(**inputs | {name: value + step * direction})
            ends.append(np.vdot(outputs(forward)[0], weights))
        assert slope.shape == value.shape
        close(np.vdot(slope, direction), (ends[0] - ends[1]) / 2e-4, 2e-3)


def test_product_with_a_zero_factor():
    (slope,) = graph_util.gradients(sym.prod(x, axis=1), x)
    data = np.array([[2, 0, 3], [0, 0, 4], [1, 2, 3]], "float32")
    assert run(slope, {"x": data}).tolist() == [[0, 6, 0], [0, 0, 0], [6, 3, 2]]


def test_an_output_listed_twice_counts_twice():
    (slope,) = graph_util.gradients([x * 3] * 2, x)
    assert run(slope, {"x": floats(1)}) == [6]


def test_a_gradient_graph_survives_json():
    graph = graph_util.get_gradient_graph(sym.mean(x, axis=0), x)
    assert "_backward" in operators(graph)
    close(run(nnvm.graph.load_json(graph.json()), {"x": noise(4)}), [0.25] * 4)


def test_refusals():
    with pytest.raises(nnvm.NNVMError, match=r"'y'.*no output depends on it"):
        graph_util.gradients(sym.exp(x), y)
    with pytest.raises(nnvm.NNVMError, match="expected 1 head gradients"):
        graph_util.gradients(sym.exp(x), x, [y, y])
    with pytest.raises(nnvm.NNVMError, match=r"\(non_max_suppression\): is not differentiable"):
        graph_util.gradients(sym.non_max_suppression(x, y), x)


def test_need_backward_appends_the_gradients():
    graph = nnvm.graph.create(sym.elemwise_add(x * y, x), need_backward=True, fixed_args=["y"])
    assert "copy" not in operators(graph)
    assert [out.item() for out in run(graph, {"x": floats(2), "y": floats(5)})] == [12, 6]


def test_sgd_updates_every_weight_from_the_old_values():
    schedule = lr_scheduler.FactorScheduler(base_lr=0.2, step=1, factor=0.5)
    step = optimizer.SGD(lr_scheduler=schedule, wd=0.1, clip_gradient=2.5).minimize(x * y)
    module, _, _ = load(step, {"x": floats(2), "y": floats(3)})
    a, b = 2, 3
    for rate in (0.1, 0.05):
        a, b = a - rate * (min(b, 2.5) + 0.1 * a), b - rate * (min(a, 2.5) + 0.1 * b)
        close(outputs(module), [[a], [b]], 1e-6)


def test_adam():
    module, _, _ = load(optimizer.Adam(learning_rate=0.1).minimize(x * x), {"x": floats(1, -2)})
    weight, mean, square = np.array([1.0, -2.0]), 0, 0
    for t in (1, 2, 3):
        mean, square = 0.9 * mean + 0.2 * weight, 0.999 * square + 0.004 * weight**2
        weight = weight - 0.1 * (mean / (1 - 0.9**t)) / np.sqrt(square / (1 - 0.999**t))
        close(outputs(module)[0], weight)


@pytest.mark.slow
def test_the_example_trains_a_cnn():
    report = execute([sys.executable, ROOT / "examples/train_cnn.py"]).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", report)]
    assert losses[0] > 0.5 and losses[-1] < 0.1


def test_check_function_tells_right_from_wrong():
    given = {"shape": (2, 2), "quiet": True}
    check_function(
        x * y,
        lambda x, y: x * y,
        lambda x, y, head_grads: [y * head_grads, x * head_grads],
        **given,
    )
    with pytest.raises(AssertionError):
        check_function(x * y, lambda x, y: x + y, **given)
    with pytest.raises(AssertionError):
        check_function(x * y, backward=lambda x, y, head_grads: {"x": head_grads}, **given)
    with pytest.raises(AssertionError, match="measures"):
        check_function(sym.block_grad(x * 9), numerical_grads=True, **given)


def test_check_function_does_not_pass_with_no_device(monkeypatch):
    monkeypatch.setenv("NNVM_TEST_TARGETS", "vulkan")
    with pytest.raises(nnvm.NNVMError, match="nothing can be checked"):
        check_function(sym.exp(sym.Variable("x")), lambda x: x, shape=(2,))
