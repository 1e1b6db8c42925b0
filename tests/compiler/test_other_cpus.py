"""Exported libraries on CPUs that this machine is not, under QEMU."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nnvm
import nnvm.symbol as sym
from backends.layer_draws import integer_layers
from nnvm import _symbol_internal as internal
from support import close, execute, noise, random_inputs, run

CPUS = {
    "x86-64 without AVX": ("llvm", "gcc", ["qemu-x86_64", "-cpu", "core2duo"]),
    "x86-64 with AVX but not AVX2": ("llvm", "gcc", ["qemu-x86_64", "-cpu", "SandyBridge"]),
    "x86-64 with AVX2 but not AVX-512": ("llvm", "gcc", ["qemu-x86_64", "-cpu", "Haswell"]),
    "NEON": (
        "llvm -target=aarch64-linux-gnu -mattr=+neon",
        "aarch64-linux-gnu-gcc",
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
    ),
    "hard-float Arm": (
        "llvm -target=armv7l-linux-gnueabihf -mattr=+neon",
        "arm-linux-gnueabihf-gcc",
        ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf"],
    ),
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.slow
def test_kernels(cpu, tmp_path):
    target, compiler, emulator = CPUS[cpu]
    if platform.machine() != "x86_64" or not all(map(shutil.which, (compiler, emulator[0]))):
        pytest.skip(f"needs {emulator[0]} and {compiler} on x86-64")
    x = sym.Variable("x")
    window = {"kernel_size": (3, 3), "padding": (1, 1)}
    last = {"layout": "NHWC", "kernel_layout": "HWIO", **window}
    layers = [
        sym.relu(sym.conv2d(x, channels=9, **window)),
        sym.conv2d(x, channels=2, **window),
        sym.conv2d(x, channels=16, groups=16, strides=(2, 2), **window),
        sym.conv2d_transpose(x, channels=3, strides=(2, 2), **window),
        sym.conv2d(sym.Variable("wide", shape=(1, 12, 12, 32)), channels=32, **last),
        sym.max_pool2d(x, pool_size=(3, 2), strides=(2, 2), padding=(1, 1)),
        sym.dense(sym.Variable("rows", shape=(2, 37)), units=6),
        sym.__pow_scalar__(sym.abs(x), scalar=1.5),  # calls libm, where the ABI for floats shows
    ]
    layers += [sym.softmax(x, axis=1), sym.lrn(x, size=3, axis=1, alpha=1, beta=0.75, bias=1)]
    wide = sym.relu(sym.conv2d(x, channels=20, kernel_size=(1, 1)))
    picture = sym.Variable("picture", shape=(1, 3, 95, 95))
    heads = sym.Variable("heads", shape=(1, 16, 4, 4))
    layers += [
        sym.conv2d(wide, channels=20, groups=20, **window),
        sym.conv2d(picture, channels=96, kernel_size=(12, 12), strides=(4, 4)),
        internal._max_pool2d_grad(heads, x, heads, pool_size=(3, 3), strides=(2, 2)),
        sym.global_max_pool2d(x),
        # These call libgcc, whose ABI for floats is another.
        sym.global_avg_pool2d(x),
        sym.avg_pool2d(x, pool_size=(3, 3), padding=(1, 1)),
        sym.cast(sym.cast(x * 99, dtype="int64"), dtype="float32"),
    ]
    floats = sym.Group(layers)
    integers, numbers = integer_layers(seed=5)
    numbers["bytes"] = noise(1, 32, 16, 16, low=-128, high=128, dtype="int8")
    numbers["filters"] = noise(32, 32, 3, 3, low=-128, high=128, dtype="int8")
    operands = (sym.Variable(name, shape=numbers[name].shape) for name in ("bytes", "filters"))
    tiled = sym.conv2d(*operands, channels=32, use_bias=False, out_dtype="int32", **window)
    net = sym.Group([floats, integers, tiled])
    library = tmp_path / "net.so"
    caller = tmp_path / "call"
    inputs = random_inputs(floats, x=(1, 16, 9, 9)) | numbers
    types = {name: array.dtype for name, array in inputs.items()}
    graph, lib, _ = nnvm.compiler.build(net, target, {"x": (1, 16, 9, 9)}, types)
    lib.export_library(str(library), cc=compiler, options=["-lm"])
    execute([compiler, Path(__file__).with_name("call_kernel.c"), "-o", caller, "-ldl"])

    nodes = graph.index.nodes
    for head, expected in zip(graph.index.output_entries, run(net, inputs), strict=True):
        kernel = nodes[head[0]]
        arrays = [inputs[nodes[entry[0]]["name"]] for entry in kernel["inputs"]]
        shapes = [
            ",".join(map(str, ("iuf".index(x.dtype.kind), x.itemsize * 8, *x.shape)))
            for x in (*arrays, expected)
        ]
        result = subprocess.check_output(
            [*emulator, caller, library, kernel["attrs"]["func_name"], *shapes],
            input=b"".join(array.tobytes() for array in arrays),
        )
        actual = np.frombuffer(result, expected.dtype).reshape(expected.shape)
        close(actual, expected, 1e-4 if expected.dtype == "float32" else 0)
