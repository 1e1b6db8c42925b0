"""`convert` to ONNX and Relax: what the files hold, what is refused, and `--verify`."""

import ast
import dataclasses
import json
import runpy
import sys

import numpy as np
import onnx
import pytest

import nnvm
import nnvm.symbol as sym
import nnvm.testing
from backends.targets import RELAX_PYTHON, Job, needs_relax, onnx_session, run_on_onnx
from nnvm.compiler import graph_util
from nnvm.to_relay import to_relay
from nnvm_compat.backends.onnx import model as onnx_backend
from nnvm_compat.convert import convert, writers
from nnvm_compat.ops import OPERATORS, Op, R, attr
from porting import command
from support import (
    RECORDED,
    ROOT,
    SAMPLES,
    close,
    execute,
    needs_samples,
    noise,
    random_inputs,
    run,
)

SMALL = RECORDED / "small.symbol.json", "--params", RECORDED / "small.symbol.params"
SMALL_SHAPE = "--shape", "data=1,3,16,16"
EXPECTED = json.loads((RECORDED / "expected.json").read_text())
TARGETS = [
    pytest.param("m.onnx", {}, id="onnx"),
    pytest.param(
        "m.py", {"format": "relax", "python": RELAX_PYTHON}, id="relax", marks=needs_relax
    ),
]
x, y = sym.Variable("x"), sym.Variable("y")


def ramp(*shape):
    return np.linspace(-1, 1, np.prod(shape), dtype="float32").reshape(shape)


def exported(net, tmp_path, batch=None, **shapes):
    """The ONNX model, once it is shown to agree with the source. Unnamed inputs are params."""
    params = {k: v for k, v in random_inputs(net, **shapes).items() if k not in shapes}
    given = {name: (batch or shape[0], *shape[1:]) for name, shape in shapes.items()}
    done = convert(net, tmp_path / "m.onnx", params=params, shape=given, verify=True)
    assert done.verification.agrees, done.verification
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    return onnx.load(tmp_path / "m.onnx")


def nodes(model):
    return [(node.name, node.op_type) for node in model.graph.node]


def extents(record):
    return [dim.dim_param or dim.dim_value for dim in record.type.tensor_type.shape.dim]


def classifier(**layout):
    axis = 3 if layout else 1
    kernel = {"kernel_layout": "HWIO"} if layout else {}
    net = sym.conv2d(x, channels=4, kernel_size=(3, 3), name="c1", **layout, **kernel)
    net = sym.relu(sym.batch_norm(net, axis=axis, name="bn"), name="act")
    other = sym.conv2d(net, channels=4, kernel_size=(1, 1), name="c2", **layout, **kernel)
    net = sym.concatenate(net, sym.elemwise_add(net, other, name="sum"), axis=axis, name="join")
    net = sym.max_pool2d(net, pool_size=(2, 2), name="pool", **layout)
    net = net if layout else sym.upsampling(net, scale=2, name="up")
    net = sym.dropout(sym.flatten(net, name="flat"))
    return sym.softmax(sym.dense(net, units=3, name="fc"), name="prob")


def test_a_network_reads_as_a_person_would_export_it(tmp_path):
    model = exported(classifier(), tmp_path, x=(1, 3, 6, 6))
    assert nodes(model) == [
        ("c1", "Conv"), ("bn", "BatchNormalization"), ("act", "Relu"), ("c2", "Conv"),
        ("sum", "Add"), ("join", "Concat"), ("pool", "MaxPool"), ("up", "Resize"),
        ("flat", "Flatten"), ("fc", "Gemm"), ("prob", "Softmax"),
    ]  # fmt: skip
    assert list(model.graph.node[0].input) == ["x", "c1_weight", "c1_bias"]
    assert [record.name for record in (*model.graph.input, *model.graph.output)] == [
        "x",
        "prob_output",
    ]
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]


def test_an_nhwc_network_is_transposed_once_at_each_end(tmp_path):
    found = nodes(exported(classifier(layout="NHWC"), tmp_path, x=(1, 6, 6, 3)))
    assert [op_type for _, op_type in found].count("Transpose") == 2
    assert {("c1", "Conv"), ("act", "Relu"), ("join", "Concat")} <= set(found)


def test_outputs_keep_their_order_names_shapes_and_types(tmp_path):
    total = sym.sum(x, name="total")
    net = sym.Group([sym.argmax(x, axis=1, name="best"), total, x, total, y])
    convert(net, tmp_path / "m.onnx", shape={"x": (2, 3)}, params={"y": np.float32([5])})
    session = onnx_session(tmp_path / "m.onnx")
    names = [record.name for record in session.get_outputs()]
    assert names[:3] == ["best_output", "total_output", "x"] and names[4] == "y"
    results = session.run(None, {"x": ramp(2, 3)})
    for got, wanted in zip(results, run(net, {"x": ramp(2, 3), "y": np.float32([5])}), strict=True):
        assert got.dtype == wanted.dtype
        close(got, wanted)


