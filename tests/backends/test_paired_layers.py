"""A 1x1 layer and the depthwise one after it, in one kernel."""

import json

import numpy as np
import pytest
import tvm
from tvm.contrib import graph_runtime

import nnvm.compiler
import support
from backends.test_kernel_draws import check
from nnvm import sym
from nnvm_compat.recover import recover
from porting import command

SHAPE = (1, 8, 12, 10)


def relu6(x):
    return sym.clip(x, a_min=0, a_max=6)


def widened(x, activation=relu6):
    return activation(sym.conv2d(x, channels=24, kernel_size=(1, 1)))


def slid(x, **attrs):
    attrs = {"kernel_size": (3, 3), "padding": (1, 1)} | attrs
    return sym.conv2d(x, channels=24, groups=24, **attrs)


def data():
    return sym.Variable("data", shape=SHAPE)


def pairs_in(graph):
    return sum("_1x1_" in node.get("attrs", {}).get("func_name", "") for node in graph.index.nodes)


def built(net, level=2):
    inputs = support.random_inputs(net)
    params = {name: value for name, value in inputs.items() if name != "data"}
    with nnvm.compiler.build_config(opt_level=level):
        return *nnvm.compiler.build(net, "llvm", params=params), inputs


def test_a_weight_of_a_pair_can_be_set_by_name():
    net = slid(widened(data()))
    graph, lib, params, inputs = built(net)
    assert pairs_in(graph) == 1
    module = graph_runtime.create(graph, lib, tvm.cpu())
    module.run(data=inputs["data"], **params)
    for name in params:
        inputs[name] = np.flip(inputs[name]).copy()
        module.set_input(name, inputs[name])
    module.run()
    check(net, inputs, [module.get_output(0).asnumpy()])


def test_layers_stay_apart_where_the_wide_tensor_is_needed_or_would_hide_a_number():
    wide = widened(data())
    far = widened(wide, lambda x: sym.clip(x, a_min=-100, a_max=777))
    scaled = widened(wide, lambda x: relu6(x * 1e-3))
    assert not pairs_in(built(sym.Group([slid(wide), sym.tanh(slid(far)), slid(scaled)]))[0])
    assert not pairs_in(built(slid(widened(data())), level=0)[0])


@pytest.mark.slow
def test_a_graph_that_repeats_itself_keeps_its_pairs():
    x = data()
    for _ in range(70):
        x = sym.tanh(slid(widened(x)))
    graph, _, _ = nnvm.compiler.build(x, "llvm")
    assert pairs_in(graph) == 70


@pytest.mark.slow
def test_a_pair_is_recovered_and_counted(tmp_path):
    wide = widened(data(), lambda x: sym.clip(x, a_min=-0.3, a_max=2.5))
    window = {"strides": (2, 1), "dilation": (1, 2), "padding": (0, 2, 1, 2)}
    graph, lib, params, _ = built(sym.leaky_relu(slid(wide, **window), alpha=0.137))
    assert pairs_in(graph) == 1
    recovery = recover(graph, params, library=lib)
    assert recovery.verification.against == ("library",) and not recovery.assumptions
    _, clip, depthwise, leaky = (x.op for x in recovery.graph.index.nodes if not x.is_variable)
    assert (clip.a_min, clip.a_max, leaky.alpha) == (-0.3, 2.5, 0.137)
    assert (depthwise.strides, depthwise.dilation) == ((2, 1), (1, 2))
    (tmp_path / "net.json").write_text(graph.json())
    (model,) = json.loads(command("inspect", tmp_path / "net.json", "--json"))["models"]
    assert model["multiply_adds"] == 24 * (8 * 12 * 10 + 9 * 6 * 10)
