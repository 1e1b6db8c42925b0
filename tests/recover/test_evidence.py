"""What a library or a sample settles, and what happens when either is bad."""

import subprocess

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib import graph_executor

import nnvm.compiler
import support
from nnvm import sym
from nnvm_compat.compiler.precompute import run_graph
from nnvm_compat.errors import NNVMError
from nnvm_compat.formats.source import open_source
from nnvm_compat.recover import Sample, recover, trace
from recover import kernels
from recover.deploy_files import built_by_relay, built_from, one_kernel

IMAGE = kernels.IMAGE
DATA = support.noise(*IMAGE, low=-3, high=3)
QUICK = ("slope", "bounds", "odd padding", "overlapping pool", "scalars", "swapped", "softmax")


def outputs_of(built, inputs):
    module = graph_executor.GraphModule(built["default"](tvm.cpu()))
    module.run(**inputs)
    return [module.get_output(n).numpy() for n in range(module.get_num_outputs())]


def check_outputs(recovery, inputs, expected):
    """By a build of its own, apart from the verification that recovery does."""
    actual = run_graph(recovery.graph, recovery.params | inputs)
    for ours, theirs in zip(actual, expected, strict=True):
        support.close(ours.numpy(), theirs)


def only(recovery, operator):
    (op,) = [node.op for node in recovery.graph.index.nodes if node.op_name == operator]
    return op


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    built = built_by_relay(IMAGE, *(kernels.RELAY[name] for name in QUICK))
    path = tmp_path_factory.mktemp("recover") / "model.so"
    built.export_library(str(path))
    return built, path


def test_a_library_gives_the_exact_attributes(quick):
    built, path = quick
    recovery = recover(path)
    assert recovery.verification.against == ("library",)
    assert recovery.verification.error < 1e-5
    assert not recovery.assumptions
    assert only(recovery, "leaky_relu").alpha == 0.137
    assert (only(recovery, "clip").a_min, only(recovery, "clip").a_max) == (-0.3, 20)
    assert only(recovery, "__sub_scalar__").scalar == 117.3
    assert only(recovery, "__mul_scalar__").scalar == 1 / 255
    assert only(recovery, "max_pool2d").pool_size == (3, 3)
    assert only(recovery, "softmax").axis == 2
    inputs = dict.fromkeys(recovery.inputs, DATA)
    expected = outputs_of(built, inputs)
    check_outputs(recovery, inputs, expected)
    values = trace(recovery, path, inputs)
    support.close(values[recovery.graph.outputs[0]], expected[0])
    assert all(value.shape == recovery.type_of(entry).shape for entry, value in values.items())


def test_a_single_file_holds_its_params(quick):
    built, path = quick
    ours = open_source(path).params
    theirs = open_source(built).params
    assert ours.keys() == theirs.keys() != set()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_a_setting_that_the_library_contradicts_names_the_kernel(quick):
    built, path = quick
    (slope,) = [
        each for each in recover(built.get_graph_json()).assumptions if each.attribute == "alpha"
    ]
    with pytest.raises(NNVMError, match=f"{slope.kernel}.*fits no candidate"):
        recover(path, library=path, settings=[slope.setting])


@pytest.mark.slow
def test_relays_kernels_are_solved():
    built = built_by_relay(IMAGE, *kernels.RELAY.values())
    recovery = recover(built, library=built.get_lib())
    inputs = dict.fromkeys(recovery.inputs, DATA)
    check_outputs(recovery, inputs, outputs_of(built, inputs))


def check_by_its_library(built, draw):
    recovery = recover(built, library=built.get_lib(), trust=True)
    assert recovery.verification.against == ("library",)
    assert not recovery.assumptions
    random = np.random.default_rng(1)
    inputs = {name: draw(random, *wanted) for name, wanted in recovery.inputs.items()}
    check_outputs(recovery, inputs, outputs_of(built, inputs))
    return recovery


def floats(random, shape, dtype):
    return random.uniform(-1, 1, shape).astype(dtype)


@pytest.mark.slow
def test_operators_that_nnvm_lacks_are_solved():
    check_by_its_library(built_by_relay(IMAGE, *kernels.LATER.values()), floats)


@pytest.mark.slow
@pytest.mark.parametrize("name", kernels.DETECTION)
def test_the_end_of_a_detector_is_measured(name):
    check_by_its_library(built_from(*kernels.DETECTION[name]), floats)


@pytest.mark.slow
def test_a_kernel_too_long_to_search_is_measured_through_its_scales_and_shifts():
    check_by_its_library(built_from("float32", kernels.tangled), floats)


