"""Seeded properties of random graphs."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nnvm
import nnvm.symbol as sym
from nnvm.compiler import graph_attr, graph_util
from support import close, load, outputs, random_inputs

SHAPE = (1, 4, 6, 6)
# Each keeps the shape, so that any can follow any. They take one tensor, or two.
LAYERS = [
    lambda a, b: sym.conv2d(a, channels=4, kernel_size=(3, 3), padding=(1, 1)),
    lambda a, b: sym.conv2d(sym.concatenate(a, b), channels=4, kernel_size=(1, 1), groups=2),
    lambda a, b: sym.batch_norm(a),
    lambda a, b: sym.elemwise_add(a, b),
    lambda a, b: a * sym.sigmoid(sym.global_avg_pool2d(b)),
    lambda a, b: a - sym.mean(b, axis=1, keepdims=True),
    lambda a, b: sym.relu(a),
    lambda a, b: sym.dropout(a),
    lambda a, b: sym.softmax(a, axis=1),
    lambda a, b: sym.upsampling(sym.max_pool2d(a, pool_size=(2, 2), strides=(2, 2)), scale=2),
    lambda a, b: sym.concatenate(*reversed(list(sym.split(a, indices_or_sections=(1,))))),
    lambda a, b: sym.reshape_like(sym.flatten(a) * 2, b),
]


@st.composite
def networks(draw):
    with nnvm.name.NameManager():
        tensors = [sym.Variable("data")]
        for layer in draw(st.lists(st.sampled_from(LAYERS), min_size=4, max_size=12)):
            tensors.append(layer(tensors[-1], draw(st.sampled_from(tensors))))
    return sym.Group([tensors[-1], draw(st.sampled_from(tensors))])


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def inferred(net):
    graph = graph_attr.set_shape_inputs(nnvm.graph.create(net), {"data": SHAPE})
    return graph_attr.set_dtype_inputs(graph, "float32").apply(["InferShape", "InferType"])


@seeded(60)
@given(networks())
def test_json_round_trips(net):
    graph = inferred(net)
    again = nnvm.graph.load_json(graph.json())
    assert again.json() == graph.json()
    graph_util.check_graph_equal(graph, again, compare_variable_attrs=True)


@seeded(60)
@given(networks())
def test_a_plan_never_overwrites_a_live_entry(net):
    graph = inferred(net).apply("PlanMemory")
    index, storage, holds = graph.index, graph.json_attr("storage_id"), {}

    def check_intact(entries):
        for eid in map(index.entry_id, entries):
            assert storage[eid] < 0 or holds[storage[eid]] == eid

    for nid, node in enumerate(index.nodes):
        check_intact(node["inputs"])
        for eid in range(index.entry_ptr[nid], index.entry_ptr[nid + 1]):
            if graph.json_attr("storage_inplace_index")[eid] < 0 <= storage[eid]:
                assert storage[eid] not in [storage[index.entry_id(e)] for e in node["inputs"]]
            holds[storage[eid]] = eid
    check_intact(index.output_entries)


@seeded(8)
@given(networks())
@pytest.mark.slow
def test_levels_agree_and_inferred_shapes_are_the_shapes_that_run(net):
    internals = sym.Group([net, net.get_internals()[len(net.list_input_names())]])
    params = random_inputs(internals, data=SHAPE)
    data = {"data": params.pop("data")}
    plain, *optimised = (outputs(load(internals, data, params, level)[0]) for level in (0, 2, 3))
    assert [list(out.shape) for out in plain] == graph_util.infer_shape(
        nnvm.graph.create(internals), data=SHAPE
    )[1]
    for results in optimised:
        for actual, expected in zip(results, plain, strict=True):
            scale = max(1, abs(expected).max())
            close(actual / scale, expected / scale)
