"""A model against each form that `convert` writes of it, and against frameworks' files."""

import numpy as np
import pytest

import nnvm.symbol as sym
import nnvm.testing
from nnvm.compiler.graph_attr import DTYPE_TO_TCODE
from nnvm_compat import NNVMError
from nnvm_compat.convert import convert
from nnvm_compat.diff import diff
from support import RECORDED, noise

FORMS = {
    "onnx": "m.onnx", "relax": "m.py", "python": "m.py", "relay": "m.relay", "symbol": "m.json",
    "deploy": "m.so",
}  # fmt: skip
SHAPES = {"data": (1, 3, 8, 8)}


def network(slope=0.123456789):
    net = sym.batch_norm(sym.Variable("data"), scale=False, epsilon=1e-5 + 1e-12, name="bn")
    net = sym.conv2d(net, channels=4, kernel_size=(3, 3), padding=(1, 1), name="conv")
    net = sym.max_pool2d(sym.leaky_relu(net, alpha=slope), pool_size=(2, 2), strides=(2, 2))
    return sym.softmax(sym.dense(sym.flatten(net), units=5, name="fc"))


@pytest.fixture
def params():
    _, given = nnvm.testing.create_workload(network(), 1, SHAPES["data"][1:])
    return {name: np.abs(noise(*x.shape)) + 0.1 for name, x in given.items()}


def exported(net, params, form, folder):
    """The arguments that name the export as the new model."""
    path = folder / FORMS[form]
    convert(net, path, params=params, shape=SHAPES, format=form)
    if form == "deploy":
        return {"new": folder / "m.json", "new_params": folder / "m.params", "new_lib": path}
    return {"new": path, "new_params": folder / "m.params" if form in ("relay", "symbol") else None}


@pytest.mark.parametrize("form", FORMS)
def test_an_export_is_its_model_and_a_planted_mistake_is_found(form, params, tmp_path):
    new = exported(network(), params, form, tmp_path) | {"shapes": SHAPES}
    report = diff(network(), old_params=params, run=True, **new)
    assert report.verdict == "No model difference" and report.run.agrees
    changed = params | {"conv_bias": params["conv_bias"] * np.float32([1, 1, 2, 1])}
    kinds = {found.kind for found in diff(network(0.2), old_params=changed, **new).model}
    assert kinds == {"attribute", "weights"}


def test_an_operator_that_onnx_spells_in_others_needs_a_run_to_be_proven(tmp_path):
    def normalised(*order):
        net = sym.transpose(sym.Variable("data"), axes=order)
        return sym.lrn(sym.cast(net, dtype="float64"), size=3, axis=3, alpha=1, beta=1, bias=1)

    convert(normalised(0, 1, 2, 3), tmp_path / "m.onnx", shape=SHAPES)
    report = diff(normalised(0, 1, 2, 3), tmp_path / "m.onnx")
    assert report.same_model and not report.complete
    assert "spelling" in [difference.kind for difference in report.compilation]
    assert diff(tmp_path / "m.onnx", normalised(0, 1, 2, 3), run=True).all_checked
    assert not diff(normalised(0, 1, 3, 2), tmp_path / "m.onnx").same_model


@pytest.mark.slow
def test_a_quantised_layer_equals_its_onnx_export(tmp_path):
    def layer(shift):
        data = sym.Variable("data", shape=SHAPES["data"], dtype=DTYPE_TO_TCODE["int8"])
        window = {"channels": 2, "kernel_size": (3, 3), "use_bias": False, "out_dtype": "int32"}
        return sym.sum(sym.conv2d(data, name="conv", **window) >> shift, axis=1)

    params = {"conv_weight": (noise(2, 3, 3, 3) * 100).astype("int8")}
    convert(layer(2), tmp_path / "m.onnx", params=params)
    report = diff(layer(2), tmp_path / "m.onnx", old_params=params, run=True)
    assert report.verdict == "No model difference" and report.run.agrees
    assert not diff(layer(3), tmp_path / "m.onnx", old_params=params).same_model


def test_converted_source_is_read_and_never_run(params, tmp_path):
    path = exported(network(), params, "python", tmp_path)["new"]
    marker = tmp_path / "marker"
    path.write_text(path.read_text() + f"\nopen({str(marker)!r}, 'w')\n")
    assert diff(network(), path, old_params=params).same_model
    path.write_text(
        path.read_text().replace("    return relay.F", "    open('x')\n    return relay.F")
    )
    with pytest.raises(NNVMError, match=r"line \d+: \"open\('x'\)\" is not read"):
        diff(network(), path)
    assert not marker.exists()


def test_a_caffe2_model_against_its_export(tmp_path):
    net, weights = RECORDED / "caffe2.predict_net.pb", RECORDED / "caffe2.init_net.pb"
    convert(net, tmp_path / "m.py", params=weights, shape=SHAPES)
    report = diff(net, tmp_path / "m.py", old_params=weights, run=True)
    assert report.same_model and report.run.agrees


def test_a_weight_that_one_params_file_lacks_is_not_borrowed(params):
    lacking = {name: value for name, value in params.items() if name != "fc_bias"}
    both = {"old": network(), "new": network(), "shapes": SHAPES, "run": True}
    for old, new in ((params, lacking), (lacking, params)):
        with pytest.raises(NNVMError, match="params lack the weight 'fc_bias'"):
            diff(old_params=old, new_params=new, **both)
    assert diff(old_params=params, **both).run.agrees


def test_an_npy_file_is_the_only_input(tmp_path):
    x = sym.Variable("x")
    np.save(tmp_path / "any name.npy", np.float32([1, 2]))
    assert diff(sym.relu(x), sym.abs(x), inputs=tmp_path / "any name.npy", run=True).run.agrees
    assert not diff(sym.relu(x), sym.abs(x), shapes={"x": (8,)}, run=True).run.agrees