@pytest.mark.slow
def test_a_kernel_with_two_activations_of_one_element_is_measured():
    def both(x):
        half = relay.split(x, 2, axis=1)[0]
        bent = relay.nn.leaky_relu(half) + half
        scaled = relay.const(1.0) - (bent * kernels.weight(4, 1, 1) + kernels.weight(1, 4, 1, 1))
        return relay.nn.batch_flatten(relay.concatenate([scaled, bent], 1) + relay.tanh(x))

    check_by_its_library(built_from("float32", both), floats)


@pytest.mark.parametrize(
    "scale, zero, dtype",
    [(0.018658, -14, "int8"), pytest.param(0.0391088, 131, "uint8", marks=pytest.mark.slow)],
)
def test_a_quantiser_is_exact_on_both_sides_of_each_stair(scale, zero, dtype):
    def quantised(x):
        return relay.qnn.op.quantize(x, relay.const(scale), relay.const(zero), out_dtype=dtype)

    def around_edges(*_):
        edges = ((np.arange(-100, 100) + 0.5) * scale).astype("float32").view("int32")
        return (edges[:, None] + np.arange(-3, 4, dtype="int32")).view("float32")

    check_by_its_library(built_from("float32", quantised, (200, 7)), around_edges)


def levels(random, shape, dtype):
    return random.integers(-127, 128, shape, dtype)


def padded_levels(x):
    rounded = relay.clip(relay.round(x * relay.const(16.0)), -127, 127).astype("int8")
    return relay.nn.pad(rounded, ((0, 0), (0, 7), (0, 0), (0, 0)))


def test_a_candidate_that_is_undefined_beside_its_padding_is_not_proven():
    built = built_from("float32", padded_levels, (1, 1, 12, 10))
    (bound,) = [x for x in recover(built.get_graph_json()).assumptions if x.attribute == "a_min"]
    with pytest.raises(NNVMError, match="fits no candidate"):
        settings = [f"{bound.node}.a_min=1e8"]
        recover(built, library=built.get_lib(), trust=True, settings=settings, budget=0.5)


@pytest.mark.slow
def test_floats_between_two_quantised_layers():
    def between(x):
        shifted = x.astype("float32") * relay.const(1 / 16) + relay.const(DATA[0, :, :1, :1])
        return padded_levels(relay.tanh(shifted))

    check_by_its_library(built_from("int8", between, IMAGE), levels)


@pytest.mark.slow
def test_quantised_branches_are_joined_in_one_scale():
    def joined(x):
        parts = [x, *(relay.annotation.stop_fusion(relay.reverse(x, axis)) for axis in (1, 2, 3))]
        pairs = zip(parts, (24, 23, 24, 21), strict=True)
        shifted = [relay.left_shift(x.astype("int32"), relay.const(n)) for x, n in pairs]
        halves = relay.concatenate(shifted, 1) + relay.const(2**23)
        return relay.clip(relay.right_shift(halves, relay.const(24)), -127, 127).astype("int8")

    check_by_its_library(built_from("int8", joined, IMAGE), levels)


def test_anchors_need_the_library():
    with pytest.raises(NNVMError, match="Only its library"):
        recover(one_kernel("fused_vision_multibox_prior", [IMAGE], (1, 240, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 1, 3])
def test_our_kernels_are_solved(level):
    inputs = {f"x{n}": DATA for n in range(len(kernels.NNVM))}
    parts = [make(sym.Variable(x)) for make, x in zip(kernels.NNVM.values(), inputs, strict=True)]
    net = sym.Group(parts)
    shapes = dict.fromkeys(inputs, IMAGE)
    params = {k: v for k, v in support.random_inputs(net, **shapes).items() if k not in inputs}
    with nnvm.compiler.build_config(opt_level=level):
        graph, library, built = nnvm.compiler.build(net, "llvm", shapes, params=params)
    recovery = recover(graph, built, library=library)
    check_outputs(recovery, inputs, support.run(net, inputs, params))


@pytest.mark.parametrize(
    "body, message",
    [
        ("int fuse_relu(void) { return *(volatile int *)0; }", "kernel 'kernel'.*crashed"),
        ("int fuse_relu(void) { for (;;); }", "kernel 'kernel'.*did not answer within 1 s"),
        ("int other(void) { return 0; }", "kernel 'kernel'.*no such function"),
        ("int fuse_relu(void) { return 0; }", "kernel 'kernel'.*fits no candidate"),
    ],
)
def test_a_bad_library_ends_only_its_process(tmp_path, body, message):
    path = tmp_path / "bad.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=body.encode(), check=True
    )
    with pytest.raises(NNVMError, match=message):
        recover(one_kernel("fuse_relu", [IMAGE], IMAGE), library=path, timeout=1)