def test_weights_too_large_for_one_file_go_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_backend, "LARGEST_FILE", 5000)
    net = sym.matmul(sym.dense(x, units=40), sym.Variable("w", shape=(40, 50)))
    exported(net, tmp_path, x=(1, 30))
    assert (tmp_path / "m.onnx").stat().st_size < 2000 < (tmp_path / "m.onnx.data").stat().st_size


@pytest.mark.parametrize(
    "net, shape, result",
    [
        (classifier(), (1, 3, 6, 6), ["N", 3]),
        (sym.dense(x, units=2), (1, 5, 3), ["N", 5, 2]),
        (sym.reshape(x, shape=(-1, 2)) + sym.ones(shape=(2,)), (1, 6), ["3*N", 2]),
        (sym.concatenate(x, sym.ones_like(x), axis=0), (1, 2), ["2*N", 2]),
        (sym.mean(x, axis=0), (1, 2), [2]),
        (sym.strided_slice(x, begin=(0, 1), end=(2**31 - 1, 3)), (1, 4), ["N", 2]),
        (sym.resize(x, size=(3, 5)), (1, 1, 2, 2), ["N", 1, 3, 5]),
        (sym.take(x, sym.full(shape=(1,), fill_value=2, dtype="int32"), axis=0), (1, 2), [1, 2]),
    ],
)
def test_an_open_batch(net, shape, result, tmp_path):
    model = exported(net, tmp_path, batch="N", x=shape)
    assert extents(model.graph.input[0]) == ["N", *shape[1:]]
    assert extents(model.graph.output[0]) == result


@pytest.mark.parametrize(
    "net",
    [
        sym.reshape(x, shape=(1, 6), name="culprit"),
        sym.squeeze(x, name="culprit"),  # a batch of 1 would go too
        sym.strided_slice(x, begin=(0,), end=(100,), name="culprit"),  # right up to 100
        sym.pad(x, pad_width=((1, 0), (0, 0)), name="culprit"),
        sym.broadcast_add(x, sym.ones(shape=(3, 6)), name="culprit"),
        sym.reshape(x, shape=(-1, 4), name="culprit"),
    ],
)
def test_a_batch_that_cannot_stay_open_names_the_node(net, tmp_path):
    with pytest.raises(nnvm.NNVMError, match="'culprit'"):
        convert(sym.relu(net), tmp_path / "m.onnx", shape={"x": ("N", 6)})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def own_operators(monkeypatch):
    monkeypatch.setattr(OPERATORS, "_by_era", {k: dict(v) for k, v in OPERATORS._by_era.items()})

    class Rows(Op, name="repeat_rows"):
        times: int = attr(min=1)

        def lower(self, data):
            return R.sum(R.repeat(data, self.times, axis=0), axis=-1)

    class Erf(Op, name="erf"):
        def lower(self, data):
            return R.erf(data)

    class Product(Op, name="cumprod"):
        def lower(self, data):
            return R.cumprod(data, axis=0, exclusive=False)


@pytest.mark.parametrize("name", ["m.onnx", "m.py", "m.relay", "m.json", "m.so"])
def test_a_declared_operator_and_its_gradient_convert(own_operators, name, tmp_path):
    net = sym.repeat_rows(x * x, times=3)
    both = sym.Group([net, *graph_util.gradients(net, x)])
    assert convert(both, tmp_path / name, shape={"x": (2, 4)}, verify=True).verification.agrees


def test_relay_gives_the_derivatives_that_we_lack(own_operators, tmp_path):
    (slope,) = graph_util.gradients(sym.erf(x), x)
    convert(slope, tmp_path / "m.py", shape={"x": (3,)})
    (result,) = runpy.run_path(str(tmp_path / "m.py"))["run"]({"x": ramp(3)})
    close(result, 2 / np.sqrt(np.pi) * np.exp(-(ramp(3) ** 2)))


@pytest.mark.parametrize("kind", ["onnx", "relax"])
def test_all_that_a_target_cannot_express_is_refused_at_once(own_operators, kind, tmp_path):
    whole = sym.resize(
        sym.cast(sym.cumprod(sym.cumprod(x, name="a"), name="b"), dtype="int32"),
        size=(3, 3),
        name="c",
    )
    net = sym.Group([whole, sym._assign(y, y + 1, name="d")])
    with pytest.raises(
        nnvm.NNVMError, match=r"'a', 'b' \(cumprod\).*'c' \(resize\).*'d' \(_assign\)"
    ):
        convert(net, tmp_path / "m", format=kind, shape={"x": (1, 1, 2, 2), "y": (1,)})
    assert not list(tmp_path.iterdir())


