"""Tests written the way NNVM's users wrote them. tests/relay/ported/ holds their port."""

import unittest

import numpy as np
import pytest
import topi.testing
import tvm
from tvm.contrib import graph_runtime, util

import nnvm.compiler
import nnvm.symbol as sym
import nnvm.testing
from nnvm.compiler import graph_util
from nnvm.testing.check_computation import check_function
from support import close, conv2d_reference, noise, run


def block(data, channels, name, act=sym.relu, **window):
    conv = sym.conv2d(data=data, channels=channels, name=name + "_conv", **window)
    return act(sym.batch_norm(conv, name="%s_bn" % name))  # noqa: UP031


def test_weights_are_named_after_their_layers():
    net = block(sym.Variable("data"), 4, "stem", kernel_size=(3, 3), use_bias=False)
    net = sym.dense(
        sym.flatten(block(net, 2, "top", sym.tanh, kernel_size=(1, 1))), units=5, name="fc"
    )
    ins, outs = graph_util.infer_shape(nnvm.graph.create(net), data=(2, 3, 5, 5))
    shapes = dict(zip(net.list_input_names(), ins, strict=True))
    assert outs == [[2, 5]] and len(shapes) == 14
    assert (shapes["stem_conv_weight"], shapes["top_conv_bias"]) == ([4, 3, 3, 3], [2])
    assert (shapes["top_bn_moving_var"], shapes["fc_weight"]) == ([2], [5, 18])


def test_types_are_inferred_without_shapes():
    half = sym.cast(sym.Variable("x") * 2, dtype="float16")
    graph = nnvm.graph.create(sym.Group([half, sym.argmax(half, axis=1)]))
    assert graph_util.infer_dtype(graph, x="float64") == (["float64"], ["float16", "int32"])


@pytest.mark.parametrize("level", [0, 3])
def test_a_workload_survives_its_three_files(level):
    net = sym.conv2d(sym.Variable("data"), channels=4, kernel_size=(3, 3), name="conv")
    net, weights = nnvm.testing.create_workload(sym.relu(net), 1, (2, 5, 5))
    with nnvm.compiler.build_config(opt_level=level):
        graph, lib, params = nnvm.compiler.build(
            net, "llvm", {"data": (1, 2, 5, 5)}, params=weights
        )
    folder = util.tempdir()
    lib.export_library(folder.relpath("net.so"))
    module = graph_runtime.create(
        graph.json(), tvm.module.load(folder.relpath("net.so")), ctx=tvm.cpu()
    )
    module.load_params(nnvm.compiler.save_param_dict(params))
    module.run(data=tvm.nd.array(noise(1, 2, 5, 5), ctx=tvm.context("llvm", 0)))
    expected = conv2d_reference(noise(1, 2, 5, 5), weights["conv_weight"].asnumpy())
    close(module.get_output(0, tvm.nd.empty((36,))).asnumpy(), np.maximum(expected, 0).ravel())


def test_arithmetic_with_numbers():
    x = sym.Variable("x")
    total = 1 / (2 - x) ** 2
    for factor in (0.5, 3):
        total += x * factor
    data = noise(3)
    close(run(total, {"x": data}), 1 / (2 - data) ** 2 + 3.5 * data)


def test_a_full_reduction_has_one_axis():
    close(run(sym.sum(sym.Variable("x")) - 1, {"x": np.ones((2, 3), "int32")}), [5])


def test_an_input_takes_its_shape_from_the_other_operand():
    product = sym.elemwise_mul(sym.Variable("x"), sym.Variable("w") ** 2)
    assert graph_util.infer_shape(nnvm.graph.create(product), x=(2, 3))[0] == [[2, 3], [2, 3]]


def test_gradients_before_shapes_are_known():
    x, w = sym.Variable("x"), sym.Variable("w")
    hidden = sym.dense(x, w, units=2, use_bias=False)
    by_weight, by_hidden = graph_util.gradients(sym.sum(hidden * hidden), [w, hidden])
    data, weight = noise(4, 3), noise(2, 3)
    results = run(sym.Group([by_weight, by_hidden]), {"x": data, "w": weight})
    close(results[0], 2 * weight @ data.T @ data)
    close(results[1], 2 * data @ weight.T)


class Activations(unittest.TestCase):
    def setUp(self):
        self.x = sym.Variable("x", shape=(2, 3))

    def test_softmax(self):
        check_function(sym.softmax(self.x), lambda x: topi.testing.softmax_python(x))

    def test_sigmoid(self):
        def backward(head_grads, x):
            return [head_grads * np.exp(-x) / (1 + np.exp(-x)) ** 2]

        check_function(sym.sigmoid(self.x), backward=backward)