def test_a_wrong_small_integer_is_not_hidden_by_a_large_one():
    text = one_kernel("fuse_negative", [(2,)], (2,)).replace("float32", "int32")
    inputs = {"in0": np.array([-100000, -1], "int32")}
    assert recover(text, sample=Sample(inputs, [[100000, 1]])).verification.error == 0
    with pytest.raises(NNVMError, match="not reproduced"):
        recover(text, sample=Sample(inputs, [[100000, 2]]))


@pytest.mark.slow
def test_a_selection_is_right_at_its_threshold():
    built = built_by_relay(IMAGE, kernels.RELAY["where"])
    inputs = {"x0": np.full(IMAGE, 0.5, "float32")}
    check_outputs(recover(built, library=built.get_lib()), inputs, outputs_of(built, inputs))


def test_an_output_that_is_nowhere_finite_is_not_verified():
    def negated(x):
        return relay.annotation.stop_fusion(-relay.exp(x))

    built = built_by_relay((4, 4), lambda x: relay.log(negated(x)))
    verification = recover(built, library=built.get_lib()).verification
    assert not verification.against
    assert "no finite number" in str(verification)


def test_a_file_that_is_no_library_is_named(tmp_path):
    path = tmp_path / "model.so"
    path.write_text("not code")
    with pytest.raises(NNVMError, match=r"model\.so: is not a library"):
        recover(one_kernel("fuse_relu", [IMAGE], IMAGE), library=path)


def network(x):
    x = relay.nn.leaky_relu(kernels.conv(x, strides=2, padding=(0, 0, 1, 1)), 0.17)
    return relay.clip(relay.nn.max_pool2d(x, 3, 1, padding=1), 0, 50)


@pytest.fixture(scope="module")
def sampled():
    built = built_by_relay(IMAGE, network)
    return built, outputs_of(built, {"x0": DATA})


def test_a_sample_settles_only_what_it_shows(sampled, tmp_path):
    built, outputs = sampled
    np.savez(tmp_path / "in.npz", DATA)
    np.savez(tmp_path / "out.npz", *outputs)
    sample = Sample(tmp_path / "in.npz", tmp_path / "out.npz")
    recovery = recover(built.get_graph_json(), built.get_params(), sample=sample)
    assert recovery.verification.against == ("sample",)
    assert only(recovery, "conv2d").padding == (0, 0, 1, 1)
    # No value reaches the upper bound, and the lower one hides the slope.
    assert {each.attribute for each in recovery.assumptions} == {"a_max", "alpha"}
    check_outputs(recovery, {"x0": DATA}, outputs)


def test_a_sample_gives_an_unusual_number(tmp_path):
    text = one_kernel("fuse_leaky_relu", [IMAGE], IMAGE)
    np.save(tmp_path / "x.npy", DATA)
    np.save(tmp_path / "y.npy", np.maximum(DATA, 0.17 * DATA))
    recovery = recover(text, sample=Sample(tmp_path / "x.npy", tmp_path / "y.npy"))
    assert only(recovery, "leaky_relu").alpha == 0.17
    assert not recovery.assumptions


@pytest.mark.parametrize(
    "sample, message",
    [
        (Sample({"in0": DATA}, [np.cos(DATA)]), "not reproduced.*kernels 'kernel'"),
        (Sample({"in0": DATA}, [DATA, DATA]), "1 outputs, but the sample has 2"),
        (Sample({"in0": DATA[0, 0]}, [DATA]), "input 'in0' has shape"),
        (Sample({}, [DATA]), "no value for 'in0'"),
        (Sample({"in0": DATA}, [DATA * np.nan]), "no finite number"),
        (Sample({"in0": DATA}, [DATA], -1), "tolerance"),
    ],
)
def test_a_bad_sample_is_refused(sample, message):
    with pytest.raises(NNVMError, match=message):
        recover(one_kernel("fuse_leaky_relu", [IMAGE], IMAGE), sample=sample)


def test_a_model_whose_integers_overflow_is_refused_as_such():
    def averaged(x):
        widened = relay.left_shift(relay.abs(x).astype("int32") + relay.const(64), relay.const(23))
        return relay.nn.avg_pool2d(relay.annotation.stop_fusion(widened), 4, 4)

    built = built_from("int8", averaged, (1, 4, 8, 8))
    with pytest.raises(NNVMError, match="Its integers overflow"):
        recover(built, library=built.get_lib(), trust=True)