def test_verify_prints_each_error(tmp_path):
    printed = command("convert", *SMALL, *SMALL_SHAPE, "-o", tmp_path / "m.onnx", "--verify")
    assert "_output: error " in printed and "agrees with the source, on inputs of seed 0" in printed
    (result,) = onnx_session(tmp_path / "m.onnx").run(None, {"data": ramp(1, 3, 16, 16)})
    close(result[0], EXPECTED["small"]["outputs"][0])


def test_a_wrong_export_exits_with_1(tmp_path, monkeypatch):
    def without_a_bias(model, output, options):
        name = next(name for name in reversed(model.params) if name.endswith("bias"))
        changed = model.params | {name: model.params[name] + noise(*model.params[name].shape)}
        return writers.onnx_model(dataclasses.replace(model, params=changed), output, options)

    monkeypatch.setitem(writers.WRITERS, "onnx", without_a_bias)
    arguments = "convert", *SMALL, *SMALL_SHAPE, "-o", tmp_path / "m.onnx", "--verify"
    assert "MISMATCH" in command(*arguments, status=1)
    report = json.loads(command(*arguments, "--json", status=1))
    assert report["version"] == 1 and report["verification"]["agrees"] is False


def test_verify_on_given_inputs_and_outputs(tmp_path):
    def verdict(net, data, **sample):
        options = {"shape": {"x": (2,)}, "inputs": {"x": np.array(data)}, **sample}
        return convert(net, tmp_path / "m.onnx", **options).verification.outputs[0]

    assert verdict(x * 2, [1, 2], outputs={"y": [2.0, 4.0]}).agrees
    assert verdict(x * 2, [1, 2], outputs={"y": [2.0, 5.0]}).error == pytest.approx(0.2)
    assert "shape (1,) -> (2,)" in verdict(x * 2, [1, 2], outputs={"y": [2.0]}).problem
    assert "nowhere finite" in verdict(sym.log(x), [-1, -2]).problem
    assert verdict(sym.log(x), [-1, 2]).agrees
    with pytest.raises(nnvm.NNVMError, match=r"'x' has shape \(3,\), but the graph takes \(2,\)"):
        verdict(x * 2, [1, 2, 3])


@pytest.mark.parametrize(
    "more, problem",
    [
        (("--format", "relax", "--verify"), "verifying Relax needs --python"),
        (("--format", "relax", "--verify", "--python", sys.executable), "cannot run the result"),
        (("--shape", "data=N,3,16,16"), "only ONNX can leave the batch open"),
        (("--lib", "net.so"), "is no deploy graph, so --lib has no use"),
        (("--output-node", "fx"), "'fx'"),
        (("--outputs", "y.npz"), "--outputs needs the --inputs"),
    ],
)
def test_options_that_do_not_fit_are_refused(more, problem, tmp_path):
    arguments = *SMALL, *SMALL_SHAPE, *more, "-o", tmp_path / "m.py"
    assert problem in command("convert", *arguments, status=2)
    assert not list(tmp_path.iterdir())


NAMES = ['"); open("pwned", "w") #', "a\nb", "bb", "op", "class", "x:0", "größe", "INPUTS", "\\"]


@pytest.mark.parametrize("name, options", TARGETS)
def test_names_stay_data(name, options, tmp_path):
    net = sym.Variable("in put")
    for odd in NAMES:
        net = sym.exp(net * sym.Variable(odd), name=odd)
    params = dict.fromkeys(NAMES, np.float32([0.1]))
    done = convert(
        net, tmp_path / name, params=params, shape={"in put": (2,)}, verify=True, **options
    )
    assert done.verification.agrees


def test_relax_source_imports_only_tvm_and_numpy(tmp_path):
    command("convert", *SMALL, *SMALL_SHAPE, "--format", "relax", "-o", tmp_path / "m.py")
    tree = ast.parse((tmp_path / "m.py").read_text())
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
    packages = {getattr(n, "module", n.names[0].name).split(".")[0] for n in imports}
    assert packages - sys.stdlib_module_names == {"tvm", "numpy"}
    functions = [n.name for n in tree.body if isinstance(n, ast.FunctionDef)]
    assert functions == ["network", "load_params", "build", "run"]


@pytest.mark.slow
def test_the_example_goes_from_an_old_script_to_onnx():
    printed = execute([sys.executable, ROOT / "examples/old_script_to_onnx.py"]).stdout
    scores = [line for line in printed.splitlines() if line.startswith("[")]
    assert "agrees with the captured run" in printed and scores[0] == scores[-1]


