"""The project's CPU kernels against Relay's own, on seeded random shapes."""

import platform
import random

import numpy as np
import pytest

import nnvm.symbol as sym
from nnvm_compat.compiler.kernels import tiles
from support import close, noise, random_inputs, run

RELAYS_OWN = "llvm -libs=none -opt-level=0"  # `-libs` leaves the choice of kernels to Relay
TARGETS = ["llvm", "llvm -mcpu=x86-64"] if platform.machine() == "x86_64" else ["llvm"]


def random_layer(rng, data, channels, layout):
    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    kind, size = rng.choice(["conv", "conv", "transpose", "pool"]), pair(1, 4)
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
    rng, layout = random.Random(seed), "NHWC" if seed % 3 == 2 else "NCHW"
    extents = {"N": rng.randint(1, 2), "C": 4, "H": rng.randint(7, 12), "W": rng.randint(7, 19)}
    data = sym.Variable("x")
    net = sym.Group(random_layer(rng, data, 4, layout) for _ in range(6))
    inputs = random_inputs(net, x=[extents[letter] for letter in layout])
    ours = run(net, inputs, target=TARGETS[seed % len(TARGETS)])
    for actual, expected in zip(ours, run(net, inputs, target=RELAYS_OWN), strict=True):
        close(actual, expected)


@pytest.mark.parametrize("rows, depth, units", [(1, 16, 1), (3, 53, 7), (8, 100, 130)])
def test_dense(rows, depth, units):
    x, w = noise(rows, depth), noise(units, depth)
    net = sym.dense(sym.Variable("x"), sym.Variable("w"), units=units, use_bias=False)
    close(run(net, {"x": x, "w": w}), x @ w.T)


def test_results_between_image_rows_never_leak():
    data = np.ones((1, 1, 5, 5), "float32")
    data[0, 0, 2, 4] = np.nan
    net = sym.conv2d(
        sym.Variable("x"), sym.Variable("w"), channels=1, kernel_size=(1, 2), use_bias=False
    )
    out = run(net, {"x": data, "w": np.ones((1, 1, 1, 2), "float32")})
    assert np.argwhere(np.isnan(out[0, 0])).tolist() == [[2, 3]]


@pytest.mark.parametrize("cpu", [tiles.Vectors(4, 15), tiles.Vectors(8, 16), tiles.Vectors(16, 32)])
def test_a_tile_fits_the_registers_and_the_result(cpu):
    for rows, columns in ((1, 1), (3, 1000), (64, 61), (1000, 5)):
        tile = tiles.choose(rows, columns, cpu)
        assert (tile.rows + 1) * tile.vectors < cpu.registers
        assert tile.rows <= rows and (tile.vectors - 1) * cpu.lanes < columns
