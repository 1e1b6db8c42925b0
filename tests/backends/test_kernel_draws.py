"""The CPU kernels against ONNX Runtime, on seeded layers. NNVM_COMPAT_KERNEL_SEEDS draws more."""

import os
import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import nnvm
import nnvm.symbol as sym
from backends import layer_draws, targets
from nnvm_compat.kernels.language import vectors
from nnvm_compat.kernels.link import cpu_dispatch, host_cpu, layer_calls, llvm_modules
from support import execute, run

SEEDS = range(int(os.environ.get("NNVM_COMPAT_KERNEL_SEEDS", "1")))


def check(net, inputs, results):
    expected = next(targets.run_on_onnx([targets.Job(net, inputs)]))
    assert isinstance(expected, list), expected
    for name, actual, wanted in zip(net.list_output_names(), results, expected, strict=True):
        assert actual.shape == wanted.shape, name
        slack = 2e-5 * max(abs(wanted).max(), 20) if wanted.dtype == "float32" else 0
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=slack, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tiles_of_any_cpu(seed, monkeypatch):
    monkeypatch.setattr(layer_calls, "_by_name", {})
    widest = [vectors.Vectors(16, 32)] if platform.machine() == "x86_64" else []  # it asks CPUID
    for cpu in (vectors.Vectors(4, 32), vectors.Vectors(8, 16), *widest):
        monkeypatch.setattr(llvm_modules, "vectors_of", lambda _, cpu=cpu: cpu)
        net, inputs = layer_draws.layers(f"{cpu.lanes} {seed}")
        check(net, inputs, run(net, inputs))
    kinds = {type(layer.kernel).__name__ for layer in layer_calls._by_name.values()}
    assert kinds >= {
        "ChannelsLastConvolution",
        "DenseProduct",
        "Depthwise",
        "Expansion",
        "MatrixProduct",
        "MaxPoolGradient",
        "Pairs",
        "PlanarConvolution",
        "Softmax",
        "StridedConvolution",
        "WinogradConvolution",
    }


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_an_export_touches_only_its_tensors_and_its_scratch(seed, tmp_path):
    net, inputs = layer_draws.layers(seed)
    types = {name: array.dtype for name, array in inputs.items()}
    graph, lib, _ = nnvm.compiler.build(net, "llvm", dtype=types)
    lib.export_library(str(tmp_path / "net.so"))
    (tmp_path / "net.json").write_text(graph.json())
    np.savez(tmp_path / "inputs.npz", **inputs)
    lacking = {f"+{feature}" for feature in host_cpu.withheld_features(host_cpu.cpuinfo())}
    sets = [name for name, features in cpu_dispatch.SETS.items() if lacking.isdisjoint(features)]
    script = Path(__file__).with_name("guarded_run.py")
    execute(
        [sys.executable, script, tmp_path, *sets], TVM_NUM_THREADS=3, TVM_THREAD_POOL_SPIN_COUNT=0
    )
    for name in sets:
        check(net, inputs, list(np.load(tmp_path / f"{name}.npz").values()))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 assembly")
@pytest.mark.parametrize(
    "cpu", [f"-mattr={','.join(cpu_dispatch.SETS[name])}" for name in ("avx2", "avx512")]
    + ["-mcpu=znver2", "-mcpu=skylake"],
)  # fmt: skip
def test_products_keep_their_sums_in_registers(cpu):
    image = sym.Variable("image", shape=(1, 64, 12, 12))
    outputs = [sym.conv2d(image, channels=count, kernel_size=(1, 1)) for count in (16, 24, 128)]
    outputs.append(sym.dense(sym.Variable("rows", shape=(48, 64)), units=64))
    _, lib, _ = nnvm.compiler.build(sym.Group(outputs), f"llvm {cpu}")
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1$", lib.get_source("asm"), re.M)
    products = [body for _, body in loops if body.count("vfmadd") >= 8]
    assert len(products) >= 2
    assert not [line for body in products for line in re.findall(r".*mm.*rsp.*|.*rsp.*mm.*", body)]