ZOO = {
    "mlp": (1, 28, 28), "dqn": (4, 84, 84), "dcgan": (100,), "squeezenet": (3, 224, 224),
    "resnet": (3, 224, 224), "mobilenet": (3, 224, 224), "mobilenet_v2": (3, 224, 224),
    "vgg": (3, 32, 32), "inception_v3": (3, 299, 299), "densenet": (3, 224, 224),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name, options", TARGETS)
@pytest.mark.parametrize("model", ZOO)
def test_the_zoo_converts_and_verifies(
    model, name, options, tmp_path, monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("NNVM_COMPAT_CACHE", "1")  # the source is built once for both targets
    monkeypatch.setenv("NNVM_COMPAT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "zoo"))
    size = {"image_shape": ZOO[model]} if model in ("mlp", "vgg") else {}
    net, params = getattr(nnvm.testing, model).get_workload(batch_size=1, **size)
    # The zoo's weights shrink the signal at each layer, until any network gives a constant.
    params = {key: value.numpy() * (2 if "weight" in key else 1) for key, value in params.items()}
    net = sym.Group([net, net.get_children()[0]])  # softmax can hide a difference
    shape = {"data": (1, *ZOO[model])}
    done = convert(net, tmp_path / name, params=params, shape=shape, verify=True, **options)
    assert done.verification.agrees, done.verification


@pytest.mark.slow
@pytest.mark.parametrize("name, options", TARGETS)
def test_the_training_examples_gradient_converts_and_verifies(name, options, tmp_path):
    example = runpy.run_path(str(ROOT / "examples/train_cnn.py"))
    gradients = sym.Group(graph_util.gradients(example["loss"], example["weights"]))
    _, params = nnvm.testing.create_workload(example["scores"], 32, (1, 8, 8))
    given = {"params": params, "shape": example["shapes"], "verify": True}
    assert convert(gradients, tmp_path / name, **given, **options).verification.agrees


@needs_samples
@pytest.mark.parametrize("name, options", TARGETS)
@pytest.mark.parametrize(
    "model, graph, params",
    [
        ("lenet_coreml", "nnvm-symbol.json", "params"),
        ("mtcnn_det1", "mxnet-symbol.json", "mxnet.params"),
        ("lenet_10401", "mxnet-symbol.json", "mxnet.params"),
    ],
)
def test_other_peoples_models_convert_and_verify(model, graph, params, name, options, tmp_path):
    graph, params = (SAMPLES / f"graphs/public/{model}.{suffix}" for suffix in (graph, params))
    shape = EXPECTED[model]["shape"]
    given = {"params": params, "shape": {"data": shape}, "verify": True}
    assert convert(graph, tmp_path / name, **given, **options).verification.matches
    if not options:
        results = onnx_session(tmp_path / name).run(None, {"data": ramp(*shape)})
        for result, expected in zip(results, EXPECTED[model]["outputs"], strict=True):
            close(result.ravel()[:10], expected)


@pytest.mark.parametrize("name", ["m.py", "m.relay"])
def test_relay_refuses_a_graph_that_keeps_state(name, tmp_path):
    with pytest.raises(nnvm.NNVMError, match="from one run to the next"):
        convert(sym._assign(y, y + 1), tmp_path / name, shape={"y": (1,)})
    with pytest.raises(nnvm.NNVMError, match="from one run to the next"):
        to_relay(sym._assign(y, y + 1), {"y": (1,)}, "float32", None)


def test_relay_source_does_not_run_without_an_input(tmp_path):
    convert(x + y, tmp_path / "m.py", shape={"x": (1,), "y": (1,)})
    with pytest.raises(KeyError, match="'y'"):
        runpy.run_path(str(tmp_path / "m.py"))["run"]({"x": np.float32([1])})


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_onnx_reduces_integers_as_numpy_does_at_the_ends_of_their_type(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, (2, 7), dtype) | 1
    net = sym.Group([getattr(sym, name)(x, axis=1) for name in ("sum", "prod", "max", "argmin")])
    (results,) = run_on_onnx([Job(net, {"x": values})])
    wanted = [values.sum(1, dtype), values.prod(1, dtype), values.max(1), values.argmin(1)]
    assert [result.tolist() for result in results] == [row.tolist() for row in wanted]


def test_onnx_adds_up_the_gradient_of_a_float16_take():
    (gradient,) = graph_util.gradients(sym.take(x, y, axis=0), [x])
    (results,) = run_on_onnx(
        [Job(gradient, {"x": np.ones(3, "float16"), "y": np.int32([0, 2, 2])})]
    )
    assert results[0].tolist() == [1, 0, 2]


@needs_relax
@pytest.mark.slow
def test_relax_source_takes_boolean_params(tmp_path):
    options = {"shape": {"x": (4,)}, "dtype": {"x": "bool"}, "python": RELAX_PYTHON, "verify": True}
    params = {"y": np.array([True, False, False, True])}
    done = convert(
        sym.logical_and(x, y), tmp_path / "m.py", format="relax", params=params, **options
    )
    assert done.verification.agrees
